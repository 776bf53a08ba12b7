"""What a run writes: its directory, config.json, monitor files and checkpoints."""

import collections
import contextlib
import errno
import importlib.metadata
import itertools
import json
import math
import os
import platform
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

import psutil

import baselines
from baselines.common import logger
from baselines.common._checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from baselines.common._files import lock_failure, replacing, unlock
from baselines.common._records import Record, same_record, settings_record, types_record
from baselines.common._resolution import algorithm_name
from baselines.common._secrets import masked_command
from baselines.common._signals import Interrupted, deferring, preferring_signals, report, watching_signals
from baselines.common.errors import NotFiniteError, RunError, UsageError
from baselines.common.protocols import KeepsFiles, Model
from baselines.common.settings.config import RunConfig
from baselines.common.training._evaluation import meaning_of_best
from baselines.common.training._run import RunState
from baselines.common.wrappers import Episode

FORMAT_VERSION = 1
_PACKAGES = ("tensorflow", "numpy", "gymnasium", "mpi4py", "mujoco", "ale-py", "envpool", "gym", "pettingzoo", "mpe2")
_MONITOR_FILES = "*monitor.csv"
_LOGGER_FILES = ("progress.*", "progress-rank*.*", "log.txt", "log-rank*.txt", "tb", "tb-rank*", "wandb", "wandb-rank*")
_FINAL_RESULTS = ("test.csv", "test.png", "representation.json", "pca.png")
_OTHER_RESULTS = ("at-[0-9]*.*", "curves.png", "reconstructions.png", "videos")


class RunDirectory(contextlib.AbstractContextManager["RunDirectory"]):
    """A run's folder. Rank 0 locks it, and nothing is written before that."""

    def __init__(self, path: str) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 (keeps links, never raises)
        self.checkpoints = self.path / "checkpoints"
        self._lock: TextIO | None = None
        self._inode: int | None = None  # once the run has begun to write

    def __exit__(self, *exception: object) -> None:
        if self._lock is not None:
            unlock(self._lock)  # a forked worker may hold the file too
            self._lock.close()

    def lock(self) -> None:
        """Make the folder and lock it. The system drops the lock when the process ends, however it ends."""
        if self._lock is not None:
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = (self.path / ".lock").open("a")
        except OSError as error:
            raise UsageError(f"Cannot use {self.path} for logs: {error.strerror}. Choose another directory.") from None
        if isinstance(failure := lock_failure(self._lock), BlockingIOError):
            raise UsageError(f"Another run is live in {self.path}. Stop it, or choose another log_path.")
        self._inode = self.path.stat().st_ino
        if failure:
            report(f"Warning: {self.path} cannot be locked, so nothing keeps a second run out of it.")

    def is_gone(self) -> bool:
        """Whether the folder was deleted or renamed. Another run may own the path by now."""
        with contextlib.suppress(OSError):
            return self._inode is not None and self._inode != self.path.stat().st_ino
        return True

    def require_in_place(self) -> None:
        if self.is_gone():
            raise RunError(f"{self.path} was deleted or renamed during the run. It can resume under a new name.")

    def take_over(self, resumes: bool, keeps_logs: bool) -> Path | None:
        """On rank 0: lock the folder, and move an earlier run's files, and nothing else, to the folder returned."""
        self.lock()
        for draft in filter(Path.is_file, self._matching([".*.partial", "checkpoints/.*.partial"])):
            draft.unlink()  # of a process that was killed while it wrote. A folder would be an export's
        logs = () if keeps_logs else _LOGGER_FILES
        if resumes or not self._matching(["config.json", "checkpoints/latest", "checkpoints/best", *logs[:1]]):
            return None
        # The checkpoints go first, so that after a kill in between, no resume takes the earlier run for its own.
        return self._move_aside(["checkpoints", *_FINAL_RESULTS, *_OTHER_RESULTS, _MONITOR_FILES, "config.json", *logs])

    def take_over_own_disk(self, rank: int, resumes: bool, keeps_logs: bool) -> None:
        """On another rank, afterwards. Rank 0 may not have seen its files."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._inode = self.path.stat().st_ino
        logs = [] if keeps_logs else [f"*-rank{rank:03}", f"*-rank{rank:03}.*"]
        self._move_aside([] if resumes else [*logs, f"{rank}.*.monitor.csv", f"checkpoints/*-rank{rank:03}.*"])

    def retire_final_results(self, env_steps: int) -> None:
        """A run that trains on must not keep an earlier model's results under their plain names."""
        for path in self._matching(_FINAL_RESULTS):
            path.replace(path.with_name(f"at-{env_steps}.{path.name}"))

    def has_callers_monitors(self) -> bool:
        """Whether the caller's own Monitor writes here, in which case a run's would count each episode twice."""
        return any(path.parent == self.path.resolve() and path.match(_MONITOR_FILES) for path in _open_files())

    def write_config(self, record: Record) -> None:
        with replacing(self.path / "config.json") as file:
            file.write(json.dumps(record, indent=2).encode())

    def _matching(self, patterns: Iterable[str]) -> list[Path]:
        return [path for pattern in patterns for path in sorted(self.path.glob(pattern))]

    def _move_aside(self, patterns: Iterable[str]) -> Path | None:
        paths = self._matching(patterns)
        in_use = {part for path in _open_files() for part in (path, *path.parents)} if paths else set()
        paths = [path for path in paths if path.resolve() not in in_use]
        if not paths:
            return None
        is_writable = os.access(self.path.parent, os.W_OK)
        destination = _unused_old_name(self.path if is_writable else self.path / self.path.name)
        destination.mkdir(exist_ok=True)  # ranks that share a disk may come together
        for path in paths:
            shutil.move(path, destination / path.name)
        return destination


def default_directory(name: str) -> str:
    """A new path under runs/, for a run that was given none."""
    name = re.sub(r"[^\w.-]", "_", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")
    # Runs that start in the same second have made no folder yet, so the process number keeps them apart.
    first = Path("runs", f"{name}-{os.getpid()}")
    paths = itertools.chain([str(first)], (f"{first}-{repeats}" for repeats in itertools.count(1)))
    return next(path for path in paths if not (os.path.lexists(path) or os.path.lexists(f"{path}.ckpt")))


def _unused_old_name(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.old-{number}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def _open_files() -> set[Path]:
    """Of this process and its environment workers."""
    paths: set[Path] = set()
    this = psutil.Process()
    for process in (this, *this.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            paths.update(Path(file.path) for file in process.open_files())
    return paths


def run_record(model: Model, undone: list[list[float]], given: Iterable[str]) -> Record:
    found = {name: each.version for name in _PACKAGES for each in [*importlib.metadata.distributions(name=name)][:1]}
    return {
        "version": FORMAT_VERSION,
        "alg": algorithm_name(model),
        "env": model.env_record,
        "settings": settings_record(model.config),
        **types_record(model.config),
        "given": sorted(given),
        "ranks": model.ranks.size,
        "undone": undone,
        "command": masked_command(sys.orig_argv, vars(model.config)),
        "versions": {"baselines": baselines.__version__, "python": platform.python_version(), **found},
        "git": {"baselines": _git_state(Path(baselines.__file__).parent), "working_directory": _git_state(Path.cwd())},
    }


def _git_state(folder: Path) -> Record:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()

    try:
        # An installed copy may lie, untracked, inside somebody else's repository.
        git("ls-files", "--error-unmatch", ".")
        return {"commit": git("rev-parse", "HEAD"), "modified": bool(git("status", "--porcelain", "-uno"))}
    except (OSError, subprocess.SubprocessError):
        return None


class MonitorFiles:
    """A monitor.csv for each environment of this rank."""

    def __init__(
        self, directory: Path, rank: int, num_envs: int, env_name: str, keywords: list[str], append: bool
    ) -> None:
        self._paths = [directory / f"{rank}.{index}.monitor.csv" for index in range(num_envs)]
        self._header = {"t_start": time.time(), "env_id": env_name}
        self._writers = [self._writer(path, keywords, append) for path in self._paths]
        self._keywords = [set(keywords) for _ in self._paths]

    def write(self, episodes: Iterable[Episode]) -> None:
        rows = collections.defaultdict(list)  # by environment, so that each file is opened once
        for episode in episodes:
            index = episode.env_index
            extras = {
                f"info/{name}" if name in episode.labels else name: value for name, value in episode.extras.items()
            }
            extras |= {label: int(applies) for label, applies in episode.labels.items()}
            if not self._keywords[index].issuperset(extras):  # is_success comes unannounced
                self._keywords[index].update(extras)
                self._writers[index] = self._writer(self._paths[index], extras, append=True)
            seconds = episode.time - self._writers[index].t_start
            rows[index].append(extras | {"r": round(episode.score, 6), "l": episode.length, "t": round(seconds, 6)})
        for index, own in rows.items():
            self._writers[index].write_rows(own)

    def _writer(self, path: Path, keywords: Iterable[str], append: bool) -> logger.ResultsWriter:
        writer = logger.ResultsWriter(path, self._header, keywords, append)
        writer.close()  # or each environment would take one of the process's few descriptors
        return writer


class Best:
    """The checkpoint with the best score. It carries that score, since a kill can leave it newer than `latest`.

    Under cost_limit, a smaller `excess` over the limit counts before any score.
    """

    def __init__(self, path: Path | None, still_counts: Callable[[Checkpoint], bool], lowest: bool = False) -> None:
        """`still_counts` says whether a checkpoint that is already at `path` is the one to beat."""
        self._path, self._sign, self._rank = path, 1 if lowest else -1, (math.inf, math.inf)
        self.state: Checkpoint | None = None
        with contextlib.suppress(UsageError, LookupError, TypeError):
            if path and still_counts(earlier := read_checkpoint(path)):
                marks = earlier.get("run", earlier)
                self._rank, self.state = (marks.get("excess", 0.0), self._sign * marks["score"]), earlier

    def offer(self, state: Checkpoint, score: float, excess: float = 0.0) -> None:
        """Keep the state of a run or of a model, if it beats the best."""
        if not math.isnan(score) and (rank := (excess, self._sign * score)) < self._rank:
            marks = {"score": score} | ({"excess": excess} if excess else {})
            scored = state | ({"run": state["run"] | marks} if "run" in state else marks)
            if self._path:
                write_checkpoint(self._path, scored)
            self._rank, self.state = rank, scored


class Checkpointer:
    """Holds the state after the last finished update, so that any thread can write it at any moment.

    Rank 0 writes the checkpoints, and each rank its Runner's own files, such as a replay.
    A run without a directory writes only its `save_path`, unless it is cut short.
    """

    def __init__(self, run: RunState[RunConfig], directory: RunDirectory | None, runner: object, name: str) -> None:
        """`name` is the run's, should it need a file in runs/ after all."""
        self._config, self._record, self._is_first = run.config, run.description, run.ranks.rank == 0
        self._directory, self._name, self._path = directory, name, run.config.save_path
        self._runner = runner if isinstance(runner, KeepsFiles) and directory else None
        self._lock, self._has_reported = threading.RLock(), not self._is_first
        self._snapshot: Checkpoint | None = None
        self._written: Checkpoint | None = None
        self._best = Best(
            directory.checkpoints / "best" if directory and self._is_first else None,
            lambda best: same_record(meaning_of_best(best["settings"]), meaning_of_best(vars(run.config))),
            run.config.best_is_lowest,
        )

    def hold(self, snapshot: Callable[[], Checkpoint]) -> None:
        """Make the present state the one that is written from now on."""
        with deferring():  # a signal must find the replay and the model at the same update
            if mark_files := getattr(self._runner, "mark_files", None):
                mark_files()
            if self._is_first:
                self._snapshot = snapshot()

    def save(self, latest: bool, numbered: bool, score: float | None, excess: float) -> None:
        """On rank 0: write the checkpoints that are due."""
        snapshot, config = self._snapshot, self._config
        assert snapshot is not None
        if directory := self._directory:
            directory.require_in_place()
            if score is not None:
                self._best.offer(snapshot, score, excess)
            if latest:  # before the numbered one, so that a resumed run never finds numbers from its future
                self._write_latest(directory.checkpoints / "latest")
            if numbered:
                _save_numbered(directory.checkpoints, snapshot, config.keep_checkpoints)
        if snapshot["run"]["finished"] and config.save_path:
            with self._lock:
                save_beside_earlier(Path(config.save_path), snapshot)

    def save_runner_files(self, whole: bool) -> None:
        """Call it after `save`, so that a kill leaves a replay that lacks steps, and doubles none."""
        if self._runner and self._directory and not self._directory.is_gone():
            self._runner.save_files(self._directory.checkpoints, whole)

    @contextlib.contextmanager
    def saving_if_cut_short(self) -> Iterator[None]:
        """The one way out of a run: whatever ends it, the last finished update is in a file, which is named."""
        try:
            with watching_signals(lambda number: self._save_and_report(Interrupted(number))), preferring_signals():
                yield
        except BaseException as cause:
            if outcome := self._save_and_report(cause):  # first, since a launcher may allow no time for more
                cause.add_note(outcome)
            try:
                if isinstance(cause, NotFiniteError) and self._directory and self._record:
                    self._directory.write_config(self._record | {"diverged": str(cause)})
                self.save_runner_files(whole=False)
            except RunError as error:
                report(str(error))
            if isinstance(cause, Interrupted):
                cause.reported = True
            if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise RunError(f"Cannot write {cause.filename or 'the logs'}: {cause.strerror}.") from cause
            raise

    def _save_and_report(self, cause: BaseException) -> str:
        with self._lock:
            try:
                outcome = self._save_last_update(is_suspect=isinstance(cause, NotFiniteError))
            except RunError as error:
                outcome = str(error)
            message = f"Stopped by {cause}. {outcome}" if isinstance(cause, Interrupted) else outcome
            if message and not self._has_reported:
                self._has_reported = True
                report(message.strip())
            return outcome

    def _save_last_update(self, is_suspect: bool) -> str:
        if self._snapshot is None:
            return ""
        update = _update_of(self._snapshot)
        if self._directory and not self._directory.is_gone():
            folder = self._directory.checkpoints
            # Weights can be ruined some updates before they show it, so the earlier checkpoint stays too.
            if is_suspect and self._written and 0 < _update_of(self._written) < update:
                _save_numbered(folder, self._written, keep=0)
            self._write_latest(folder / "latest")
            return f"Update {update} is saved in {folder / 'latest'}; add --resume to go on."
        if not update:
            return ""
        self._path = self._path or f"{default_directory(self._name)}.ckpt"
        save_beside_earlier(path := Path(self._path).expanduser().absolute(), self._snapshot)
        return f"Update {update} is saved in {path}; give that as load_path to go on."

    def _write_latest(self, path: Path) -> None:
        with self._lock:
            if (snapshot := self._snapshot) is not None and snapshot is not self._written:
                write_checkpoint(path, snapshot)
                self._written = snapshot


def _save_numbered(folder: Path, snapshot: Checkpoint, keep: int) -> None:
    update = _update_of(snapshot)
    write_checkpoint(folder / f"{update:05}", snapshot)
    numbered = sorted((int(path.name), path) for path in folder.iterdir() if path.name.isdecimal())
    for path in [path for number, path in numbered if number <= update][:-keep] if keep else []:
        path.unlink()


def save_beside_earlier(path: Path, snapshot: Checkpoint) -> None:
    """Write a run's model to the user's own path. Another file there becomes NAME.old-1, or the next number."""
    path = path.expanduser()
    if path.is_file() and path.stat().st_size:
        with contextlib.suppress(UsageError, LookupError, TypeError):
            if read_checkpoint(path)["run"]["tally"]["seconds"] == snapshot["run"]["tally"]["seconds"] > 0:
                return  # it is this very model
        with replacing(aside := _unused_old_name(path)) as file:
            file.write(path.read_bytes())  # a copy, so that a kill never leaves the path empty
        logger.get_current().log(f"The earlier {path} is now {aside}.")
    write_checkpoint(path, snapshot)


def _update_of(snapshot: Checkpoint) -> int:
    return int(snapshot["run"]["tally"]["updates"])
