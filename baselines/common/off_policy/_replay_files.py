"""A rank's replay as a file beside the checkpoint."""

import json
import math
from pathlib import Path

import numpy as np

from baselines.common._system.archives import open_archive
from baselines.common._system.file_text import parse_json
from baselines.common._system.files import replacing
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.off_policy._replay import Replay

_FORMAT_VERSION = 1


def replay_path(folder: Path, rank: int) -> Path:
    return folder / f"replay-rank{rank:03}.npz"


def write_replay(path: Path, replay: Replay, owner: dict[str, Tree]) -> None:
    """`owner` describes the run, so that no other takes this replay for its own."""
    with replacing(path) as file:
        np.savez(file, owner=json.dumps({"version": _FORMAT_VERSION} | owner), **replay.state())


def read_replay(path: Path, replay: Replay, owner: dict[str, Tree]) -> dict[str, Tree] | str:
    """Fill `replay` from the file, and return its owner. Otherwise leave it empty, and return the reason."""
    if not path.exists():
        return f"{path.name} is missing"
    try:
        # No limit but the machine's memory, which the replay checks itself.
        with open_archive(path, "a replay", math.inf) as saved:
            written_by = parse_json(str(saved["owner"]))
            for name, value in ({"version": _FORMAT_VERSION} | owner).items():
                if written_by[name] != value:
                    return f"{path.name} was written with {name}={written_by[name]}, not {value}"
            replay.restore(saved)
            return written_by | {"steps": float(written_by["steps"])}
    except UsageError as error:
        replay.clear()
        return str(error).rstrip(".")
