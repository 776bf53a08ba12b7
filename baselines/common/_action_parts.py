"""Dict and Tuple actions, which a model sees as one flat row: choices, then Boxes, then bits."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
import optree
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple, flatdim

from baselines.common._validation import EnvironmentOutputError, flat_masks
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree

PartPath = tuple[str | int, ...]

_KINDS = (Discrete | MultiDiscrete, Box, MultiBinary)  # in the order of a row


def _children(space: Any) -> Mapping[Any, Space]:
    return space.spaces if isinstance(space, Dict) else dict(enumerate(space.spaces))


def leaves_of(space: Space, path: PartPath = ()) -> dict[PartPath, Any]:
    """The simple spaces by their paths, in the order of a row. Those of one kind keep the space's order."""
    if isinstance(space, _KINDS):
        return {path: space}
    if not (isinstance(space, Dict | Tuple) and space.spaces):
        raise UsageError(f"Actions of {space} are not supported. Use Box, Discrete, MultiDiscrete or MultiBinary.")
    found = [each for key, part in _children(space).items() for each in leaves_of(part, (*path, key)).items()]
    return {path: leaf for kind in _KINDS for path, leaf in found if isinstance(leaf, kind)}


def nested(space: Space, values: Mapping[PartPath, object], path: PartPath = ()) -> Tree:
    """A value for each leaf, in the space's own structure."""
    if path in values:
        return values[path]
    parts = {key: nested(part, values, (*path, key)) for key, part in _children(space).items()}
    return parts if isinstance(space, Dict) else tuple(parts.values())


def choice_sizes(space: Space) -> list[int]:
    """How many options each choice has, in the order of a mask."""
    if isinstance(space, Discrete | MultiDiscrete):
        return np.ravel(space.n if isinstance(space, Discrete) else space.nvec).tolist()
    parts = _children(space).values() if isinstance(space, Dict | Tuple) else ()
    return [size for part in parts for size in choice_sizes(part)]


def joined_by_kind(space: Space) -> list[Space]:
    """Up to three simple spaces, whose actions side by side make a row."""
    if not isinstance(space, Dict | Tuple):
        return [space]
    choices, boxes, bits = ([each for each in leaves_of(space).values() if isinstance(each, kind)] for kind in _KINDS)
    joined: list[Space] = [MultiDiscrete(choice_sizes(space))] if choices else []
    if boxes:
        low, high = (np.concatenate([getattr(box, end) for box in boxes], axis=None) for end in ("low", "high"))
        joined.append(Box(low, high, dtype=low.dtype))
    return joined + ([MultiBinary(sum(map(flatdim, bits)))] if bits else [])


def masks_by_part(space: Space, mask: Tree) -> Iterator[tuple[list[int], Tree]]:
    """The `choice_sizes` and the mask of each part, as far as the mask is nested. True allows everything."""
    if isinstance(space, Tuple) and isinstance(mask, tuple) and len(mask) == len(space):
        mask = dict(enumerate(mask))
    if not (isinstance(space, Dict | Tuple) and isinstance(mask, Mapping)):
        yield choice_sizes(space), mask
        return
    given = {key: each for key, each in mask.items() if each is not None}
    parts = {key: part for key, part in _children(space).items() if choice_sizes(part)}
    if others := [key for key in given if key not in parts]:
        advice = f"Only {list(parts)} have Discrete or MultiDiscrete actions. Leave it out, or give None."
        raise EnvironmentOutputError("The action mask of", f"has the part {others[0]!r}", advice)
    for key, part in parts.items():
        yield from masks_by_part(part, given.get(key, True))


def joined_masks(space: Space, masks: Tree, rows: int) -> np.ndarray:
    """`flat_masks`, for masks that may be nested like the space: one for each row, or one batch."""
    if isinstance(masks, list | tuple) and len(masks) == rows and not any(map(np.isscalar, masks)):
        parts: Tree = optree.tree_leaves(cast(Tree, masks), is_leaf=lambda part: isinstance(part, list))
        if isinstance(masks, list) or any(np.shape(part)[:-1] != (rows,) for part in parts):  # so not one batch
            return np.concatenate([_side_by_side(space, mask, 1) for mask in masks])
    return _side_by_side(space, masks, rows)


def _side_by_side(space: Space, masks: Tree, rows: int) -> np.ndarray:
    pieces = []
    for sizes, mask in masks_by_part(space, masks):
        *starts, size = itertools.accumulate(sizes, initial=0)
        pieces.append(np.ones((rows, size), bool) if mask is True else flat_masks(mask, rows, size, starts))
    return np.concatenate(pieces, axis=1)
