"""The suite's measurements, with a line of JSON for each run. A target that was never reached has Infinity."""

import json
from pathlib import Path


class Record:
    def __init__(self, name):
        self._path = Path(__file__).parent / name  # an absolute one stays

    def rows(self, **wanted):
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        return [row for row in map(json.loads, lines) if wanted.items() <= row.items()]

    def complete(self, key, measure, *arguments):
        """Add what `measure` returns, unless there is a row for `key`."""
        if not self.rows(**key):
            row = key | measure(*arguments)
            with self._path.open("a") as file:
                print(json.dumps(row), file=file)


PEER_CURVES = Record("peer_curves.jsonl")
RESULTS = Record("results.jsonl")
