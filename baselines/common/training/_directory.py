"""Who may write to a run directory, and what becomes of an earlier run in it."""

import contextlib
import itertools
import os
import re
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import psutil

from baselines.common._system.files import HeldFolder, lock_failure, replacing, unlock
from baselines.common.errors import UsageError

_MONITOR_FILES = "*monitor.csv"
_LOGGER_FILES = ("progress.*", "progress-rank*.*", "log.txt", "log-rank*.txt", "tb", "tb-rank*", "wandb", "wandb-rank*")
_FINAL_RESULTS = ("test.csv", "test.png", "representation.json", "pca.png")
_MOVE_PLAN = ".moving"
_OTHER_FILES = (
    *_FINAL_RESULTS,
    "at-[0-9]*.*",
    "curves.png",
    "reconstructions.png",
    "checkpoints",
    "videos",
    _MONITOR_FILES,
    "config.json",
)


class RunDirectory:
    def __init__(self, path: str) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 (keeps links, never raises)
        self.checkpoints = self.path / "checkpoints"
        self.warnings: list[str] = []
        self._lock: TextIO | None = None
        self._held: HeldFolder | None = None

    def claim(self) -> None:
        """Make the folder and lock it. The system drops the lock when the process ends, however it ends."""
        if self._lock is not None:
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("a")
        except OSError as error:
            raise UsageError(f"Cannot use {self.path} for logs: {error.strerror}. Choose another directory.") from None
        if isinstance(failure := lock_failure(lock), BlockingIOError):
            lock.close()
            raise UsageError(f"Another run is live in {self.path}. Stop it, or choose another log_path.")
        if failure:
            self.warnings.append(
                f"{self.path} cannot be locked ({failure.strerror}), so nothing keeps a second run out of it."
            )
        self._lock = lock
        self._finish_move()

    def hold(self) -> None:
        """Note which folder the path means, for `require_in_place`."""
        self._held = HeldFolder(
            self.path,
            f"{self.path} was deleted or renamed while the run was writing to it. "
            "If it was renamed, give its new name as log_path, and add --resume to go on from its last checkpoint.",
        )

    def require_in_place(self) -> None:
        """Writing on by the old path would start a second, partial folder."""
        if self._held is not None:
            self._held.require_in_place()

    def release(self) -> None:
        if self._lock is not None and not self._lock.closed:
            unlock(self._lock)  # a forked worker may hold the file too
            self._lock.close()
        if self._held is not None:
            self._held.release()
            self._held = None

    def remove_drafts(self) -> None:
        """Those of a process that was killed while it wrote."""
        for draft in (*self.path.glob(".*.partial"), *self.checkpoints.glob(".*.partial")):
            if draft.is_file():  # a folder is an export's, which may be under way
                draft.unlink()

    def retire_final_results(self, env_steps: int) -> None:
        """A run that trains on must not keep an earlier model's results under their plain names."""
        for path in self._matching(_FINAL_RESULTS):
            path.replace(path.with_name(f"at-{env_steps}.{path.name}"))

    def has_callers_monitors(self) -> bool:
        """Whether the caller's own Monitor writes here, in which case a run's would count each episode twice."""
        return any(path.parent == self.path.resolve() and path.match(_MONITOR_FILES) for path in _open_files())

    def move_earlier_run(self, logger_is_callers: bool) -> Path | None:
        """Move an earlier run's files, and nothing else, to a new folder. Return that, if there was such a run."""
        logs = [] if logger_is_callers else self._matching(_LOGGER_FILES)
        marks = self.path / "config.json", self.checkpoints / "latest", self.checkpoints / "best"
        if not (any(path.exists() for path in marks) or any(path.stem == "progress" for path in logs)):
            return None
        return self._move([*logs, *self._matching(_OTHER_FILES)], _MOVE_PLAN)

    def move_earlier_files_of_rank(self, rank: int, logger_is_callers: bool) -> None:
        """For a rank with a disk of its own, where rank 0 could not see its files."""
        logs = [] if logger_is_callers else [f"*-rank{rank:03}", f"*-rank{rank:03}.*"]
        self._move(self._matching([*logs, f"{rank}.*.monitor.csv", f"checkpoints/*-rank{rank:03}.*"]))

    def _matching(self, patterns: Iterable[str]) -> list[Path]:
        return [path for pattern in patterns for path in sorted(self.path.glob(pattern))]

    def _move(self, paths: list[Path], plan: str | None = None) -> Path | None:
        in_use = {part for path in _open_files() for part in (path, *path.parents)} if paths else set()
        paths = [path for path in paths if path.resolve() not in in_use]
        if not paths:
            return None
        try:
            destination = _new_folder(self.path.parent, f"{self.path.name}.old")
        except OSError:  # the folder above may be read-only
            destination = _new_folder(self.path, ".old")
        if plan is None:
            for path in paths:
                shutil.move(path, destination / path.name)
        else:
            # The one rename that writes the plan decides the move. If this process dies, the next one finishes it.
            with replacing(self.path / plan) as file:
                file.write(b"\0".join(os.fsencode(path.name) for path in (destination, *paths)))
            self._finish_move()
        return destination

    def _finish_move(self) -> None:
        if not (plan := self.path / _MOVE_PLAN).exists():
            return
        # Only names, and no paths, so that a plan in somebody's folder can reach nothing else.
        folder, *names = (Path(os.fsdecode(name)).name for name in plan.read_bytes().split(b"\0"))
        if re.fullmatch(r".*\.old-\d+", folder):
            destination = (self.path if folder.startswith(".old-") else self.path.parent) / folder
            destination.mkdir(exist_ok=True)
            for name in {*names} & {path.name for path in self.path.iterdir()}:
                shutil.move(self.path / name, destination / name)
        plan.unlink()


def default_directory(name: str) -> str:
    """A new path under runs/, for a run that was given none."""
    name = re.sub(r"[^\w.-]", "_", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")
    # Runs that start in the same second have made no folder yet, so the process number keeps them apart.
    first = Path("runs", f"{name}-{os.getpid()}")
    paths = itertools.chain([str(first)], (f"{first}-{repeats}" for repeats in itertools.count(1)))
    return next(path for path in paths if not (os.path.lexists(path) or os.path.lexists(f"{path}.ckpt")))


def _new_folder(parent: Path, stem: str) -> Path:
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (folder := parent / f"{stem}-{number}").mkdir()
            break
    return folder


def _open_files() -> set[Path]:
    """Of this process and its environment workers."""
    paths: set[Path] = set()
    this = psutil.Process()
    for process in (this, *this.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            paths.update(Path(file.path) for file in process.open_files())
    return paths
