"""Independent PPO: a PPO2 learner for each agent of a PettingZoo environment, and no central critic."""

from baselines.ippo.defaults import Config
from baselines.ippo.ippo import fit
from baselines.ippo.model import Model
from baselines.ippo.runner import Runner

__all__ = ["Config", "Model", "Runner", "fit"]
