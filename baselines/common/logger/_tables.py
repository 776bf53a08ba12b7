"""Reading and writing CSV logs, JSON logs and monitor files."""

import codecs
import contextlib
import csv
import functools
import io
import itertools
import json
import os
import re
import time
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from baselines.common._files import lock_alone, replacing, unlock
from baselines.common._imports import parse_json
from baselines.common.errors import RunError, UsageError

if TYPE_CHECKING:
    import pandas

PathLike = str | os.PathLike[str]

EXTENSION = "monitor.csv"
_OLDEST_EXTENSION = "monitor.json"
_Row = tuple[str, ...]  # a million lists would keep the garbage collector busy
_COLUMNS = ("r", "l", "t")
_NOT_SYNTAX = bytes(set(range(256)) - set(b',"\n'))
_QUOTED_ARRAY = re.compile(rb'"(?<=[,\n]")\[[^"]*"')  # a cell that pandas takes as it is, and that is no decimal
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_DECIMAL = re.compile(r"\s*[-+]?\d*[.,]\d+([eE][-+]?\d+)?\s*")


class LogWarning(UserWarning):
    """Something about a log that may change what its numbers mean. Commands print it as a note."""


def note(message: str) -> None:
    warnings.warn(message, LogWarning, stacklevel=2)


def as_utf8(text: str) -> str:
    """Escape what UTF-8 cannot hold, such as a byte of a file name in Latin-1."""
    return text.encode(errors="backslashreplace").decode()


@contextlib.contextmanager
def python_strings() -> Iterator[None]:
    """Make DataFrames that can hold such a byte. Where pyarrow is installed, pandas' default strings cannot."""
    import pandas

    with pandas.option_context("mode.string_storage", "python"):
        yield


def as_cell(value: object) -> str:
    """A value as text that a spreadsheet shows, and does not compute. `Table.frame` undoes it."""
    if type(value) in (int, float):  # a fast path, for thousands of episodes a second
        return str(value)
    text = "" if value is None else str(value)
    if _FORMULA.match(text):
        try:
            float(text)
        except ValueError:
            text = f"'{text}"
    return as_utf8(text)


def _from_cell(cell: object) -> object:
    if not isinstance(cell, str) or ("'" not in cell and "\\" not in cell):
        return cell
    text = cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda match: chr(int(match[1], 16)), text)


def encode(rows: Iterable[Iterable[object]], ending: str = "\n") -> bytes:
    """Rows as CSV, in UTF-8."""
    lines: list[str] = []
    # The csv module quotes a carriage return only if its line ending has one.
    file = SimpleNamespace(write=lambda line: lines.append(line.removesuffix("\r\n") + ending))
    csv.writer(file, lineterminator="\r\n").writerows(rows)
    return "".join(lines).encode(errors="replace")


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write a table of results, with an empty cell for None or NaN."""
    with replacing(path) as file:
        file.write(encode([as_cell(cell) if cell == cell else "" for cell in row] for row in rows))


def read_text(path: Path) -> str:
    """A file in UTF-8 or UTF-16, less a half-written last character."""
    try:
        content = path.read_bytes()
        return codecs.getincrementaldecoder(json.detect_encoding(content))().decode(content)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{path} is a workbook, or is not in UTF-8. Save it as UTF-8.") from None


class Table(NamedTuple):
    """A CSV log in our own form: commas, decimal points, and a cell for each column in each row."""

    header: Sequence[str] = ()
    content: bytes = b""  # the header and the rows
    comment: str = ""  # the line above the header

    def reshaped(self, columns: Iterable[str] = (), rows: int | None = None, ending: str = "\n") -> "Table":
        """This table with any of the `columns` that it lacks, and at most this many `rows`."""
        added = [name for name in dict.fromkeys(columns) if name not in self.header]
        header = [*self.header, *added]
        records = itertools.islice(_records(self.content), 1, None)
        padded = (cells + [""] * len(added) for cells in itertools.islice(records, rows))
        return Table(header, encode(itertools.chain([header], padded), ending), self.comment)

    @python_strings()
    def frame(self, path: object = "the log", **options: object) -> "pandas.DataFrame":
        """The table as pandas reads it with these options. Text among numbers gives a warning that names `path`."""
        import pandas

        if not self.header:
            return pandas.DataFrame()
        frame = pandas.read_csv(io.BytesIO(self.content), low_memory=False, **options)
        for name, column in frame.select_dtypes(exclude=["number", "bool"]).items():
            # A column of text has a maximum too, and that would be the wrong number.
            cells = column.dropna().astype(str)
            texts = cells[pandas.to_numeric(cells, errors="coerce").isna()]
            if len(texts) and (len(texts) < len(cells) or re.match(r"[-−($€£]?\d", texts.iloc[0])):
                where = f"Row {texts.index[0] + 1} of {path} has {texts.iloc[0]!r} in the column {name}"
                note(f"{where}, so that is read as text. Save numbers without separators or units.")
            frame[name] = column.map(_from_cell)
        return frame.rename(columns=_from_cell)

    def numbers(self, columns: Collection[str]) -> "pandas.DataFrame":
        """These columns, with NaN wherever the table has no number."""
        import pandas

        found = self.frame(usecols=lambda name: name in columns)
        return found.reindex(columns=list(columns)).apply(pandas.to_numeric, errors="coerce")


def read_table(path: Path, is_whole: bool = False) -> Table:
    """Read a CSV file, also one that a spreadsheet has saved again. Unless it `is_whole`, it may be half-written."""
    content = read_text(path).encode()
    content += b"\n" if is_whole and not content.endswith(b"\n") else b""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    marks = ("#",) if path.name.endswith(EXTENSION) else ("# ", "#{")  # or a key could be "#1"
    comment, start, header = "", 0, lines.readline()
    while header and (not header.strip(',;" \t\r\n') or header.lstrip('"').startswith((*marks, "sep="))):
        comment = comment or (header.rstrip("\r\n") if "#" in header else "")
        start, header = start + len(header.encode()), lines.readline()
    content, first = content[start:], lines.readline()
    # The delimiter is the one that both the header and the first row have. Commas win a tie.
    delimiter = max(",;\t|", key=lambda d: (min(header.count(d), first.count(d)), d in header + first))
    if comment.startswith('"'):  # a spreadsheet cuts the comment into quoted cells
        comment = delimiter.join(next(_records(comment.encode(), delimiter)))
    # Loggers end the header with a bare newline, except in a monitor file.
    saved_again = delimiter != "," or ("\r" in header and not header.startswith("r,l,t"))
    # Pandas can take a rectangle without quotes or blank rows as it is, which is several times faster.
    names = header.rstrip("\r\n").split(delimiter)
    plain = content.replace(b"\r\n", b"\n").replace(delimiter.encode(), b",") if saved_again else content
    syntax = (_QUOTED_ARRAY.sub(b"", plain) if delimiter == "," else plain).translate(None, _NOT_SYNTAX)
    is_rectangle = syntax == (b"," * (len(names) - 1) + b"\n") * syntax.count(b"\n")
    has_blanks = re.search(rb"\n[, \r]*\n", plain) or not names[-1] or any(name != name.strip() for name in names)
    if is_rectangle and not has_blanks and plain.endswith(b"\n") and (delimiter == "," or b"," not in content):
        content = plain
    else:
        rows = _whole_rows(content, delimiter, saved_again, path)
        content = encode(_with_decimal_points(rows, delimiter, saved_again, path))
    names = next(_records(content), [])
    if len(names) > 1 and "." in (text := "".join(names)) and not text.strip("0123456789+-.eE"):
        raise UsageError(f"{path} starts with a row of numbers. Put the header back.")
    return Table(names, content, comment.rstrip(delimiter))


def _records(content: bytes, delimiter: str = ",") -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(content)))
    return csv.reader(io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=""), delimiter=delimiter)


def _whole_rows(content: bytes, delimiter: str, saved_again: bool, path: Path) -> list[_Row]:
    """The header and the rows as a rectangle, without blank rows and a half-written last row."""
    # After a whole row, the marker is a record of its own. It joins a half-written row.
    *rows, tail = map(tuple, _records(content + b"$", delimiter))
    tail = (*tail[:-1], tail[-1].removesuffix("$"))
    if len(tail) == len([*rows, tail][0]) and tail != ("",):
        # A spreadsheet may leave the last line ending off. A logger does so only if it is killed.
        outcome = "is kept, but may be cut short" if saved_again else "is left out as half-written"
        note(f"The last row of {path} has no line ending, and {outcome}. If it is whole, add one.")
        rows += [tail] if saved_again else []
    if not (rows := [row for row in rows if any(map(str.strip, row))]):
        return []
    rows[0] = tuple(map(str.strip, rows[0]))
    width = max(count for count, name in enumerate(rows[0], start=1) if name)
    for number, row in enumerate(rows):
        if len(row) > width and any(map(str.strip, row[width:])):
            raise UsageError(
                f"Row {number} of {path} has {len(row)} values for {width} columns. "
                "Delete any title above the header, or quote the value that holds a delimiter."
            )
    if short := [number for number, row in enumerate(rows) if len(row) < width]:
        note(f"Row {short[0]} of {path} has fewer values than columns, and may be cut short. The rest are empty.")
    return [row[:width] + ("",) * (width - len(row)) for row in rows]


def _with_decimal_points(rows: list[_Row], delimiter: str, saved_again: bool, path: Path) -> Iterable[Sequence[str]]:
    def decimals(mark: str, among: Iterable[_Row] = rows) -> Iterator[str]:
        return (cell for row in among for cell in row if mark in cell and _DECIMAL.fullmatch(cell))

    comma = next(decimals(","), None)
    if not comma or not (saved_again or sum(any(decimals(",", [each])) for each in zip(*rows, strict=True)) > 1):
        return rows  # in a file as it was logged, "1,2" is somebody's text
    if (point := next(decimals("."), None)) and delimiter != ",":
        raise UsageError(
            f"{path} has both {comma!r} and {point!r}, so one of the marks may separate "
            "thousands. Save it with one decimal mark and no thousands separators."
        )
    if point or (delimiter != ";" and all(cell[-4:-3] == "," for cell in decimals(","))):
        return rows  # they may separate thousands, so they stay text
    is_decimal = _DECIMAL.fullmatch
    return ([cell.replace(",", ".") if "," in cell and is_decimal(cell) else cell for cell in row] for row in rows)


def read_objects(path: Path) -> list[dict[str, object]]:
    """The JSON object on each line. Only a last line without an ending may be half-written."""
    lines = io.StringIO(read_text(path), newline=None).readlines()
    rows = []
    for number, line in enumerate(lines, start=1):
        try:
            row = parse_json(line, str)
        except ValueError:
            row = None
        if isinstance(row, dict):
            rows.append(row)
        elif line.strip() and (line.endswith("\n") or row is not None):
            raise UsageError(f"Line {number} of {path} is not a JSON object. Fix or delete it.")
    return rows


class ResultsWriter:
    """Writes a monitor file: a comment line of JSON, then a CSV table with a row for each episode.

    With `append`, an existing file keeps its `t_start` and its rows, and gains any new columns.
    If another writer has the file open, this one writes `other-1.monitor.csv` or so beside it.
    """

    def __init__(
        self,
        filename: PathLike,
        header: str | Mapping[str, object] = "",
        extra_keys: Iterable[str] = (),
        append: bool = False,
    ) -> None:
        self.path, self._file = _claim(_monitor_path(filename), append)
        comment = header if isinstance(header, str) else f"# {json.dumps(dict(header))} "
        old = read_table(self.path) if append else Table()
        comment = (old.comment if old.header else comment).removesuffix("\n")
        table = old.reshaped([*_COLUMNS, *map(_column_name, extra_keys)], ending="\r\n")
        self.t_start = float(_parse_header(comment).get("t_start", time.time()))
        self._names = table.header
        text = (comment and f"{comment}\n") + table.content.decode()
        if old.header:  # a crash must not cost the earlier rows
            with self._file, replacing(self.path) as draft:
                draft.write(text.encode())
            self.path, self._file = _claim(self.path, append)
        else:
            self._file.truncate(0)
            self._write(text)

    def write_row(self, epinfo: Mapping[str, object]) -> None:
        """Add an episode. Columns that it lacks stay empty, and other keys are left out."""
        self.write_rows([epinfo])

    def write_rows(self, epinfos: Iterable[Mapping[str, object]]) -> None:
        rows = ({_column_name(key): as_cell(value) for key, value in epinfo.items()} for epinfo in epinfos)
        self._write(encode([[row.get(name, "") for name in self._names] for row in rows], "\r\n").decode())

    def close(self) -> None:
        """Release the file. A later `write_row` opens it for that row alone."""
        if not self._file.closed:
            unlock(self._file)  # a forked process may hold the file too
        self._file.close()

    def _write(self, text: str) -> None:
        with _appending(self.path) if self._file.closed else nullcontext(self._file) as file:
            file.write(text)
            file.flush()


@functools.lru_cache(maxsize=1024)
def _column_name(key: object) -> str:
    return as_cell(str(key).strip())


def _monitor_path(filename: PathLike) -> Path:
    path = Path(filename).expanduser()
    if path.is_dir() or os.fspath(filename).endswith(os.sep):
        return path / EXTENSION
    return path if path.name.endswith(EXTENSION) else path.with_name(f"{path.name}.{EXTENSION}")


def _appending(path: Path) -> TextIO:
    try:
        return path.open("a", newline="", encoding="utf-8")
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from error


def _claim(wanted: Path, append: bool) -> tuple[Path, TextIO]:
    """Open and lock a monitor file, or the first one beside it that no other writer has."""
    wanted.parent.mkdir(parents=True, exist_ok=True)
    others = (wanted.with_name(f"other-{number}.{wanted.name}") for number in itertools.count(1))
    path = wanted
    while not lock_alone(file := _appending(path)):
        file.close()
        path = next(others)
    if path != wanted:
        warnings.warn(f"Another monitor has {wanted}, so this one writes {path}.", stacklevel=3)
    elif not append:  # or an earlier run's episodes would be merged with this one's
        for other in itertools.takewhile(Path.exists, others):
            with _appending(other) as stale:
                if lock_alone(stale):
                    stale.truncate(0)
    return path, file


def _parse_header(comment: str) -> dict[str, Any]:
    """The JSON object in a monitor file's first line, or an empty one."""
    try:
        return dict(parse_json(comment.removeprefix("#")))
    except (ValueError, TypeError):
        # A spreadsheet takes the line for cells, and changes its quotes and commas.
        start = re.search(r't_start["\s]*:["\s]*(\d+\.?\d*)', comment)
        name = re.search(r'env_id["\s]*:["\s]*([^"]+)"', comment)
        return ({"t_start": float(start[1])} if start else {}) | ({"env_id": name[1]} if name else {})


class LoadMonitorResultsError(UsageError):
    """A folder holds no readable monitor file."""


def get_monitor_files(dir: PathLike) -> list[str]:
    """The monitor files in a folder, without the hidden copies of macOS and of spreadsheets."""
    folder = Path(dir).expanduser()
    found = [*folder.glob(f"*{EXTENSION}"), *folder.glob(f"*{_OLDEST_EXTENSION}")]
    return sorted(str(path) for path in found if not path.name.startswith(("._", ".~", "~$")))


def load_results(dir: PathLike) -> "pandas.DataFrame":
    """Merge a folder's monitor files by `t`, the time since the first start, with `.headers`."""
    if (episodes := merge_monitors(dir, ())) is None:
        raise LoadMonitorResultsError(f"{dir} has no monitor file. Give the folder of one run.")
    return episodes


def merge_monitors(dir: PathLike, left_out: Iterable[Sequence[float]]) -> "pandas.DataFrame | None":
    """The same, or None if there are none, without the episodes that ended within these spans of the clock's time."""
    import pandas

    files = [found for name in get_monitor_files(dir) if (found := _read_monitor(Path(name)))]
    if not files:
        return None
    headers = [header for header, _ in files]
    starts = [header["t_start"] for header in headers if "t_start" in header]
    if len(files) > max(1, len(starts)):
        note(f"A monitor file in {dir} has no t_start, so its episodes may be merged out of order.")
    first = min(starts, default=0.0)
    frames = [frame.assign(t=frame["t"] + (header.get("t_start", first) - first)) for header, frame in files]
    # An empty table would turn every column's type into `object`.
    merged = pandas.concat([frame for frame in frames if len(frame)] or frames)
    for span in left_out:
        merged = merged[~(merged["t"] + first).between(min(span, default=0), max(span, default=0))]
    merged = merged.sort_values("t", kind="stable").reset_index(drop="index" in merged)
    if "is_success" in merged and merged["is_success"].count():  # it may be given only on a win
        merged["is_success"] = merged["is_success"].fillna(0)
    object.__setattr__(merged, "headers", headers)  # plain assignment warns that it makes no column
    return merged


def _read_monitor(path: Path) -> "tuple[dict[str, Any], pandas.DataFrame] | None":
    import pandas

    if path.name.endswith(_OLDEST_EXTENSION):
        header, *episodes = read_objects(path) or [{}]
        frame = pandas.DataFrame(episodes)
    else:
        table = read_table(path)
        header, frame = _parse_header(table.comment), table.frame(path)
    if frame.columns.empty:
        return None
    if not set(_COLUMNS) <= set(frame.columns):
        raise LoadMonitorResultsError(f"{path} needs the columns r, l and t, not {list(frame)}.")
    for name in _COLUMNS:
        numbers = pandas.to_numeric(frame[name], errors="coerce")
        # A score may be NaN, but without a length or a time every later episode would be misplaced.
        faults = numbers.isna() & (frame[name].notna() | (name != "r"))
        if faults.any():
            row, cell = faults.argmax() + 1, str(frame[name][faults].iloc[0])
            raise LoadMonitorResultsError(f"Row {row} of {path} has {cell!r} for {name}. Fix it.")
        frame[name] = numbers.astype(float) if name != "l" else numbers
    return header, frame
