"""The kit for agents that learn action values from a replay. docs/algorithms/replay.md shows how to build on it."""

from typing import Any

from baselines.common.off_policy._config import ContinuousConfig, ReplayConfig
from baselines.common.off_policy._continuous import ActorAndCritics, ContinuousModel, ContinuousRunner, SquashedPd
from baselines.common.off_policy._hindsight import HindsightReplay, require_goals
from baselines.common.off_policy._model import DiscreteModel, Objective, ReplayModel, td_targets
from baselines.common.off_policy._replay import Batch, Column, Priorities, Replay
from baselines.common.off_policy._replay_files import ReplayDemonstrations
from baselines.common.off_policy._runner import Due, ParameterNoise, ReplayCollector, ReplayRunner, stack_depth
from baselines.common.training import Columns, Training, loop_for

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


@loop_for(ReplayModel)  # type: ignore[type-abstract]
def train(model: ReplayModel[Any], runner: ReplayRunner, run: Training[Any], columns: Columns | None = None) -> None:
    """Act, store, draw and descend (Haarnoja et al. 2018, algorithm 1). `columns` adds to each row of the log."""
    for progress in run.updates(model, runner, columns or (lambda tally: {"episodes": tally.episodes})):
        for due in runner.act(progress):  # explore for a step, and store the transition
            for batches, slots in runner.draws(due.gradient_steps):
                td_errors = model.update_on_each(batches, progress)  # each objective in turn, and then the target
                runner.prioritize(td_errors, slots)
                runner.adapt_noise(batches[-1])
            if due.target_copy:
                model.copy_to_target()
        run.record(model.take_statistics() | runner.statistics())
