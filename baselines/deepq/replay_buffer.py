"""The original's buffers, for scripts with loops of their own. They hold any objects."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from baselines.common.errors import UsageError
from baselines.common.off_policy import Priorities


class ReplayBuffer:
    """The original's ring of transitions, for loops of your own."""

    def __init__(self, size: int) -> None:
        self._storage: list[tuple[Any, ...]] = []
        self._maxsize, self._next_idx = int(size), 0

    def __len__(self) -> int:
        return len(self._storage)

    def add(self, obs_t: Any, action: Any, reward: Any, obs_tp1: Any, done: Any) -> None:
        """Store a transition, in place of the oldest once the ring is full."""
        self._storage[self._next_idx : self._next_idx + 1] = [(obs_t, action, reward, obs_tp1, done)]
        self._next_idx = (self._next_idx + 1) % self._maxsize

    def sample(self, batch_size: int) -> tuple[np.ndarray, ...]:
        """Observations, actions, rewards, next observations and dones."""
        return self._encode_sample(self._generator().integers(len(self), size=batch_size).tolist())

    def _generator(self) -> np.random.Generator:
        if not self._storage:
            raise UsageError("The buffer is empty. Add transitions before sampling.")
        return np.random.default_rng(random.getrandbits(64))  # so that set_global_seeds repeats the draws

    def _encode_sample(self, idxes: Sequence[int]) -> tuple[np.ndarray, ...]:
        columns = zip(*(self._storage[index] for index in idxes), strict=True)
        return tuple(np.array([np.asarray(item) for item in column]) for column in columns)


class PrioritizedReplayBuffer(ReplayBuffer):
    """The original's ring that draws in proportion to priority^α."""

    def __init__(self, size: int, alpha: float) -> None:
        super().__init__(size)
        self._priorities = Priorities(self._maxsize, alpha)

    def add(self, *arguments: Any, **named: Any) -> None:
        """Store a transition, with the largest priority so far."""
        self._priorities.admit(self._next_idx)
        super().add(*arguments, **named)

    def sample(self, batch_size: int, beta: float) -> tuple[Any, ...]:  # type: ignore[override]
        """As for `ReplayBuffer`, followed by importance weights and the indices."""
        slots, weights = self._priorities.draw(batch_size, beta, self._generator())
        return *self._encode_sample(slots.tolist()), weights, slots.tolist()

    def update_priorities(self, idxes: Sequence[int], priorities: Sequence[float]) -> None:
        """Set the priorities of the transitions whose indices `sample` gave."""
        slots, values = np.asarray(idxes), np.asarray(priorities, np.float64)
        are_slots, positive = (slots >= 0) & (slots < len(self)), (values > 0) & (values < np.inf)
        if slots.shape != values.shape or not np.all(are_slots & positive):
            raise UsageError("update_priorities takes indices from sample, and a finite priority above 0 for each.")
        self._priorities.update(slots, values)
