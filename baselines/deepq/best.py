"""The model with the best training score, which the original's DQN keeps."""

import contextlib
import math
from pathlib import Path
from typing import Any

from baselines.common import logger
from baselines.common.checkpoints.archive import read_checkpoint, write_checkpoint
from baselines.common.errors import UsageError
from baselines.common.files import require_writable
from baselines.common.training import Training
from baselines.deepq.defaults import Config

_EPISODES = 100  # a mean of fewer would be a lucky one


class BestByTraining:
    def __init__(self, run: Training[Config]) -> None:
        self._run, config = run, run.config
        self._path = Path(config.checkpoint_path, "model").expanduser() if config.checkpoint_path else None
        self._best: dict[str, Any] | None = None
        self._steps_seen: float | None = None
        if self._path is not None:
            self._best = run.ranks.from_first(self._earlier_best)

    def look(self) -> None:
        """Collective. Call it between blocks."""
        run, config, tally = self._run, self._run.config, self._run.tally
        before, self._steps_seen, period = self._steps_seen, tally.budget_steps, config.checkpoint_freq
        if not (self._path or config.restore_best) or period is None or before is None:
            return
        if tally.budget_steps // period == before // period or before < config.learning_starts:
            return
        score = run.ranks.broadcast(tally.mean_score())
        if tally.episodes >= _EPISODES and score > (self._best["score"] if self._best else -math.inf):
            best = self._best = run.model.state() | {"score": score}
            if path := self._path:
                run.ranks.from_first(lambda: write_checkpoint(path, best))

    def finish(self) -> None:
        if self._run.config.restore_best and self._best is not None:
            self._run.model.restore(self._best)
            logger.get_current().log(f"Returning the model whose mean training score was {self._best['score']:.4g}.")

    def _earlier_best(self) -> dict[str, Any] | None:
        assert self._path is not None
        require_writable(str(self._path), "checkpoint_path")
        if self._run.config.resume:
            with contextlib.suppress(UsageError):
                return best if "score" in (best := read_checkpoint(self._path)) else None
        return None
