"""TQC explores as SAC does."""

from baselines.sac import Runner

__all__ = ["Runner"]
