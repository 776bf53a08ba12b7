"""Monitor files: writing one, and reading a folder of them."""

import contextlib
import csv
import functools
import gc
import json
import os
import re
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from baselines.common._system.file_text import parse_json
from baselines.common._system.files import lock_alone, lock_shared, make_folder_for, replacing, unlock
from baselines.common.errors import RunError, UsageError
from baselines.common.logger._core import PathLike
from baselines.common.logger._tables import Table, as_cell, as_frame, note, read_table
from baselines.common.logger._text_formats import read_objects

if TYPE_CHECKING:
    import pandas

_OLDEST_EXTENSION = "monitor.json"
_COLUMNS = ("r", "l", "t")
EXTENSION = "monitor.csv"
_HEADER_ENTRIES = (("t_start", r"(\d+\.?\d*)"), ("env_id", r'([^"]+)"'))


class ResultsWriter:
    """Writes a monitor file: one comment line of JSON, then a CSV table with a row for each episode.

    With `append`, an existing file keeps its header, its `t_start` and its rows, and gains any new columns.
    A file that another writer has open, in any process, is shared with it.
    """

    def __init__(
        self,
        filename: PathLike,
        header: str | Mapping[str, object] = "",
        extra_keys: Iterable[str] = (),
        append: bool = False,
    ) -> None:
        self.path = _monitor_path(filename)
        make_folder_for(self.path)
        comment = header if isinstance(header, str) else f"# {json.dumps(dict(header))} \n"
        columns = list(dict.fromkeys([*_COLUMNS, *(as_cell(str(key).strip()) for key in extra_keys)]))
        self.t_start, self._time_offset = _start_time(comment), 0.0
        (self._file, is_alone), self._rests = _claimed(self.path), False
        try:
            names = self._begin(comment, columns, append) if is_alone else self._join(columns, append)
        except BaseException:
            self.close()
            raise
        self._names = names

    def _begin(self, comment: str, columns: list[str], append: bool) -> Sequence[str]:
        old = read_table(self.path) if append and self.path.stat().st_size else Table()
        comment = old.comment if old.header else comment
        table = old.reshaped(columns, ending="\r\n")
        self.t_start = _start_time(comment)
        if comment and not comment.endswith("\n"):
            comment += "\n"
        # A crash here must not cost the rows of an earlier run, and the new file is locked before it has the name.
        with self._file, replacing(self.path) as draft:
            draft.write(comment.encode() + table.content)
            draft.flush()
            self._file = _appending(Path(draft.name))
            lock_shared(self._file)
        return table.header

    def _join(self, columns: list[str], append: bool) -> Sequence[str]:
        table = read_table(self.path)
        if missing := [name for name in columns if name not in table.header]:
            raise UsageError(
                f"Another monitor is writing {self.path}, without the columns {', '.join(missing)}. "
                "Give each monitor a path of its own, or close the other first."
            )
        warnings.warn(
            f"Another monitor is writing {self.path}, so the file will hold the episodes of both. "
            "To keep them apart, give each a path of its own, or close the other first.",
            stacklevel=4,
        )
        if append:
            self.t_start = _start_time(table.comment)
        self._time_offset = self.t_start - _start_time(table.comment)
        return table.header

    def write_row(self, epinfo: Mapping[str, object]) -> None:
        """Add an episode. Columns that it lacks stay empty, and keys that are not columns are left out."""
        if self._time_offset and isinstance(seconds := epinfo.get("t"), float | int):
            epinfo = {**epinfo, "t": round(seconds + self._time_offset, 6)}
        row = {_column_name(str(key)): as_cell(value) for key, value in epinfo.items()}
        with _appending(self.path) if self._rests else contextlib.nullcontext(self._file) as file:
            csv.DictWriter(file, self._names, extrasaction="ignore").writerow(row)
            file.flush()

    def rest(self) -> None:
        """From now on, open the file only for each row. It is for a run, whose folder is locked as a whole."""
        self.close()
        self._rests = True

    def close(self) -> None:
        """Close the file."""
        if not self._file.closed:
            unlock(self._file)  # a forked process may hold the file too
        self._file.close()


@functools.lru_cache(maxsize=1024)
def _column_name(key: str) -> str:
    return as_cell(key.strip())


def _appending(path: Path) -> TextIO:
    try:
        return path.open("a+", newline="", encoding="utf-8")
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from error


def _claimed(path: Path) -> tuple[TextIO, bool]:
    """Open a file for appending, and tell whether no other writer has it."""
    while True:
        file = _appending(path)
        if not (is_alone := lock_alone(file)):
            gc.collect()  # the other writer may be garbage
            if not (is_alone := lock_alone(file)):
                lock_shared(file)
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return file, is_alone
        file.close()  # another writer has just begun the file afresh


def _start_time(comment: str) -> float:
    return float(parse_header(comment).get("t_start", time.time()))


def _monitor_path(filename: PathLike) -> Path:
    path = Path(filename).expanduser()
    if path.is_dir() or os.fspath(filename).endswith(os.sep):
        return path / EXTENSION
    return path if path.name.endswith(EXTENSION) else path.with_name(f"{path.name}.{EXTENSION}")


def parse_header(comment: str) -> dict[str, Any]:
    """The JSON object in a monitor file's first line, or an empty one."""
    try:
        return dict(parse_json(comment.removeprefix("#")))
    except (ValueError, TypeError):
        # A spreadsheet takes the line for cells, and changes its quotes and commas.
        start, name = (re.search(rf"{key}[\"\s]*:[\"\s]*{value}", comment) for key, value in _HEADER_ENTRIES)
        return ({"t_start": float(start[1])} if start else {}) | ({"env_id": name[1]} if name else {})


class LoadMonitorResultsError(UsageError):
    """A folder holds no readable monitor file."""


class NoMonitorFilesError(LoadMonitorResultsError):
    """A folder holds no monitor file at all. Unlike a damaged file, that is no fault of a run that has progress.csv."""


def get_monitor_files(dir: PathLike) -> list[str]:
    """The monitor files in a folder, without the hidden copies that macOS and spreadsheets put beside them."""
    found = (path for ending in (EXTENSION, _OLDEST_EXTENSION) for path in Path(dir).expanduser().glob(f"*{ending}"))
    return sorted(str(path) for path in found if not path.name.startswith(("._", ".~", "~$")))


def load_results(dir: PathLike) -> "pandas.DataFrame":
    """Merge a folder's monitor files in order of time. `t` counts from the earliest start; `.headers` lists them."""
    import pandas

    files = {name: found for name in get_monitor_files(dir) if (found := _read(Path(name)))}
    if not files:
        raise NoMonitorFilesError(f"No *{EXTENSION} file with a table is in {dir}. Give the folder of one run.")
    headers = [header for header, _ in files.values()]
    first_start = min((header["t_start"] for header in headers if "t_start" in header), default=0.0)
    for name, (header, frame) in files.items():
        if "t_start" not in header and len(files) > 1:
            note(f"{name} lacks the first line with its t_start, so its episodes may be merged out of order.")
        frame["t"] += header.get("t_start", first_start) - first_start
    frames = [frame for _, frame in files.values()]
    # An empty table would turn every column's type into `object`.
    merged = pandas.concat([frame for frame in frames if len(frame)] or frames)
    merged = merged.sort_values("t", kind="stable").reset_index(drop="index" in merged)
    if "is_success" in merged and merged["is_success"].count():  # some environments give it only on a win
        merged["is_success"] = merged["is_success"].fillna(0)
    object.__setattr__(merged, "headers", headers)  # plain assignment warns that it makes no column
    return merged


def _read(path: Path) -> "tuple[dict[str, Any], pandas.DataFrame] | None":
    import pandas

    if path.name.endswith(_OLDEST_EXTENSION):
        header, *episodes = read_objects(path) or [{}]
        frame = pandas.DataFrame(episodes)
    else:
        table = read_table(path)
        header, frame = parse_header(table.comment), as_frame(table, path, _COLUMNS)
    if frame.columns.empty:
        return None
    if not set(_COLUMNS) <= set(frame.columns):
        raise LoadMonitorResultsError(
            f"{path} lacks the columns r, l and t: its header is {', '.join(frame.columns)}. "
            "Mend it, or move it out of the folder."
        )
    for name in _COLUMNS:
        numbers = pandas.to_numeric(frame[name], errors="coerce")
        # A score may be NaN, but without a length or a time every later episode would be misplaced.
        faults = numbers.isna() & (frame[name].notna() | (name != "r"))
        if faults.any():
            row = int(faults.argmax())
            raise LoadMonitorResultsError(
                f"Row {row + 1} of {path} has {str(frame[name].iloc[row])!r} for {name}, not a number. "
                "Mend or delete that row."
            )
        frame[name] = numbers.astype(float) if name != "l" else numbers
    return header, frame
