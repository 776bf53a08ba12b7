"""A run's checkpoints in the order of training, those still to come included."""

import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from baselines.common._checkpoints.archive import read_checkpoint
from baselines.common.errors import UsageError

_SECONDS_BETWEEN_LOOKS = 0.5

Checkpoint = tuple[Path, dict[str, Any]]


def counter(checkpoint: dict[str, Any], name: str) -> Any:
    """One of the run's counters, or None for a file from `model.save`."""
    return checkpoint.get("run", {}).get("tally", {}).get(name)


def checkpoints_of(run: Path, *, from_first: bool, follow: bool) -> Iterator[Checkpoint]:
    """Each saved update once. Following ends with the checkpoint that finishes the run."""
    if not run.is_dir():
        raise UsageError(f"{run} is not a run directory, which --all and --follow need. Give the run's log_path.")
    folder = run / "checkpoints"
    if follow and not (folder / "latest").exists():
        print(f"Waiting for a checkpoint in {folder}. Ctrl-C stops.", file=sys.stderr, flush=True)
        _wait_for_change(folder, {})
    done: int | None = None
    while True:
        version = _version_of_latest(folder)
        latest = read_checkpoint(folder / "latest")
        if (newest := counter(latest, "updates")) is None:
            raise UsageError(f"{folder / 'latest'} holds a model without the state of a run. Drop --all and --follow.")
        if done is None:
            done = -1 if from_first else newest - 1
        if newest < done:
            raise UsageError(f"Another run has taken the place of the one in {run}. Start again to follow it.")
        # `best` can be newer than `latest`. A follower leaves it for later, or would pass over what comes between.
        for path, checkpoint in _in_order(folder, latest, done, newest if follow else math.inf):
            done = counter(checkpoint, "updates")
            yield path, checkpoint
        if not follow or latest["run"]["finished"]:
            return
        _wait_for_change(folder, version)


def _in_order(folder: Path, latest: dict[str, Any], after: int, last: float) -> Iterator[Checkpoint]:
    named = {"latest": latest} | ({"best": read_checkpoint(folder / "best")} if (folder / "best").exists() else {})
    names = {counter(checkpoint, "updates") or 0: name for name, checkpoint in named.items()}
    names |= {int(path.name): path.name for path in folder.iterdir() if path.name.isdecimal()}
    for update, name in sorted(names.items()):
        if not after < update <= last:
            continue
        try:
            checkpoint = named.get(name) or read_checkpoint(folder / name)
        except UsageError:
            if (folder / name).exists():
                raise
            print(f"{folder / name} is skipped: the run has deleted it (keep_checkpoints).", file=sys.stderr)
        else:
            yield folder / name, checkpoint


def _version_of_latest(folder: Path) -> dict[str, int]:
    try:
        status = (folder / "latest").stat()
    except FileNotFoundError:
        return {}
    return {"inode": status.st_ino, "time": status.st_mtime_ns}


def _wait_for_change(folder: Path, version: dict[str, int]) -> None:
    while _version_of_latest(folder) in (version, {}):
        time.sleep(_SECONDS_BETWEEN_LOOKS)
