"""The original's agent for hindsight experience replay (Andrychowicz et al. 2017)."""

from baselines.common.off_policy import Batch
from baselines.her.her import Config, Model, Runner, fit, learn

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "learn"]
