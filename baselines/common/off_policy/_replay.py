"""Past transitions as named columns, with each frame stored once."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, Self

import numpy as np
import optree
from numpy.typing import DTypeLike

from baselines.common._files import Archive
from baselines.common._machine import require_memory
from baselines.common.errors import UsageError
from baselines.common.graph.engine import Tree, read_only
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces

_FAN_OUT = 32  # NumPy pays for each level and hardly for its width, so the tree is shallow
Goals = tuple[np.ndarray, np.ndarray]  # for hindsight: rows of a batch, and their new goals


class Priorities:
    """A tree of sums and minima over `size` slots. A slot of priority 0 is never drawn."""

    def __init__(self, size: int, alpha: float) -> None:
        self._alpha = alpha
        self.largest = 1.0  # of all that were ever set; a new transition starts with it
        self._sums: list[np.ndarray] = []  # each level is [groups, _FAN_OUT], from the leaves up
        while not self._sums or size > 1:
            size = -(-size // _FAN_OUT)
            self._sums.append(np.zeros((size, _FAN_OUT)))
        self._minima = [np.full_like(level, np.inf) for level in self._sums]
        self.masses = self._sums[0].reshape(-1)  # priority^α
        self._stale: list[int] = []
        self._earlier: list[tuple[np.ndarray, np.ndarray, float]] = []  # overwritten since `mark`

    def admit(self, slot: int) -> None:
        self.masses[slot] = self.largest**self._alpha
        self._stale.append(slot)

    def remove(self, slot: int) -> None:
        self.masses[slot] = 0.0
        self._stale.append(slot)

    def update(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        if self._earlier:
            self._earlier.append((slots, self.masses[slots], self.largest))
        self.masses[slots] = np.asarray(priorities, np.float64) ** self._alpha
        self.largest = max(self.largest, float(np.max(priorities)))
        self._stale += slots.tolist()

    def mark(self, slots: np.ndarray) -> list[np.ndarray]:
        """Start an undo log, and return the last one's slots. Only `slots` may come or go."""
        earlier, self._earlier = self._earlier, [(slots, self.masses[slots], self.largest)]
        return [changed for changed, _, _ in earlier]

    def roll_back(self) -> None:
        for slots, masses, largest in reversed(self._earlier):
            self.masses[slots], self.largest = masses, largest

    def assign(self, slots: np.ndarray, masses: np.ndarray) -> None:
        """Set these masses, and recompute the sums above them, which thus gather no rounding."""
        self.masses[slots] = masses
        self._minima[0].reshape(-1)[slots] = np.where(masses > 0, masses, np.inf)
        for below in range(len(self._sums) - 1):
            slots = slots // _FAN_OUT
            slots = np.unique(slots) if len(slots) > 4 * _FAN_OUT else slots
            self._sums[below + 1].reshape(-1)[slots] = self._sums[below][slots].sum(axis=1)
            self._minima[below + 1].reshape(-1)[slots] = self._minima[below][slots].min(axis=1)

    def draw(self, count: int, beta: float, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A stratified draw, and its importance weights (N·P)^−β, divided by the largest."""
        if self._stale:
            stale, self._stale = np.array(self._stale), []
            self.assign(stale, self.masses[stale])
        rows, slots = np.arange(count), np.zeros(count, np.int64)
        targets = (rows + random.random(count)) * (self._sums[-1].sum() / count)
        for level in reversed(self._sums):
            children = level[slots]
            bounds = children.cumsum(axis=1)
            # Rounding may leave a target just outside its group, where it would pick an empty slot.
            targets = np.maximum(np.minimum(targets, bounds[:, -1] * (1 - 1e-12)), 0.0)
            chosen = (bounds > targets[:, None]).argmax(axis=1)
            targets -= bounds[rows, chosen] - children[rows, chosen]
            slots = slots * _FAN_OUT + chosen
        return slots, ((self._minima[-1].min() / self.masses[slots]) ** beta).astype(np.float32)


class Batch(NamedTuple):
    """n-step transitions. The TD target of each is `rewards` + `discounts`·V(`next_inputs`)."""

    inputs: Inputs
    actions: np.ndarray  # [rows] of choices, or [rows, actions] in [−1, 1]
    rewards: np.ndarray  # [rows], Σ γᵏ r over its m ≤ n steps
    discounts: np.ndarray  # [rows], γᵐ, or 0 where the episode terminated
    next_inputs: Inputs
    weights: np.ndarray  # [rows], importance weights
    costs: np.ndarray | None = None  # [rows], like `rewards`, under cost_limit


class Column(NamedTuple):
    """What a replay keeps under one name for each step."""

    shape: tuple[int, ...]
    dtype: DTypeLike


@functools.cache
def _equal_weights(count: int) -> np.ndarray:
    return read_only(np.ones(count, np.float32))


class _StackCheck:
    """Tells whether an observation is the previous one, shifted by a frame along the last axis."""

    def __init__(self, blank: np.ndarray, stack: int) -> None:
        width = blank.shape[-1] if stack > 1 else 1
        self._shift, self._latest = width // stack, dict[int, np.ndarray]()
        # Flat arrays compare many times faster than views that leave a channel out.
        self._is_older = np.arange(blank.size - self._shift) % width < width - self._shift

    def remember(self, observation: np.ndarray, index: int) -> None:
        self._latest[index] = observation.flatten()

    def follows(self, observation: np.ndarray, index: int) -> bool:
        differs = observation.ravel()[: -self._shift] != self._latest[index][self._shift :]
        return not (differs & self._is_older).any()


class Replay:
    """A ring buffer for each environment, interleaved: `slot` is followed by `slot + num_envs`.

    A slot holds an observation and, once `stepped`, the action and reward; the following slot then
    holds the next observation. The last observation of a time-out and the newest one are in slots
    that are not stepped. Of a frame stack a slot holds the newest frame, and earlier slots the rest.
    """

    _COUNTERS: ClassVar[tuple[str, ...]] = ("_heads", "_episode_is_new", "_used")
    _used: int
    _mark: tuple[np.ndarray, Tree, Tree] | None  # slots, their rows, and the counters
    is_ready = True  # whether there is something to draw once a step has been added

    def __init__(
        self,
        spaces: Spaces,
        size: int,
        num_envs: int,
        columns: Mapping[str, Column],
        *,
        stack: int = 1,
        masks: int = 0,
        alpha: float | None = None,
        host_ranks: int = 1,
    ) -> None:
        """`masks` is the length of an action mask, or 0. With `alpha`, draws follow priorities.

        `stack` is how many frames an observation seems to stack. If one turns out not to be the
        last one shifted by a frame, the replay keeps whole observations from then on.
        """
        if size < 4 * num_envs:
            raise UsageError(f"buffer_size={size} is too small: these environments need {4 * num_envs}.")
        self._num_envs, self.capacity, self._has_masks, self._alpha = num_envs, size, masks > 0, alpha
        self._host_ranks = host_ranks
        self._columns = {**columns, "masks": Column((masks,), bool)}
        self._columns |= dict.fromkeys(("terminated", "stepped"), Column((), bool))
        self._blanks, self._structure = optree.tree_flatten(spaces.blank_observations())
        divides = len(self._blanks) == 1 and self._blanks[0].ndim and self._blanks[0].shape[-1] % stack == 0
        self._allocate(stack if divides and size >= 4 * stack * num_envs else 1)

    def __getitem__(self, name: str) -> np.ndarray:
        """A column, by slot."""
        return self._arrays[name]

    def __len__(self) -> int:
        return int(np.count_nonzero(self._stepped))

    def start(self, inputs: Inputs) -> None:
        """Begin an episode in every environment."""
        parts = optree.tree_leaves(inputs.observations)
        for index in range(self._num_envs):
            if self._episode_is_new[index]:  # nothing was done in it, so the new one takes its slots
                self._heads[index] = (self._heads[index] - self._stack * self._num_envs) % self.size
            self._write_first([part[index] for part in parts], self._mask(inputs, index), index)

    def add(self, step: Tree, dones: np.ndarray, timeouts: dict[int, Inputs], now: Inputs) -> None:
        """One step of every environment. `timeouts` has the last inputs of truncated episodes."""
        parts = optree.tree_leaves(now.observations)
        for index, done in enumerate(dones.tolist()):
            slot, cut = self._heads[index], timeouts.get(index)
            if cut is not None:
                self._write_next(optree.tree_leaves(cut.observations), cut.action_masks, index)
            write = self._write_first if done else self._write_next
            write([part[index] for part in parts], self._mask(now, index), index)
            self._keep_step(slot, step, index, done and cut is None)

    def add_episode(self, inputs: Inputs, steps: Mapping[str, np.ndarray], terminated: bool) -> None:
        """A whole episode, before `start`. `inputs` has one row more than each column."""
        index, parts = int(np.argmin(self._heads)), optree.tree_leaves(inputs.observations)
        self._write_first([part[0] for part in parts], self._mask(inputs, 0), index)
        for row in range(1, len(parts[0])):
            slot = self._heads[index]
            self._write_next([part[row] for part in parts], self._mask(inputs, row), index)
            self._keep_step(slot, steps, row - 1, terminated and row + 1 == len(parts[0]))

    def draw(self, count: int, beta: float, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Slots to learn from, and their importance weights."""
        if self.priorities is not None:
            return self.priorities.draw(count, beta, random)
        slots = None
        while slots is None or len(slots) < count:
            tried = (random.random(2 * count) * self._used).astype(np.int64)
            found = tried[self._can_be_drawn(tried)]
            slots = found if slots is None else np.concatenate([slots, found])
        return slots[:count], _equal_weights(count)

    def windows(
        self,
        slots: np.ndarray,
        weights: np.ndarray,
        steps: int,
        gamma: float,
        scaled: Callable[[np.ndarray], np.ndarray] = np.asarray,
        random: np.random.Generator | None = None,
    ) -> Batch:
        """n-step transitions, which end at a reset. `scaled` normalises the rewards."""
        goals = self._draw_goals(slots, random)
        rewards, terminated = self._outcomes(slots, goals)
        rewards, going = scaled(rewards), ~terminated
        costs = self["costs"][slots] if "costs" in self._arrays else None
        discounts, ends = np.float32(gamma) * going, (slots + self._num_envs) % self.size
        for _ in range(steps - 1):
            going &= self._stepped[ends]
            later_rewards, terminated = self._outcomes(ends, goals)
            rewards = rewards + going * discounts * scaled(later_rewards)
            costs = None if costs is None else costs + going * discounts * self["costs"][ends]
            discounts = np.where(going, np.float32(gamma) * ~terminated * discounts, discounts)
            ends = (ends + going * self._num_envs) % self.size
            going &= ~terminated
        inputs, next_inputs = self._inputs(slots, goals), self._inputs(ends, goals)
        return Batch(inputs, self["actions"][slots], rewards, discounts, next_inputs, weights, costs)

    def state(self) -> dict[str, Tree]:
        """All that a file holds besides the `rows`."""
        largest = {} if self.priorities is None else {"largest": self.priorities.largest}
        return largest | {"size": self.size, "heads": self._heads, "episode_is_new": self._episode_is_new}

    def rows(self, slots: np.ndarray | None = None) -> dict[str, Tree]:
        """The columns at these slots, or whole. They may be views, which the next step changes."""
        at = slice(self._used) if slots is None else slots[slots < self._used]
        rows = {name: array[at] for name, array in self._arrays.items()}
        rows |= {} if self.priorities is None else {"masses": self.priorities.masses[at]}
        return rows if isinstance(at, slice) else rows | {"slots": at}

    def restore(self, state: Archive) -> None:
        """Load a file of `state` and `rows`, whatever its number of environments and frames."""
        heads, (count, *frame_shape) = state["heads"].tolist(), state.shape("frames0")
        if "slots" in state:
            slots = state["slots"]
            for name, array in self._arrays.items():
                self._read_rows(state, name, rows := array[slots])
                array[slots] = rows
        else:
            slots, self._num_envs = np.arange(count), len(heads)
            size = int(state["size"]) if "size" in state else None
            self._allocate(self._blanks[0].size // math.prod(frame_shape), size)
            for name, array in self._arrays.items():
                self._read_rows(state, name, array[:count])
        self._used = max(self._used, int(slots.max(initial=-1)) + 1)
        self._heads, self._episode_is_new = heads, state["episode_is_new"].tolist()
        if self.priorities is not None:
            self.priorities.largest = float(state.get("largest", 1))
            self.priorities.assign(slots, state.get("masses", 1) * self._can_be_drawn(slots))

    def take_over(self, source: Self, sources: int, part: int, parts: int) -> None:
        """Before `start`, add one of `parts` of another replay, which cannot be used afterwards.

        This many `sources` share the capacity. If that is too small, the oldest steps are left out.
        """
        for each in (self, source) if source._stack != self._stack else ():
            each._keep_whole_observations()
        count, older = self._num_envs, self._stack - 1  # a step needs its older frames before it
        share = (self.size // count // sources - self._stack - 1) * count * parts
        joined = np.concatenate([source._newest(head, share // source._num_envs) for head in source._heads])
        bounds = np.linspace(0, len(joined), count * parts + 1).astype(int)[part * count :]
        for index, (start, end) in enumerate(itertools.pairwise(bounds[: count + 1])):
            if len(rows := joined[max(0, start - older) : end + 1]):
                slots = self._heads[index] + count * np.arange(1, len(rows) + 1)
                for name, array in self._arrays.items():
                    for piece in np.array_split(np.arange(len(rows)), len(rows) // 1000 + 1):
                        array[slots[piece]] = source[name][rows[piece]]
                self._stepped[slots[:older]] = self._stepped[slots[-1]] = False
                self._heads[index], self._used = int(slots[-1]), max(self._used, int(slots[-1]) + 1)
                self._after_take_over(slots, source)
                if self.priorities is not None:
                    self.priorities.assign(slots, self._can_be_drawn(slots))

    def mark(self, steps: int) -> None:
        """Keep what the next `steps` in each environment can overwrite, for `roll_back`."""
        self.unsaved[slice(None) if self._mark is None else self._mark[0]] = True
        reach = min(steps * (self._stack + 1) + self._stack, self.size // self._num_envs)
        ahead = np.arange(-self._stack, reach + 1)[:, None] * self._num_envs + self._heads
        slots = self._writable(ahead.ravel() % self.size)
        rows = {name: array[slots] for name, array in self._arrays.items()}
        self._mark = slots, rows, {name: copy.copy(vars(self)[name]) for name in self._COUNTERS}
        for changed in [] if self.priorities is None else self.priorities.mark(slots):
            self.unsaved[changed] = True

    def roll_back(self) -> bool:
        """Undo all since `mark`, to be saved and used no more. Returns whether it could."""
        if self._mark is None:
            return False
        slots, rows, counters = self._mark
        for name, values in rows.items():
            self._arrays[name][slots] = values
        vars(self).update(copy.deepcopy(counters))
        if self.priorities is not None:
            self.priorities.roll_back()
        return True

    def _newest(self, head: int, count: int) -> np.ndarray:
        """Up to `count` slots of one environment, oldest first, less steps that lose a frame."""
        slots = np.roll(np.arange(head % self._num_envs, self._used, self._num_envs), -(head // self._num_envs + 1))
        slots = slots[max(0, len(slots) - count, int(self._stepped[slots].argmax()) - self._stack + 1) :]
        self._stepped[slots[: self._stack - 1]] = False
        return slots

    def _after_take_over(self, slots: np.ndarray, source: Self) -> None:
        """Called with one environment's new slots, whose episodes may have been cut short."""

    def _read_rows(self, state: Archive, name: str, into: np.ndarray) -> None:
        state.read_into(name, into)

    def _keep_step(self, slot: int, columns: Mapping[str, np.ndarray], row: int, terminated: bool) -> None:
        for name, values in columns.items():
            self._arrays[name][slot] = values[row]
        self._terminated[slot] = terminated
        self._admit(slot)
        self._stepped[slot] = True  # last, so that a signal never finds half a step

    def _draw_goals(self, slots: np.ndarray, random: np.random.Generator | None) -> Goals | None:
        return None

    def _outcomes(self, slots: np.ndarray, goals: Goals | None) -> tuple[np.ndarray, np.ndarray]:
        """The rewards of these steps, and which of them terminated."""
        return self["rewards"][slots], self._terminated[slots]

    def _writable(self, slots: np.ndarray) -> np.ndarray:
        """The slots that coming steps can change, given those that they can write."""
        return slots

    def _can_be_drawn(self, slots: np.ndarray) -> np.ndarray:
        return self._stepped[slots]

    def _admit(self, slot: int) -> None:
        if self.priorities is not None:
            self.priorities.admit(slot)

    def _allocate(self, stack: int, slots: int | None = None) -> None:
        self._stack, self.size = stack, slots or (self.capacity // self._num_envs + stack) * self._num_envs
        blanks = self._blanks if stack == 1 else np.split(self._blanks[0], stack, axis=-1)[:1]
        frames = {f"frames{index}": Column(blank.shape, blank.dtype) for index, blank in enumerate(blanks)}
        columns = frames | self._columns
        row_bytes = sum(np.empty(*column).nbytes for column in columns.values()) + (0 if self._alpha is None else 17)
        self.nbytes = self.size * row_bytes
        self._arrays: dict[str, np.ndarray] = {}  # any earlier ones would count against a ulimit
        self._frames: list[np.ndarray] = []
        self._require_memory(self.nbytes)
        self._arrays = {name: np.zeros((self.size, *shape), dtype) for name, (shape, dtype) in columns.items()}
        self._frames = [self[name] for name in frames]
        self._masks, self._terminated, self._stepped = self["masks"], self["terminated"], self["stepped"]
        self.priorities = None if self._alpha is None else Priorities(self.size, self._alpha)
        self._heads = list(range(-self._num_envs, 0))  # each environment's newest slot
        self._episode_is_new = [False] * self._num_envs
        self._used = 0  # slots from here on have never been written
        self._mark, self.unsaved = None, np.ones(self.size, bool)  # slots that the files may lack
        self._stack_check = _StackCheck(self._blanks[0], stack)

    def _require_memory(self, nbytes: int) -> None:
        what = f"a replay of {self.capacity:,} transitions"
        require_memory(nbytes, what, "Lower buffer_size.", self._host_ranks)

    def _keep_whole_observations(self) -> None:
        self._require_memory(self.nbytes * self._stack)
        whole = np.zeros((self.size, *self._blanks[0].shape), self._blanks[0].dtype)
        for slots in np.array_split(np.arange(self._used), self._used // 1000 + 1):
            whole[slots] = self._inputs(slots).observations
        self._arrays["frames0"], self._frames, self._stack, self._mark = whole, [whole], 1, None

    def _mask(self, inputs: Inputs, index: int) -> np.ndarray | None:
        return inputs.action_masks[index] if self._has_masks else None

    def _write_first(self, parts: list[np.ndarray], mask: np.ndarray | None, index: int) -> None:
        # Every frame of the stack, because wrappers differ in how they pad an episode's start.
        for frame in np.split(parts[0], self._stack, axis=-1)[:-1] if self._stack > 1 else ():
            self._write([frame], None, index)
        self._write_newest(parts, mask, index)
        self._episode_is_new[index] = True

    def _write_next(self, parts: list[np.ndarray], mask: np.ndarray | None, index: int) -> None:
        if self._stack > 1 and not self._stack_check.follows(parts[0], index):
            self._keep_whole_observations()
        self._write_newest(parts, mask, index)

    def _write_newest(self, parts: list[np.ndarray], mask: np.ndarray | None, index: int) -> None:
        if self._stack > 1:
            self._stack_check.remember(parts[0], index)
        self._write([parts[0][..., -self._frames[0].shape[-1] :]] if self._stack > 1 else parts, mask, index)

    def _write(self, frames: list[np.ndarray], mask: np.ndarray | None, index: int) -> None:
        self._episode_is_new[index] = False
        slot = (self._heads[index] + self._num_envs) % self.size
        # The oldest transition needs this slot for the first frame of its stack.
        oldest = (slot + (self._stack - 1) * self._num_envs) % self.size
        if self._stepped[oldest]:
            self._stepped[oldest] = False
            if self.priorities is not None:
                self.priorities.remove(oldest)
        for store, frame in zip(self._frames, frames, strict=True):
            store[slot] = frame
        if self._has_masks:
            self._masks[slot] = True if mask is None else mask
        self._used = max(self._used, slot + 1)
        self._heads[index] = slot

    def _inputs(self, slots: np.ndarray, goals: Goals | None = None) -> Inputs:
        masks = self._masks[slots] if self._has_masks else None
        if self._stack == 1:
            observations: Tree = self._structure.unflatten([each.take(slots, 0) for each in self._frames])
            if goals is not None:
                observations["desired_goal"][goals[0]] = goals[1]
            return Inputs(observations, action_masks=masks)
        earlier = (slots - age * self._num_envs for age in range(self._stack - 1, -1, -1))
        frames = [self._frames[0].take(each, axis=0, mode="wrap") for each in earlier]
        return Inputs(np.concatenate(frames, axis=-1), action_masks=masks)
