"""progress.json: one JSON object on each line."""

import itertools
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.common._system.files import replacing
from baselines.common.errors import UsageError
from baselines.common.logger._tables import read_text
from baselines.common.logger._writers import KVWriter, PathLike, is_past

if TYPE_CHECKING:
    import pandas


class JSONOutputFormat(KVWriter):
    """Arrays become numbers or lists, and other objects that JSON lacks become their text."""

    def __init__(self, filename: PathLike, *, append: bool = False) -> None:
        self._path = Path(filename).absolute()
        if append and self._path.exists():
            self._keep(_whole_lines(self._path))
        else:
            self._path.write_bytes(b"")

    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        if kvs:
            with self._path.open("ab") as file:
                file.write(json.dumps(dict(kvs), default=_plain).encode() + b"\n")

    def rewind(self, env_steps: int) -> None:
        lines = _whole_lines(self._path)
        self._keep(itertools.takewhile(lambda line: not is_past(line[1].get("env_steps"), env_steps), lines))

    def _keep(self, lines: Iterable[tuple[str, dict[str, Any]]]) -> None:
        with replacing(self._path) as file:
            file.write("".join(f"{text}\n" for text, _ in lines).encode())


def read_json(fname: PathLike) -> "pandas.DataFrame":
    """Read progress.json, leaving out a half-written last row."""
    import pandas

    return pandas.DataFrame(read_objects(Path(fname).expanduser()))


def read_objects(path: Path) -> list[dict[str, Any]]:
    return [row for _, row in _whole_lines(path)]


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _whole_lines(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Each line with its object. Only the last line, if it has no ending, may fail to hold one."""
    texts = re.split(r"\r\n?|\n", read_text(path).removeprefix("\ufeff"))
    lines = []
    for number, text in enumerate(texts, start=1):
        try:
            row = json.loads(text)
        except ValueError:
            row = None
        if isinstance(row, dict):
            lines.append((text, row))
        elif text.strip() and (number < len(texts) or row is not None):
            raise UsageError(f"Line {number} of {path} is not a JSON object. Give each row one line, or delete it.")
    return lines
