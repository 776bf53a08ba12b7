"""Which logger is current."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from baselines.common._system.launcher import launcher_rank
from baselines.common.logger._core import Logger
from baselines.common.logger._factory import make_logger
from baselines.common.logger._writers import PathLike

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
    dir: PathLike | None = None, format_strs: Iterable[str] | None = None, comm: Any = None, log_suffix: str = ""
) -> None:
    """Start logging to `dir`, or else to OPENAI_LOGDIR, or else to a new temporary directory.

    With `comm`, each row is averaged over that communicator's ranks.
    """
    Logger.CURRENT = _start(dir, format_strs, comm, log_suffix)


@contextmanager
def scoped_configure(
    dir: PathLike | None = None, format_strs: Iterable[str] | None = None, comm: Any = None
) -> Iterator[None]:
    """Configure a logger for a block, then close it and restore the previous one."""
    with closing(_start(dir, format_strs, comm)) as logger, using(logger):
        yield


def reset() -> None:
    """Close the current logger and return to the default one."""
    if Logger.CURRENT is not Logger.DEFAULT:
        get_current().close()
        Logger.CURRENT = Logger.DEFAULT


def _start(dir: PathLike | None, format_strs: Iterable[str] | None, comm: Any, log_suffix: str = "") -> Logger:
    directory = dir or os.environ.get("OPENAI_LOGDIR")
    if not directory:
        directory = Path(tempfile.gettempdir(), f"openai-{datetime.now():%Y-%m-%d-%H-%M-%S-%f}")
    logger = make_logger(directory, format_strs, rank=launcher_rank(), log_suffix=log_suffix)
    logger.set_comm(comm)
    logger.log("Logging to", logger.get_dir())
    return logger
