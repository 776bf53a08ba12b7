"""Synchronous advantage actor-critic (Mnih et al. 2016)."""

from baselines.a2c.a2c import columns, fit, learn
from baselines.a2c.defaults import Config
from baselines.a2c.model import Model, actor_critic_loss
from baselines.a2c.runner import Batch, NStepRunner, Runner

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "learn"]
