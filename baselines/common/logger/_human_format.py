"""The two-column table and the messages, for a terminal or log.txt."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TextIO

from baselines.common.errors import UsageTypeError
from baselines.common.logger._writers import KVWriter, PathLike, SeqWriter, as_number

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

    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        if kvs:
            self._write(_table(kvs))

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
            stream.write(text + "\n")
            stream.flush()


def _table(kvs: Mapping[str, Any]) -> str:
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


def _cell(value: Any) -> str:
    number = as_number(value)
    return _shorten(str(value)) if number is None else f"{number:<8.3g}"


def _shorten(text: str) -> str:
    line = " ".join(text.splitlines())
    return line if len(line) <= _CELL_WIDTH else line[: _CELL_WIDTH - 3] + "..."
