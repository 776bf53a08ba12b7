"""Log to the current logger, under the names that OpenAI Baselines' users know.

from baselines import logger
logger.configure("runs/example")
logger.logkv("reward", 1.5)
logger.dumpkvs()
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import ContextDecorator, contextmanager
from typing import TYPE_CHECKING, Any

from baselines.common import logger as _logger
from baselines.common._machine import launcher_rank
from baselines.common._old_names import tf1_began_here
from baselines.common.logger import (  # noqa: F401
    DEBUG,
    DISABLED,
    ERROR,
    INFO,
    WARN,
    CSVOutputFormat,
    HumanOutputFormat,
    JSONOutputFormat,
    KVWriter,
    Logger,
    LogWarning,
    SeqWriter,
    TensorBoardOutputFormat,
    configure,
    configured,
    make_output_format,
    read_csv,
    read_json,
    read_tb,
    reset,
    scoped_configure,
)

if TYPE_CHECKING:
    from mpi4py.MPI import Comm
    from numpy.typing import ArrayLike
    from PIL.Image import Image


def logkv(key: str, val: object) -> None:
    """Set a value in the pending row."""
    get_current().logkv(key, val)


def logkv_mean(key: str, val: float) -> None:
    """Add a sample to a value that is the mean of its samples since the last dump."""
    get_current().logkv_mean(key, val)


def logkvs(d: Mapping[str, object]) -> None:
    """Set several values in the pending row."""
    get_current().logkvs(d)


def dumpkvs() -> dict[str, Any]:
    """Write the pending row, start a new one, and return what was written."""
    return get_current().dumpkvs()


def getkvs() -> dict[str, Any]:
    """Return the pending row itself, not a copy."""
    return get_current().name2val


def log(*args: object, level: int = INFO) -> None:
    """Write a message, as `print` would, to stdout and log.txt."""
    get_current().log(*args, level=level)


def log_image(name: str, image: "Image | ArrayLike") -> None:
    """Record a uint8 array or a Pillow image in TensorBoard and Weights & Biases."""
    get_current().log_image(name, image)


def debug(*args: object) -> None:
    """Write a message at the level DEBUG."""
    log(*args, level=DEBUG)


def info(*args: object) -> None:
    """Write a message at the level INFO."""
    log(*args, level=INFO)


def warn(*args: object) -> None:
    """Write a message at the level WARN."""
    log(*args, level=WARN)


def error(*args: object) -> None:
    """Write a message at the level ERROR."""
    log(*args, level=ERROR)


def set_level(level: int) -> None:
    """Drop messages below this level. DISABLED drops rows too."""
    get_current().set_level(level)


def set_comm(comm: "Comm | None") -> None:
    """Average each row over the ranks of an MPI communicator, or stop doing so with None."""
    get_current().set_comm(comm)


def get_current() -> Logger:
    """Return the current logger. The unconfigured one prints on rank 0 and writes no files.

    Under `baselines.tf1` the first use configures one, since old scripts count on its folder.
    """
    if tf1_began_here() and configured() is None:
        configure()
    return _logger.get_current()


def get_dir() -> str | None:
    """Return the log directory, or None if no logger is configured."""
    return get_current().get_dir()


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
record_tabular = logkv
dump_tabular = dumpkvs
