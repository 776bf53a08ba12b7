"""A Gymnasium vector in any autoreset mode, or an EnvPool pool, presented as a VecEnv."""

import functools
import re
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import optree
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from baselines.common._door.faults import blame
from baselines.common._door.infos import kept_info
from baselines.common._door.observations import fitter
from baselines.common._door.results import checked_batch
from baselines.common._system.random_streams import seed_global_streams
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.vec_env import _batches
from baselines.common.vec_env._attributes import Visitor, visit_worker
from baselines.common.vec_env._group import own_mask
from baselines.common.vec_env.vec_env import StepResult, VecEnv, endings
from baselines.common.wrappers import EPISODE_RECORDERS, Info, class_names, layers, records_episodes

_WHOLE_BATCH_WRAPPERS = {"NormalizeObservation": "normalize_observations", "NormalizeReward": "normalize_rewards"}


class Intake:
    """Copies another library's observations, which may lie in buffers that it reuses, and refuses misfits."""

    def __init__(self, space: gymnasium.Space, count: int) -> None:
        self._space, self._fit, self._fit_one = space, fitter(space, count), fitter(space)

    def batch(self, observations: Tree) -> Tree:
        return _batches.copy(self._space, self._fit(observations))

    def one(self, observation: Tree, index: int) -> Tree:
        try:
            return _batches.copy(self._space, self._fit_one(observation))
        except UsageError as error:
            blame(error, index)
            raise


def _explained(call: Callable[..., Any], *arguments: object, **options: object) -> Any:
    """Call a Gymnasium vector, which meets a malformed result before we can."""
    try:
        return call(*arguments, **options)
    except Exception as error:
        blame(error)
        raise


class VectorEnvAdapter(VecEnv):
    """A Gymnasium VectorEnv. Finished environments are reset at once, so that no autoreset spends a step on it."""

    def __init__(self, venv: Any) -> None:
        super().__init__(venv.num_envs, venv.single_observation_space, venv.single_action_space)
        self.venv = venv
        self._core = core = venv.unwrapped
        # metadata is often a class attribute, which the latest instance has overwritten.
        mode = getattr(core, "autoreset_mode", None) or venv.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._resets_itself = AutoresetMode(mode) is AutoresetMode.SAME_STEP
        self._actions: Tree = None
        self._intake = Intake(self.observation_space, self.num_envs)
        self.reports_episodes = records_episodes(venv) or _workers_record_episodes(core)
        self._has_masks = isinstance(core, SyncVectorEnv | AsyncVectorEnv) and all(
            core.call("has_wrapper_attr", "action_masks")
        )
        for name, setting in _WHOLE_BATCH_WRAPPERS.items():
            if not self._resets_itself and any(name in class_names(layer) for layer in layers(venv)):
                raise UsageError(
                    f"Gymnasium's vector {name} cannot reset one environment alone. Remove it and set {setting}=True."
                )

    def reset(self) -> Tree:
        seed = self._take_seed()
        if seed is not None and isinstance(self._core, AsyncVectorEnv):
            # Its workers run nothing but their environments' attributes.
            seeders = [functools.partial(seed_global_streams, seed + index) for index in range(self.num_envs)]
            self._core.set_attr("seed_global_streams", seeders)
            self._core.call("seed_global_streams")
        observations, infos = _explained(self.venv.reset, seed=seed)
        self.reset_infos[:] = self._with_masks(self._split(infos))
        self._shown = self._intake.batch(observations)
        return self._shown

    def step_async(self, actions: Tree) -> None:
        space = self.action_space
        self._actions = actions if _batches.is_nested(space) else np.asarray(actions, space.dtype)

    def step_wait(self) -> StepResult:
        space = self.observation_space
        observations, rewards, terminated, truncated, batched_infos = _explained(self.venv.step, self._actions)
        infos = self._with_masks(self._split(batched_infos))
        _, rewards, terminated, infos = checked_batch((None, rewards, terminated, infos), self.num_envs)
        truncated = checked_batch((None, rewards, truncated, infos), self.num_envs)[2]
        observations, rewards = self._intake.batch(observations), rewards.astype(float)
        dones, timeouts = terminated | truncated, truncated & ~terminated
        ended = np.flatnonzero(dones).tolist()
        for index in ended:
            if self._resets_itself:
                last = self._separate_ending(infos, index)
            else:
                last = _batches.take(space, observations, index)
            infos[index] = kept_info(infos[index], ended=True)
            infos[index].pop("terminal_observation", None)
            if last is not None:
                infos[index]["terminal_observation"] = self._intake.one(last, index)
            infos[index]["TimeLimit.truncated"] = bool(timeouts[index])
        finished = self._finished(rewards, dones, infos)
        if ended and not self._resets_itself:
            self._restart(dones, finished, observations)
        elif ended:
            self._drop_overwritten(observations, timeouts, infos)
        self._shown = observations
        return observations, rewards, dones, infos

    def get_images(self) -> list[np.ndarray | None]:
        return list(self.venv.render()) if self.venv.render_mode else [None] * self.num_envs

    def close_extras(self) -> None:
        self.venv.close()

    def _visit(self, visitor: Visitor, index: int) -> Any:
        core = self._core
        if isinstance(core, AsyncVectorEnv):
            return visit_worker(core, visitor, index)
        if not isinstance(core, SyncVectorEnv):
            raise UsageError(
                f"{type(core).__name__} has no separate environments in which to look for {visitor.name!r}. "
                "Pass an id or a factory as env."
            )
        return visitor(core.envs[index])

    def _finished(self, rewards: np.ndarray, dones: np.ndarray, infos: list[Info]) -> np.ndarray:
        """Mark the endings that call for a reset, which in Atari pools leaves out lost lives."""
        return dones

    def _separate_ending(self, infos: list[Info], index: int) -> Tree:
        """Part a same-step info into the ending's and the reset's, and return the last observation."""
        info = infos[index]
        last, ending = info.pop("final_obs", None), info.pop("final_info", None)
        if ending is None:
            ending = dict(info)
        if "episode" in info:  # a vector wrapper's, which describes the ending
            ending["episode"] = info.pop("episode")
        if self._has_masks:  # the last state's mask has gone with the reset
            ending["action_mask"] = np.ones(sum(np.size(part) for part in info["action_mask"]), bool)
        infos[index], self.reset_infos[index] = ending, info
        return last

    def _restart(self, dones: np.ndarray, finished: np.ndarray, observations: Tree) -> None:
        if not finished.any():
            return
        space = self.observation_space
        fresh, infos = _explained(self.venv.reset, options=_PartialReset(finished.copy()))
        fresh = self._intake.batch(fresh)
        if not isinstance(self._core, SyncVectorEnv | AsyncVectorEnv):
            kept = (_batches.take(space, batch, ~finished) for batch in (observations, fresh))
            _batches.map_leaves(self._check_untouched, space, *kept)
        _batches.put(space, observations, finished, _batches.take(space, fresh, finished))
        infos = self._with_masks(self._split(infos))
        for index in np.flatnonzero(finished):
            self.reset_infos[index] = infos[index]

    def _drop_overwritten(self, observations: Tree, timeouts: np.ndarray, infos: list[Info]) -> None:
        """Gymnasium's same-step mode resets an environment without copying its last observation first."""
        if not isinstance(self._core, SyncVectorEnv | AsyncVectorEnv):
            return
        for index, last, _ in endings(timeouts, infos):
            before, first = (_batches.take(self.observation_space, each, index) for each in (self._shown, observations))
            trees: tuple[Tree, ...] = before, last, first
            parts = zip(*(optree.tree_leaves(each) for each in trees), strict=False)
            if any(end.dtype.kind == "f" and (end == start).all() and (end != old).any() for old, end, start in parts):
                del infos[index]["terminal_observation"]  # so that whoever needs it refuses to go on

    def _check_untouched(self, _: object, before: np.ndarray, after: np.ndarray) -> None:
        if not np.array_equal(before, np.asarray(after, before.dtype), equal_nan=True):
            raise UsageError(
                f"{type(self._core).__name__} ignores reset(options={{'reset_mask': ...}}), so one episode cannot "
                "end without the others. Use gymnasium.make_vec(..., vectorization_mode='sync'), or same-step "
                "autoreset."
            )

    def _split(self, infos: Info | list[Info]) -> list[Info]:
        return list(map(kept_info, infos)) if isinstance(infos, list) else _split_infos(infos, self.num_envs)

    def _with_masks(self, infos: list[Info]) -> list[Info]:
        if self._has_masks:
            for info, mask in zip(infos, self._core.call("action_masks"), strict=True):
                info["action_mask"] = own_mask(mask)
        return infos


class EnvPoolAdapter(VectorEnvAdapter):
    """An EnvPool pool. It is seeded when it is made, and its partial reset returns only the environments reset."""

    def __init__(self, venv: Any) -> None:
        super().__init__(venv)
        if self._core.is_async or self._core.config["max_num_players"] != 1:
            raise UsageError(
                "This EnvPool pool does not step one player in every environment at once. "
                "Make it without batch_size and max_num_players."
            )

    def seed(self, seed: int | None = None) -> None:
        """Do nothing: only envpool.make(seed=) can seed a pool."""

    def get_images(self) -> list[np.ndarray | None]:
        if self._core.render_mode != "rgb_array":
            return [None] * self.num_envs
        return list(self._core.render(env_ids=np.arange(self.num_envs)))

    def _restart(self, dones: np.ndarray, finished: np.ndarray, observations: Tree) -> None:
        if finished.any():
            self._insert(observations, *self.venv.reset(options={"reset_mask": finished.copy()}))

    def _insert(self, observations: Tree, fresh: Tree, infos: Info) -> None:
        order = infos["env_id"]
        _batches.put(self.observation_space, observations, order, fresh)
        for index, info in zip(order, _split_infos(infos, len(order)), strict=True):
            self.reset_infos[index] = info


class _PartialReset(dict[str, Any]):
    """Reset options that still give their mask after it has been popped.

    SyncVectorEnv and AsyncVectorEnv pop the mask before RecordEpisodeStatistics looks for it, and that wrapper would
    then forget the episodes under way in all the other environments.
    """

    def __init__(self, mask: np.ndarray) -> None:
        super().__init__(reset_mask=mask)
        self._mask = mask

    def __contains__(self, key: object) -> bool:
        return key == "reset_mask" or super().__contains__(key)

    def __missing__(self, key: str) -> np.ndarray:
        if key != "reset_mask":
            raise KeyError(key)
        return self._mask

    def pop(self, key: str, *default: Any) -> Any:
        return super().pop(key, self._mask) if key == "reset_mask" else super().pop(key, *default)


def _split_infos(batched: Info, count: int) -> list[Info]:
    """Turn a dict of arrays, where `_key` marks the environments that have `key`, into a dict for each."""
    infos: list[Info] = [{} for _ in range(count)]
    for key, values in batched.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in batched:
            continue
        if isinstance(values, dict):
            values = _split_infos(values, count)
        elif not hasattr(values, "__len__") or isinstance(values, str) or getattr(values, "ndim", 1) == 0:
            values = [values] * count
        present = batched.get(f"_{key}")
        for index in range(count) if present is None else np.flatnonzero(present):
            value = values[index]
            infos[index][key] = value.copy() if isinstance(value, np.ndarray) else value
    return infos


def _workers_record_episodes(core: Any) -> bool:
    # Wrappers in other processes show only in their description, "<Outer<Inner<...>>>".
    return isinstance(core, AsyncVectorEnv) and all(
        EPISODE_RECORDERS.intersection(re.findall(r"<(\w+)", description)) for description in core.call("__str__")
    )
