"""IBAC, with each action's latents on training levels drawn towards those on held-out levels."""

from baselines.dist_match.defaults import Config
from baselines.dist_match.dist_match import fit
from baselines.dist_match.model import Model
from baselines.dist_match.runner import Runner

__all__ = ["Config", "Model", "Runner", "fit"]
