"""The logger behind `baselines.logger`. It imports neither TensorFlow nor MPI."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from baselines.common._machine import launcher_rank
from baselines.common.errors import UsageError
from baselines.common.logger._formats import (
    CSVOutputFormat,
    HumanOutputFormat,
    JSONOutputFormat,
    KVWriter,
    SeqWriter,
    TensorBoardOutputFormat,
    as_number,
    format_names,
    make_output_format,
    read_csv,
    read_json,
    read_tb,
)
from baselines.common.logger._tables import (
    EXTENSION,
    LoadMonitorResultsError,
    LogWarning,
    PathLike,
    ResultsWriter,
    as_utf8,
    encode,
    get_monitor_files,
    load_results,
    merge_monitors,
    note,
    read_table,
    read_text,
    write_csv,
)

if TYPE_CHECKING:
    import tensorflow as tf
    from mpi4py.MPI import Comm
    from numpy.typing import ArrayLike
    from PIL.Image import Image

DEBUG = 10
INFO = 20
WARN = 30
ERROR = 40
DISABLED = 50


class Logger:
    """Gathers a row of values, and hands rows and messages to its output formats.

    With an MPI communicator, every rank must call `dumpkvs`, and rank 0 writes their means.
    """

    CURRENT: ClassVar["Logger | None"] = None  # what the functions of `baselines.logger` write to
    DEFAULT: ClassVar["Logger | None"] = None  # what `reset` returns to

    def __init__(
        self, dir: str | None, output_formats: Iterable[KVWriter | SeqWriter], comm: "Comm | None" = None
    ) -> None:
        self.dir = dir
        self.output_formats = list(output_formats)
        self.comm = comm
        self.level = INFO
        self.name2val: defaultdict[str, Any] = defaultdict(float)
        self.name2cnt: defaultdict[str, int] = defaultdict(int)

    def logkv(self, key: str, val: object) -> None:
        """Set a value in the pending row."""
        self.name2val[key] = val
        self.name2cnt.pop(key, None)

    def logkvs(self, d: Mapping[str, object]) -> None:
        """Set several values in the pending row."""
        for key, value in d.items():
            self.logkv(key, value)

    def logkv_mean(self, key: str, val: float) -> None:
        """Add a sample to a value that is the mean of its samples since the last dump."""
        count = self.name2cnt[key]
        total = self.name2val[key] * count if count else 0.0
        self.name2val[key] = (total + val) / (count + 1)
        self.name2cnt[key] = count + 1

    def dumpkvs(self) -> dict[str, Any]:
        """Write the pending row, start a new one, and return what was written."""
        row = dict(self.name2val) if self.comm is None else self._row_over_ranks(self.comm)
        self.name2val.clear()
        self.name2cnt.clear()
        if row:
            for output in self._enabled_formats():
                output.writekvs(dict(row))
        return row

    def log(self, *args: object, level: int = INFO) -> None:
        """Write a message, as `print` would, to stdout and log.txt."""
        if level >= self.level:
            for output in self.output_formats:
                if isinstance(output, SeqWriter):
                    output.writeseq([str(argument) for argument in args])

    def rewind(self, env_steps: int) -> None:
        """Drop the rows that are further on than `env_steps`, for a run that goes on from there."""
        for output in self.output_formats:
            if isinstance(output, KVWriter):
                output.rewind(env_steps)

    def log_config(self, config: Mapping[str, object]) -> None:
        """Record settings, as plain data, in TensorBoard and Weights & Biases."""
        for output in self._enabled_formats():
            output.write_config(config)

    def log_graph(self, graph: "tf.Graph") -> None:
        """Record a TensorFlow Graph in TensorBoard."""
        for output in self._enabled_formats():
            output.write_graph(graph)

    def log_image(self, name: str, image: "Image | ArrayLike") -> None:
        """Record a Pillow image or a uint8 array in TensorBoard and Weights & Biases."""
        picture = _as_picture(image)
        for output in self._enabled_formats():
            output.write_image(name, picture)

    def set_level(self, level: int) -> None:
        """Drop messages below this level. DISABLED drops rows too."""
        self.level = level

    def set_comm(self, comm: "Comm | None") -> None:
        """Average each row over the ranks of an MPI communicator, or stop doing so with None."""
        self.comm = comm

    def get_dir(self) -> str | None:
        """Return the log directory, or None if there is none."""
        return self.dir

    def close(self) -> None:
        """Close every output format."""
        for output in self.output_formats:
            output.close()

    def _enabled_formats(self) -> list[KVWriter]:
        return [each for each in self.output_formats if isinstance(each, KVWriter) and self.level < DISABLED]

    def _row_over_ranks(self, comm: "Comm") -> dict[str, object]:
        """Weight each rank's value by its number of samples. Ranks other than 0 get an empty row."""
        local = {key: (value, self.name2cnt.get(key, 1)) for key, value in self.name2val.items()}
        samples = defaultdict(list)
        for entries in comm.gather(local) or []:
            for key, sample in entries.items():
                samples[key].append(sample)
        return {key: _weighted_mean(found) for key, found in samples.items()}


def _as_picture(image: "Image | ArrayLike") -> "Image":
    import numpy as np
    from PIL.Image import Image, fromarray

    if isinstance(image, Image):
        return image
    array = np.asarray(image)
    if array.dtype != np.uint8:  # Pillow would take floats, and show them as black
        raise UsageError(f"An image must be uint8, not {array.dtype}.")
    return fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _weighted_mean(samples: list[tuple[object, int]]) -> object:
    numbers = [(number, count) for value, count in samples if (number := as_number(value)) is not None]
    if not numbers:
        return samples[0][0]  # Text has no mean, so the lowest rank speaks for all.
    return sum(number * count for number, count in numbers) / sum(count for _, count in numbers)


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

    Without `format_strs`, rank 0 follows OPENAI_LOG_FORMAT and the others OPENAI_LOG_FORMAT_MPI.
    Without a directory, only rank 0's stdout is left. `append` continues the files that are
    there. `options` has further arguments for formats, by their names.
    """
    names = format_names(format_strs, rank)
    if dir is None:
        return Logger(None, [HumanOutputFormat()] if rank == 0 and "stdout" in names else [])
    directory = Path(dir).expanduser()
    directory.mkdir(parents=True, exist_ok=True)
    suffix = f"{log_suffix}-rank{rank:03}" if rank else log_suffix
    outputs = [
        make_output_format(name, directory, suffix, append=append, **(options or {}).get(name, {})) for name in names
    ]
    return Logger(str(directory), outputs)


# Known by identity, because scripts may assign their own to Logger.DEFAULT and Logger.CURRENT.
_UNCONFIGURED = Logger.DEFAULT = Logger.CURRENT = make_logger(None, ["stdout"], rank=launcher_rank())


def get_current() -> Logger:
    """Return the current logger. The unconfigured one prints on rank 0 and writes no files."""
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
    directory = dir or os.environ.get("OPENAI_LOGDIR")
    if not directory:
        directory = Path(tempfile.gettempdir(), f"openai-{datetime.now():%Y-%m-%d-%H-%M-%S-%f}")
    logger = make_logger(directory, format_strs, rank=launcher_rank(), log_suffix=log_suffix)
    logger.set_comm(comm)
    logger.log("Logging to", logger.get_dir())
    Logger.CURRENT = logger


@contextmanager
def scoped_configure(
    dir: PathLike | None = None, format_strs: Iterable[str] | None = None, comm: "Comm | None" = None
) -> Iterator[None]:
    """Configure a logger for a block, then close it and restore the previous one."""
    with using(get_current()):
        configure(dir, format_strs, comm)
        with closing(get_current()):
            yield


def reset() -> None:
    """Close the current logger and return to the default one."""
    if Logger.CURRENT is not Logger.DEFAULT:
        get_current().close()
        Logger.CURRENT = Logger.DEFAULT
