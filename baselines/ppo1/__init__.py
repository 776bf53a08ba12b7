"""Proximal policy optimisation as first published (Schulman et al. 2017)."""

from baselines.ppo1.defaults import Config
from baselines.ppo1.model import Model
from baselines.ppo1.pposgd_simple import fit, learn
from baselines.ppo1.runner import Batch, Runner

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "learn"]
