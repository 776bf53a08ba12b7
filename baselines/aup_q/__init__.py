"""AUP's second stage: the action values of an auxiliary reward, learned by PPO."""

from baselines.aup_q.aup_q import fit
from baselines.aup_q.defaults import Config
from baselines.aup_q.model import Model
from baselines.aup_q.runner import Runner

__all__ = ["Config", "Model", "Runner", "fit"]
