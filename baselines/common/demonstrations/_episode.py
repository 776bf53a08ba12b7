"""A source of demonstrations, and one episode as every source gives it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from baselines.common.math_util import Tree
from baselines.common.wrappers import Info

ROWS_AT_ONCE = 1024  # of observations, which may not all fit in memory


class Source(NamedTuple):
    """Named arrays for one or more episodes at a time, and what is known of them."""

    arrays: Iterable[Any]
    env_id: str | None = None
    has_jpeg_images: bool = False


class Episode(NamedTuple):
    """L steps. An array may stay on the disk, so it is only ever indexed, by a slice or by rising row numbers."""

    observations: dict[str, Any]  # by the path of each part, such as "" or "/joints/0"; [L, …], or [L + 1, …]
    actions: np.ndarray  # [L, …], in the environment's own units
    rewards: np.ndarray | None  # [L]
    terminated: bool  # false where a time limit, or the end of the recording, cut it
    last_observation: dict[str, Any] | None = None  # [1, …], if `observations` lacks it
    action_masks: np.ndarray | None = None  # [L, actions]
    is_unclipped: bool = False  # whether the actions are a policy's samples, which may pass their bounds
    infos: Callable[[], list[Info]] = list  # reads one for each step, which only hindsight needs
    ending_is_guessed: bool = False  # whether `terminated` only says that it is shorter than the longest


def parts_by_path(tree: Tree, path: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested dicts and tuples."""
    if isinstance(tree, Mapping | tuple):
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from parts_by_path(part, f"{path}/{key}")
    else:
        yield path, tree
