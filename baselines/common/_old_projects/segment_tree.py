"""`common.segment_tree`: arrays that reduce any range in logarithmic time."""

import math
import operator
from collections.abc import Callable

from baselines.common.errors import UsageError

__all__ = ["MinSegmentTree", "SegmentTree", "SumSegmentTree"]


class SegmentTree:
    """`capacity` entries, a power of two, under an associative `operation`. They start as `neutral_element`."""

    def __init__(self, capacity: int, operation: Callable[[float, float], float], neutral_element: float) -> None:
        if capacity < 1 or int(capacity).bit_count() != 1:
            raise UsageError(f"capacity must be a power of two, not {capacity}.")
        self._capacity, self._operation, self._neutral = capacity, operation, neutral_element
        self._nodes = [neutral_element] * (2 * capacity)  # node i is above 2i and 2i + 1, and the leaves come last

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
        """The first entry at which the running sum exceeds `prefixsum`, or else the last one that is not zero."""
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
