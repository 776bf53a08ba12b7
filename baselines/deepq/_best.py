"""The model with the best training score, which the original's DQN keeps."""

from pathlib import Path

from baselines.common import logger
from baselines.common._checkpoints.archive import write_checkpoint
from baselines.common._system.files import require_writable
from baselines.common.training import Best, Training
from baselines.deepq.defaults import Config

_EPISODES = 100  # a mean of fewer would be a lucky one


class BestByTraining:
    def __init__(self, run: Training[Config]) -> None:
        self._run, config = run, run.config
        self._path = Path(config.checkpoint_path, "model").expanduser() if config.checkpoint_path else None
        if self._path is None and config.restore_best and config.log_path:  # so that a resumed run still has it
            self._path = Path(config.log_path, "checkpoints", "best_in_training").expanduser()
        self._steps_seen: float | None = None
        self._period, self._restores, wanted = run.ranks.broadcast(
            (config.checkpoint_freq, config.restore_best, self._path is not None)
        )
        self._is_on = wanted or self._restores
        run.ranks.from_first(lambda: require_writable(str(self._path), "checkpoint_path") if self._path else None)
        self._best = Best(self._path if run.ranks.rank == 0 else None, still_counts=lambda earlier: config.resume)

    def consider(self) -> None:
        """Keep the present model, if a look is due and its score is the best. Every rank calls it between blocks."""
        run, config, tally = self._run, self._run.config, self._run.tally
        before, self._steps_seen, period = self._steps_seen, tally.budget_steps, self._period
        if not self._is_on or period is None or before is None:
            return
        if tally.budget_steps // period == before // period or before < config.learning_starts:
            return
        if tally.episodes >= _EPISODES:
            run.ranks.from_first(lambda: self._best.offer(run.model.state(), tally.mean_score()))

    def finish(self) -> None:
        """With `restore_best`, make that model the run's result."""
        run, path = self._run, self._run.config.save_path
        if self._restores and (best := run.ranks.broadcast(self._best.state)):
            run.model.restore(best)
            run.ranks.from_first(lambda: write_checkpoint(path, run.model.state()) if path else None)
            logger.get_current().log(f"Returning the model whose mean training score was {best['score']:.4g}.")
