"""Actor-critic with experience replay (Wang et al. 2017)."""

from baselines.acer.acer import Batch, Runner, fit, learn
from baselines.acer.defaults import Config
from baselines.acer.model import Model

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "learn"]
