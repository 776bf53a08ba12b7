"""The original's helpers for a training loop of the caller's own."""

import abc
import contextlib
import contextvars
import math
import operator
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike

from baselines.common.errors import UsageError
from baselines.common.graph import holding
from baselines.common.math_util import discounted_sums
from baselines.common.runners import as_rows
from baselines.common.settings.formulas import ANNEALING, annealing
from baselines.common.wrappers import (
    ClipRewardEnv,
    Environment,
    FrameSkip,
    FrameStack,
    Reset,
    RewardScaler,  # noqa: F401 (which `retro_wrappers` had)
    RewardWrapper,
    ScaledFloatFrame,
    Step,
    TimeLimit,
    WarpFrame,
    Wrapper,
    of_the_same_kind,
    offering_old_api,
)

_COLORS = ("gray", "red", "green", "yellow", "blue", "magenta", "cyan", "white", "crimson")
_FOREGROUND, _BACKGROUND = 30, 40  # ANSI's codes for the first of those
_depth = contextvars.ContextVar("depth", default=0)
_GENESIS_BUTTONS = ("B", "A", "MODE", "START", "UP", "DOWN", "LEFT", "RIGHT", "C", "Y", "X", "Z")
_SONIC_MOVES = ("LEFT", "RIGHT", "LEFT DOWN", "RIGHT DOWN", "DOWN", "DOWN B", "B")

sf01 = as_rows


def fmt_item(x: object, l: int) -> str:  # noqa: E741
    """A value, right-aligned in `l` columns. A float has five decimals, or an exponent."""
    value = x.item() if isinstance(x, np.ndarray | np.generic) else x
    if isinstance(value, float):
        value = format(value, "7.2e" if 0 < abs(value) < 1e-4 or abs(value) > 1e4 else "7.5f")
    return str(value).rjust(l)


def fmt_row(width: int, row: Iterable[object], header: bool = False) -> str:
    """Values between bars. A `header` is underlined."""
    line = " | ".join(fmt_item(value, width) for value in row)
    return f"{line}\n{'-' * len(line)}" if header else line


def colorize(string: str, color: str = "green", bold: bool = False, highlight: bool = False) -> str:
    """Text in a colour, or with `highlight` on it."""
    code = (_BACKGROUND if highlight else _FOREGROUND) + _COLORS.index(color)
    return f"\x1b[{code}{';1' if bold else ''}m{string}\x1b[0m"


@contextlib.contextmanager
def timed(msg: str) -> Iterator[None]:
    """Print `msg` before the block and its seconds after it, indented inside another such block."""
    indent, start = "\t" * _depth.get(), time.perf_counter()
    print(colorize(indent + msg, "magenta"))
    with holding(_depth, _depth.get() + 1):
        yield
    print(colorize(f"{indent}took {time.perf_counter() - start:.3f} seconds", "magenta"))


def _common_length(arrays: Iterable[np.ndarray]) -> int:
    lengths = [len(array) for array in arrays]
    if len(set(lengths)) != 1:
        raise UsageError(f"The arrays must have the same number of rows, not {lengths}.")
    return lengths[0]


class Dataset:
    """Named arrays of rows. `deterministic` keeps their order; `shuffle` mixes them each pass."""

    def __init__(self, data_map: Mapping[str, np.ndarray], deterministic: bool = False, shuffle: bool = True) -> None:
        self.data_map, self.deterministic, self.enable_shuffle = dict(data_map), deterministic, shuffle
        self.n = _common_length(self.data_map.values())
        self.shuffle()

    def shuffle(self) -> None:
        """Start again from the first row, in a new order."""
        self._position = 0
        if not self.deterministic:
            self.data_map = self._rows(np.random.permutation(self.n))

    def next_batch(self, batch_size: int) -> dict[str, np.ndarray]:
        """The next rows. The last batch of a pass may be short."""
        if self._position >= self.n:
            self._start_a_pass()
        self._position += batch_size
        return self._rows(slice(self._position - batch_size, self._position))

    def iterate_once(self, batch_size: int) -> Iterator[dict[str, np.ndarray]]:
        """One pass, in whole batches."""
        self._start_a_pass()
        for _ in range(self.n // batch_size):
            yield self.next_batch(batch_size)
        self._position = 0

    def subset(self, num_elements: int, deterministic: bool = True) -> "Dataset":
        """The first rows, in their present order."""
        return Dataset(self._rows(slice(num_elements)), deterministic)

    def _start_a_pass(self) -> None:
        self._position = 0
        if self.enable_shuffle:
            self.shuffle()

    def _rows(self, rows: slice | np.ndarray) -> dict[str, np.ndarray]:
        return {name: array[rows] for name, array in self.data_map.items()}


def iterbatches(
    arrays: Iterable[ArrayLike],
    *,
    num_batches: int | None = None,
    batch_size: int | None = None,
    shuffle: bool = True,
    include_final_partial_batch: bool = True,
) -> Iterator[tuple[np.ndarray, ...]]:
    """One pass over the rows of several arrays, in `num_batches` parts or by `batch_size`."""
    if bool(num_batches) == bool(batch_size):
        raise UsageError("Give one of num_batches and batch_size.")
    columns = [np.asarray(array) for array in arrays]
    count = _common_length(columns)
    order = np.random.permutation(count) if shuffle else np.arange(count)
    for rows in np.array_split(order, range(batch_size, count, batch_size) if batch_size else num_batches or 1):
        if include_final_partial_batch or len(rows) >= (batch_size or 0):
            yield tuple(column[rows] for column in columns)


class SegmentTree:
    """`capacity` entries, a power of two, under an associative `operation`."""

    def __init__(self, capacity: int, operation: Callable[[float, float], float], neutral_element: float) -> None:
        if capacity < 1 or int(capacity).bit_count() != 1:
            raise UsageError(f"capacity must be a power of two, not {capacity}.")
        self._capacity, self._operation, self._neutral = capacity, operation, neutral_element
        self._nodes = [neutral_element] * (2 * capacity)  # node i has the children 2i and 2i + 1

    def reduce(self, start: int = 0, end: int | None = None) -> float:
        """The operation over the entries of the slice [start:end], in order."""
        first, last, _ = slice(start, end).indices(self._capacity)
        first, last, left, right = first + self._capacity, last + self._capacity, self._neutral, self._neutral
        while first < last:
            if first % 2:
                left = self._operation(left, self._nodes[first])
            if last % 2:
                right = self._operation(self._nodes[last - 1], right)
            first, last = (first + 1) // 2, last // 2
        return self._operation(left, right)

    def __getitem__(self, idx: int) -> float:
        return self._nodes[self._leaf(idx)]

    def __setitem__(self, idx: int, val: float) -> None:
        self._nodes[node := self._leaf(idx)] = val
        while node := node // 2:
            self._nodes[node] = self._operation(self._nodes[2 * node], self._nodes[2 * node + 1])

    def _leaf(self, index: int) -> int:
        if not 0 <= index < self._capacity:
            raise IndexError(f"{index} is outside a tree of {self._capacity} entries.")
        return self._capacity + index


class SumSegmentTree(SegmentTree):
    """For drawing entries in proportion to their values."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity, operator.add, 0.0)

    def sum(self, start: int = 0, end: int | None = None) -> float:
        """The sum of the slice [start:end]."""
        return self.reduce(start, end)

    def find_prefixsum_idx(self, prefixsum: float) -> int:
        """The first entry whose running sum exceeds `prefixsum`, or else the last nonzero one."""
        node = 1
        while node < self._capacity:
            node *= 2
            if self._nodes[node] <= prefixsum and self._nodes[node + 1] > 0:
                node, prefixsum = node + 1, prefixsum - self._nodes[node]
        return node - self._capacity


class MinSegmentTree(SegmentTree):
    """For the smallest entry."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity, min, math.inf)

    def min(self, start: int = 0, end: int | None = None) -> float:
        """The minimum of the slice [start:end]."""
        return self.reduce(start, end)


class AbstractEnvRunner(abc.ABC):
    """Resets `env`, and keeps what a rollout carries from one call of `run` to the next."""

    def __init__(self, *, env: Any, model: Any, nsteps: int) -> None:
        self.env, self.model, self.nsteps = env, model, nsteps
        self.nenv = getattr(env, "num_envs", 1)
        space = env.observation_space
        self.batch_ob_shape = (self.nenv * nsteps, *space.shape)
        self.obs = np.array(env.reset(), space.dtype).reshape(self.nenv, *space.shape)
        self.states = model.initial_state
        self.dones = [False] * self.nenv

    @abc.abstractmethod
    def run(self) -> Any:
        """Collect `nsteps` in each environment."""


class Scheduler:
    """`v`, constant or falling to zero over `nvalues` steps."""

    def __init__(self, v: float, nvalues: float, schedule: str) -> None:
        if schedule not in ANNEALING:
            raise UsageError(f"schedule is {' or '.join(ANNEALING)}, not {schedule!r}.")
        self.v, self.nvalues, self.schedule, self.n = v, nvalues, schedule, 0

    def value(self) -> float:
        """The present value. Each call counts one step."""
        self.n += 1
        return self.value_steps(self.n - 1)

    def value_steps(self, steps: float) -> float:
        return self.v * annealing(self.schedule, 1 - steps / self.nvalues)


def discount_with_dones(rewards: Sequence[float], dones: Sequence[bool], gamma: float) -> list[float]:
    """The discounted return from each step to the end of its episode."""
    return list(discounted_sums(np.asarray(rewards), gamma * (1 - np.asarray(dones, float))))


def safemean(xs: Sequence[float]) -> float:
    """The mean, or NaN of nothing."""
    return float(np.mean(xs)) if len(xs) else float("nan")


def constfn(val: float) -> Callable[[float], float]:
    """A schedule that is always `val`."""
    return lambda remaining: val


def make_path(f: str | os.PathLike[str]) -> None:
    """Make a folder and those above it, unless they exist."""
    Path(f).mkdir(parents=True, exist_ok=True)


class StochasticFrameSkip(FrameSkip):
    """Repeats each action `n` times. With chance `stickprob`, its first frame has the old one."""

    def __init__(self, env: Environment, n: int, stickprob: float) -> None:
        super().__init__(env, n)
        self.n, self.stickprob = n, stickprob
        self._random = np.random.default_rng()
        self._held: object = None
        self._sticks = False

    def seed(self, seed: int | None = None) -> None:
        """Seed the sticking, and the game too if it has gym's `seed`."""
        self._random = np.random.default_rng(seed)
        with contextlib.suppress(AttributeError):
            self.__getattr__("seed")(seed)

    def _reset(self, **options: Any) -> Reset:
        if options.get("seed") is not None:
            self._random = np.random.default_rng(options["seed"])
        self._held = None
        return super()._reset(**options)

    def _step(self, action: object) -> Step:
        self._sticks = self._held is not None and self._random.random() < self.stickprob
        return super()._step(action)

    def _checked_step(self, action: object) -> Step:
        self._held, self._sticks = self._held if self._sticks else action, False
        return super()._checked_step(self._held)


class SonicDiscretizer(Wrapper):
    """Offers the seven sets of buttons that matter in Sonic the Hedgehog."""

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self._presses = [np.isin(_GENESIS_BUTTONS, move.split()) for move in _SONIC_MOVES]
        self.action_space = of_the_same_kind(Discrete(len(_SONIC_MOVES)), env.action_space)

    def action(self, a: int) -> np.ndarray:
        """Which buttons this action presses."""
        return self._presses[a].copy()

    def _step(self, action: Any) -> Step:
        return super()._step(self.action(action))


class AllowBacktracking(RewardWrapper):
    """Rewards only gains in an episode's best running total, so that going back costs nothing."""

    _total = _best = 0.0

    def reward(self, reward: float) -> float:
        self._total += reward
        earlier, self._best = self._best, max(self._best, self._total)
        return self._best - earlier

    def _reset(self, **options: object) -> Reset:
        self._total = self._best = 0.0
        return super()._reset(**options)


def make_retro(*, game: str, state: object = None, max_episode_steps: int | None = 4500, **kwargs: object) -> Wrapper:
    """`stable_retro.make`, with four frames a step, sticky actions and a time limit."""
    try:
        import stable_retro
    except ImportError as error:
        raise UsageError("Retro games need an extra. Run: pip install 'baselines[retro]'") from error
    options = {"render_mode": "rgb_array", **kwargs}  # left alone, it opens a window
    env: Wrapper = StochasticFrameSkip(stable_retro.make(game, state or stable_retro.State.DEFAULT, **options), 4, 0.25)
    return offering_old_api(env if max_episode_steps is None else TimeLimit(env, max_episode_steps))


def wrap_deepmind_retro(env: Environment, scale: bool = True, frame_stack: int = 4) -> Wrapper:
    """Grey frames of 84×84 and clipped rewards, then a stack, and with `scale` floats in [0, 1]."""
    wrapped: Wrapper = ClipRewardEnv(WarpFrame(env))
    if frame_stack > 1:
        wrapped = FrameStack(wrapped, frame_stack)
    return ScaledFloatFrame(wrapped) if scale else wrapped


class CnnPolicy:
    """TRPO's small convolutional networks, one for the policy and one for the value."""

    recurrent = False
    network = "cnn_small"

    def __init__(self, name: str, ob_space: object, ac_space: object) -> None:
        self.settings = {"normalize_observations": False}
