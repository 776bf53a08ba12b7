"""Collecting rollouts, for every on-policy algorithm."""

from baselines.common.runners._assembly import RolloutAssembler
from baselines.common.runners._collector import Actor, RolloutRunner
from baselines.common.runners._rollout import Rollout, as_rows, as_steps, episode_numbers, valid_rows

__all__ = ["Rollout", "RolloutRunner", "as_rows"]
