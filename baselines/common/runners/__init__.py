"""Collecting rollouts, for every on-policy algorithm."""

from baselines.common._system.old_names import old_names
from baselines.common.runners._collector import Actor, Chooser, RolloutRunner
from baselines.common.runners._experience import Experience
from baselines.common.runners._rollout import Rollout, RolloutAssembler, Steps, as_rows, as_steps
from baselines.common.runners._whole_episodes import EpisodeQuota, episode_numbers, valid_rows

__all__ = ["Experience", "Rollout", "RolloutRunner", "as_rows"]
__getattr__ = old_names(__name__)
