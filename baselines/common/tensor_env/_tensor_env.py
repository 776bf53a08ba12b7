"""What a user writes, and the two ways to make an ordinary environment of it."""

import abc
from typing import Any

import gymnasium
import numpy as np

from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import Tensor
from baselines.common.math_util import Tree
from baselines.common.tensor_env._dynamics import IN_USE
from baselines.common.tensor_env._ordinary import OrdinaryEnv


class TensorEnv(abc.ABC):
    """An environment as pure functions of tensors, each of which leads with one row for each copy.

    The state is a tensor, or a tuple or dict of them. All randomness comes from `noise`, which holds `noise_size`
    numbers for each row, uniform between 0 and 1. The library adds the resets and the time limit.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    noise_size: int = 1
    max_episode_steps: int | None = None
    render_fps: int = 30

    @abc.abstractmethod
    def reset(self, noise: Tensor) -> Tree:
        """The first state of an episode."""

    @abc.abstractmethod
    def step(self, state: Tree, action: Tensor, noise: Tensor) -> tuple[Tree, Tensor, Tensor]:
        """The next state, the reward, and whether the episode has ended. The action lies in `action_space`."""

    def observe(self, state: Tree) -> Tree:
        """What the agent sees. By default that is the state."""
        return state

    def render(self, state: Tree) -> np.ndarray | None:
        """For videos: an RGB image of one copy's state, which is given as NumPy arrays without the axis of rows."""
        return None

    def as_gymnasium(self) -> gymnasium.Env:
        """One copy as an ordinary environment, with its time limit."""
        env = OrdinaryEnv(self, "rgb_array" if _draws(type(self)) else None)
        return gymnasium.wrappers.TimeLimit(env, self.max_episode_steps) if self.max_episode_steps else env

    @classmethod
    def register(cls, env_id: str, reward_threshold: float | None = None) -> None:
        """Give the class a Gymnasium id. `env_kwargs` then reach its constructor."""
        gymnasium.register(env_id, _Maker(cls), reward_threshold, max_episode_steps=cls.max_episode_steps)

    def __setattr__(self, name: str, value: object) -> None:
        if IN_USE in vars(self):
            raise UsageError(
                f"{type(self).__name__}.{name} cannot be set, since graphs are built from this TensorEnv once. "
                "Keep whatever changes in the state, or make a new one."
            )
        super().__setattr__(name, value)


def _draws(kind: type[TensorEnv]) -> bool:
    return kind.render is not TensorEnv.render


class _Maker:
    """The entry point of an id. Gymnasium adds the class's time limit, so that a setting can replace it."""

    def __init__(self, kind: type[TensorEnv]) -> None:
        self._kind, self.__module__ = kind, kind.__module__  # by which an id gets its family
        self.metadata = {"render_modes": ["rgb_array"] if _draws(kind) else []}

    def __call__(self, render_mode: str | None = None, **options: Any) -> gymnasium.Env:
        env = self._kind(**options)
        if env.max_episode_steps == self._kind.max_episode_steps:
            return OrdinaryEnv(env, render_mode)
        if self._kind.max_episode_steps:
            raise UsageError(f"Both {self._kind.__name__} and its constructor set max_episode_steps. Keep one.")
        return env.as_gymnasium()
