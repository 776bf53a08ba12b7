"""SAC explores by sampling from its policy, which is all that the shared Runner does."""

from baselines.common.off_policy import ReplayRunner as Runner

__all__ = ["Runner"]
