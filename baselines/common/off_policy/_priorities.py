"""Drawing slots in proportion to their priorities (Schaul et al. 2016)."""

import numpy as np

_FAN_OUT = 32  # NumPy pays for each level and hardly for its width, so the tree is wide and shallow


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
        self._earlier: list[tuple[np.ndarray, np.ndarray, float]] = []  # what has been overwritten since `mark`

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
        """Start a record for `roll_back`, and return the slots of the last. Only these may be admitted or removed."""
        earlier, self._earlier = self._earlier, [(slots, self.masses[slots], self.largest)]
        return [changed for changed, _, _ in earlier]

    def roll_back(self) -> None:
        for slots, masses, largest in reversed(self._earlier):
            self.masses[slots], self.largest = masses, largest

    def assign(self, slots: np.ndarray, masses: np.ndarray) -> None:
        """Set these masses, and recompute all above them. Sums are never adjusted, so they gather no rounding."""
        self.masses[slots] = masses
        self._minima[0].reshape(-1)[slots] = np.where(masses > 0, masses, np.inf)
        for below in range(len(self._sums) - 1):
            slots = slots // _FAN_OUT
            slots = np.unique(slots) if len(slots) > 4 * _FAN_OUT else slots
            self._sums[below + 1].reshape(-1)[slots] = self._sums[below][slots].sum(axis=1)
            self._minima[below + 1].reshape(-1)[slots] = self._minima[below][slots].min(axis=1)

    def draw(self, count: int, beta: float, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A stratified draw, and its importance weights (N·P)^−β divided by the largest that any slot has."""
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
