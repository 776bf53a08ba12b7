"""Proximal policy optimisation (Schulman et al. 2017)."""

from baselines.ppo2.defaults import Config
from baselines.ppo2.model import Model
from baselines.ppo2.ppo2 import fit, fit_variant, learn
from baselines.ppo2.runner import Batch, Runner

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "fit_variant", "learn"]
