"""Environments that step one after another in this process."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.vec_env import _batches
from baselines.common.vec_env._group import EnvironmentGroup, Factory, checked_factories, common_spaces
from baselines.common.vec_env.vec_env import NotSteppingError, StepResult, VecEnv


class DummyVecEnv(VecEnv):
    """The fastest choice when a step costs less than a message to another process."""

    def __init__(self, env_fns: Iterable[Factory]) -> None:
        self._group = EnvironmentGroup(checked_factories(env_fns))
        self.envs = self._group.envs
        try:
            space, action_space, self.reports_episodes, self.spec = common_spaces(self._group.describe())
        except UsageError:
            self._group.close()
            raise
        super().__init__(len(self.envs), space, action_space)
        self.reset_infos = self._group.reset_infos
        self._actions: Tree = None
        self._allocate = (
            partial(_batches.allocate, space, self.num_envs)
            if space.shape is None
            else partial(np.empty, (self.num_envs, *space.shape), space.dtype)
        )

    def reset(self) -> Tree:
        observations = self._allocate()
        self._actions = None
        self._group.reset(self._take_seed(), observations)
        return observations

    def step_async(self, actions: Tree) -> None:
        self._actions = _batches.split_actions(self.action_space, actions, self.num_envs)

    def step_wait(self) -> StepResult:
        actions, self._actions = self._actions, None
        if actions is None:
            raise NotSteppingError
        observations, rewards, dones = self._allocate(), np.empty(self.num_envs), np.empty(self.num_envs, bool)
        return observations, rewards, dones, self._group.step(actions, observations, rewards, dones)

    def get_images(self) -> list[np.ndarray | None]:
        return self._group.render()

    def close_extras(self) -> None:
        self._group.close()
