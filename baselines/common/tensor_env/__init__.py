"""Environments that are written in tensors, so that a whole training loop can be compiled."""

import abc
import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import cloudpickle
import gymnasium
import numpy as np
import optree

from baselines.common._action_parts import nested
from baselines.common._random_streams import global_states
from baselines.common.errors import UsageError
from baselines.common.graph import has_side_effects
from baselines.common.graph.engine import Engine
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree
from baselines.common.spaces import Spaces, model_dtype

__all__ = ["TensorEnv"]

IN_USE = "_is_in_use"


class Dynamics:
    """Copies that are made alike share one of these, and so one graph."""

    _known: ClassVar["weakref.WeakValueDictionary[object, Dynamics]"] = weakref.WeakValueDictionary()

    @classmethod
    def of(cls, env: Any) -> "Dynamics":
        """From now on `env` refuses any change, which its graphs would miss."""
        vars(env)[IN_USE] = True
        try:
            key: object = type(env), cloudpickle.dumps(env)
        except Exception:  # an object's own pickling may raise anything
            key = id(env)
        return cls._known.get(key) or cls._known.setdefault(key, cls(env))

    def __init__(self, env: Any) -> None:
        self._env, self._name = env, type(env).__name__
        for name in ("noise_size", "max_episode_steps"):
            if (value := getattr(env, name)) is not None and (value < 1 or value != int(value)):
                raise UsageError(f"{self._name}.{name} must be a whole number from 1 up, not {value!r}.")
        self.spaces = Spaces(env.observation_space, env.action_space)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dynamics.of, (self._env,)  # without its session

    def noise(self, random: np.random.Generator, steps: int) -> np.ndarray:
        """One copy's, as [steps, 2, noise_size]: for each step, and for a reset after it."""
        # Never 0, whose logarithm a user may well take.
        return np.maximum(random.random((steps, 2, self._env.noise_size), np.float32), np.float32(2**-25))

    def reset(self, noise: Tensor) -> Tree:
        with self._calling("reset"):
            return self._rows(self._env.reset(noise), noise, "reset")

    def step(self, state: Tree, action: Tensor, noise: Tensor) -> tuple[Tree, Tensor, Tensor]:
        """The next states, float64 rewards, and `terminated`."""
        with self._calling("step"):
            following, reward, terminated = self._env.step(state, action, noise)
        following, rows = self._rows(following, noise, "step"), noise.shape[:1]
        if _form(following) != _form(state):
            raise UsageError(f"{self._name}.step must not turn the state {_form(state)} into {_form(following)}.")
        reward, terminated = tf.cast(tf.convert_to_tensor(reward), tf.float64), tf.convert_to_tensor(terminated)
        if terminated.dtype != tf.bool or any(each.shape not in ((), rows) for each in (reward, terminated)):
            raise UsageError(
                f"{self._name}.step must give one reward and one boolean for each of {rows[0]} rows, "
                f"not the shape {reward.shape} and {_form(terminated)}."
            )
        return following, tf.broadcast_to(reward, rows), tf.broadcast_to(terminated, rows)

    def observe(self, state: Tree) -> Tree:
        """Observations in the types that a model takes."""
        first = optree.tree_leaves(state)[0]
        with self._calling("observe"):
            seen = self._rows(self._env.observe(state), first, "observe")
        if optree.tree_structure(seen) != optree.tree_structure(self.spaces.observation_parts):
            raise UsageError(f"{self._name}.observe gives {_form(seen)}, which is not {self.spaces.observation}.")

        def fitted(space: Any, part: Tensor) -> Tensor:
            would_round = space.dtype.kind != "f" and not tf.as_dtype(space.dtype).is_bool and part.dtype.is_floating
            would_wrap = space.dtype == np.uint8 and part.dtype not in (tf.uint8, tf.bool)
            if part.shape[1:] != space.shape or would_round or would_wrap:
                raise UsageError(f"{self._name}.observe gives {_form(part)} for {space}. Reshape or cast it.")
            return tf.cast(part, model_dtype(space))

        return optree.tree_map(fitted, self.spaces.observation_parts, seen)

    @functools.cached_property
    def on_arrays(self) -> tuple[Callable[..., Tree], Callable[..., Tree]]:
        """`reset` and `step` in a session of their own. Each also returns the observations."""
        engine = Engine()
        reset = engine.function(lambda noise: (state := self.reset(noise), self.observe(state)))
        return reset, engine.function(lambda *given: (result := self.step(*given), self.observe(result[0])))

    @contextlib.contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        graph = tf.compat.v1.get_default_graph()
        known, streams = len(graph.get_operations()), global_states()
        yield
        if has_side_effects(each.type for each in graph.get_operations()[known:]) or global_states() != streams:
            raise UsageError(
                f"{self._name}.{method} draws random numbers or calls Python, which no seed or checkpoint could "
                "repeat. Take all randomness from noise, and use TensorFlow's operations alone."
            )

    def _rows(self, tree: Tree, like: Tensor, method: str) -> Tree:
        tree = optree.tree_map(tf.convert_to_tensor, tree)
        parts = optree.tree_leaves(tree)
        if not parts or not all(part.shape.is_fully_defined() and part.shape[:1] == like.shape[:1] for part in parts):
            raise UsageError(
                f"{self._name}.{method} gives {_form(tree)} for {like.shape[0]} rows. "
                "Every tensor needs a fixed shape that leads with one row for each copy."
            )
        return tree


def _form(tree: Tree) -> Tree:
    return optree.tree_map(lambda part: f"{part.dtype.name}{part.shape}", tree)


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

    def step(self, action: Tree) -> tuple[Tree, float, bool, bool, dict[str, Any]]:
        if self.state is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        spaces, step = self.dynamics.spaces, self.dynamics.on_arrays[1]
        leaves = nested(spaces.action, spaces.action_leaves)
        action = optree.tree_map(lambda leaf, own: np.asarray(own, leaf.dtype).reshape(1, *leaf.shape), leaves, action)
        (self.state, reward, terminated), observation = step(self.state, action, self._draw())
        return self._one(observation), float(reward[0]), bool(terminated[0]), False, {}

    def render(self) -> Any:
        return self.render_mode and self.tensor_env.render(optree.tree_map(lambda part: part[0], self.state))

    def _draw(self) -> np.ndarray:
        for_step, self._reset_noise = self.dynamics.noise(self.np_random, 1).swapaxes(0, 1)
        return for_step

    def _one(self, observations: Tree) -> Tree:
        parts = self.dynamics.spaces.observation_parts
        return optree.tree_map(lambda space, part: part.astype(space.dtype)[0], parts, observations)


class TensorEnv(abc.ABC):
    """An environment as pure functions of tensors, which have one row for each copy.

    The state is a tensor, or a tuple or dict of them. All randomness comes from `noise`, which has
    `noise_size` uniform numbers in each row. The library adds the resets and the time limit.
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
        """The next state, the reward and `terminated`. The action lies in `action_space`."""

    def observe(self, state: Tree) -> Tree:
        """What the agent sees. By default that is the state."""
        return state

    def render(self, state: Tree) -> np.ndarray | None:
        """For videos: an RGB image of one copy's state, which is given as NumPy arrays."""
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
    """An id's entry point. Gymnasium adds the time limit, so that a setting can replace it."""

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
