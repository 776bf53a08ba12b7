"""Uniformly random actions, with the logs of a real run: the floor that an algorithm must beat."""

from baselines.random_agent.defaults import Config
from baselines.random_agent.model import Model
from baselines.random_agent.random_agent import fit
from baselines.random_agent.runner import Runner

__all__ = ["Config", "Model", "Runner", "fit"]
