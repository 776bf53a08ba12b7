"""The training loop of every agent with a replay."""

from typing import Any

from baselines.common.off_policy._model import ReplayModel
from baselines.common.off_policy._runner import ReplayRunner
from baselines.common.training import Columns, Training, loop_for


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
