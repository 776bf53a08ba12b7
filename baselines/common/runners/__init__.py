"""Collecting rollouts, for every on-policy algorithm."""

from baselines.common.runners._collector import Actor, RolloutRunner
from baselines.common.runners._rollout import Rollout, RolloutAssembler, as_rows, as_steps, episode_numbers, valid_rows

__all__ = ["Rollout", "RolloutRunner", "as_rows"]
