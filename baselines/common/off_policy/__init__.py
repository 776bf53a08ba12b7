"""Off-policy learning from a replay buffer. docs/algorithms/replay.md shows how to build on it."""

from collections.abc import Callable
from typing import Any

from baselines.common.off_policy._config import ContinuousConfig, ReplayConfig
from baselines.common.off_policy._continuous import ActorAndCritics, ContinuousModel, ContinuousRunner, SquashedPd
from baselines.common.off_policy._hindsight import HindsightReplay, require_goals
from baselines.common.off_policy._model import DiscreteModel, NetworkPolicy, Objective, ReplayModel, Terms, td_targets
from baselines.common.off_policy._offline import OfflineConfig, OfflineModel, Transitions
from baselines.common.off_policy._replay import Batch, Column, Priorities, Replay
from baselines.common.off_policy._replay_files import ReplayDemonstrations
from baselines.common.off_policy._runner import ParameterNoise, ReplayCollector, ReplayRunner, stack_depth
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


@loop_for(ReplayModel)
def train(
    model: ReplayModel[Any],
    runner: ReplayRunner,
    run: Training[Any],
    columns: Columns = lambda tally: {"episodes": tally.episodes},
    before_block: Callable[[], None] = lambda: None,
) -> None:
    """The off-policy loop (Mnih et al. 2015; Haarnoja et al. 2018). `columns` adds to the log."""
    for progress in run.updates(model, runner, columns):
        before_block()
        for gradient_steps, copies_target in runner.collect(progress):  # act, and store the step
            for batches, slots in runner.minibatches(gradient_steps):  # sample from the replay
                td_errors = model.update_on_each(batches, progress)  # losses, then Polyak update
                runner.update_priorities(td_errors, slots)
                runner.adapt_noise(batches[-1])
            if copies_target:
                model.copy_to_target()
        run.record(model.take_statistics() | runner.statistics())
