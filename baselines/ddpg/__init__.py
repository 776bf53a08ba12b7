"""Deep deterministic policy gradient (Lillicrap et al. 2016)."""

from baselines.common.off_policy import Batch
from baselines.ddpg.ddpg import fit, learn
from baselines.ddpg.defaults import Config
from baselines.ddpg.model import Model
from baselines.ddpg.runner import Runner

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "learn"]
