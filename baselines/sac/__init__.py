"""Soft actor-critic (Haarnoja et al. 2018)."""

from baselines.common.off_policy import Batch
from baselines.sac.defaults import Config
from baselines.sac.model import Model
from baselines.sac.runner import Runner
from baselines.sac.sac import fit

__all__ = ["Batch", "Config", "Model", "Runner", "fit"]
