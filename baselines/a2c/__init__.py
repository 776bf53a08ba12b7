"""Synchronous advantage actor-critic (Mnih et al. 2016)."""

from baselines.a2c.a2c import fit, learn
from baselines.a2c.defaults import Config
from baselines.a2c.model import Model
from baselines.a2c.runner import Runner
from baselines.common._actor_critic import Batch

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "learn"]
