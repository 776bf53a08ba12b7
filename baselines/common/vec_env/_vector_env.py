"""Gymnasium's VectorEnv protocol, in each autoreset mode, and EnvPool's dialect of it."""

import re
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.vec_env import _batches
from baselines.common.vec_env.vec_env import StepResult, VecEnv
from baselines.common.wrappers import EPISODE_RECORDERS, Info, class_names, layers, records_episodes

_WHOLE_BATCH_WRAPPERS = {"NormalizeObservation": "normalize_observations", "NormalizeReward": "normalize_rewards"}


class VectorEnvAdapter(VecEnv):
    """Resets finished environments at once, so that a next-step autoreset never gets to spend a step on it."""

    def __init__(self, venv: Any) -> None:
        super().__init__(venv.num_envs, venv.single_observation_space, venv.single_action_space)
        self.venv = venv
        self._core = core = venv.unwrapped
        # metadata is often a class attribute, which the latest instance has overwritten.
        mode = getattr(core, "autoreset_mode", None) or venv.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._resets_itself = AutoresetMode(mode) is AutoresetMode.SAME_STEP
        self._actions: Tree = None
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
        observations, infos = self.venv.reset(seed=self._take_seed())
        self.reset_infos[:] = self._with_masks(self._split(infos))
        return _batches.copy(self.observation_space, observations)

    def step_async(self, actions: Tree) -> None:
        space = self.action_space
        self._actions = actions if _batches.is_nested(space) else np.asarray(actions, space.dtype)

    def step_wait(self) -> StepResult:
        space = self.observation_space
        observations, rewards, terminated, truncated, batched_infos = self.venv.step(self._actions)
        observations, rewards = _batches.copy(space, observations), np.array(rewards, float)
        dones, timeouts = np.logical_or(terminated, truncated), np.logical_and(truncated, np.logical_not(terminated))
        infos = self._with_masks(self._split(batched_infos))
        ended = np.flatnonzero(dones)
        for index in ended:
            if self._resets_itself:
                last = self._separate_ending(infos, index)
            else:
                last = _batches.take(space, observations, index)
            if last is not None:
                infos[index]["terminal_observation"] = _batches.copy(space, last)
            # Without the last observation there is nothing to bootstrap from.
            infos[index]["TimeLimit.truncated"] = bool(timeouts[index]) and last is not None
        finished = self._finished(rewards, dones, infos)
        if len(ended) and not self._resets_itself:
            self._restart(dones, finished, observations)
        return observations, rewards, dones, infos

    def get_images(self) -> list[np.ndarray | None]:
        return list(self.venv.render()) if self.venv.render_mode else [None] * self.num_envs

    def close_extras(self) -> None:
        self.venv.close()

    def _finished(self, rewards: np.ndarray, dones: np.ndarray, infos: list[Info]) -> np.ndarray:
        """Mark the endings that call for a reset, which in Atari pools leaves out lost lives."""
        return dones

    def _separate_ending(self, infos: list[Info], index: Any) -> Tree:
        """Part a same-step info into the ending's and the reset's, and return the last observation."""
        info = infos[index]
        last, ending = info.pop("final_obs", None), info.pop("final_info", None)
        if ending is None:
            ending = dict(info)
        if "episode" in info:  # a vector wrapper's, which describes the ending
            ending["episode"] = info.pop("episode")
        if self._has_masks:  # the last state's mask has gone with the reset
            ending["action_mask"] = np.ones_like(info["action_mask"])
        infos[index], self.reset_infos[index] = ending, info
        return last

    def _restart(self, dones: np.ndarray, finished: np.ndarray, observations: Tree) -> None:
        if not finished.any():
            return
        space = self.observation_space
        fresh, infos = self.venv.reset(options=_PartialReset(finished.copy()))
        if not isinstance(self._core, SyncVectorEnv | AsyncVectorEnv):
            kept = (_batches.take(space, batch, ~finished) for batch in (observations, fresh))
            _batches.map_leaves(self._check_untouched, space, *kept)
        _batches.put(space, observations, finished, _batches.take(space, fresh, finished))
        infos = self._with_masks(self._split(infos))
        for index in np.flatnonzero(finished):
            self.reset_infos[index] = infos[index]

    def _check_untouched(self, _: object, before: np.ndarray, after: np.ndarray) -> None:
        if not np.array_equal(before, np.asarray(after, before.dtype), equal_nan=True):
            raise UsageError(
                f"{type(self._core).__name__} ignores reset(options={{'reset_mask': ...}}), so one episode cannot "
                "end without the others. Use gymnasium.make_vec(..., vectorization_mode='sync'), or same-step "
                "autoreset."
            )

    def _split(self, infos: Any) -> list[Info]:
        return [dict(info) for info in infos] if isinstance(infos, list) else _split_infos(infos, self.num_envs)

    def _with_masks(self, infos: list[Info]) -> list[Info]:
        if self._has_masks:
            for info, mask in zip(infos, self._core.call("action_masks"), strict=True):
                info["action_mask"] = np.array(mask)
        return infos


class EnvPoolAdapter(VectorEnvAdapter):
    """A pool is seeded when it is made, and its partial reset returns only the environments that were reset."""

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
