"""The Logger, which gathers a row of values, and what its output formats implement."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from baselines.common.errors import UsageError

if TYPE_CHECKING:
    import tensorflow as tf
    from mpi4py.MPI import Comm
    from numpy.typing import ArrayLike
    from PIL.Image import Image

PathLike = str | os.PathLike[str]

DEBUG = 10
INFO = 20
WARN = 30
ERROR = 40
DISABLED = 50


class _Writer:
    def close(self) -> None:
        """Release whatever the format holds open."""


class KVWriter(_Writer):
    """A format that takes rows of named values."""

    def writekvs(self, kvs: Mapping[str, object]) -> None:
        """Write one row."""
        raise NotImplementedError

    def rewind(self, env_steps: int) -> None:
        """Drop the rows that are further on than `env_steps`, where the format can."""

    def write_config(self, config: Mapping[str, object]) -> None:
        """Record a run's settings, where the format can."""

    def write_graph(self, graph: "tf.Graph") -> None:
        """Record a TensorFlow graph, where the format can."""

    def write_image(self, name: str, image: "Image") -> None:
        """Record a Pillow image beside the last row, where the format can."""


class SeqWriter(_Writer):
    """A format that takes lines of text, given as words."""

    def writeseq(self, seq: Iterable[str]) -> None:
        """Write one line."""
        raise NotImplementedError


def as_number(value: Any) -> float | None:
    """Return a number or a one-element array or tensor as a float, and anything else as None."""
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):  # PyTorch raises RuntimeError for a tensor of several elements
        return None


class Logger:
    """Gathers a row of values, and hands rows and messages to its output formats.

    With an MPI communicator, every rank must call `dumpkvs`, and rank 0 writes the means over all ranks.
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
        """Write a message, as `print` would, to the formats that take text."""
        if level >= self.level:
            for output in self.output_formats:
                if isinstance(output, SeqWriter):
                    output.writeseq([str(argument) for argument in args])

    def rewind(self, env_steps: int) -> None:
        """Drop the rows that are further on than `env_steps`, for a run that goes on from there."""
        for output in self._row_formats():
            output.rewind(env_steps)

    def log_config(self, config: Mapping[str, object]) -> None:
        """Record settings, as plain data, in the formats that take them."""
        for output in self._enabled_formats():
            output.write_config(config)

    def log_graph(self, graph: "tf.Graph") -> None:
        """Record a TensorFlow Graph in the formats that take one."""
        for output in self._enabled_formats():
            output.write_graph(graph)

    def log_image(self, name: str, image: "Image | ArrayLike") -> None:
        """Record a Pillow image, or a uint8 array [H, W] or [H, W, 1, 3 or 4], in the formats that take one."""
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

    def _row_formats(self) -> list[KVWriter]:
        return [output for output in self.output_formats if isinstance(output, KVWriter)]

    def _enabled_formats(self) -> list[KVWriter]:
        return self._row_formats() if self.level < DISABLED else []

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
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise UsageError(f"An image is uint8, [H, W] or [H, W, 1, 3 or 4], not {array.dtype} {list(array.shape)}.")
    return fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _weighted_mean(samples: list[tuple[object, int]]) -> object:
    numbers = [(number, count) for value, count in samples if (number := as_number(value)) is not None]
    if not numbers:
        return samples[0][0]  # Text has no mean, so the lowest rank speaks for all.
    return sum(number * count for number, count in numbers) / sum(count for _, count in numbers)
