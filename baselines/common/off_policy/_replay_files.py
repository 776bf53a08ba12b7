"""Each rank's replay as files beside the checkpoint: a whole copy, and then the changes since."""

import itertools
import json
import math
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from baselines.common._checkpoints.archive import read_checkpoint
from baselines.common._checkpoints.differences import differences_from
from baselines.common._resolution.records import as_json, same_record
from baselines.common._system.archives import open_archive
from baselines.common._system.file_text import parse_json
from baselines.common._system.files import replacing
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.off_policy._replay import Replay
from baselines.common.settings import EnvironmentSettings
from baselines.common.settings.fields import field_names
from baselines.common.vec_env import VecEnv
from baselines.common.wrappers import layers

_FORMAT_VERSION = 1
# The settings that decide what a step stores. The wrappers are compared as they were applied.
_OF_THE_TASK = {*field_names(EnvironmentSettings), "bootstrap_timeouts", "action_masks", "her", "compute_reward"}
_OF_THE_TASK -= {"num_env", "num_workers", "wrappers"}


class ReplayFiles:
    """Writes a rank's replay, and reads those of any number of ranks."""

    def __init__(self, model: Any, venv: VecEnv) -> None:
        self._model, self._ranks = model, model.ranks
        self._owner = {"seed": model.seed, "ranks": model.ranks.size, "num_env": venv.num_envs, "task": _task(venv)}
        self._changes = self._changed_rows = 0  # since the whole copy
        self._steps = 0.0  # at the last write

    def write(self, replay: Replay, folder: Path, steps: float, whole: bool) -> None:
        """Changes are added until they would outweigh a whole copy, so a run's bytes grow linearly with its steps."""
        path, slots = _path(folder, self._ranks.rank), np.flatnonzero(replay.unsaved)
        if whole or self._changed_rows + len(slots) >= replay.size:
            write_replay(path, replay, self._owner | {"steps": steps})
            self._steps, self._changes, self._changed_rows = steps, 0, 0
            for outdated in folder.glob(f"{path.stem}.*.npz"):
                outdated.unlink()
        elif len(slots):
            owner = {"steps": steps, "after": self._steps}
            write_replay(path.with_suffix(f".{self._changes + 1}.npz"), replay, owner, slots)
            self._steps, self._changes, self._changed_rows = steps, self._changes + 1, self._changed_rows + len(slots)
        replay.unsaved[:] = False

    def read(self, folder: Path, make_replay: Callable[[], Replay], seed: int | None = None) -> Replay:
        """This rank's share of what is in `folder`, which may be nothing. With `seed`, it must be that run's."""
        rank, size, replay = self._ranks.rank, self._ranks.size, make_replay()
        first = self._ranks.from_first(lambda: _owner_of(_path(folder, 0), seed))
        saved, layout = first["ranks"] if first else size, (replay.size, self._owner["num_env"])
        # With fewer ranks than before each takes several files, and with more they share one.
        paths = [path for index in range(rank % saved, saved, size) if (path := _path(folder, index)).exists()]
        for path in paths:
            source = replay if saved == size else make_replay()
            read_replay(path, source)
            if saved != size or (source.size, len(source.state()["heads"])) != layout:
                replay = make_replay() if source is replay else replay
                replay.take_over(source, len(paths), rank // saved, len(range(rank % saved, size, saved)))
        return replay

    def why_not_from(self, load_path: str) -> str | None:
        """Why the replay of a run does not hold steps of the present task, or None if it does."""
        path = _path(Path(load_path).expanduser() / "checkpoints", 0)
        if not os.path.exists(path) or not (owner := _owner_of(path)):  # noqa: PTH110 (it may be a model's long repr)
            return "load_path is not a run directory with a replay."
        saved, now = read_checkpoint(load_path), self._model.state()
        if saved["model"].get("wrapper_statistics") or saved.get("wrapping", {}).get("statistics"):
            return "The run in load_path stored steps that a wrapper had normalised."
        there, here = (
            {name: each["settings"][name] for name in _OF_THE_TASK & each["settings"].keys()} | {"env": each["env"]}
            for each in (saved, now)
        )
        there, here = owner.get("task", {}) | there, self._owner["task"] | here
        for name in sorted(there.keys() & here.keys()):
            if not same_record(there[name], here[name]):
                return f"The run in load_path had another {name}."
        return next(iter(differences_from(saved, now)), None)


def write_replay(path: Path, replay: Replay, owner: dict[str, Tree], slots: np.ndarray | None = None) -> None:
    """All of it, or only these `slots`. `owner` describes the run."""
    with replacing(path) as file:
        np.savez(file, owner=json.dumps({"version": _FORMAT_VERSION} | owner), **replay.state() | replay.rows(slots))


def read_replay(path: Path, replay: Replay) -> None:
    """Fill `replay` from a whole copy, and from the changes that follow on from it."""
    steps, part, numbers = None, path, itertools.count(1)
    # A kill may have left changes that belong to an earlier copy.
    while (owner := _owner_of(part)) and owner.get("after") == steps:
        with open_archive(part, "a replay", math.inf) as saved:  # the replay checks the memory itself
            replay.restore(saved)
            steps, part = owner["steps"], path.with_suffix(f".{next(numbers)}.npz")


def _task(venv: VecEnv) -> dict[str, int]:
    """Checksums of the environment's id and arguments, which the name of a factory or of a class does not show."""
    spec, (*_, env) = getattr(venv, "spec", None), (None, *layers(getattr(venv.unwrapped, "envs", [None])[0]))
    parameters = getattr(getattr(type(env).__init__, "__code__", None), "co_varnames", ())
    arguments = {name: value for name, value in getattr(env, "__dict__", {}).items() if name in parameters}
    record = as_json(arguments | {"id": getattr(spec, "id", None), **getattr(spec, "kwargs", {})})
    return {
        name: zlib.crc32(str(record[name]).encode()) for name in record.keys() - {"render_mode", "seed", "num_envs"}
    }


def _path(folder: Path, rank: int) -> Path:
    return folder / f"replay-rank{rank:03}.npz"


def _owner_of(path: Path, seed: int | None = None) -> dict[str, Tree] | None:
    if not path.exists():
        return None
    with open_archive(path, "a replay", math.inf) as saved:
        owner = parse_json(str(saved["owner"]))
        if owner["version"] > _FORMAT_VERSION:
            raise UsageError(f"{path} was written by a later version of baselines.")
        if seed is not None and owner["seed"] != seed:
            raise UsageError(f"{path} is the replay of a run with seed={owner['seed']}, not {seed}.")
        return owner | {"ranks": max(1, int(owner.get("ranks", 1)))}
