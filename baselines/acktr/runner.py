"""ACKTR learns from the same n-step batches as A2C."""

from baselines.common._actor_critic import Batch
from baselines.common._actor_critic import NStepRunner as Runner

__all__ = ["Batch", "Runner"]
