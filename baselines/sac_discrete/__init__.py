"""Soft actor-critic for discrete actions (Christodoulou 2019)."""

from baselines.common.off_policy import Batch
from baselines.sac_discrete.defaults import Config
from baselines.sac_discrete.model import Model
from baselines.sac_discrete.runner import Runner
from baselines.sac_discrete.sac_discrete import fit

__all__ = ["Batch", "Config", "Model", "Runner", "fit"]
