"""Environments that step one after another in this process."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from baselines.common import _validation as validation
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.vec_env.vec_env import NotSteppingError, VecEnv, map_leaves, put_in_batch, split_actions
from baselines.common.wrappers import Environment, Info, as_gymnasium, innermost, layers, records_episodes

Factory = Callable[[], Environment]


class SpacesReport(NamedTuple):
    """What a VecEnv must know about an environment that may live in another process."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    reports_episodes: bool
    spec: object

    @classmethod
    def of(cls, env: gymnasium.Env) -> "SpacesReport":
        return cls(env.observation_space, env.action_space, records_episodes(env), env.spec)


def common_spaces(reports: Sequence[SpacesReport]) -> SpacesReport:
    """Describe a batch of environments, whose observations must fit the same arrays."""

    def layout(leaf: gymnasium.Space) -> Tree:
        # Bounds may differ, as they do between variants of one task.
        return leaf.shape, leaf.dtype, np.ravel(getattr(leaf, "n", 0))[0]

    def require_shape(leaf: gymnasium.Space) -> None:
        if leaf.shape is None or leaf.dtype is None:
            raise UsageError(f"Observations of {leaf} have no fixed shape. Encode them as a Box.")

    for name in ("observation_space", "action_space"):
        first, *others = (getattr(report, name) for report in reports)
        for index, own in enumerate(others, start=1):
            if map_leaves(layout, own) != map_leaves(layout, first):
                raise UsageError(f"Environment {index} has the {name} {own}, and 0 has {first}.")
    map_leaves(require_shape, reports[0].observation_space)
    return reports[0]._replace(reports_episodes=all(each.reports_episodes for each in reports))


class DummyVecEnv(VecEnv):
    """The fastest choice when a step costs less than a message to another process."""

    def __init__(self, env_fns: Iterable[Factory]) -> None:
        self.envs: list[gymnasium.Env] = []
        with contextlib.ExitStack() as resources:
            for factory in env_fns:
                self.envs.append(as_gymnasium(factory()))
                resources.callback(self.envs[-1].close)
            if len({id(innermost(env)) for env in self.envs}) < len(self.envs):
                raise UsageError("A factory returned the same environment twice. Make new ones.")
            reports = [*map(SpacesReport.of, self.envs)]
            space, action_space, self.reports_episodes, self.spec = common_spaces(reports)
            self._resources = resources.pop_all()
        super().__init__(len(self.envs), space, action_space)
        self._check = validation.checker(space)
        self._are_checked = all(getattr(type(env), "checks_steps", False) for env in self.envs)
        self._mask_methods = [_mask_method(env) for env in self.envs]
        self._actions: Tree = None
        self._allocate: Callable[[], Tree] = partial(map_leaves, self._empty_batch, space)
        if space.shape is not None:  # the same for a single array, but faster
            self._allocate = partial(np.empty, (self.num_envs, *space.shape), space.dtype)

    def reset(self) -> Tree:
        self.envs[:] = map(as_gymnasium, self.envs)  # seed() may have turned one to gym's API
        observations, seed, self._actions = self._allocate(), self._take_seed(), None
        for index in range(self.num_envs):
            with validation.in_environment(index):
                first = self._reset_one(index, None if seed is None else seed + index)
            put_in_batch(observations, index, first)
        return observations

    def step_async(self, actions: Tree) -> None:
        self._actions = split_actions(self.action_space, actions, self.num_envs)

    def step_wait(self) -> validation.StepResult:
        actions, self._actions = self._actions, None
        if actions is None:
            raise NotSteppingError
        observations, rewards, dones = self._allocate(), np.empty(self.num_envs), np.empty(self.num_envs, bool)
        infos, check = [], self._check
        for index, env in enumerate(self.envs):
            try:
                step = env.step(actions[index])
                if not self._are_checked:
                    step = validation.checked_step(step)
                observation, rewards[index], terminated, truncated, info = step
                dones[index] = done = terminated or truncated
                info = self._own_info(index, info, done) if info or self._mask_methods[index] else {}
                if done:
                    info.pop("terminal_observation", None)
                    if observation is not None or not terminated:  # a terminal state may be None
                        info["terminal_observation"] = validation.copied(check(observation))
                    info["TimeLimit.truncated"] = not terminated
                put_in_batch(observations, index, self._reset_one(index) if done else check(observation))
            except validation.EnvironmentOutputError as error:
                error.index = index
                raise
            infos.append(info)
        return observations, rewards, dones, infos

    def get_images(self) -> list[np.ndarray | None]:
        return [_frame(env) if env.render_mode else None for env in self.envs]

    def close_extras(self) -> None:
        self._resources.close()  # all of them, even if one fails to close

    def _reset_one(self, index: int, seed: int | None = None) -> Tree:
        env = self.envs[index]
        result = env.reset() if seed is None else env.reset(seed=seed)
        observation, info = validation.checked_reset(result)
        self.reset_infos[index] = self._own_info(index, info)
        return self._check(observation)

    def _own_info(self, index: int, info: Info, ended: bool = False) -> Info:
        info = validation.copied_info(info, ended)
        if action_masks := self._mask_methods[index]:
            info["action_mask"] = own_mask(action_masks())
        return info

    def _empty_batch(self, leaf: Any) -> np.ndarray:
        return np.empty((self.num_envs, *leaf.shape), leaf.dtype)


def own_mask(mask: Any) -> Any:
    """A copy of what `action_masks()` gave: an array, unless it has a part for each choice."""
    has_parts = isinstance(mask, dict) or (isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)))
    return validation.copied(mask) if has_parts else np.array(mask)


def _frame(env: gymnasium.Env) -> Any:
    # Gymnasium draws with the OpenGL context that was made last, which may be another model's.
    viewer = getattr(getattr(env.unwrapped, "mujoco_renderer", None), "viewer", None)
    if viewer is not None and env.render_mode != "human":
        viewer.make_context_current()
    return env.render()


def _mask_method(env: gymnasium.Env) -> Callable[[], object] | None:
    return next(filter(callable, (getattr(layer, "action_masks", None) for layer in layers(env))), None)
