"""CSV logs and monitor files: ours, other libraries', and those that a spreadsheet has saved again."""

import contextlib
import csv
import functools
import gc
import io
import itertools
import json
import os
import re
import time
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from baselines.common._files import lock_alone, lock_shared, make_folder_for, replacing, unlock
from baselines.common._imports import parse_json
from baselines.common.errors import RunError, UsageError

if TYPE_CHECKING:
    import pandas

PathLike = str | os.PathLike[str]

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_COMMENT = r'"?#[ \t{][^\r\n]*|#.*(?=\nr,l,t)'
_ABOVE_HEADER = re.compile(rf'(?:sep=(?P<delimiter>.) *|(?P<comment>{_COMMENT})|[,;" \t]*)[\r\n]')
# The headers that we write show their delimiter, whatever a user's own names in them look like.
_OWN_HEADER = re.compile(r"r([,;\t|])l\1t\b|(?:[^\r\n]*?[,;\t|])?env_steps([,;\t|])")
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_STRAY_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")  # as Python holds one of a file name that is not UTF-8
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b',"\r\n'))
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}(,\d{3})+\s*")
_FORMATTED = re.compile(r"[-+−('$€£\s]*\d[\d.,'’\s]*([eE][-+−]?\d+)?[-)%$€£\s]*|#[A-Z/0]+[!?]|#{3,}")
_OLDEST_EXTENSION = "monitor.json"
_COLUMNS = ("r", "l", "t")
EXTENSION = "monitor.csv"
_HEADER_ENTRIES = (("t_start", r"(\d+\.?\d*)"), ("env_id", r'([^"]+)"'))


class LogWarning(UserWarning):
    """Something about a log that may change what its numbers mean. Commands print it as a note."""


def note(message: str) -> None:
    """Warn with a LogWarning."""
    warnings.warn(message, LogWarning, stacklevel=2)


class Table(NamedTuple):
    """A CSV log as we would have written it: with commas, decimal points, and a cell for each column in each row."""

    header: Sequence[str] = ()
    content: bytes = b""  # the header and the rows
    comment: str = ""  # the line above the header

    def reshaped(self, columns: Iterable[str] = (), rows: int | None = None, ending: str = "\n") -> "Table":
        """This table with those of the `columns` that it lacks, and with at most this many `rows`."""
        added = [name for name in dict.fromkeys(columns) if name not in self.header]
        header, records = [*self.header, *added], itertools.islice(_records(self.content), 1, None)
        padded = (cells + [""] * len(added) for cells in itertools.islice(records, rows))
        return Table(header, encode(itertools.chain([header], padded), ending), self.comment)

    def numbers(self, columns: Collection[str]) -> "pandas.DataFrame":
        """These columns, with NaN wherever the table has no number."""
        import pandas

        found = _parsed(self, usecols=lambda name: name in columns)
        return found.reindex(columns=list(columns)).apply(pandas.to_numeric, errors="coerce")


def as_cell(value: object) -> str:
    """A value as text that a spreadsheet shows rather than computes, and that UTF-8 can hold. `as_frame` undoes it."""
    if type(value) in (int, float):  # most cells are, and a compiled loop ends thousands of episodes a second
        return str(value)
    text = "" if value is None else str(value)
    if _FORMULA.match(text):
        try:
            float(text)
        except ValueError:
            text = f"'{text}"
    return as_utf8(text)


def as_utf8(text: str) -> str:
    """With an escape for each stray byte, such as one of a file name in Latin-1."""
    return text.encode(errors="backslashreplace").decode()


def _from_cell(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
    return _STRAY_BYTE.sub(lambda match: chr(int(match[1], 16)), text)


def encode(rows: Iterable[Iterable[object]], ending: str = "\n") -> bytes:
    """Rows as CSV, in UTF-8."""
    lines = []
    for row in rows:
        # The csv module quotes a carriage return only when it is part of the line ending, so swap that afterwards.
        csv.writer(line := io.StringIO(), lineterminator="\r\n").writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n") + ending)
    return "".join(lines).encode(errors="replace")


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows as lines for a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def read_text(path: Path) -> tuple[str, bool]:
    """A file's text, and whether a byte-order mark came before it."""
    from charset_normalizer import from_path

    try:
        # With no sample to judge, the first encoding that fits wins. Otherwise "σ²" in UTF-8 loses for looking odd.
        decoded = from_path(path, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if decoded is None:
        raise UsageError(f"{path} is a workbook, or text in an unknown encoding. Save it as CSV in UTF-8.")
    return str(decoded), decoded.bom


def read_table(path: Path) -> Table:
    """Read a CSV log, less its blank rows and a half-written last row."""
    text, has_mark = read_text(path)
    start, comment, delimiter = _dialect(text)
    # Writers of logs end their first line with a bare newline, unless it is a monitor's header.
    has_return = re.match(r'(?!r,l,t)(?:"[^"]*"|[^\r\n])*+\r', text)
    saved_again = bool(has_mark or has_return or delimiter != ",")
    content = text[start:].encode()
    del text  # it may be large

    header = [name.strip() for name in next(_records(content, delimiter), [])]
    while header and not header[-1]:
        header.pop()
    if len(header) > 1 and all(map(_NUMBER.fullmatch, header)) and "." in "".join(header):
        raise UsageError(f"{path} starts with numbers where the names of its columns belong. Put the header back.")
    if not saved_again and _is_tidy(content, header):
        return Table(header, content, comment)
    if not (records := _whole_records(content, delimiter, saved_again, path)):
        return Table(comment=comment)
    rows = _with_decimal_points(_rectangular(records[1:], header, delimiter, path), delimiter, saved_again, path)
    return Table(header, encode([header, *rows]), comment)


def as_frame(table: Table, path: Path, vital: Collection[str] | None = None) -> "pandas.DataFrame":
    """Parse a table. Refuse formatted numbers among plain ones, in the `vital` columns or all, and note other text."""
    import pandas

    frame = _parsed(table)
    for name, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        cells = column.dropna().astype(str).drop_duplicates()
        is_number = pandas.to_numeric(cells, errors="coerce").notna()
        others = cells[~is_number & (cells.str.strip() != "")]
        formatted = all(map(_FORMATTED.fullmatch, others))
        if others.empty or not (formatted or is_number.any()):
            continue
        message = (
            f"Row {others.index[0] + 1} of {path} has {others.iloc[0]!r} in the column {name}, which is not a plain "
            "number. Save numbers without thousands separators, units or other formatting."
        )
        if formatted and is_number.any() and (vital is None or name in vital):
            raise UsageError(message)
        note(f"{message} The column is read as text.")
    for name, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        frame[name] = column.map(_from_cell)
    return frame.rename(columns=_from_cell)


def _parsed(table: Table, **options: object) -> "pandas.DataFrame":
    import pandas

    with warnings.catch_warnings(action="ignore", category=pandas.errors.DtypeWarning):  # `as_frame` names the row
        return pandas.read_csv(io.BytesIO(table.content), **options) if table.header else pandas.DataFrame()


def _records(content: bytes, delimiter: str = ",") -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(content)))
    return csv.reader(io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=""), delimiter=delimiter)


def _dialect(text: str) -> tuple[int, str, str]:
    """Where the header starts, the first comment above it, and the delimiter."""
    start, comment, delimiter = 0, "", ""
    while not (own := _OWN_HEADER.match(text, start)) and (line := _ABOVE_HEADER.match(text, start)):
        start, comment, delimiter = line.end(), comment or line["comment"] or "", line["delimiter"] or delimiter
    if own:
        delimiter = delimiter or own[1] or own[2]
    # A title above the header has no delimiter, so look a little further.
    for row in re.sub(r'"[^"]*"', "", text[start : start + 2**20]).splitlines()[:5]:
        delimiter = delimiter or max((each for each in ",;\t|" if each in row), key=row.count, default="")
    delimiter = delimiter or ","
    if comment.startswith('"'):  # a spreadsheet cuts the comment into quoted cells
        comment = delimiter.join(next(_records(comment.encode(), delimiter)))
    return start, comment.rstrip(f"{delimiter}\r"), delimiter


def _is_tidy(content: bytes, header: list[str]) -> bool:
    """Whether each row is whole and as wide as the header. It looks at no single row, which would be slow."""
    names = encode([header], ending="")
    punctuation = re.sub(rb'"[^"\n]*"', b"", content.translate(None, _NOT_PUNCTUATION)).replace(b"\r\n", b"\n")
    return (
        content.startswith((names + b"\n", names + b"\r\n"))
        and content.endswith(b"\n")
        and punctuation == (b"," * (len(header) - 1) + b"\n") * punctuation.count(b"\n")
        and not re.search(rb'\n(?:[," \t\r]*+\n|%s)' % re.escape(names), content)  # a blank row, or the header again
        and not re.search(rb'"[-+ ]*\d*,\d', content)  # perhaps a decimal comma
    )


def _whole_records(content: bytes, delimiter: str, saved_again: bool, path: Path) -> list[list[str]]:
    # The marker becomes a record of its own after a whole row, but joins a half-written one, even inside quotes.
    *records, tail = _records(content + b"$", delimiter)
    tail[-1] = tail[-1].removesuffix("$")
    is_full = not records or len(tail) == len(records[0])
    if records and is_full and tail[-1].strip():
        # Spreadsheets may leave the ending off a whole row. The writers of logs do so only when they are killed.
        outcome = "is kept, but its last value may be cut short" if saved_again else "is left out as half-written"
        note(f"The last row of {path} has no line ending, and {outcome}. If it is whole, add a newline.")
    if is_full and saved_again:
        records.append(tail)
    return [record for record in records if any(map(str.strip, record))]


def _rectangular(rows: list[list[str]], header: list[str], delimiter: str, path: Path) -> list[list[str]]:
    for number, row in enumerate(rows, start=1):
        if any(map(str.strip, row[len(header) :])):
            raise UsageError(
                f"Row {number} of {path} has {len(row)} values for {len(header)} columns. "
                f"Delete any title above the header, quote the value that holds a {delimiter!r}, or delete the row."
            )
        if len(header) > 1 and row[: len(header)] == header:
            raise UsageError(f"Row {number} of {path} repeats the header. Give each run a file of its own.")
    if short := [number for number, row in enumerate(rows, start=1) if len(row) < len(header)]:
        note(f"Row {short[0]} of {path} has fewer values than columns. The rest count as empty; was it cut short?")
    return [(row + [""] * len(header))[: len(header)] for row in rows]


def _with_decimal_points(rows: list[list[str]], delimiter: str, saved_again: bool, path: Path) -> list[list[str]]:
    suspects = ((index, cell) for row in rows for index, cell in enumerate(row) if "," in cell)
    commas = [(index, cell) for index, cell in suspects if _DECIMAL_COMMA.fullmatch(cell)]
    if not commas or not (saved_again or len({index for index, _ in commas}) > 1):
        return rows  # in a file as it was written, "1,2" is somebody's text
    point = next((cell for row in rows for cell in row if "." in cell and _NUMBER.fullmatch(cell)), None)
    if point and delimiter != ",":
        raise UsageError(
            f"{path} has both {commas[0][1]!r} and {point!r}, so one of the marks may separate thousands. "
            "Save it with one decimal mark and no thousands separators."
        )
    if point or (delimiter != ";" and all(_THOUSANDS.fullmatch(cell) for _, cell in commas)):
        return rows
    return [[cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in row] for row in rows]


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


def read_objects(path: Path) -> list[dict[str, object]]:
    """The object on each whole line of a file."""
    return [row for _, row in json_lines(path)]


def json_lines(path: Path) -> list[tuple[str, dict[str, object]]]:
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
