"""Synchronous advantage actor-critic (Mnih et al. 2016)."""

from baselines.a2c.a2c import fit, learn
from baselines.a2c.defaults import Config
from baselines.a2c.model import Model
from baselines.a2c.runner import Batch, Runner

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "learn"]
