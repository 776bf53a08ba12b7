"""A run's rows, for `model.history`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.common import logger
from baselines.common.errors import UsageError

if TYPE_CHECKING:
    import pandas


class History:
    """It keeps them in memory only if the run writes no progress.csv, which also has those from before a resume."""

    def __init__(self, table: Path | None) -> None:
        self._table, self._stamp = table, self._stamp_of(table)
        self._rows: list[dict[str, Any]] = []

    def add(self, row: Mapping[str, Any]) -> None:
        """Once the row is logged."""
        if self._table is None:
            self._rows.append(dict(sorted(row.items())))
        self._stamp = self._stamp_of(self._table)

    def __call__(self) -> "pandas.DataFrame":
        import pandas

        if self._table is None or not (self._stamp and self._stamp[0]):
            return pandas.DataFrame(self._rows)
        if self._stamp_of(self._table) != self._stamp:
            raise UsageError(f"{self._table} has changed since this model's run. Read it with logger.read_csv.")
        return logger.read_csv(self._table)

    @staticmethod
    def _stamp_of(table: Path | None) -> tuple[int, int] | None:
        return (status.st_size, status.st_mtime_ns) if table and table.exists() and (status := table.stat()) else None
