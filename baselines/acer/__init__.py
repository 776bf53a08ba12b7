"""Actor-critic with experience replay (Wang et al. 2017)."""

from baselines.acer.acer import fit, learn
from baselines.acer.defaults import Config
from baselines.acer.model import Model
from baselines.acer.replay import Batch
from baselines.acer.runner import Runner

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "learn"]
