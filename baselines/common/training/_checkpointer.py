"""The checkpoints of a run. Only rank 0 has one of these."""

import contextlib
import itertools
import math
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from baselines.common import logger
from baselines.common._checkpoints.archive import read_checkpoint, write_checkpoint
from baselines.common._resolution.records import as_json, same_record
from baselines.common._system.files import replacing
from baselines.common._system.signals import Interrupted, blaming_signals, watching_signals
from baselines.common.errors import NotFiniteError, RunError, UsageError
from baselines.common.math_util import Tree
from baselines.common.settings.config import RunConfig
from baselines.common.training._directory import RunDirectory, default_directory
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
    """Holds the state after the last finished update, so that any thread can write it at any moment, on its own.

    A run without a directory writes only its `save_path`, unless it is cut short.
    """

    def __init__(self, directory: RunDirectory | None, config: RunConfig, name: str) -> None:
        """`name` is the run's, should it need a folder after all."""
        self._folder, self._config, self._name = directory.checkpoints if directory else None, config, name
        self._lock = threading.RLock()
        self._snapshot: dict[str, Tree] | None = None
        self._written: dict[str, Tree] | None = None
        self._path, self._has_spoken = config.save_path, False

        def is_measured_alike(best: Tree) -> bool:
            was = {name: getattr(RunConfig, name) for name in (*_MEASURE, "best_by")} | best["settings"]
            before = evaluation_columns(was["info_keywords"]).get(best_column(was["best_by"], was["info_keywords"]))
            now = evaluation_columns(config.info_keywords).get(best_column(config.best_by, config.info_keywords))
            return before == now and all(same_record(was[name], as_json(getattr(config, name))) for name in _MEASURE)

        self._best = Best(self._folder and self._folder / "best", is_measured_alike, config.best_is_lowest)

    def hold(self, snapshot: dict[str, Tree]) -> None:
        """Make this the state that is written from now on."""
        self._snapshot = snapshot

    def save(self, *, latest: bool, numbered: bool, score: float | None) -> None:
        """Write the files that are due."""
        snapshot, folder = self._snapshot, self._folder
        assert snapshot is not None
        if folder and score is not None:
            self._best.offer(snapshot, score)
        if folder and latest:
            self._save_latest(folder)  # first, so that a resumed run never finds numbers from its future
        if folder and numbered:
            self._save_numbered(folder, snapshot)
        if snapshot["run"]["finished"] and self._config.save_path:
            with self._lock:
                save_beside_earlier(self._config.save_path, snapshot)
                self._written = snapshot

    def _save_latest(self, folder: Path) -> None:
        with self._lock:
            if (snapshot := self._snapshot) is not None and snapshot is not self._written:
                write_checkpoint(folder / "latest", snapshot)
                self._written = snapshot

    def _save_numbered(self, folder: Path, snapshot: dict[str, Tree]) -> None:
        update, keep = _update_of(snapshot), self._config.keep_checkpoints
        write_checkpoint(folder / f"{update:05}", snapshot)
        numbered = sorted(
            (path for path in folder.iterdir() if path.name.isdecimal() and int(path.name) <= update),
            key=lambda path: int(path.name),
        )
        for path in numbered[:-keep] if keep else []:
            path.unlink()

    @contextlib.contextmanager
    def saving_if_cut_short(self) -> Iterator[None]:
        """The one way out of a run: whatever ends it, the last finished update is in a file, which is named."""
        try:
            with watching_signals(lambda number: self._leave(Interrupted(number))), blaming_signals():
                yield
        except BaseException as error:
            if outcome := self._leave(error):
                error.add_note(outcome)
            if isinstance(error, Interrupted):
                error.reported = True
            raise

    def _leave(self, cause: BaseException) -> str:
        with self._lock:
            try:
                outcome = self._rescue(is_suspect=isinstance(cause, NotFiniteError))
            except RunError as error:
                outcome = str(error)
            message = f"Stopped by {cause}. {outcome}" if isinstance(cause, Interrupted) else outcome
            if message and not self._has_spoken:
                self._has_spoken = True
                with contextlib.suppress(OSError):  # the terminal may be gone
                    print(message.strip(), file=sys.stderr, flush=True)
            return outcome

    def _rescue(self, is_suspect: bool) -> str:
        if (snapshot := self._snapshot) is None:
            return ""
        saved = f"Update {_update_of(snapshot)} is saved in"
        if folder := self._folder:
            # Weights can be ruined some updates before they show it, so the earlier checkpoint stays too.
            if is_suspect and self._written is not None and 0 < _update_of(self._written) < _update_of(snapshot):
                write_checkpoint(folder / f"{_update_of(self._written):05}", self._written)
            self._save_latest(folder)
            return f"{saved} {folder / 'latest'}; add --resume to go on."
        if not _update_of(snapshot):
            return ""
        self._path = self._path or f"{default_directory(self._name)}.ckpt"
        if snapshot is not self._written:
            save_beside_earlier(self._path, snapshot)
            self._written = snapshot
        return f"{saved} {Path(self._path).expanduser().absolute()}; give that as load_path to go on."


def save_beside_earlier(name: str, snapshot: dict[str, Tree]) -> None:
    """Write a run's model to the user's own path. Another file there becomes NAME.old-1, or the next number."""
    path = Path(name).expanduser()
    if path.is_file() and path.stat().st_size:
        with contextlib.suppress(UsageError, LookupError, TypeError):
            if read_checkpoint(path)["run"]["tally"]["seconds"] == snapshot["run"]["tally"]["seconds"] > 0:
                return  # it is this very model
        names = (path.with_name(f"{path.name}.old-{number}") for number in itertools.count(1))
        with replacing(aside := next(each for each in names if not each.exists())) as file:
            file.write(path.read_bytes())  # a copy, so that a kill never leaves the path empty
        logger.get_current().log(f"The earlier {path} is now {aside}.")
    write_checkpoint(path, snapshot)


def _update_of(snapshot: dict[str, Tree]) -> int:
    return int(snapshot["run"]["tally"]["updates"])
