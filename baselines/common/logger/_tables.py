"""The one reader of CSV logs: ours, other libraries', and whatever a spreadsheet has made of them."""

import codecs
import csv
import io
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from baselines.common.errors import UsageError

if TYPE_CHECKING:
    import pandas

_COMMENT = re.compile(r'"?#[\s{]')
_MONITOR_HEADER = "r,l,t"
_DELIMITER_HINT = re.compile(r"sep=(.)\s*")
_QUOTED = re.compile(r'"[^"]*"')
_NUMBER = re.compile(r"\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)\s*", re.IGNORECASE | re.ASCII)
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*")
_DECIMAL_POINT = re.compile(r"\s*[-+]?\d*\.\d+([eE][-+]?\d+)?\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}(,\d{3})+\s*")
_FORMATTED = re.compile(r"[-+−('$€£\s]*\d[\d.,'’\s]*([eE][-+−]?\d+)?[-)%$€£\s]*|#[A-Z/0]+[!?]|#{3,}")


class LogWarning(UserWarning):
    """Something about a log that may change what its numbers mean. Commands print it as a note."""


def note(message: str) -> None:
    warnings.warn(message, LogWarning, stacklevel=2)


class Table(NamedTuple):
    comment: str  # the line above the header, without its ending
    header: list[str]
    rows: list[list[str]]  # whole ones, each as wide as the header


def read_text(path: Path) -> str:
    """Decode a file as Windows programs may have encoded it. A byte-order mark stays, as a sign of that."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "\ufeff" + content.decode("utf-16", errors="replace")
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UsageError(f"{path} is a workbook, not text. Save it as CSV.")
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(content)  # a crash can cut the last character in two
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def read_table(path: Path) -> Table:
    """Blank rows and a half-written last row are left out, and decimal commas become points."""
    text = read_text(path)
    lines = list(io.StringIO(text.removeprefix("\ufeff"), newline=""))
    # Writers of logs end their first line with a bare newline, unless it is a monitor's header.
    first = _QUOTED.sub("", lines[0]) if lines else ""
    saved_again = text.startswith("\ufeff") or ("\r" in first and not first.startswith(_MONITOR_HEADER))
    comment = delimiter = ""
    while lines:
        if hint := _DELIMITER_HINT.fullmatch(lines[0]):
            delimiter = hint[1]
        elif _COMMENT.match(lines[0]) or (lines[0][0] == "#" and "".join(lines[1:2]).startswith(_MONITOR_HEADER)):
            comment = comment or lines[0].rstrip("\r\n")
        elif lines[0].strip(',;" \t\r\n'):
            break
        del lines[0]
    delimiter = delimiter or _delimiter(lines[:5])
    saved_again |= delimiter != ","
    if comment.startswith('"'):  # a spreadsheet cuts the comment into quoted cells
        comment = delimiter.join(next(csv.reader([comment], delimiter=delimiter)))
    comment = comment.rstrip(delimiter)

    records = _whole_records("".join(lines), delimiter, saved_again, path)
    header, rows = _rectangular(records, delimiter, path)
    return Table(comment, header, _with_decimal_points(rows, delimiter, saved_again, path))


def as_frame(table: Table, path: Path) -> "pandas.DataFrame":
    import pandas

    if not table.header:
        return pandas.DataFrame()
    frame = pandas.read_csv(io.BytesIO(encode([table.header, *table.rows])))
    for index, name in enumerate(table.header):
        if not pandas.api.types.is_numeric_dtype(frame.dtypes.iloc[index]):
            _refuse_formatted_numbers([row[index] for row in table.rows], name, path)
    return frame


def encode(rows: Iterable[Sequence[object]]) -> bytes:
    lines = []
    for row in rows:
        # The csv module quotes a carriage return only when it is part of the line ending, so swap that afterwards.
        line = io.StringIO()
        csv.writer(line, lineterminator="\r\n").writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines).encode(errors="replace")


def _delimiter(first_lines: list[str]) -> str:
    # A title above the header has no delimiter, so look a little further.
    for line in _QUOTED.sub("", "".join(first_lines)).splitlines():
        if found := [delimiter for delimiter in ",;\t|" if delimiter in line]:
            return max(found, key=line.count)
    return ","


def _whole_records(text: str, delimiter: str, saved_again: bool, path: Path) -> list[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text) + 1))
    # The marker becomes a record of its own after a whole row, but joins a half-written one, even inside quotes.
    *records, tail = csv.reader(io.StringIO(text + "$", newline=""), delimiter=delimiter)
    tail[-1] = tail[-1].removesuffix("$")
    if records and len(tail) == len(records[0]) and tail[-1].strip():
        # Spreadsheets may leave the ending off a whole row. The writers of logs do so only when they are killed.
        outcome = "is kept, but its last value may be cut short" if saved_again else "is left out as half-written"
        note(f"The last row of {path} has no line ending, and {outcome}. If it is whole, add a newline.")
    if saved_again and (not records or len(tail) == len(records[0])):
        records.append(tail)
    return [record for record in records if any(map(str.strip, record))]


def _rectangular(records: list[list[str]], delimiter: str, path: Path) -> tuple[list[str], list[list[str]]]:
    header, *rows = records or [[]]
    header = [name.strip() for name in header]
    while header and not header[-1]:
        header.pop()
    if len(header) > 1 and all(_NUMBER.fullmatch(name) for name in header) and any("." in name for name in header):
        raise UsageError(f"{path} starts with numbers where the names of its columns belong. Put the header back.")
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
    return header, [(row + [""] * len(header))[: len(header)] for row in rows]


def _with_decimal_points(rows: list[list[str]], delimiter: str, saved_again: bool, path: Path) -> list[list[str]]:
    commas = [
        (index, cell)
        for row in rows
        for index, cell in enumerate(row)
        if "," in cell and _DECIMAL_COMMA.fullmatch(cell)
    ]
    if not commas or not (saved_again or len({index for index, _ in commas}) > 1):
        return rows  # in a file as it was written, "1,2" is somebody's text
    point = next((cell for row in rows for cell in row if _DECIMAL_POINT.fullmatch(cell)), None)
    if point and delimiter != ",":
        raise UsageError(
            f"{path} has both {commas[0][1]!r} and {point!r}, so one of the marks may separate thousands. "
            "Save it with one decimal mark and no thousands separators."
        )
    if point or (delimiter != ";" and all(_THOUSANDS.fullmatch(cell) for _, cell in commas)):
        return rows
    return [[cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in row] for row in rows]


def _refuse_formatted_numbers(cells: list[str], name: str, path: Path) -> None:
    others = [(number, cell) for number, cell in enumerate(cells, 1) if cell.strip() and not _NUMBER.fullmatch(cell)]
    formatted, has_numbers = all(_FORMATTED.fullmatch(cell) for _, cell in others), any(map(_NUMBER.fullmatch, cells))
    if not others or not (formatted or has_numbers):
        return
    message = (
        f"Row {others[0][0]} of {path} has {others[0][1]!r} in the column {name}, which is not a plain number. "
        "Save numbers without thousands separators, units or other formatting."
    )
    if formatted and has_numbers:
        raise UsageError(message)
    note(f"{message} The column is read as text.")
