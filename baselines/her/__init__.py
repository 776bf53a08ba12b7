"""The original's agent for hindsight experience replay (Andrychowicz et al. 2017)."""

from baselines.common.off_policy import Batch
from baselines.her.defaults import Config
from baselines.her.her import fit, learn
from baselines.her.model import Model
from baselines.her.runner import Runner

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "learn"]
