"""The checkpoints of a run. Only rank 0 has one of these."""

import contextlib
import math
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from baselines.common._checkpoints.archive import read_checkpoint, write_checkpoint
from baselines.common._resolution.records import as_json, same_record
from baselines.common._system.signals import Interrupted, blaming_signals, watching_signals
from baselines.common.errors import NotFiniteError, RunError, UsageError
from baselines.common.math_util import Tree
from baselines.common.settings.config import RunConfig
from baselines.common.training._directory import RunDirectory
from baselines.common.training._evaluation import best_column, evaluation_columns

# Scores under other settings than these do not compare.
_MEASURE = ("eval_env", "eval_max_steps", "eval_deterministic", "best_is_lowest")


class Best:
    """The checkpoint with the best score. It carries that score, since a kill can leave it newer than `latest`."""

    def __init__(self, path: Path | None, still_counts: Callable[[Tree], bool], lowest: bool = False) -> None:
        """`still_counts` says whether a checkpoint that is already at `path` is the one to beat."""
        self._path, self._lowest, self.score = path, lowest, math.inf if lowest else -math.inf
        self.state: Tree = None
        with contextlib.suppress(UsageError, LookupError, TypeError):
            if path and still_counts(earlier := read_checkpoint(path)):
                self.score, self.state = earlier.get("run", earlier)["score"], earlier

    def offer(self, state: dict[str, Tree], score: float) -> None:
        """Keep the state of a run or of a model, if it beats the best."""
        if score < self.score if self._lowest else score > self.score:
            scored = state | ({"run": state["run"] | {"score": score}} if "run" in state else {"score": score})
            if self._path:
                write_checkpoint(self._path, scored)
            self.score, self.state = score, scored


class Checkpointer:
    """Holds the state after the last finished update, so that any thread can write it at any moment, on its own."""

    def __init__(self, directory: RunDirectory, config: RunConfig) -> None:
        self._directory, self._folder, self._keep = directory, directory.checkpoints, config.keep_checkpoints
        self._lock = threading.RLock()
        self._snapshot: dict[str, Tree] | None = None
        self._written: dict[str, Tree] | None = None
        self._announced = False

        def is_measured_alike(best: Tree) -> bool:
            was = {name: getattr(RunConfig, name) for name in (*_MEASURE, "best_by")} | best["settings"]
            before = evaluation_columns(was["info_keywords"]).get(best_column(was["best_by"], was["info_keywords"]))
            now = evaluation_columns(config.info_keywords).get(best_column(config.best_by, config.info_keywords))
            return before == now and all(same_record(was[name], as_json(getattr(config, name))) for name in _MEASURE)

        self._best = Best(self._folder / "best", is_measured_alike, config.best_is_lowest)

    def hold(self, snapshot: dict[str, Tree]) -> None:
        """Make this the state that is written from now on."""
        self._snapshot = snapshot

    def save(self, *, latest: bool, numbered: bool, score: float | None) -> None:
        """Write the files that are due."""
        snapshot = self._snapshot
        assert snapshot is not None
        if score is not None:
            self._best.offer(snapshot, score)
        if latest:
            self.save_latest()  # first, so that a resumed run never finds numbers from its future
        if numbered:
            self._save_numbered(snapshot)

    def save_latest(self) -> None:
        with self._lock:
            snapshot = self._snapshot
            if snapshot is not None and snapshot is not self._written:
                write_checkpoint(self._folder / "latest", snapshot)
                self._written = snapshot

    def _save_numbered(self, snapshot: dict[str, Tree]) -> None:
        update = snapshot["run"]["tally"]["updates"]
        write_checkpoint(self._folder / f"{update:05}", snapshot)
        numbered = sorted(
            (path for path in self._folder.iterdir() if path.name.isdecimal() and int(path.name) <= update),
            key=lambda path: int(path.name),
        )
        for path in numbered[: -self._keep] if self._keep else []:
            path.unlink()

    @contextlib.contextmanager
    def saving_if_cut_short(self) -> Iterator[None]:
        try:
            with watching_signals(self._save_for_signal), blaming_signals():
                yield
        except Interrupted as interruption:
            self._save_for_signal(interruption.number)
            interruption.reported = True
            raise
        except NotFiniteError:
            raise  # the updates before a NaN are suspect too, so the checkpoint on the disk stays
        except BaseException:
            with contextlib.suppress(RunError):
                self.save_latest()
            raise

    def _save_for_signal(self, number: int) -> None:
        with self._lock:
            try:
                self.save_latest()
                update = self._written["run"]["tally"]["updates"] if self._written else None
                outcome = (
                    ""
                    if update is None
                    else f" Update {update} is saved in {self._folder / 'latest'}; add --resume to go on."
                )
            except RunError as error:
                outcome = f" {error}"
            if not self._announced:
                self._announced = True
                with contextlib.suppress(OSError):  # the terminal may be gone
                    print(f"Stopped by {signal.Signals(number).name}.{outcome}", file=sys.stderr, flush=True)
