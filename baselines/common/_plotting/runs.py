"""Finding run directories, and reading what is in one."""

import functools
import json
import os
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.common.errors import UsageError
from baselines.common.logger import (
    NoMonitorFilesError,
    PathLike,
    get_monitor_files,
    load_results,
    note,
    read_csv,
    read_json,
    read_text,
)

if TYPE_CHECKING:
    import pandas

_EARLIER_RUN = re.compile(r".*\.old-\d+")
_OTHER_PROCESS = re.compile(r".*-proc\d*")  # the original's copies of a run's log, one for each process


class Run:
    """A run of this library, of the original or of Stable-Baselines3. Each file is read at its first use."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.is_earlier = bool(_EARLIER_RUN.fullmatch(self.path.resolve().name))  # a later run took its folder

    @functools.cached_property
    def monitor(self) -> "pandas.DataFrame | None":
        """Without the episodes whose training a kill undid, which would push the others along the axis of steps."""
        try:
            episodes = load_results(self.path)
        except NoMonitorFilesError:
            return None
        for start, end in (self.record or {}).get("undone", ()):
            ended = episodes["t"] + min(header["t_start"] for header in episodes.headers)
            episodes.drop(episodes.index[ended.between(start, end)], inplace=True)
            episodes.reset_index(drop=True, inplace=True)
        return episodes

    @functools.cached_property
    def progress(self) -> "pandas.DataFrame | None":
        # The longer one, since a format may have been switched on or off when the run was resumed.
        readers = {self.path / "progress.json": read_json, self.path / "progress.csv": read_csv}
        return max((read(path) for path, read in readers.items() if path.is_file()), key=len, default=None)

    @functools.cached_property
    def record(self) -> dict[str, Any] | None:
        """config.json, if it is this library's."""
        match record := self.read_json("config.json"):
            case {"alg": str(), "env": _, "settings": dict()}:
                return record
        return None

    @functools.cached_property
    def finished(self) -> bool | None:
        """None for another library's run, which does not say."""
        if self.record is None:
            return None
        try:
            # Only the manifest, since the arrays may hold gigabytes of replay.
            with zipfile.ZipFile(self.path / "checkpoints" / "latest") as archive:
                return bool(json.loads(archive.read("manifest.json"))["run"]["finished"])
        except (OSError, zipfile.BadZipFile, KeyError, ValueError):
            return False

    def read_json(self, name: str) -> Any:
        path = self.path / name
        try:
            return json.loads(read_text(path).removeprefix("\ufeff")) if path.is_file() else None
        except json.JSONDecodeError as error:
            raise UsageError(f"{path} is not JSON: {error}. Mend it, or move it away.") from None


def find_runs(roots: PathLike | Iterable[PathLike]) -> list[Run]:
    """Every run at or below the roots, once. An earlier run that was moved aside counts only as a root itself."""
    paths = [Path(os.path.expanduser(root)) for root in ([roots] if isinstance(roots, str | os.PathLike) else roots)]  # noqa: PTH111 (never raises)
    seen: set[Path] = set()
    runs: list[Run] = []
    earlier: list[Path] = []
    for root in paths:
        if not root.is_dir():
            raise UsageError(f"{root} is not a folder. Give a run directory, or a folder that holds some.")
        for name, folders, files in os.walk(root, followlinks=True):
            folder = Path(name)
            if folder.resolve() in seen:
                folders.clear()
                continue
            seen.add(folder.resolve())
            earlier += [folder / each for each in folders if _EARLIER_RUN.fullmatch(each)]
            folders[:] = sorted(
                each for each in folders if not (_EARLIER_RUN.fullmatch(each) or _OTHER_PROCESS.fullmatch(each))
            )
            if {"progress.csv", "progress.json"} & set(files) or get_monitor_files(folder):
                runs.append(Run(folder))
    if left_out := sorted(str(path) for path in earlier if path.resolve() not in seen):
        note(f"Earlier runs that were moved aside are left out: {', '.join(left_out)}. Name one to include it.")
    return runs
