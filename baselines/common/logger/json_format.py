"""progress.json: one JSON object on each line."""

import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.common.errors import UsageError
from baselines.common.logger.writers import KVWriter, PathLike

if TYPE_CHECKING:
    import pandas


class JSONOutputFormat(KVWriter):
    """Arrays become numbers or lists, and other objects that JSON lacks become their text."""

    def __init__(self, filename: PathLike, *, append: bool = False) -> None:
        self._path = path = Path(filename).absolute()
        self._file = path.open("ab" if append else "wb")
        if append:
            kept = _whole_rows(path.read_bytes())
            self._file.truncate(len(kept))
            if kept and not kept.endswith(b"\n"):
                self._file.write(b"\n")

    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        if kvs:
            self._file.write(json.dumps(dict(kvs), default=_plain).encode() + b"\n")
            self._file.flush()

    def rewind(self, env_steps: int) -> None:
        self._file.flush()
        lines = self._path.read_bytes().splitlines(keepends=True)
        kept = itertools.takewhile(
            lambda line: json.loads(line.strip() or "{}").get("env_steps", 0) <= env_steps, lines
        )
        self._file.truncate(sum(map(len, kept)))

    def close(self) -> None:
        self._file.close()


def read_json(fname: PathLike) -> "pandas.DataFrame":
    """Read progress.json, leaving out a half-written last row."""
    import pandas

    rows = []
    for number, line in enumerate(_whole_rows(Path(fname).expanduser().read_bytes()).splitlines(), start=1):
        try:
            if line.strip():
                rows.append(json.loads(line))
        except ValueError:
            raise UsageError(f"Line {number} of {fname} is not JSON. Mend or delete that line.") from None
    return pandas.DataFrame(rows)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _whole_rows(content: bytes) -> bytes:
    last_line = content.rpartition(b"\n")[2]
    try:
        json.loads(last_line)
    except ValueError:
        return content.removesuffix(last_line)
    return content
