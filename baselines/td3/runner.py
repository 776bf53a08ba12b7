"""TD3 explores by the noise that `noise_type` names, which is what the shared Runner does."""

from baselines.common.off_policy import ContinuousRunner as Runner

__all__ = ["Runner"]
