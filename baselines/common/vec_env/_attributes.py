"""Reaching an attribute of one environment beneath its wrappers, in this process or another."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import gymnasium
import numpy as np

from baselines.common.errors import UsageError
from baselines.common.wrappers import layers

Indices: TypeAlias = int | Iterable[int] | None

_ABSENT = object()
_LIBRARIES = ("baselines.common.", "gymnasium.wrappers.")


class MissingAttributeError(UsageError, AttributeError):
    """No layer of an environment has the attribute."""


def chosen_indices(indices: Indices, count: int) -> list[int]:
    """One index, several or all, counted from zero."""
    chosen = list(range(count) if indices is None else indices if isinstance(indices, Iterable) else [indices])
    if not all(isinstance(index, int | np.integer) and -count <= index < count for index in chosen):
        raise UsageError(f"indices takes numbers of environments, from 0 to {count - 1}, not {indices!r}.")
    return [int(index) % count for index in chosen]


class Visitor(NamedTuple):
    """Calling it with an environment gets, sets or calls an attribute."""

    action: Literal["get", "set", "call"]
    name: str
    arguments: tuple[object, ...] = ()
    options: Mapping[str, object] = {}

    def __call__(self, env: object) -> Any:
        holder = self._holder(env)
        if self.action == "set":
            if inspect.getattr_static(holder, self.name, _ABSENT) is _ABSENT and not hasattr(holder, self.name):
                raise self.missing(type(holder).__name__)
            return setattr(holder, self.name, *self.arguments)
        if (found := getattr(holder, self.name, _ABSENT)) is _ABSENT:
            raise self.missing(type(holder).__name__)
        return found(*self.arguments, **self.options) if self.action == "call" else found  # type: ignore[operator]

    def missing(self, owner: str) -> MissingAttributeError:
        """The error for an environment that lacks the attribute."""
        return MissingAttributeError(f"Neither {owner} nor its wrappers have an attribute {self.name!r}.")

    def _holder(self, env: Any) -> object:
        """The outermost layer that has the name. The user's classes come first, so that ours hide nothing."""
        if self.action != "set" and hasattr(gymnasium.Wrapper, self.name):
            return env  # reset, for one, must pass through every layer
        chain = list(layers(env))
        core = getattr(env, "unwrapped", env)
        if _is_a_librarys(core):  # an adapter of an old environment, or of a team
            inner = vars(core).get("team", vars(core).get("env", core))
            core = getattr(inner, "unwrapped", inner)
            chain += [*layers(inner), core]
        # Statically, because some wrappers show what lies beneath them, but would take a new value themselves.
        holders = (layer for layer in chain if inspect.getattr_static(layer, self.name, _ABSENT) is not _ABSENT)
        return min(holders, key=_is_a_librarys, default=core)


def _is_a_librarys(layer: object) -> bool:
    return type(layer).__module__.startswith(_LIBRARIES)


def visit_worker(vector: Any, visitor: Visitor, index: int) -> Any:
    """The same in one worker of Gymnasium's AsyncVectorEnv, whose own methods address all of them."""

    def call(name: str, *arguments: object, **options: object) -> Any:
        vector.parent_pipes[index].send(("_call", (name, arguments, options)))
        result, succeeded = vector.parent_pipes[index].recv()
        vector._raise_if_errors([succeeded or other != index for other in range(vector.num_envs)])
        return result

    if not call("has_wrapper_attr", visitor.name):  # asking for it would end the worker
        raise visitor.missing(f"environment {index}")
    if visitor.action != "call":
        return call(f"{visitor.action}_wrapper_attr", visitor.name, *visitor.arguments)
    return call(visitor.name, *visitor.arguments, **visitor.options)
