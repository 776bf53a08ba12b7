"""The VecEnv protocol and the base classes of its wrappers."""

import inspect
import operator
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import cloudpickle
import gymnasium
import numpy as np
import optree
from gymnasium import Space, spaces
from gymnasium.vector import VectorEnv

from baselines.common._machine import clear_mpi_env_vars  # noqa: F401  (the original has it here)
from baselines.common._validation import StepResult, checked_batch, in_environment
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.math_util import Tree, tile_images
from baselines.common.wrappers import Info, as_gymnasium_space, keeping_its_kind, layers, records_episodes

Index = int | slice | np.ndarray
Indices: TypeAlias = int | Iterable[int] | None

_ABSENT = object()
_LIBRARIES = ("baselines.common.", "gymnasium.wrappers.")


def map_leaves(function: Callable[..., object], space: Space, *values: Tree) -> Tree:
    """Call function(leaf space, *leaf values) at every leaf.

    The space gives the structure, because environments return lists both for tuples and arrays.
    """
    if space.shape is not None:  # a quicker test than those below, and the usual case
        return function(space, *values)
    if isinstance(space, spaces.Dict):
        parts = space.spaces.items()
        return {key: map_leaves(function, part, *[value[key] for value in values]) for key, part in parts}
    if isinstance(space, spaces.Tuple):
        return tuple(map_leaves(function, part, *[value[i] for value in values]) for i, part in enumerate(space.spaces))
    return function(space, *values)


def take_from_batch(space: Space, batch: Tree, index: Index) -> Tree:
    """`batch[index]` at every leaf."""
    return map_leaves(lambda _, array: array[index], space, batch)


def put_in_batch(batch: Tree, index: Index, value: Tree) -> None:
    """`batch[index] = value` at every leaf."""
    if isinstance(batch, np.ndarray):
        batch[index] = value
    else:
        for key in batch if isinstance(batch, dict) else range(len(batch)):
            put_in_batch(batch[key], index, value[key])


def split_actions(space: Space, actions: Tree, count: int) -> Tree:
    """A sequence of one action for each environment, from such a sequence or from a batch."""
    if type(actions) is np.ndarray and actions.ndim and len(actions) == count:
        return actions
    if isinstance(actions, dict | tuple) and isinstance(space, spaces.Dict | spaces.Tuple):
        return [take_from_batch(space, actions, index) for index in range(count)]
    if isinstance(actions, Sized) and np.iterable(actions) and len(actions) == count:
        return actions
    if count == 1 and np.shape(actions) == space.shape:
        return [actions]
    raise UsageError(f"step() takes one action for each of {count} environments, not {actions!r}.")


class MissingAttributeError(UsageError, AttributeError):
    """No layer of an environment has the attribute."""


class Visitor(NamedTuple):
    """Gets, sets or calls an attribute of the environment that it is called with. It pickles."""

    action: Literal["get", "set", "call"]
    name: str
    arguments: tuple[object, ...] = ()
    options: Mapping[str, object] = {}

    def __call__(self, env: object) -> Any:
        holder = self._holder(env)
        if not (_defines(holder, self.name) or hasattr(holder, self.name)):
            raise self.missing(type(holder).__name__)
        if self.action == "set":
            return setattr(holder, self.name, *self.arguments)
        found = getattr(holder, self.name)
        return found(*self.arguments, **self.options) if self.action == "call" else found

    def missing(self, owner: str) -> MissingAttributeError:
        return MissingAttributeError(f"Neither {owner} nor its wrappers have {self.name!r}.")

    def _holder(self, env: Any) -> object:
        """The outermost layer that has the name. The user's come first, so ours hide nothing."""
        if self.action != "set" and hasattr(gymnasium.Wrapper, self.name):
            return env  # reset, for one, must pass through every layer
        chain = list(layers(env))
        core = getattr(env, "unwrapped", env)
        if _is_library_class(core):  # an adapter of an old environment, or of a team
            inner = vars(core).get("team", vars(core).get("env", core))
            core = getattr(inner, "unwrapped", inner)
            chain += [*layers(inner), core]
        holders = (layer for layer in chain if _defines(layer, self.name))
        return min(holders, key=_is_library_class, default=core)


def _defines(layer: object, name: str) -> bool:
    """Statically, since some wrappers forward reads of an attribute but not writes."""
    return inspect.getattr_static(layer, name, _ABSENT) is not _ABSENT


def _is_library_class(layer: object) -> bool:
    return type(layer).__module__.startswith(_LIBRARIES)


def endings(dones: Iterable[bool], infos: Sequence[Info]) -> Iterator[tuple[int, Tree | None, bool]]:
    """For each episode that ended: its environment, any last observation, and if it timed out."""
    for index, done in enumerate(dones):
        if done:
            yield index, infos[index].get("terminal_observation"), bool(infos[index].get("TimeLimit.truncated"))


def map_last_observations(function: Callable[[Tree], Tree], dones: Iterable[bool], infos: Sequence[Info]) -> None:
    """Replace each info["terminal_observation"] of this step by `function` of it."""
    for index, last, _ in endings(dones, infos):
        if last is not None:
            with in_environment(index):
                infos[index]["terminal_observation"] = function(last)


class AlreadySteppingError(UsageError):
    """A step was begun before the last one was finished."""

    def __init__(self, message: str = "A step is under way. Call step_wait() first.") -> None:
        super().__init__(message)


class NotSteppingError(UsageError):
    """A step was waited for that had not been begun."""

    def __init__(self, message: str = "No step has begun. Call step_async() before step_wait().") -> None:
        super().__init__(message)


class VecEnv(ABC):
    """Several environments that step together. The spaces are those of one environment.

    They are Gymnasium's, and gym's as well if they were given as gym's. An environment whose
    episode ends is reset in the same step, so its observation starts the next episode. Its info
    belongs to the step that ended, and holds "terminal_observation" and "TimeLimit.truncated".
    """

    closed = False
    checks_steps = False  # ours give valid rewards, dones and infos, and a user's may give anything
    reports_episodes = False  # whether info["episode"] is known to come at the end of every whole episode
    _next_seed: int | None = None

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        cls.checks_steps = cls.__module__.startswith(("baselines.common.vec_env", "baselines.common.environments"))

    def __init__(self, num_envs: int, observation_space: Space, action_space: Space) -> None:
        self.num_envs = num_envs
        self.observation_space: Space = keeping_its_kind(observation_space)
        self.action_space: Space = keeping_its_kind(action_space)

    @cached_property
    def reset_infos(self) -> list[Info]:
        """The info of each environment's latest reset, automatic ones included."""
        return [{} for _ in range(self.num_envs)]

    @abstractmethod
    def reset(self) -> Tree:
        """Reset every environment and return the batch of observations."""

    @abstractmethod
    def step_async(self, actions: Tree) -> None:
        """Begin a step, with one action for each environment."""

    @abstractmethod
    def step_wait(self) -> StepResult:
        """Finish the step and return (observations, rewards, dones, infos)."""

    def step(self, actions: Tree) -> StepResult:
        """Take one action in each environment, and return (observations, rewards, dones, infos)."""
        self.step_async(actions)
        return self.step_wait()

    def seed(self, seed: int | None = None) -> None:
        """Make the next reset() seed environment i with seed + i."""
        self._next_seed = None if seed is None else operator.index(seed)

    def _take_seed(self) -> int | None:
        seed, self._next_seed = self._next_seed, None
        return seed

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        """An attribute of each environment, or of those at `indices`, from beneath wrappers."""
        return self._visit_each(Visitor("get", attr_name), indices)

    def set_attr(self, attr_name: str, value: object, indices: Indices = None) -> None:
        """Set an existing attribute in those environments, on the layer that has it."""
        self._visit_each(Visitor("set", attr_name, (value,)), indices)

    def env_method(
        self, method_name: str, *method_args: object, indices: Indices = None, **method_kwargs: object
    ) -> list[Any]:
        """Call a method of those environments, and return what each gives."""
        return self._visit_each(Visitor("call", method_name, method_args, method_kwargs), indices)

    def _visit_each(self, visitor: Visitor, indices: Indices) -> list[Any]:
        every = range(self.num_envs)
        chosen = every if indices is None else indices if isinstance(indices, Iterable) else [indices]
        return [self._visit(visitor, index) for index in [every[index] for index in chosen]]

    def _visit(self, visitor: Visitor, index: int) -> Any:
        if not hasattr(core := self.unwrapped, "envs"):
            raise UsageError(f"{type(core).__name__} has no `envs` to look for {visitor.name!r} in.")
        return visitor(core.envs[index])

    def get_images(self) -> Sequence[np.ndarray | None]:
        """Return what each environment renders."""
        raise NotImplementedError(f"{type(self).__name__} does not render.")

    def render(self, mode: str = "rgb_array") -> np.ndarray | None:
        """Return all frames tiled into one. With render_mode="human" each draws its own window."""
        frames = [frame for frame in self.get_images() if isinstance(frame, np.ndarray)]
        if mode == "human" and not frames:
            return None
        if mode != "rgb_array" or not frames:
            raise UsageError(f"To render so, make the environments with render_mode={mode!r}.")
        return tile_images(frames)

    def close(self) -> None:
        """Close the environments. Calling it again does nothing."""
        if not self.closed:
            self.closed = True
            self.close_extras()

    def close_extras(self) -> None:  # noqa: B027
        """Release a subclass's resources. close() calls this once."""

    @property
    def unwrapped(self) -> Any:
        """The VecEnv beneath all wrappers."""
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class VecEnvWrapper(VecEnv):
    """Wraps the VecEnv `venv`, and forwards its attributes. Override `reset` and `step_wait`."""

    def __init__(self, venv: VecEnv, observation_space: Space | None = None, action_space: Space | None = None) -> None:
        if isinstance(venv, VectorEnv) or not hasattr(venv, "num_envs"):
            raise UsageTypeError(f"{type(self).__name__} wraps a VecEnv. Use as_vec_env or DummyVecEnv.")
        self.venv = venv
        super().__init__(
            venv.num_envs,
            venv.observation_space if observation_space is None else observation_space,
            venv.action_space if action_space is None else action_space,
        )

    @property
    def reset_infos(self) -> list[Info]:  # type: ignore[override]
        return getattr(self.venv, "reset_infos", None) or super().reset_infos

    @cached_property
    def reports_episodes(self) -> bool:  # type: ignore[override]
        return records_episodes(self.venv)

    def reset(self) -> Tree:
        return self.venv.reset()

    def step_async(self, actions: Tree) -> None:
        self.venv.step_async(actions)

    def step_wait(self) -> StepResult:
        result = self.venv.step_wait()
        return result if getattr(type(self.venv), "checks_steps", False) else checked_batch(result, self.num_envs)

    def seed(self, seed: int | None = None) -> None:
        if hasattr(self.venv, "seed"):
            self.venv.seed(seed)

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        return getattr(self.venv, "get_attr", super().get_attr)(attr_name, indices)

    def set_attr(self, attr_name: str, value: object, indices: Indices = None) -> None:
        getattr(self.venv, "set_attr", super().set_attr)(attr_name, value, indices)

    def env_method(
        self, method_name: str, *method_args: object, indices: Indices = None, **method_kwargs: object
    ) -> list[Any]:
        call = getattr(self.venv, "env_method", super().env_method)
        return call(method_name, *method_args, indices=indices, **method_kwargs)

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.venv.get_images()

    def render(self, mode: str = "rgb_array") -> np.ndarray | None:
        return self.venv.render(mode=mode)

    def close(self) -> None:
        if not self.closed:
            super().close()
            if hasattr(self.venv, "close"):
                self.venv.close()

    @property
    def unwrapped(self) -> Any:
        return getattr(self.venv, "unwrapped", self.venv)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "venv":
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.venv, name)


class VecEnvObservationWrapper(VecEnvWrapper):
    """Applies `process` to all observations. A terminal one is passed as a batch of one."""

    @abstractmethod
    def process(self, obs: Tree) -> Tree:
        """Transform a batch of any size."""

    def reset(self) -> Tree:
        return self.process(self.venv.reset())

    def step_wait(self) -> StepResult:
        observations, rewards, dones, infos = super().step_wait()
        map_last_observations(self._process_one, dones, infos)
        return self.process(observations), rewards, dones, infos

    def _process_one(self, observation: Tree) -> Tree:
        space = as_gymnasium_space(self.venv.observation_space)
        batch = self.process(map_leaves(_batch_of_one, space, observation))
        # By the result's structure, because wrappers often leave their space undeclared.
        return optree.tree_map(lambda part: np.array(part[0]), batch, is_leaf=lambda part: isinstance(part, list))


def _batch_of_one(space: Space, part: Tree) -> np.ndarray:
    # A cast to whole numbers would round it unseen, if the space is wrong.
    return np.array([part], space.dtype if np.issubdtype(space.dtype, np.floating) else None)


class CloudpickleWrapper:
    """Lets `x`, such as a lambda, through multiprocessing's plain pickle."""

    def __init__(self, x: object) -> None:
        self.x = x

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self.x)

    def __setstate__(self, pickled: bytes) -> None:
        self.x = pickle.loads(pickled)
