"""Attainable utility preservation (Turner et al. 2020): PPO that avoids side effects."""

from baselines.aup.aup import fit
from baselines.aup.defaults import Config
from baselines.aup.model import Model
from baselines.aup.runner import Runner

__all__ = ["Config", "Model", "Runner", "fit"]
