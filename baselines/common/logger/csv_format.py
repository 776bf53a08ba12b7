"""progress.csv: one rectangular, quoted table, whatever is logged and however the last run ended."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.common.errors import UsageError
from baselines.common.files import replacing
from baselines.common.logger.writers import KVWriter, PathLike

if TYPE_CHECKING:
    import pandas

_BYTE_ORDER_MARK = "\ufeff"
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+([eE][-+]?\d+)?")


class CSVOutputFormat(KVWriter):
    """Columns start sorted. Later keys are added on the right, and are empty in earlier rows."""

    def __init__(self, filename: PathLike, *, append: bool = False) -> None:
        self._path = Path(filename).absolute()
        self.keys: list[str] = []
        self._stamp: tuple[int, int] | None = None
        if append:
            self._rewrite_with([])
        else:
            self._path.write_bytes(b"")

    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        if not kvs:
            return
        row = {str(key): "" if value is None else str(value) for key, value in kvs.items()}
        # A file that someone else saved meanwhile may be in another dialect, so it is read back as well.
        if row.keys() - self.keys or self._stamp != self._current_stamp():
            self._rewrite_with(row)
        with self._path.open("ab") as file:
            file.write(_encode([[row.get(key, "") for key in self.keys]]))
        self._stamp = self._current_stamp()

    def rewind(self, env_steps: int) -> None:
        self._rewrite_with([], env_steps)

    def _rewrite_with(self, keys: Iterable[str], last_step: int | None = None) -> None:
        """Replace the file in one step, so that neither a reader nor a crash meets half a table."""
        header, rows = _read_table(self._path) if self._path.exists() else ([], [])
        if last_step is not None and "env_steps" in header:
            rows = [row for row in rows if float(row[header.index("env_steps")] or 0) <= last_step]
        self.keys = header + sorted(set(keys).difference(header))
        padding = [""] * (len(self.keys) - len(header))
        with replacing(self._path) as file:
            file.write(_encode([self.keys, *(row + padding for row in rows)]) if self.keys else b"")
        self._stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns


def read_csv(fname: PathLike) -> "pandas.DataFrame":
    """Read progress.csv, even while it is being written or after a spreadsheet has saved it."""
    import pandas

    header, rows = _read_table(Path(fname).expanduser())
    if not header:
        return pandas.DataFrame()
    return pandas.read_csv(io.BytesIO(_encode([header, *rows])))


def _encode(rows: Iterable[list[str]]) -> bytes:
    lines = []
    for row in rows:
        # The csv module quotes a carriage return only when it is part of the line ending, so swap that afterwards.
        line = io.StringIO()
        csv.writer(line, lineterminator="\r\n").writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines).encode(errors="replace")


def _read_table(path: Path) -> tuple[list[str], list[list[str]]]:
    """Return the header and the whole rows, each as wide as the header."""
    header, *rows = _whole_records(path.read_bytes().decode(errors="replace")) or [[]]
    for number, row in enumerate(rows, start=1):
        if any(row[len(header) :]):
            raise UsageError(
                f"Row {number} of {path} has {len(row)} values for {len(header)} columns. "
                "Quote the value that holds a comma, or delete the row."
            )
    return header, [(row + [""] * len(header))[: len(header)] for row in rows]


def _whole_records(text: str) -> list[list[str]]:
    first_line = text.partition("\n")[0]
    semicolons = ";" in first_line and "," not in first_line
    from_spreadsheet = semicolons or first_line.startswith(_BYTE_ORDER_MARK) or "\r" in first_line
    csv.field_size_limit(max(csv.field_size_limit(), len(text) + 1))
    # The marker becomes a record of its own after a whole row, but joins a half-written one, even inside quotes.
    marked = io.StringIO(text.removeprefix(_BYTE_ORDER_MARK) + "$", newline="")
    *records, tail = filter(None, csv.reader(marked, delimiter=";" if semicolons else ","))
    # Unlike our writer, spreadsheets may leave the newline off a whole last row.
    if from_spreadsheet and tail != ["$"] and (not records or len(tail) == len(records[0])):
        records.append([*tail[:-1], tail[-1].removesuffix("$")])
    if semicolons:
        return [[cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in row] for row in records]
    return records
