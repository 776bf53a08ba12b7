"""A user's TensorEnv, with all that it gives checked as the graph is built."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import cloudpickle
import numpy as np
import optree
from gymnasium import Space

from baselines.common._system.random_streams import global_states
from baselines.common._system.resources import usable_cores
from baselines.common.errors import UsageError
from baselines.common.graph import has_side_effects
from baselines.common.graph.engine import Engine
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree
from baselines.common.spaces import Spaces, model_dtype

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
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), Space):
                raise UsageError(f"{self._name} needs {name}, which is one of Gymnasium's spaces, for one copy.")
        for name, value in (("noise_size", env.noise_size), ("max_episode_steps", env.max_episode_steps or 1)):
            if not isinstance(value, int | np.integer) or value < 1:
                raise UsageError(f"{self._name}.{name} must be a whole number from 1 up, not {value!r}.")
        self.spaces = Spaces(env.observation_space, env.action_space)

    def noise(self, random: np.random.Generator, steps: int) -> np.ndarray:
        """One copy's, as [steps, 2, noise_size]: for each step, and for the reset that may follow it."""
        # Never 0, whose logarithm a user may well take.
        return np.maximum(random.random((steps, 2, self._env.noise_size), np.float32), np.float32(2**-25))

    def reset(self, noise: Tensor) -> Tree:
        """The first states."""
        with self._calling("reset"):
            return self._rows(self._env.reset(noise), noise, "reset")

    def step(self, state: Tree, action: Tensor, noise: Tensor) -> tuple[Tree, Tensor, Tensor]:
        """The next states, float64 rewards, and the true endings."""
        with self._calling("step"):
            result = self._env.step(state, action, noise)
        if not (isinstance(result, tuple) and len(result) == 3):
            raise UsageError(
                f"{self._name}.step must return (state, reward, terminated). The library adds time limits."
            )
        following = self._rows(result[0], noise, "step")
        if _form(following) != _form(state):
            raise UsageError(
                f"{self._name}.step turns the state {_form(state)} into {_form(following)}. Keep its form."
            )
        reward, terminated = map(tf.convert_to_tensor, result[1:])
        for name, value in (("reward", reward), ("terminated", terminated)):
            if value.shape not in ((), noise.shape[:1]):
                raise UsageError(
                    f"{self._name}.step gives {name} the shape {value.shape} for {noise.shape[0]} rows. "
                    "Give one value for each row."
                )
        if terminated.dtype != tf.bool:
            raise UsageError(f"{self._name}.step gives terminated as {terminated.dtype.name}. Give booleans.")
        rows = noise.shape[:1]
        return following, tf.broadcast_to(tf.cast(reward, tf.float64), rows), tf.broadcast_to(terminated, rows)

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
                raise UsageError(
                    f"{self._name}.observe gives {_form(part)} for {space}. Reshape or cast it, or change the space."
                )
            return tf.cast(part, model_dtype(space))

        return optree.tree_map(fitted, self.spaces.observation_parts, seen)

    @functools.cached_property
    def on_arrays(self) -> tuple[Callable[..., Tree], Callable[..., Tree]]:
        """`reset` and `step` in a session of their own. Each also returns the observations."""
        engine = Engine(threads=len(usable_cores()))  # the first session sizes the threads of all later ones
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
