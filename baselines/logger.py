"""Log to the current logger, under the names that OpenAI Baselines' users know.

from baselines import logger
logger.configure("runs/example")
logger.logkv("reward", 1.5)
logger.dumpkvs()
"""

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import ContextDecorator, contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

from baselines.common import logger as _logger
from baselines.common._machine import launcher_rank
from baselines.common._old_names import tf1_began_here
from baselines.common.logger import *  # noqa: F403 (the levels, the formats and the readers)

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def get_current() -> _logger.Logger:  # type: ignore[no-redef]
    """Return the current logger. The unconfigured one prints on rank 0 and writes no files.

    Under `baselines.tf1` the first use configures one, since old scripts count on its folder.
    """
    if tf1_began_here() and _logger.configured() is None:
        _logger.configure()
    return _logger.get_current()


def _of_current(method: Callable[Concatenate[Any, _Arguments], _Result]) -> Callable[_Arguments, _Result]:
    """A function that calls this method of whichever logger is current at the time."""

    @functools.wraps(method)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return getattr(get_current(), method.__name__)(*args, **kwargs)

    return call


logkv = record_tabular = _of_current(_logger.Logger.logkv)
logkv_mean = _of_current(_logger.Logger.logkv_mean)
logkvs = _of_current(_logger.Logger.logkvs)
dumpkvs = dump_tabular = _of_current(_logger.Logger.dumpkvs)
log = _of_current(_logger.Logger.log)
log_image = _of_current(_logger.Logger.log_image)
set_level = _of_current(_logger.Logger.set_level)
set_comm = _of_current(_logger.Logger.set_comm)
get_dir = _of_current(_logger.Logger.get_dir)


def getkvs() -> dict[str, Any]:
    """Return the pending row itself, not a copy."""
    return get_current().name2val


def debug(*args: object) -> None:
    """Write a message at the level DEBUG."""
    log(*args, level=_logger.DEBUG)


def info(*args: object) -> None:
    """Write a message at the level INFO."""
    log(*args, level=_logger.INFO)


def warn(*args: object) -> None:
    """Write a message at the level WARN."""
    log(*args, level=_logger.WARN)


def error(*args: object) -> None:
    """Write a message at the level ERROR."""
    log(*args, level=_logger.ERROR)


@contextmanager
def profile_kv(scopename: str) -> Iterator[None]:
    """Add the seconds spent in a block or a decorated function to `wait_<scopename>`."""
    start = time.perf_counter()
    try:
        yield
    finally:
        getkvs()[f"wait_{scopename}"] += time.perf_counter() - start


def profile(n: str) -> ContextDecorator:
    """Return a decorator that adds the seconds spent in a function to the value `wait_<n>`."""
    return profile_kv(n)


get_rank_without_mpi_import = launcher_rank
ProfileKV = profile_kv
