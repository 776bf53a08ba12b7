"""ACKTR learns from the same n-step batches as A2C."""

from baselines.a2c.runner import Batch
from baselines.a2c.runner import NStepRunner as Runner

__all__ = ["Batch", "Runner"]
