"""progress.csv: one rectangular, quoted table, whatever is logged and however the last run ended."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.common._system.files import replacing
from baselines.common.logger._tables import as_frame, encode, read_table
from baselines.common.logger._writers import KVWriter, PathLike, is_past

if TYPE_CHECKING:
    import pandas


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
        row = {str(key).strip(): "" if value is None else str(value) for key, value in kvs.items()}
        # A file that someone else saved meanwhile may be in another dialect, so it is read back as well.
        if row.keys() - self.keys or self._stamp != self._current_stamp():
            self._rewrite_with(row)
        with self._path.open("ab") as file:
            file.write(encode([[row.get(key, "") for key in self.keys]]))
        self._stamp = self._current_stamp()

    def rewind(self, env_steps: int) -> None:
        self._rewrite_with([], env_steps)

    def _rewrite_with(self, keys: Iterable[str], last_step: int | None = None) -> None:
        """Replace the file in one step, so that neither a reader nor a crash meets half a table."""
        _, header, rows = read_table(self._path) if self._path.exists() else ("", [], [])
        if last_step is not None and "env_steps" in header:
            column = header.index("env_steps")
            rows = list(itertools.takewhile(lambda row: not is_past(row[column], last_step), rows))
        self.keys = header + sorted(set(keys).difference(header))
        padding = [""] * (len(self.keys) - len(header))
        with replacing(self._path) as file:
            file.write(encode([self.keys, *(row + padding for row in rows)]) if self.keys else b"")
        self._stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns


def read_csv(fname: PathLike) -> "pandas.DataFrame":
    """Read progress.csv, even while it is being written or after a spreadsheet has saved it."""
    path = Path(fname).expanduser()
    return as_frame(read_table(path), path)
