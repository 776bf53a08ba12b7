"""One copy of a TensorEnv, stepped from Python as any other environment is."""

from typing import Any

import gymnasium
import numpy as np
import optree

from baselines.common.math_util import Tree
from baselines.common.tensor_env._dynamics import Dynamics


class OrdinaryEnv(gymnasium.Env):
    """It draws the same noise as the compiled loop does, so a seed gives both the same episodes."""

    is_tensor_env = True  # to ask through wrappers and workers

    def __init__(self, tensor_env: Any, render_mode: str | None) -> None:
        self.tensor_env, self.dynamics, self.render_mode = tensor_env, Dynamics.of(tensor_env), render_mode
        self.observation_space, self.action_space = tensor_env.observation_space, tensor_env.action_space
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": tensor_env.render_fps}
        self.state: Tree = None  # with one row
        self._reset_noise: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[Tree, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._reset_noise is None:
            self._draw()
        self.state, observation = self.dynamics.on_arrays[0](self._reset_noise)
        self._reset_noise = None
        return self._one(observation), {}

    def step(self, action: object) -> tuple[Tree, float, bool, bool, dict[str, Any]]:
        if self.state is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        space, step = self.action_space, self.dynamics.on_arrays[1]
        action = np.asarray(action, space.dtype).reshape(1, *(space.shape or ()))
        (self.state, reward, terminated), observation = step(self.state, action, self._draw())
        return self._one(observation), float(reward[0]), bool(terminated[0]), False, {}

    def render(self) -> Any:
        return self.render_mode and self.tensor_env.render(optree.tree_map(lambda part: part[0], self.state))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"dynamics": None}  # which holds a session

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, dynamics=Dynamics.of(state["tensor_env"]))

    def _draw(self) -> np.ndarray:
        for_step, self._reset_noise = self.dynamics.noise(self.np_random, 1).swapaxes(0, 1)
        return for_step

    def _one(self, observations: Tree) -> Tree:
        parts = self.dynamics.spaces.observation_parts
        return optree.tree_map(lambda space, part: part.astype(space.dtype)[0], parts, observations)
