"""The checkpoints of a run. Only rank 0 has one of these."""

import contextlib
import math
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from baselines.common._checkpoints.archive import read_checkpoint, write_checkpoint
from baselines.common._resolution.records import as_json, same_record
from baselines.common._system.signals import Interrupted, blaming_signals, watching_signals
from baselines.common.errors import NotFiniteError, RunError, UsageError
from baselines.common.settings.config import RunConfig

_MEASURE = ("eval_env", "eval_max_steps", "eval_deterministic")  # scores under other ones do not compare


class Checkpointer:
    """Holds the state after the last finished update, so that any thread can write it at any moment, on its own."""

    def __init__(self, folder: Path, config: RunConfig) -> None:
        self._folder, self._keep = folder, config.keep_checkpoints
        self._lock = threading.RLock()
        self._snapshot: dict[str, Any] | None = None
        self._written: dict[str, Any] | None = None
        self._announced = False
        self._best_score = -math.inf
        # After a kill, `best` can be newer than `latest`, so it carries its own score.
        with contextlib.suppress(UsageError, KeyError):
            best = read_checkpoint(folder / "best")
            if all(same_record(best["settings"][name], as_json(getattr(config, name))) for name in _MEASURE):
                self._best_score = best["run"]["score"]

    def remember(self, snapshot: dict[str, Any]) -> None:
        self._snapshot = snapshot

    def save_latest(self) -> None:
        with self._lock:
            snapshot = self._snapshot
            if snapshot is not None and snapshot is not self._written:
                write_checkpoint(self._folder / "latest", snapshot)
                self._written = snapshot

    def save_numbered(self, update: int) -> None:
        assert self._snapshot is not None
        self.save_latest()  # first, so that a resumed run never finds numbers from its future
        write_checkpoint(self._folder / f"{update:05}", self._snapshot)
        numbered = sorted(
            (path for path in self._folder.iterdir() if path.name.isdecimal() and int(path.name) <= update),
            key=lambda path: int(path.name),
        )
        for path in numbered[: -self._keep] if self._keep else []:
            path.unlink()

    def save_if_best(self, score: float) -> None:
        assert self._snapshot is not None
        if score > self._best_score:
            write_checkpoint(self._folder / "best", self._snapshot | {"run": self._snapshot["run"] | {"score": score}})
            self._best_score = score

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
