"""The formats that are text: the table of the terminal and log.txt, progress.csv and progress.json."""

import itertools
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from baselines.common._system.file_text import parse_json
from baselines.common._system.files import replacing
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.logger._core import KVWriter, PathLike, SeqWriter, as_number
from baselines.common.logger._tables import Table, as_cell, as_frame, encode, read_table, read_text

if TYPE_CHECKING:
    import pandas

_CELL_WIDTH = 30


class HumanOutputFormat(KVWriter, SeqWriter):
    """Write to a path, to an open stream, or by default to whatever `sys.stdout` is at the time."""

    def __init__(self, filename_or_file: PathLike | TextIO | None = None, *, append: bool = False) -> None:
        self._stream: TextIO | None
        self._owns_stream = False
        if isinstance(filename_or_file, str | os.PathLike):
            self._stream = Path(filename_or_file).open("a" if append else "w", encoding="utf-8")  # noqa: SIM115
            self._owns_stream = True
        elif filename_or_file is None or hasattr(filename_or_file, "write"):
            self._stream = filename_or_file
        else:
            raise UsageTypeError(f"Cannot write a log to {filename_or_file!r}. Pass a path or an open text file.")

    @property
    def _is_stdout(self) -> bool:
        return self._stream in (None, sys.stdout)

    def writekvs(self, kvs: Mapping[str, object]) -> None:
        if kvs:
            self._write(_two_columns(kvs))

    def writeseq(self, seq: Iterable[str]) -> None:
        self._write(" ".join(seq))

    def close(self) -> None:
        if self._owns_stream and self._stream is not None:
            self._stream.close()

    def _write(self, text: str) -> None:
        stream = sys.stdout if self._stream is None else self._stream
        # A progress bar has to be lifted while we print, and none can exist before tqdm is imported.
        tqdm = None if self._owns_stream else sys.modules.get("tqdm")
        with tqdm.tqdm.external_write_mode(file=stream) if tqdm else nullcontext():
            encoding = getattr(stream, "encoding", None) or "utf-8"  # which a file name's stray bytes may not fit
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
            stream.flush()


def _two_columns(kvs: Mapping[str, object]) -> str:
    keys = sorted(kvs, key=lambda key: str(key).lower())
    labels = _labels([str(key) for key in keys])
    cells = [_cell(kvs[key]) for key in keys]
    label_width, cell_width = max(map(len, labels)), max(map(len, cells))
    lines = [f"| {label:{label_width}} | {cell:{cell_width}} |" for label, cell in zip(labels, cells, strict=True)]
    rule = "-" * len(lines[0])
    return "\n".join([rule, *lines, rule])


def _labels(keys: list[str]) -> list[str]:
    """Shorten the keys, except those that could then not be told apart."""
    uses = Counter(map(_shorten, keys))
    return [_shorten(key) if uses[_shorten(key)] == 1 else key for key in keys]


def _cell(value: object) -> str:
    number = as_number(value)
    if number is None:
        return _shorten(str(value))
    return f"{number:<8.0f}" if number.is_integer() and abs(number) < 1e15 else f"{number:<8.3g}"


def _shorten(text: str) -> str:
    line = " ".join(text.splitlines())
    return line if len(line) <= _CELL_WIDTH else line[: _CELL_WIDTH - 3] + "..."


class CSVOutputFormat(KVWriter):
    """Write one rectangular, quoted table. Columns start sorted, and later keys join on the right."""

    def __init__(self, filename: PathLike, *, append: bool = False) -> None:
        self._path = Path(filename).absolute()
        self.keys: list[str] = []
        self._stamp: tuple[int, int] | None = None
        self._table: Table | None = None  # kept until the next row, so that a resume reads the file once
        if append:
            self._rewrite(self.table())
        else:
            self._path.write_bytes(b"")

    def writekvs(self, kvs: Mapping[str, object]) -> None:
        if not kvs:
            return
        row = {as_cell(str(key).strip()): as_cell(value) for key, value in kvs.items()}
        # A file that someone else saved meanwhile may be in another dialect, so it is read back as well.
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
    path = Path(fname).expanduser()
    return as_frame(read_table(path), path)


class JSONOutputFormat(KVWriter):
    """Write an object on each line. Arrays become numbers or lists, and whatever else JSON lacks becomes its text."""

    def __init__(self, filename: PathLike, *, append: bool = False) -> None:
        self._path = Path(filename).absolute()
        if append and self._path.exists():
            self._keep(_whole_lines(self._path))
        else:
            self._path.write_bytes(b"")

    def writekvs(self, kvs: Mapping[str, object]) -> None:
        if kvs:
            with self._path.open("ab") as file:
                file.write(json.dumps(dict(kvs), default=_plain).encode() + b"\n")

    def rewind(self, env_steps: int) -> None:
        lines = _whole_lines(self._path)
        self._keep(itertools.takewhile(lambda line: not _is_past(line[1], env_steps), lines))

    def _keep(self, lines: Iterable[tuple[str, dict[str, object]]]) -> None:
        with replacing(self._path) as file:
            file.write("".join(f"{text}\n" for text, _ in lines).encode())


def read_json(fname: PathLike) -> "pandas.DataFrame":
    """Read progress.json, leaving out a half-written last row."""
    import pandas

    return pandas.DataFrame(read_objects(Path(fname).expanduser()))


def read_objects(path: Path) -> list[dict[str, object]]:
    """The object on each whole line of a file."""
    return [row for _, row in _whole_lines(path)]


def _plain(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _whole_lines(path: Path) -> list[tuple[str, dict[str, object]]]:
    """Each line with its object. Only the last line, if it has no ending, may fail to hold one."""
    texts = re.split(r"\r\n?|\n", read_text(path)[0])
    lines = []
    for number, text in enumerate(texts, start=1):
        try:
            row = parse_json(text, str)
        except ValueError:
            row = None
        if isinstance(row, dict):
            lines.append((text, row))
        elif text.strip() and (number < len(texts) or row is not None):
            raise UsageError(f"Line {number} of {path} is not a JSON object. Give each row one line, or delete it.")
    return lines


def _is_past(row: Mapping[str, object], env_steps: int) -> bool:
    return (as_number(row.get("env_steps")) or 0) > env_steps
