"""A study's file, in the format of Optuna's journal, and the locks beside it."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from baselines.common._system.files import lock_failure
from baselines.common.errors import RunError, UsageError


@contextlib.contextmanager
def alone(out: Path, name: str) -> Iterator[None]:
    """Wait until no other process of the study is in a block of this name."""
    with (out / "locks" / name).open("a") as lock:
        while isinstance(failure := lock_failure(lock), BlockingIOError):
            time.sleep(0.05)
        if failure:
            raise UsageError(f"Files in {out} cannot be locked ({failure.strerror}). Choose another --out.")
        yield


class Journal:
    """Optuna's own backend appends to a half-written line, which spoils the file, and its lock outlives a kill."""

    def __init__(self, out: Path) -> None:
        self._out, self._size = out, 0
        self._entries: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        self.append_logs([])
        return self._entries[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        path = self._out / "study.log"
        try:
            with alone(self._out, "journal"), path.open("a+b") as file:
                file.seek(self._size)
                with contextlib.suppress(ValueError):  # whole entries end here
                    while (line := file.readline()).endswith(b"\n"):
                        self._entries.append(json.loads(line))
                        self._size += len(line)
                if logs:
                    file.truncate(self._size)
                    file.write("".join(f"{json.dumps(entry)}\n" for entry in logs).encode())
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            raise RunError(f"Cannot write {path}: {error.strerror}. Mend that, and give the same command.") from error
