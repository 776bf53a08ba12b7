"""A rank's replay as a file beside the checkpoint."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from baselines.common._system.archives import open_archive
from baselines.common._system.file_text import parse_json
from baselines.common._system.files import replacing
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.off_policy._replay import Replay
from baselines.common.stepper import Stepper

_FORMAT_VERSION = 1


class ReplayFile:
    """Keeps a runner's replay in step with its checkpoint, if the model's settings have `save_replay`."""

    def __init__(self, stepper: Stepper, model: Any) -> None:
        self.name = f"replay-rank{model.ranks.rank:03}.npz"
        self._stepper, self._is_kept = stepper, model.config.save_replay
        self._owner = {"seed": model.seed, "ranks": model.ranks.size, "num_env": stepper.num_envs}
        self._steps_at_mark = 0.0

    def read(self, replay: Replay, folder: Path) -> float | str:
        """Fill the replay, and return the runner's steps when it was written. Otherwise return why it stays empty."""
        found = read_replay(folder / self.name, replay, self._owner) if self._is_kept else "save_replay is off"
        return found if isinstance(found, str) else found["steps"]

    def mark(self, replay: Replay, steps: float, steps_to_come: int) -> None:
        """Have `write` give the replay as it is now, after up to `steps_to_come` more in each environment."""
        if self._is_kept:
            replay.mark(steps_to_come)
            self._steps_at_mark = steps

    def write(self, replay: Replay, folder: Path, present_steps: float | None = None) -> None:
        """Save it as it was marked. If it cannot go back, it is saved as it is, but only with `present_steps`."""
        # Not before a step, or a file that could not be read this time would give way to an empty one.
        if self._is_kept and self._stepper.steps:
            steps = self._steps_at_mark if replay.roll_back() else present_steps
            if steps is not None:
                write_replay(folder / self.name, replay, self._owner | {"steps": steps})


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
