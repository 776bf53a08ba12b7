"""Spaces of the old `gym` package as Gymnasium's, and spaces that belong to both. `gym` itself is never imported."""

import abc
import functools
import sys
from typing import Any, TypeAlias

import gymnasium
from gymnasium import spaces

from baselines.common._system import switch
from baselines.common.errors import UsageTypeError

AnySpace: TypeAlias = Any  # a space of Gymnasium or of gym

_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Tuple", "Dict")


def as_gymnasium_space(space: AnySpace) -> gymnasium.Space:
    """Return the space of Gymnasium alone that equals a space of either library."""
    if isinstance(space, gymnasium.Space) and not isinstance(space, _OfBoth):
        return space
    for base in type(space).__mro__:
        match base.__name__:
            case "Box":
                return spaces.Box(space.low, space.high, space.shape, space.dtype)
            case "Discrete":
                return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
            case "MultiDiscrete":
                return spaces.MultiDiscrete(space.nvec, start=getattr(space, "start", None))
            case "MultiBinary":
                return spaces.MultiBinary(space.n)
            case "Tuple":
                return spaces.Tuple([as_gymnasium_space(part) for part in space.spaces])
            case "Dict":
                # Pairs keep their order, where a dict would be sorted.
                return spaces.Dict([(key, as_gymnasium_space(part)) for key, part in space.spaces.items()])
    raise UsageTypeError(
        f"{space!r} is not a known space. Use Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict."
    )


def keeping_its_kind(space: AnySpace) -> gymnasium.Space:
    """A space of Gymnasium, which is also one of gym if `space` was, or under the switch."""
    if switch.is_on():  # where a worker may have made it, without ever importing gym
        space = also_of_gym(space)
    return space if isinstance(space, gymnasium.Space) else of_the_same_kind(as_gymnasium_space(space), space)


def of_the_same_kind(space: gymnasium.Space, example: AnySpace) -> gymnasium.Space:
    """`space`, which becomes one of gym as well if `example` is."""
    return also_of_gym(space) if any(base.__module__.startswith("gym.") for base in type(example).__mro__) else space


def also_of_gym(space: AnySpace) -> AnySpace:
    """If gym has been imported, a copy of a Gymnasium space that passes `isinstance` for both libraries."""
    name = type(space).__name__
    if "gym.spaces" not in sys.modules or name not in _KINDS or type(space) is not getattr(spaces, name):
        return space
    both = _blank(type(space), getattr(sys.modules["gym.spaces"], name))
    both.__dict__.update(vars(space))
    if isinstance(space, spaces.Dict):
        both.spaces = {key: also_of_gym(part) for key, part in space.items()}
    elif isinstance(space, spaces.Tuple):
        both.spaces = tuple(map(also_of_gym, space))
    return both


class _OfBoth:
    """All its behaviour is Gymnasium's, so that programs which expect either library's spaces work."""

    def __eq__(self, other: object) -> bool:
        is_space = any(base.__name__ in _KINDS for base in type(other).__mro__)
        return is_space and as_gymnasium_space(self) == as_gymnasium_space(other)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _blank, type(self).__bases__[1:], vars(self)


class _GymnasiumFirst(abc.ABCMeta):
    def mro(cls) -> list[type]:
        """Python finds no order of its own, as gym 0.26 and Gymnasium list their abstract bases differently."""
        return [cls, *dict.fromkeys(each for base in cls.__bases__ for each in base.__mro__[:-1]), object]


@functools.cache
def _class_of_both(new: type, old: type) -> Any:
    return _GymnasiumFirst(new.__name__, (_OfBoth, new, old), {"__module__": __name__})


def _blank(new: type, old: type) -> AnySpace:
    return object.__new__(_class_of_both(new, old))
