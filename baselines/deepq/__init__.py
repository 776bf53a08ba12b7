"""Deep Q-networks (Mnih et al. 2015), with their later refinements."""

from baselines.common.off_policy.replay import Batch
from baselines.deepq.deepq import fit
from baselines.deepq.defaults import Config
from baselines.deepq.model import Model
from baselines.deepq.runner import Runner

__all__ = ["Batch", "Config", "Model", "Runner", "fit"]
