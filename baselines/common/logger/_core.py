"""The Logger, which gathers a row of values, and the formats that write it as text."""

import itertools
import json
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TextIO

from baselines.common._files import replacing
from baselines.common.errors import UsageError
from baselines.common.logger._tables import PathLike, Table, as_cell, encode, read_objects, read_table

if TYPE_CHECKING:
    import pandas
    import tensorflow as tf
    from mpi4py.MPI import Comm
    from numpy.typing import ArrayLike
    from PIL.Image import Image

DEBUG = 10
INFO = 20
WARN = 30
ERROR = 40
DISABLED = 50
_CELL_WIDTH = 30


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
    except (TypeError, ValueError, RuntimeError):  # the last is PyTorch's, for several elements
        return None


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
        """Record a Pillow image or a uint8 array, [H, W] or [H, W, C], where a format takes one."""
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
    if array.dtype != np.uint8:  # Pillow would take floats, and show them as black
        raise UsageError(f"An image must be uint8, not {array.dtype}.")
    return fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _weighted_mean(samples: list[tuple[object, int]]) -> object:
    numbers = [(number, count) for value, count in samples if (number := as_number(value)) is not None]
    if not numbers:
        return samples[0][0]  # Text has no mean, so the lowest rank speaks for all.
    return sum(number * count for number, count in numbers) / sum(count for _, count in numbers)


class HumanOutputFormat(KVWriter, SeqWriter):
    """Write to a path, to an open stream, or by default to whatever `sys.stdout` is at the time."""

    def __init__(self, filename_or_file: PathLike | TextIO | None = None, *, append: bool = False) -> None:
        self._owns_stream = isinstance(filename_or_file, str | os.PathLike)
        self._stream: Any = filename_or_file
        if isinstance(filename_or_file, str | os.PathLike):
            self._stream = Path(filename_or_file).open("a" if append else "w", encoding="utf-8")  # noqa: SIM115

    @property
    def _is_stdout(self) -> bool:
        return self._stream in (None, sys.stdout)

    def writekvs(self, kvs: Mapping[str, object]) -> None:
        if kvs:
            self._write(_two_columns(kvs))

    def writeseq(self, seq: Iterable[str]) -> None:
        self._write(" ".join(seq))

    def close(self) -> None:
        if self._owns_stream:
            self._stream.close()

    def _write(self, text: str) -> None:
        stream = sys.stdout if self._stream is None else self._stream
        # A progress bar must be cleared while we print. None exists before tqdm is imported.
        tqdm = None if self._owns_stream else sys.modules.get("tqdm")
        with tqdm.tqdm.external_write_mode(file=stream) if tqdm else nullcontext():
            encoding = getattr(stream, "encoding", None) or "utf-8"
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
            stream.flush()


def _two_columns(kvs: Mapping[str, object]) -> str:
    keys = sorted(kvs, key=lambda key: str(key).lower())
    short = [_shorten(str(key)) for key in keys]
    uses = Counter(short)  # keys that would look alike stay whole
    labels = [text if uses[text] == 1 else str(key) for key, text in zip(keys, short, strict=True)]
    cells = [_cell(kvs[key]) for key in keys]
    left, right = max(map(len, labels)), max(map(len, cells))
    lines = [f"| {key:{left}} | {cell:{right}} |" for key, cell in zip(labels, cells, strict=True)]
    rule = "-" * len(lines[0])
    return "\n".join([rule, *lines, rule])


def _cell(value: object) -> str:
    number = as_number(value)
    if number is None:
        return _shorten(str(value))
    return f"{number:<8.0f}" if number.is_integer() and abs(number) < 1e15 else f"{number:<8.3g}"


def _shorten(text: str) -> str:
    line = " ".join(text.splitlines())
    return line if len(line) <= _CELL_WIDTH else line[: _CELL_WIDTH - 3] + "..."


class CSVOutputFormat(KVWriter):
    """Write one rectangular, quoted table. Columns start sorted, and later keys follow."""

    def __init__(self, filename: PathLike, *, append: bool = False) -> None:
        self._path = Path(filename).absolute()
        self.keys: list[str] = []
        self._stamp: tuple[int, int] | None = None
        self._table: Table | None = None  # until the next row, so that a resume reads the file once
        if append:
            self._rewrite(self.table())
        else:
            self._path.write_bytes(b"")

    def writekvs(self, kvs: Mapping[str, object]) -> None:
        if not kvs:
            return
        row = {as_cell(str(key).strip()): as_cell(value) for key, value in kvs.items()}
        # A file that another program saved meanwhile may be in another dialect.
        if row.keys() - self.keys or self._stamp != self._current_stamp():
            self._rewrite(self.table().reshaped(sorted(row, key=_column_order)))
        with self._path.open("ab") as file:
            file.write(encode([[row.get(key, "") for key in self.keys]]))
        self._stamp, self._table = self._current_stamp(), None

    def rewind(self, env_steps: int) -> None:
        table = self.table()
        if (past := table.numbers(["env_steps"])["env_steps"] > env_steps).any():
            self._rewrite(table.reshaped(rows=past.argmax()))

    def table(self) -> Table:
        """What the file holds."""
        stamp = self._current_stamp()
        if self._table is not None and stamp == self._stamp:
            return self._table
        return read_table(self._path) if stamp and stamp[0] else Table()

    def _rewrite(self, table: Table) -> None:
        """Replace the file in one step, so that neither a reader nor a crash meets half a table."""
        with replacing(self._path) as file:
            file.write(table.content)
        self.keys = list(table.header)
        self._stamp, self._table = self._current_stamp(), table

    def _current_stamp(self) -> tuple[int, int] | None:
        """The file's size and time, or None if it is gone."""
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns


def _column_order(name: str) -> tuple[bool, str]:
    return name.startswith("#"), name  # at the start of a line, it would look like a comment


def read_csv(fname: PathLike) -> "pandas.DataFrame":
    """Read progress.csv, even while it is being written or after a spreadsheet has saved it."""
    return read_table(Path(fname).expanduser()).frame()


class JSONOutputFormat(KVWriter):
    """Write an object on each line. Arrays become numbers or lists, and other objects text."""

    def __init__(self, filename: PathLike, *, append: bool = False) -> None:
        self._path = Path(filename).absolute()
        self._rewrite(read_objects(self._path) if append and self._path.exists() else [])

    def writekvs(self, kvs: Mapping[str, object]) -> None:
        if kvs:
            with self._path.open("ab") as file:
                file.write(_json_line(kvs))

    def rewind(self, env_steps: int) -> None:
        def is_kept(row: Mapping[str, object]) -> bool:
            return not (as_number(row.get("env_steps")) or 0) > env_steps

        self._rewrite(itertools.takewhile(is_kept, read_objects(self._path)))

    def _rewrite(self, rows: Iterable[Mapping[str, object]]) -> None:
        with replacing(self._path) as file:
            file.writelines(map(_json_line, rows))


def _json_line(row: Mapping[str, object]) -> bytes:
    def plain(value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return json.dumps(dict(row), default=plain).encode() + b"\n"


def read_json(fname: PathLike) -> "pandas.DataFrame":
    """Read progress.json, leaving out a half-written last row."""
    import pandas

    return pandas.DataFrame(read_objects(Path(fname).expanduser()))
