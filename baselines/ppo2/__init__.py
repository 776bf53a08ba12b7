"""Proximal policy optimisation (Schulman et al. 2017)."""

from baselines.common.training import fit_variant
from baselines.ppo2.defaults import Config
from baselines.ppo2.model import Model
from baselines.ppo2.ppo2 import columns, fit, learn, train
from baselines.ppo2.runner import Batch, Runner

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "fit_variant", "learn"]
