"""The model with the best training score, which the original's DQN keeps."""

import contextlib
import math
from pathlib import Path
from typing import Any

from baselines.common import logger
from baselines.common._checkpoints.archive import read_checkpoint, write_checkpoint
from baselines.common._system.files import require_writable
from baselines.common.errors import UsageError
from baselines.common.training import Training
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
        self._best = run.ranks.from_first(self._earlier_best)

    def look(self) -> None:
        """Collective. Call it between blocks."""
        run, config, tally = self._run, self._run.config, self._run.tally
        before, self._steps_seen, period = self._steps_seen, tally.budget_steps, self._period
        if not self._is_on or period is None or before is None:
            return
        if tally.budget_steps // period == before // period or before < config.learning_starts:
            return
        score = run.ranks.broadcast(tally.mean_score())
        if tally.episodes >= _EPISODES and score > (self._best["score"] if self._best else -math.inf):
            best = self._best = run.model.state() | {"score": score}
            run.ranks.from_first(lambda: write_checkpoint(self._path, best) if self._path else None)

    def finish(self) -> None:
        if self._restores and self._best is not None:
            run, path = self._run, self._run.config.save_path
            run.model.restore(self._best)
            run.ranks.from_first(lambda: run.model.save(path) if path else None)
            logger.get_current().log(f"Returning the model whose mean training score was {self._best['score']:.4g}.")

    def _earlier_best(self) -> dict[str, Any] | None:
        if self._path is None:
            return None
        require_writable(str(self._path), "checkpoint_path")
        if self._run.config.resume:
            with contextlib.suppress(UsageError):
                return best if "score" in (best := read_checkpoint(self._path)) else None
        return None
