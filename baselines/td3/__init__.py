"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

from baselines.common.off_policy import Batch
from baselines.td3.defaults import Config
from baselines.td3.model import Model
from baselines.td3.runner import Runner
from baselines.td3.td3 import fit

__all__ = ["Batch", "Config", "Model", "Runner", "fit"]
