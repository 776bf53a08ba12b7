"""Batches of a space's values: one array, or dicts and tuples of arrays, with environments on the first axis."""

from collections.abc import Callable

import numpy as np
from gymnasium import Space, spaces

from baselines.common.errors import UsageError
from baselines.common.math_util import Tree

Index = int | slice | np.ndarray | None


def is_nested(space: Space) -> bool:
    """Whether the space has parts."""
    return isinstance(space, spaces.Dict | spaces.Tuple)


def map_leaves(function: Callable[..., object], space: Space, *values: Tree) -> Tree:
    """Call function(leaf space, *leaf values) at every leaf.

    The space gives the structure, because environments return lists both for tuples and for arrays.
    """
    if isinstance(space, spaces.Dict):
        return {key: map_leaves(function, part, *(value[key] for value in values)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_leaves(function, part, *(value[i] for value in values)) for i, part in enumerate(space.spaces))
    return function(space, *values)


def allocate(space: Space, count: int) -> Tree:
    """A batch whose entries are not yet set."""
    return map_leaves(lambda leaf: np.empty((count, *leaf.shape), leaf.dtype), space)


def copy(space: Space, value: Tree) -> Tree:
    """Copy a value or a batch into new arrays of the space's dtype."""
    return map_leaves(lambda leaf, part: np.array(part, leaf.dtype), space, value)


def take(space: Space, batch: Tree, index: Index) -> Tree:
    """`batch[index]` at every leaf."""
    return map_leaves(lambda _, array: array[index], space, batch)


def put(space: Space, batch: Tree, index: Index, value: Tree) -> None:
    """`batch[index] = value` at every leaf."""
    map_leaves(lambda _, array, part: array.__setitem__(index, part), space, batch, value)


def check_batchable(space: Space) -> None:
    """Refuse a space whose values have no fixed shape."""

    def check(leaf: Space) -> None:
        if leaf.shape is None or leaf.dtype is None:
            raise UsageError(
                f"Observations of {leaf} have no fixed shape, so they cannot be batched. "
                "Wrap the environment to encode them as a Box."
            )

    map_leaves(check, space)


def split_actions(space: Space, actions: Tree, count: int) -> Tree:
    """Return a sequence of one action for each environment, from such a sequence or from a batch."""
    if type(actions) is np.ndarray and actions.ndim and len(actions) == count:
        return actions
    if isinstance(actions, dict | tuple) and is_nested(space):
        return [take(space, actions, index) for index in range(count)]
    try:
        given = len(actions)
    except TypeError:
        given = None
    if given == count:
        return actions
    if count == 1 and np.shape(actions) == space.shape:
        return [actions]
    raise UsageError(f"step() takes one action for each of {count} environments, but got {given or repr(actions)}.")
