"""What a replay starts with: the files of an earlier run, or demonstrations."""

import itertools
import json
import math
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from baselines.common._checkpoints import differences_from, read_checkpoint
from baselines.common._files import open_archive, replacing
from baselines.common._imports import parse_json
from baselines.common._records import as_json, same_record
from baselines.common.demonstrations import Demonstrations, RunDemonstrations
from baselines.common.environments import ATARI_FAMILIES, EnvSource, wrapper_normalizes
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree, joined, take_rows
from baselines.common.off_policy._hindsight import HindsightReplay
from baselines.common.off_policy._replay import Replay
from baselines.common.policies import Inputs
from baselines.common.policy_model import DiscountedReturns
from baselines.common.settings import EnvironmentSettings
from baselines.common.settings.fields import field_names
from baselines.common.stepper import Transition
from baselines.common.vec_env import VecEnv
from baselines.common.wrappers import RewardWrapper, is_named, layers

_FORMAT_VERSION = 1
# The settings that decide what a step stores. The wrappers are compared as they were applied.
_OF_THE_TASK = {*field_names(EnvironmentSettings)} - {"num_env", "num_workers", "wrappers"}
_OF_THE_TASK |= {"bootstrap_timeouts", "action_masks", "her", "compute_reward"}
_TWO_SCALES = (
    "so the replay would mix them with the unchanged rewards of the demonstrations. Use "
    "reward_scale or normalize_rewards instead, or change the environment and record again."
)


class ReplayFiles:
    """Writes a rank's replay, and reads those of any number of ranks."""

    def __init__(self, model: Any, venv: VecEnv) -> None:
        self._model, self._ranks = model, model.ranks
        self._owner = {"seed": model.seed, "ranks": model.ranks.size, "num_env": venv.num_envs, "task": _task(venv)}
        self._changes = self._changed_rows = 0  # since the whole copy
        self._steps = 0.0  # at the last write

    def write(self, replay: Replay, folder: Path, steps: float, whole: bool) -> None:
        """Write only the changes, until they outweigh a whole copy. So the bytes grow linearly."""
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
        """This rank's share of the replays in `folder`, if any. `seed` must be their run's."""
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
        if self._model.cost_limit is not None and "cost_limit" not in saved["model"]["parts"]:
            return "The run in load_path stored no costs."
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
    """Checksums of the environment's id and arguments, which a factory's name does not show."""
    spec, (*_, env) = getattr(venv, "spec", None), (None, *layers(getattr(venv.unwrapped, "envs", [None])[0]))
    parameters = getattr(getattr(type(env).__init__, "__code__", None), "co_varnames", ())
    arguments = {name: value for name, value in getattr(env, "__dict__", {}).items() if name in parameters}
    record = as_json(arguments | {"id": getattr(spec, "id", None), **getattr(spec, "kwargs", {})})
    names = record.keys() - {"render_mode", "seed", "num_envs"}
    return {name: zlib.crc32(str(record[name]).encode()) for name in names}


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


class ReplayDemonstrations(RunDemonstrations):
    """Puts the demonstrations of a source, if there is one, into a ReplayRunner's replay."""

    def __init__(self, runner: Any, source: Any, episodes: int | None, allow_fewer: bool = False) -> None:
        super().__init__(stepper := runner.stepper, runner.config, source, episodes, allow_fewer)
        self._runner, self._config, self._are_in_statistics = runner, runner.config, False
        self._sums = np.zeros((2, stepper.num_envs))  # each running episode's rewards and steps
        if source is not None:
            self.include_rewards()
            if "rewards" in wrapper_normalizes(stepper.venv) or _has_reward_wrapper(stepper.venv):
                raise UsageError(f"A wrapper changes the rewards, {_TWO_SCALES}")

    def restore(self, state: int | None) -> None:
        super().restore(state)
        self._are_in_statistics = True

    def add_to(self, replay: Replay) -> list[str]:
        """Add them to a replay and to the normalisers. Returns lines for the summary."""
        data, columns = self.steps, {"actions": self._runner.for_the_replay(self.steps.actions)}
        if data.rewards is not None:
            columns["rewards"] = self._config.reward_scale * (np.sign if self._clips() else np.asarray)(data.rewards)
        elif not isinstance(replay, HindsightReplay):
            raise UsageError("A replay needs raw rewards. Add them to the data, or use bc.")
        rewards = [self._add_episode(replay, data, number, columns) for number in range(data.episodes)]
        if len(replay) < (count := sum(map(len, rewards))):
            held = f"{len(replay):,} of {count:,} demonstrated steps"
            raise UsageError(f"The replay holds only {held}. Raise buffer_size.")
        if not self._are_in_statistics:
            self._observe(data, rewards)
        return self.summary

    def require_unchanged_rewards(self, transition: Transition) -> None:
        """Refuse a wrapper that changes rewards, so that their sum is not the episode's score."""
        if not (stepper := self._runner.stepper).wrapping.layers:
            return
        self._sums += [transition.rewards / self._config.reward_scale, np.ones(stepper.num_envs)]
        for episode in stepper.episodes.finished[-stepper.num_envs :]:
            total, steps = self._sums[:, episode.env_index]
            is_this_one = episode.step == stepper.steps and episode.length == steps
            if is_this_one and not math.isclose(total, episode.score, rel_tol=1e-4, abs_tol=1e-3) and not self._clips():
                raise UsageError(f"A wrapper changed rewards of {episode.score:.5g} into {total:.5g}, {_TWO_SCALES}")
        self._sums[:, transition.dones] = 0

    def _clips(self) -> bool:
        config, env = self._config, self._runner.model.env_record
        family = isinstance(env, str) and EnvSource.of(env, config.env_type, config.env_kwargs).family
        return family in ATARI_FAMILIES and config.clip_rewards is not False

    def _add_episode(self, replay: Replay, data: Demonstrations, number: int, columns: Tree) -> np.ndarray:
        """Returns the rewards of the steps that it added."""
        rows = np.arange(*data.starts[number : number + 2])
        inputs, last, terminated = data.inputs(rows), data.last_observation(number), data.terminated[rows[-1]]
        if replay["masks"].shape[1] and inputs.action_masks is None:
            raise UsageError("The demonstrations lack this environment's action masks. Use record.")
        # After a termination any observation will do, unless its goal is needed.
        if last is not None or (terminated and not isinstance(replay, HindsightReplay)):
            final = take_rows(inputs, slice(-1, None))
            masks = None if final.action_masks is None else np.ones_like(final.action_masks)
            if masks is not None and last is not None and np.any(own := self._runner.stepper.spaces.masks_in(last)):
                masks = own
            inputs = joined(np.concatenate, [inputs, final if last is None else Inputs(last, action_masks=masks)])
        else:
            rows, terminated = rows[:-1], False  # the outcome of the last step is not known
        steps = take_rows(columns, rows)
        if not isinstance(replay, HindsightReplay):
            replay.add_episode(inputs, steps, terminated)
        elif len(rows):
            infos = data.infos(number)[: len(rows)]
            return replay.add_episode_with_goals(inputs, steps, infos, terminated, data.ending_is_guessed[number])
        return steps.get("rewards", np.zeros(0))

    def _observe(self, data: Demonstrations, rewards: list[np.ndarray]) -> None:
        model = self._runner.model
        if model.observation_normalizer is not None:
            for rows in np.split(np.arange(len(data)), data.starts[1:-1]):
                for observations in self._runner.observations_to_normalize(data.inputs(rows).observations):
                    model.observation_normalizer.observe(observations)
            model.observation_normalizer.merge(model.ranks)
        if model.reward_normalizer is not None:
            dones = np.concatenate([np.arange(1, len(each) + 1) == len(each) for each in rewards])
            returns = DiscountedReturns(1, self._config.gamma)(np.concatenate(rewards)[:, None], dones[:, None])
            model.reward_normalizer.observe(returns, model.ranks)


def _has_reward_wrapper(venv: Any) -> bool:
    """In this process. Our own wrapper is left out, since it applies `reward_scale` or the clip."""
    chain = [*layers(venv), *layers(getattr(venv.unwrapped, "envs", [None])[0])]
    foreign = (layer for layer in chain if not isinstance(layer, RewardWrapper))
    return any(is_named(layer, "RewardWrapper", "VectorRewardWrapper") for layer in foreign)
