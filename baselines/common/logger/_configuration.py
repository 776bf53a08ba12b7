"""Building loggers from the names of formats, and keeping one of them current."""

import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from baselines.common._system.launcher import launcher_rank
from baselines.common.errors import UsageError, suggestion
from baselines.common.logger._core import KVWriter, Logger, PathLike
from baselines.common.logger._dashboards import TensorBoardOutputFormat, WandbOutputFormat
from baselines.common.logger._text_formats import CSVOutputFormat, HumanOutputFormat, JSONOutputFormat

if TYPE_CHECKING:
    from mpi4py.MPI import Comm

_FILE_FORMATS: dict[str, tuple[Callable[..., KVWriter], str]] = {
    "log": (HumanOutputFormat, "log{suffix}.txt"),
    "csv": (CSVOutputFormat, "progress{suffix}.csv"),
    "json": (JSONOutputFormat, "progress{suffix}.json"),
    "tensorboard": (TensorBoardOutputFormat, "tb{suffix}"),
    "wandb": (WandbOutputFormat, "wandb{suffix}"),
}
_FORMAT_NAMES = ("stdout", *_FILE_FORMATS)


def make_logger(
    dir: PathLike | None,
    format_strs: Iterable[str] | None = None,
    *,
    rank: int,
    append: bool = False,
    log_suffix: str = "",
    options: Mapping[str, Mapping[str, object]] | None = None,
) -> Logger:
    """Build one rank's logger without making it current.

    Without `format_strs`, rank 0 follows OPENAI_LOG_FORMAT and the others OPENAI_LOG_FORMAT_MPI. Without a directory
    only stdout is left, and only on rank 0. `append` continues the files that are there. `options` has further
    arguments for formats, by their names.
    """
    names = format_names(format_strs, rank)
    if dir is None:
        return Logger(None, [HumanOutputFormat()] if rank == 0 and "stdout" in names else [])
    directory = _make_directory(dir)
    suffix = f"{log_suffix}-rank{rank:03}" if rank else log_suffix
    outputs = [
        make_output_format(name, directory, suffix, append=append, **(options or {}).get(name, {})) for name in names
    ]
    return Logger(str(directory), outputs)


def make_output_format(
    format: str, ev_dir: PathLike, log_suffix: str = "", *, append: bool = False, **options: object
) -> KVWriter:
    """Open one format, by name, in a directory."""
    _check_format(format)
    if format == "stdout":
        return HumanOutputFormat()
    open_format, pattern = _FILE_FORMATS[format]
    path = _make_directory(ev_dir) / pattern.format(suffix=log_suffix)
    try:
        return open_format(path, append=append, **options)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another log directory.") from None


def format_names(format_strs: Iterable[str] | None, rank: int) -> list[str]:
    """The formats that were given, or else those of the variables, once they are known to be usable."""
    origin = ""
    if format_strs is None:
        variable, default = ("OPENAI_LOG_FORMAT_MPI", "log") if rank else ("OPENAI_LOG_FORMAT", "stdout,log,csv")
        format_strs, origin = os.environ.get(variable, default), f" in {variable}"
    if isinstance(format_strs, str):
        format_strs = [name.strip() for name in format_strs.split(",")]
    names = list(dict.fromkeys(filter(None, format_strs)))
    for name in names:
        _check_format(name, origin)
    return names


def _check_format(name: str, origin: str = "") -> None:
    if name not in _FORMAT_NAMES:
        raise UsageError(
            f"Unknown log format {name!r}{origin}.{suggestion(str(name), _FORMAT_NAMES)} "
            f"Choose from {', '.join(_FORMAT_NAMES)}."
        )
    if name == "wandb" and importlib.util.find_spec("wandb") is None:
        raise UsageError(f"The log format wandb{origin} needs its client. Run: pip install wandb")


def _make_directory(name: PathLike) -> Path:
    directory = Path(name).expanduser()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot use {directory} for logs: {error.strerror}. Choose another directory.") from None
    return directory


# Known by identity, because scripts also configure logging by assigning to both Logger.DEFAULT and Logger.CURRENT.
_UNCONFIGURED = Logger.DEFAULT = Logger.CURRENT = make_logger(None, ["stdout"], rank=launcher_rank())


def get_current() -> Logger:
    """Return the current logger. Until one is configured, that prints on rank 0 and writes no files."""
    return Logger.CURRENT or _UNCONFIGURED


def configured() -> Logger | None:
    """Return the current logger, or None if it is only the built-in one."""
    current = get_current()
    return None if current is _UNCONFIGURED else current


@contextmanager
def using(logger: Logger) -> Iterator[Logger]:
    """Make a logger current for a block, then restore the previous one. Neither is closed."""
    previous, Logger.CURRENT = Logger.CURRENT, logger
    try:
        yield logger
    finally:
        Logger.CURRENT = previous


def configure(
    dir: PathLike | None = None,
    format_strs: Iterable[str] | None = None,
    comm: "Comm | None" = None,
    log_suffix: str = "",
) -> None:
    """Start logging to `dir`, or else to OPENAI_LOGDIR, or else to a new temporary directory.

    With `comm`, each row is averaged over that communicator's ranks.
    """
    Logger.CURRENT = _start(dir, format_strs, comm, log_suffix)


@contextmanager
def scoped_configure(
    dir: PathLike | None = None, format_strs: Iterable[str] | None = None, comm: "Comm | None" = None
) -> Iterator[None]:
    """Configure a logger for a block, then close it and restore the previous one."""
    with closing(_start(dir, format_strs, comm)) as logger, using(logger):
        yield


def reset() -> None:
    """Close the current logger and return to the default one."""
    if Logger.CURRENT is not Logger.DEFAULT:
        get_current().close()
        Logger.CURRENT = Logger.DEFAULT


def _start(
    dir: PathLike | None, format_strs: Iterable[str] | None, comm: "Comm | None", log_suffix: str = ""
) -> Logger:
    directory = dir or os.environ.get("OPENAI_LOGDIR")
    if not directory:
        directory = Path(tempfile.gettempdir(), f"openai-{datetime.now():%Y-%m-%d-%H-%M-%S-%f}")
    logger = make_logger(directory, format_strs, rank=launcher_rank(), log_suffix=log_suffix)
    logger.set_comm(comm)
    logger.log("Logging to", logger.get_dir())
    return logger
