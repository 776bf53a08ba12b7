"""The observation and action spaces of a model, and conversions to and from its arrays."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import optree
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from baselines.common._action_parts import choice_sizes, joined_by_kind, joined_masks, leaves_of, masks_by_part, nested
from baselines.common._validation import EnvironmentOutputError, categories, flat_masks
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree, all_finite, is_tensor, library_of
from baselines.common.wrappers import AnySpace, Observation, as_gymnasium_space

__all__ = ["Spaces"]

_SIMPLE_SPACES = (Box, Discrete, MultiDiscrete, MultiBinary)
_SIMPLE_NAMES = "Box, Discrete, MultiDiscrete or MultiBinary"


def is_image(space: Space) -> bool:
    """Whether a space holds pixels: a Box of three axes, or of two if they are bytes."""
    return isinstance(space, Box) and (len(space.shape) == 3 or (len(space.shape) == 2 and space.dtype == np.uint8))


def is_stack(space: Space) -> bool:
    """Whether a space is a Box of four axes, as FrameStackObservation makes of images."""
    return isinstance(space, Box) and len(space.shape) == 4


def is_channel_first(space: Space) -> bool:
    """Whether a space holds images shaped [C, H, W]."""
    shape = space.shape or ()
    return is_image(space) and len(shape) == 3 and shape[0] < min(shape[1:]) and shape[2] > 4


def has_range(space: Box) -> np.ndarray:
    """Which entries lie between two distinct bounds. A huge number counts as infinity."""
    width = space.high.astype(np.float64) - space.low
    return (width > 0) & (width < 1e30)


def has_no_scale(space: Box) -> bool:
    """Whether any entry is unbounded, or has a huge number for a bound."""
    return not np.all(has_range(space) | (space.low == space.high))


def center_and_radius(space: Box) -> tuple[np.ndarray, np.ndarray]:
    """The map from [−1, 1] to the bounds. An entry without a finite range keeps its units."""
    bounded = has_range(space)
    low, high = np.where(bounded, np.float64(space.low), -1.0), np.where(bounded, np.float64(space.high), 1.0)
    return np.asarray((high + low) / 2, np.float32), np.asarray((high - low) / 2, np.float32)


def _parts(space: Space) -> Tree:
    if isinstance(space, Dict):
        return {key: _parts(space[key]) for key in sorted(space.spaces)}
    if isinstance(space, Tuple):
        return tuple(_parts(part) for part in space.spaces)
    if not isinstance(space, _SIMPLE_SPACES):
        raise UsageError(f"Observations of {space} are not supported. Wrap them as {_SIMPLE_NAMES}.")
    return space


def model_dtype(space: Space) -> type:
    """The type in which a model takes one part of an observation."""
    if isinstance(space, Discrete | MultiDiscrete):
        return np.int64
    return np.uint8 if space.dtype == np.uint8 else np.float32


def _converter(parts: Tree) -> Callable[[Observation], Tree]:
    if isinstance(parts, dict):
        by_key = {key: _converter(part) for key, part in parts.items()}
        return lambda value: {key: convert(value[key]) for key, convert in by_key.items()}
    if isinstance(parts, tuple):
        in_order = [_converter(part) for part in parts]
        return lambda value: tuple(convert(item) for convert, item in zip(in_order, value, strict=True))
    return functools.partial(np.asarray, dtype=model_dtype(parts))


@dataclasses.dataclass
class Spaces:
    """A model's view of an environment.

    Inside a model, observations are trees of uint8, int64 or float32 arrays. Actions are flat
    rows, unclipped, and discrete ones count from zero. The row of a Dict or Tuple holds its
    choices, then its Boxes, then its bits, and `action_columns` says where each leaf lies.
    """

    observation: Space
    action: Space
    folds_stacks: bool = dataclasses.field(default=False, compare=False, repr=False)  # for a convolutional network
    flattens_images: bool = dataclasses.field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        self.observation, self.action = as_gymnasium_space(self.observation), as_gymnasium_space(self.action)
        self.agents = _agents(self.observation, self.action)  # each one's spaces, for a TeamEnv
        self._lay_out_actions()
        self.observation_parts: Tree = _parts(self.observation)  # nested like an observation
        self._accessors, self._leaves, _ = optree.tree_flatten_with_accessor(self.observation_parts)
        if not self._leaves:
            raise UsageError(f"Observations of {self.observation} are not supported. Give them at least one part.")
        has_key = isinstance(self.observation, Dict) and "action_mask" in self.observation.spaces
        self.holds_masks = has_key and self.mask_size > 0
        start = self.action.start if isinstance(self.action, Discrete | MultiDiscrete) else 0
        self._first_action = start if np.any(start) else None
        self._action_shape = (-1, *(self.action.shape or ()))
        # They are shaped like a batch of one, to spare NumPy a broadcast.
        self._bounds = (self.action.low[None], self.action.high[None]) if isinstance(self.action, Box) else None
        is_float = isinstance(self.observation, Box) and model_dtype(self.observation) is np.float32
        self._vector_shape = self.observation.shape if is_float else None
        self.as_arrays = _converter(self.observation_parts)  # checks nothing

    def _lay_out_actions(self) -> None:
        leaves = self.action_leaves = leaves_of(self.action)
        ends = list(itertools.accumulate((math.prod(leaf.shape) for leaf in leaves.values()), initial=0))
        self.action_columns, self.action_size = dict(zip(leaves, map(slice, ends, ends[1:]), strict=True)), ends[-1]
        # Each leaf of a Dict or Tuple is converted as it would be alone.
        self.action_parts = {path: Spaces(Discrete(1), leaf) for path, leaf in leaves.items() if path}
        self.action_kinds = joined_by_kind(self.action)
        self.action_box: Any = next((kind for kind in self.action_kinds if isinstance(kind, Box)), None)
        self.is_continuous = all(isinstance(kind, Box) for kind in self.action_kinds)
        *self.choice_starts, self.mask_size = itertools.accumulate(choice_sizes(self.action), initial=0)
        are_choices = all(isinstance(kind, Discrete | MultiDiscrete) for kind in self.action_kinds)
        self._row_dtype = np.int64 if are_choices else np.float32

    def narrowed_to(self, action: Space) -> "Spaces":
        """With these actions, which must all be among its own."""

        def lies_within(narrow: Any, wide: Any) -> bool:
            (low, high), (lowest, highest) = (categories(each) or (each.low, each.high) for each in (narrow, wide))
            is_alike = narrow.shape == wide.shape and (isinstance(wide, Box) or not isinstance(narrow, Box))
            return bool(is_alike and np.all(lowest <= low) and np.all(high <= highest))

        leaves, own = leaves_of(action), self.action_leaves
        if leaves.keys() != own.keys() or not all(lies_within(leaves[path], own[path]) for path in own):
            raise UsageError(
                f"The model took the actions {action} from its data, and they do not lie within the environment's "
                f"{self.action}. Give the environment to the run that learns from the data."
            )
        return Spaces(self.observation, action)

    def reads_as_image(self, part: Space) -> bool:
        """Whether a model takes this part of an observation for pixels."""
        return (is_image(part) and not self.flattens_images) or (self.folds_stacks and is_stack(part))

    def blank_observations(self, *leading: int) -> Tree:
        """Observations of zeros, with these leading axes."""
        return optree.tree_map(lambda part: np.zeros(leading + part.shape, model_dtype(part)), self.observation_parts)

    def masks_in(self, observations: Tree) -> Tree:
        """The "action_mask" of Dict observations, arrays or tensors, as booleans [N, actions]."""
        if not self.holds_masks:
            return None
        parts, structure = optree.tree_flatten(observations["action_mask"])
        spaces = optree.tree_leaves(self.observation_parts["action_mask"])
        xp, sizes = library_of(*parts), (math.prod(space.shape) for space in spaces)
        rows = [xp.reshape(xp.asarray(part, np.float32), (-1, size)) for part, size in zip(parts, sizes, strict=True)]
        if self.action_parts:
            one, by_part = xp.ones_like(rows[0][:, :1]), masks_by_part(self.action, structure.unflatten(rows))
            filled: Tree = [[one] * sum(sizes) if own is True else own for sizes, own in by_part]
            rows = optree.tree_leaves(filled)
        return xp.concatenate(rows, axis=1) > 0

    def flat_masks(self, masks: Tree, rows: int) -> np.ndarray:
        """Action masks as booleans, shaped [rows, mask_size]: the options of each choice in turn."""
        if not self.mask_size:
            raise UsageError("Action masks need Discrete or MultiDiscrete actions. Set action_masks=False.")
        if self.action_parts:
            return joined_masks(self.action, masks, rows)
        return flat_masks(masks, rows, self.mask_size, self.choice_starts)

    def checked_masks(self, masks: Tree, rows: int) -> np.ndarray:
        """`flat_masks` in which every choice must allow an action."""
        masks = self.flat_masks(masks, rows)
        allowed = np.logical_or.reduceat(masks, self.choice_starts, axis=1)
        if not allowed.all():
            index = int(np.argwhere(~allowed)[0, 0])
            raise EnvironmentOutputError("The action mask of", "allows no action", "Allow one.", index)
        return masks

    def as_batch(self, observation: Observation) -> tuple[Tree, bool]:
        """Check one observation or a batch. Return a batch, and whether it was a single one."""
        is_one_vector = type(observation) is np.ndarray and observation.shape == self._vector_shape
        if is_one_vector and observation.dtype.kind == "f" and all_finite(row := self.as_arrays(observation)):
            return row[None], True  # the usual case, which needs none of the slower checks below
        try:
            arrays, structure = optree.tree_flatten(self.as_arrays(observation))
        except (KeyError, IndexError, OverflowError, TypeError, ValueError) as error:
            raise UsageError(f"The observation does not have the form of {self.observation}: {error!r}") from error
        leading = arrays[0].shape[: max(0, arrays[0].ndim - len(self._leaves[0].shape))][:1]
        for array, part, take in zip(arrays, self._leaves, self._accessors, strict=True):
            if array.shape != leading + part.shape:
                raise UsageError(f"An observation has shape {array.shape}; expected {part.shape}, or a batch of those.")
            _check_values(array, part, take(observation))
        return structure.unflatten([array if leading else array[None] for array in arrays]), not leading

    def shaped_actions(self, actions: np.ndarray) -> Tree:
        """A batch of the policy's actions, shaped and numbered like the space but not clipped."""
        if self.action_parts:
            return self._taken_apart(Spaces.shaped_actions, actions)
        shape = self._action_shape
        actions = actions.reshape(shape) if type(actions) is np.ndarray else library_of(actions).reshape(actions, shape)
        return actions if self._first_action is None else actions + self._first_action

    def flat_actions(self, actions: Tree) -> np.ndarray:
        """The inverse of `shaped_actions`."""
        if self.action_parts:
            return self._put_together(Spaces.flat_actions, actions)
        if isinstance(self.action, Discrete | MultiDiscrete):
            actions = np.asarray(actions, np.int64) - self.action.start
            return actions if isinstance(self.action, Discrete) else actions.reshape(-1, self.action_size)
        return np.asarray(actions, np.float32).reshape(-1, self.action_size)

    def checked_actions(self, actions: Tree, slack: float) -> np.ndarray:
        """`flat_actions` for a user's actions. A Box's may pass its bounds by `slack` radii."""
        if self.action_parts:
            return self._put_together(functools.partial(Spaces.checked_actions, slack=slack), actions)
        space, shape, given = self.action, self.action.shape or (), np.array(actions, np.float64)
        if given.shape[1:] != shape and not math.prod(shape) == given[0].size == 1:
            raise UsageError(f"An action has the shape {given.shape[1:]}, and not {shape}.")
        given = given.reshape(-1, *shape)
        if isinstance(space, Box):
            valid, limit = np.clip(given, space.low, space.high), slack * center_and_radius(space)[1]
        else:
            valid, limit = np.clip(np.rint(given), *categories(space) or ()), np.zeros(())
        if (outside := ~np.isfinite(given)).any() or (outside := np.abs(given - valid) > limit).any():
            raise UsageError(f"An action holds {given[outside][0]:g}, which lies outside the space.")
        return self.flat_actions(valid)

    def valid_actions(self, actions: Tree) -> Tree:
        """A batch of the policy's actions, as members of the action space."""
        if self.agents:
            return {agent: spaces.valid_actions(actions[agent]) for agent, spaces in self.agents.items()}
        if self.action_parts:
            return self._taken_apart(Spaces.valid_actions, actions)
        dtype: Any = self.action.dtype
        actions = self.shaped_actions(actions)
        if type(actions) is not np.ndarray and is_tensor(actions):
            xp = library_of(actions)
            if self._bounds:
                actions = xp.asarray(actions if dtype.kind == "f" else xp.rint(actions), np.float64)
                actions = xp.clip(actions, *np.array(self._bounds, np.float64))
            return xp.asarray(actions, dtype)
        if self._bounds:  # apart from tensors, since this runs at every step
            actions = actions if dtype.kind == "f" else np.rint(actions)
            low, high = self._bounds
            return np.minimum(np.maximum(actions, low), high).astype(dtype, copy=False)
        return actions.astype(dtype)  # a copy, since an environment may change its action

    def _taken_apart(self, convert: Callable[..., Tree], rows: np.ndarray) -> Tree:
        cast, columns = library_of(rows).asarray, self.action_columns
        parts = {at: convert(own, cast(rows[:, columns[at]], own._row_dtype)) for at, own in self.action_parts.items()}
        return nested(self.action, parts)

    def _put_together(self, convert: Callable[..., np.ndarray], actions: Tree) -> np.ndarray:
        parts = [convert(own, functools.reduce(operator.getitem, at, actions)) for at, own in self.action_parts.items()]
        return np.column_stack(parts).astype(self._row_dtype)


def _agents(observation: Space, action: Space) -> dict[str, Spaces]:
    if not (isinstance(observation, Dict) and isinstance(action, Dict) and observation.keys() == action.keys()):
        return {}
    parts: dict[str, AnySpace] = observation.spaces
    if not all(isinstance(part, Dict) and {"observation", "present"} <= part.keys() for part in parts.values()):
        return {}
    return {agent: Spaces(part["observation"], action[agent]) for agent, part in parts.items()}


def _check_values(array: np.ndarray, part: Space, given: Observation) -> None:
    if array.dtype == np.float32:
        if not np.isfinite(array).all():
            raise UsageError("The observation holds a NaN or an infinity.")
    elif given is not array and not np.array_equal(array, given):
        raise UsageError(f"The observation's values do not fit {part}. Pass it unscaled.")
    elif (limits := categories(part)) and (np.any(array < limits[0]) or np.any(array > limits[1])):
        raise UsageError(f"The observation lies outside {part}.")
