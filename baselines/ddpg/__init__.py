"""Deep deterministic policy gradient (Lillicrap et al. 2016)."""

from baselines.common.off_policy import Batch
from baselines.ddpg.ddpg import Config, Model, Runner, fit, learn

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "learn"]
