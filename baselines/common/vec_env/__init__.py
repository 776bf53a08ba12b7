"""Batches of environments that step together and reset themselves."""

import contextlib
import copy
import functools
import random
from collections.abc import Callable
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np
import optree

from baselines.common._machine import clear_mpi_env_vars
from baselines.common.vec_env._adapters import as_vec_env, envpool_seed, is_vectorized
from baselines.common.vec_env.dummy_vec_env import DummyVecEnv
from baselines.common.vec_env.subproc_vec_env import ShmemVecEnv, SubprocVecEnv
from baselines.common.vec_env.vec_env import (
    AlreadySteppingError,
    CloudpickleWrapper,
    NotSteppingError,
    VecEnv,
    VecEnvObservationWrapper,
    VecEnvWrapper,
    Visitor,
    endings,
)
from baselines.common.vec_env.vec_video_recorder import (
    EpisodeRecorder,
    VecVideoRecorder,
    frames_of,
    has_display,
    unused_path,
)
from baselines.common.vec_env.vec_wrappers import VecExtractDictObs, VecFrameStack, VecMonitor, VecNormalize
from baselines.common.wrappers import Layer, layers, named_layers, remote_wrapper_names, wrapper_layers

__all__ = [
    "AlreadySteppingError",
    "CloudpickleWrapper",
    "DummyVecEnv",
    "NotSteppingError",
    "ShmemVecEnv",
    "SubprocVecEnv",
    "VecEnv",
    "VecEnvObservationWrapper",
    "VecEnvWrapper",
    "VecExtractDictObs",
    "VecFrameStack",
    "VecMonitor",
    "VecNormalize",
    "VecVideoRecorder",
    "as_vec_env",
    "clear_mpi_env_vars",
    "is_vectorized",
]

_SAFE_TO_COPY = (set, random.Random, np.random.Generator, np.random.RandomState)
_DEPTH = 5  # of objects within objects; an attribute such as a logger leads on to the whole program


def inner_layers(venv: VecEnv) -> list[list[Layer]]:
    """Each copy's wrappers, innermost first. A pool that is written in C++ has none."""
    *_, core = layers(venv)
    if isinstance(core, SubprocVecEnv):
        return [core._visit(wrapper_layers, index) for index in range(core.num_envs)]  # type: ignore[arg-type]
    if isinstance(members := getattr(core, "__dict__", {}).get("envs"), list | tuple):
        return [*map(wrapper_layers, members)]
    return [*map(named_layers, remote_wrapper_names(core))]


def detached_method(venv: VecEnv, name: str) -> Callable[..., Any]:
    """A method of the first environment, bound to a copy of it. Raises UsageError if none."""
    if not isinstance(core := venv.unwrapped, SubprocVecEnv):
        return detached(venv.get_attr(name, 0)[0])
    # The copy stays in the worker, since pickling fails for some environments and resets others.
    core._visit(functools.partial(_attach_copy, name), 0)  # type: ignore[arg-type]
    return lambda *arguments: core.env_method(f"_detached_{name}", *arguments, indices=0)[0]


def detached(value: Any, depth: int = _DEPTH, copies: dict[int, Any] | None = None) -> Any:
    """A deep copy that shares files, connections and simulators, which `deepcopy` would reopen."""
    copies = {} if copies is None else copies
    kind: Any = type(value)
    if id(value) in copies:
        return copies[id(value)]
    if kind is MethodType:
        return MethodType(value.__func__, detached(value.__self__, depth, copies))
    with contextlib.suppress(Exception):  # what cannot be copied is shared
        if isinstance(value, _SAFE_TO_COPY) or hasattr(kind, "__deepcopy__"):  # arrays, for one
            return copy.deepcopy(value)
        if not optree.tree_is_leaf(value):
            return optree.tree_map(lambda leaf: detached(leaf, depth, copies), value)
    is_plain = kind.__new__ in (object.__new__, SimpleNamespace.__new__) and not getattr(kind, "__slots__", ())
    if not (depth and is_plain and hasattr(value, "__dict__")):
        return value
    if hasattr(kind, "__del__"):  # which would close what both share
        kind = type(kind.__name__, (kind,), {"__del__": lambda self: None})
    twin = copies[id(value)] = kind.__new__(kind)
    vars(twin).update({name: detached(part, depth - 1, copies) for name, part in vars(value).items()})
    return twin


def _attach_copy(name: str, env: object) -> None:
    vars(env)[f"_detached_{name}"] = detached(Visitor("get", name)(env))
