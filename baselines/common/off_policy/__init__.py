"""The kit for agents that learn action values from a replay. docs/algorithms/replay.md shows how to build on it."""

from baselines.common.off_policy._actor_and_critics import ActorAndCritics, SquashedPd
from baselines.common.off_policy._collector import ReplayCollector, stack_depth
from baselines.common.off_policy._config import ContinuousConfig, ReplayConfig
from baselines.common.off_policy._continuous import ContinuousModel
from baselines.common.off_policy._continuous_runner import ContinuousRunner
from baselines.common.off_policy._demonstrated import ReplayDemonstrations
from baselines.common.off_policy._discrete import DiscreteModel
from baselines.common.off_policy._goals import require_goals
from baselines.common.off_policy._hindsight import HindsightReplay
from baselines.common.off_policy._loop import train
from baselines.common.off_policy._model import ReplayModel, td_targets
from baselines.common.off_policy._parameter_noise import ParameterNoise
from baselines.common.off_policy._priorities import Priorities
from baselines.common.off_policy._replay import Batch, Column, Replay
from baselines.common.off_policy._runner import Due, ReplayRunner
from baselines.common.off_policy._updater import Objective

__all__ = [
    "ActorAndCritics",
    "Batch",
    "ContinuousConfig",
    "ContinuousModel",
    "ContinuousRunner",
    "DiscreteModel",
    "Objective",
    "ReplayConfig",
    "ReplayModel",
    "ReplayRunner",
    "SquashedPd",
    "td_targets",
]
