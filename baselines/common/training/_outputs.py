"""Where a run writes: its logger, monitor files, config.json and checkpoints."""

import contextlib
import errno
import importlib.metadata
import json
import platform
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import baselines
from baselines.common import logger
from baselines.common._files import replacing, require_writable
from baselines.common._records import settings_record, types_record
from baselines.common._resolution import algorithm_name
from baselines.common._secrets import masked_command
from baselines.common._signals import preferring_signals
from baselines.common.errors import NotFiniteError, RunError, UsageError
from baselines.common.logger import ResultsWriter
from baselines.common.math_util import Tree
from baselines.common.protocols import KeepsFiles, Model
from baselines.common.ranks import Ranks
from baselines.common.settings.config import RunConfig
from baselines.common.training._checkpointer import Checkpointer, RunDirectory, default_directory
from baselines.common.training._reporting import Console
from baselines.common.wrappers import Episode, keyword_names

FORMAT_VERSION = 1
_PACKAGES = ("tensorflow", "numpy", "gymnasium", "mpi4py", "mujoco", "ale-py", "envpool", "gym", "pettingzoo", "mpe2")


def run_record(model: Model, undone: list[list[float]], given: Iterable[str]) -> dict[str, Tree]:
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
        "versions": {"baselines": baselines.__version__, "python": platform.python_version(), **_package_versions()},
        "git": {"baselines": _git_state(Path(baselines.__file__).parent), "working_directory": _git_state(Path.cwd())},
    }


def _package_versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        try:
            versions[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions


def _git_state(folder: Path) -> dict[str, Tree] | None:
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
    def __init__(
        self, directory: Path, rank: int, num_envs: int, env_name: str, keywords: list[str], append: bool
    ) -> None:
        self._paths = [directory / f"{rank}.{index}.monitor.csv" for index in range(num_envs)]
        self._header = {"t_start": time.time(), "env_id": env_name}
        self._writers = [self._writer(path, keywords, append) for path in self._paths]
        self._keywords = [set(keywords) for _ in self._paths]

    def write(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            index = episode.env_index
            extras = {
                f"info/{name}" if name in episode.labels else name: value for name, value in episode.extras.items()
            }
            extras |= {label: int(applies) for label, applies in episode.labels.items()}
            if not self._keywords[index].issuperset(extras):  # is_success comes unannounced
                self._keywords[index].update(extras)
                self._writers[index] = self._writer(self._paths[index], extras, append=True)
            writer = self._writers[index]
            row = {"r": round(episode.score, 6), "l": episode.length, "t": round(episode.time - writer.t_start, 6)}
            writer.write_row(extras | row)

    def _writer(self, path: Path, keywords: Iterable[str], append: bool) -> ResultsWriter:
        writer = ResultsWriter(path, self._header, keywords, append)
        writer.close()  # or each environment would take one of the process's few descriptors
        return writer


def _write_record(directory: RunDirectory, record: dict[str, Tree]) -> None:
    with replacing(directory.path / "config.json") as file:
        file.write(json.dumps(record, indent=2).encode())


class RunFiles:
    """Knows its directory from the start, but writes nothing until `open`."""

    def __init__(
        self, config: RunConfig, directory: RunDirectory | None, ranks: Ranks, resources: contextlib.ExitStack
    ) -> None:
        """`directory` is that of `log_path`."""
        self._config, self._ranks, self._resources = config, ranks, resources
        self._callers_logger = logger.configured()
        self.console = Console(config, ranks.rank)
        callers_path = self._callers_logger.get_dir() if self._callers_logger else None
        self.directory = directory or (RunDirectory(callers_path) if callers_path else None)
        if config.log_path and (
            not callers_path or Path(callers_path).resolve() != RunDirectory(config.log_path).path.resolve()
        ):
            self._callers_logger = None
        if config.resume and ranks.from_first(lambda: self._callers_logger is not None or directory is None):
            raise UsageError("resume needs log_path, and not a logger configured on it, which starts its files afresh.")
        resources.callback(lambda: self.directory.release() if self.directory else None)
        resources.enter_context(self._explaining_failed_writes())
        config.checked_formats(None if self._callers_logger else config.log_path, ranks.rank)
        if save_path := config.save_path:
            ranks.from_first(lambda: require_writable(save_path, "save_path"))
        self.monitor_files: MonitorFiles | None = None
        self.checkpointer: Checkpointer | None = None
        self._keeper: KeepsFiles | None = None
        self.notes: list[str] = []  # for the summary

    def take_settings(self, config: RunConfig, name: str) -> None:
        """The complete ones, and the run's name. A run that keeps checkpoints gets a directory if it has none."""
        self._config, self._name = config, name
        if config.save_interval or config.eval_interval or config.checkpoint_seconds != RunConfig.checkpoint_seconds:
            path = self._ranks.broadcast(None if self.directory else default_directory(name))
            if path and self._ranks.rank == 0:
                self.directory = RunDirectory(path)
                self.notes.append(f"Checkpoints go to {self.directory.checkpoints}")

    def keep_files_of(self, runner: KeepsFiles, resumes: bool) -> list[str]:
        """Let a Runner read its own files now, and write them with each checkpoint. Returns its summary."""
        lines = runner.begin(self.directory.checkpoints if self.directory and resumes else None)
        self._keeper = runner
        return lines

    def mark_rank_files(self) -> None:
        """Called whenever the state that a signal would save is renewed."""
        if self.directory is not None and (mark := getattr(self._keeper, "mark_files", None)):
            mark()

    def save_rank_files(self, whole: bool = False) -> None:
        """What each rank keeps beside the checkpoints, such as a replay."""
        if self._keeper is not None and self.directory is not None:
            self.require_in_place()
            self._keeper.save_files(self.directory.checkpoints, whole)

    def require_in_place(self) -> None:
        """Raise if the run's folder was deleted or renamed."""
        if self.directory is not None:
            self.directory.require_in_place()

    def own_table(self) -> Path | None:
        """The progress.csv of a logger that the run opens itself."""
        writes = self._ranks.rank == 0 and "csv" in self._config.checked_formats(self._config.log_path or "", 0)
        is_own = self.directory is not None and self._config.log_path and not self._callers_logger
        return (self.directory.path / "progress.csv").absolute() if self.directory and is_own and writes else None

    def warnings(self) -> list[str]:
        """For the start of the log."""
        return self.directory.warnings if self.directory else []

    def open(
        self, record: dict[str, Tree] | None, env_name: str, num_envs: int, resumed_at: int | None
    ) -> logger.Logger:
        """On every rank. `record` is rank 0's config.json, and `resumed_at` the env_steps that a resumed run is at."""
        directory, rank, resuming = self.directory, self._ranks.rank, resumed_at is not None
        moved_to = self._ranks.from_first(lambda: self._take_over(resuming))
        if directory is not None and rank > 0 and not resuming:
            directory.move_earlier_files_of_rank(rank, self._callers_logger is not None)
        log = self._callers_logger or self._open_logger(resumed_at)
        self._resources.enter_context(self.console.filtering(log))
        if self._config.log_path and not self._callers_logger:
            log.log("Logging to", log.get_dir())
        if directory is not None:
            self._open_directory(directory, record, resumed_at)
            if not directory.has_callers_monitors():
                keywords = keyword_names(self._config.info_keywords)
                self.monitor_files = MonitorFiles(directory.path, rank, num_envs, env_name, keywords, append=resuming)
        if moved_to:
            log.log(f"The earlier run in this folder is now in {moved_to}. To continue a run, add --resume.")
        if rank == 0:
            self.checkpointer = Checkpointer(directory, self._config, self._name)
            self._resources.enter_context(self.checkpointer.saving_if_cut_short())
        return log

    def _open_directory(self, directory: RunDirectory, record: dict[str, Tree] | None, resumed_at: int | None) -> None:
        directory.path.mkdir(parents=True, exist_ok=True)  # on a rank with a disk of its own
        directory.hold()
        # Entered before the checkpointer and so left after it: a launcher may allow no time for more than that.
        self._resources.enter_context(self._finishing_files_if_cut_short(directory, record))
        if record is not None:
            if resumed_at is not None:
                directory.retire_final_results(resumed_at)
            _write_record(directory, record)

    @contextlib.contextmanager
    def _finishing_files_if_cut_short(self, directory: RunDirectory, record: dict[str, Tree] | None) -> Iterator[None]:
        try:
            with preferring_signals():
                yield
        except BaseException as cause:
            try:
                if record is not None and isinstance(cause, NotFiniteError):
                    _write_record(directory, record | {"diverged": str(cause)})
                self.save_rank_files()
            except RunError as error:
                with contextlib.suppress(OSError):  # the terminal may be gone
                    if str(error) != str(cause):
                        print(error, file=sys.stderr, flush=True)
            raise

    def _take_over(self, resuming: bool) -> Path | None:
        if self.directory is None:
            return None
        self.directory.claim()
        self.directory.remove_drafts()
        return None if resuming else self.directory.move_earlier_run(self._callers_logger is not None)

    def _open_logger(self, resumed_at: int | None) -> logger.Logger:
        log = self._config.open_logger(self._config.log_path, self._ranks.rank, append=resumed_at is not None)
        self._resources.callback(log.close)
        self._resources.enter_context(logger.using(log))
        if resumed_at is not None:
            log.rewind(resumed_at)  # a killed run has logged updates that its checkpoint lacks
        return log

    @contextlib.contextmanager
    def _explaining_failed_writes(self) -> Iterator[None]:
        """Other errors of the system, such as those of an environment's own files, keep their tracebacks."""
        try:
            yield
        except OSError as error:
            is_ours = self.directory and str(error.filename).startswith(str(self.directory.path))
            if not (is_ours or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
                raise
            self.require_in_place()
            raise RunError(
                f"Cannot write {error.filename or 'the logs'}: {error.strerror}. "
                "The last checkpoint is whole. Fix that, and add --resume to go on."
            ) from error
