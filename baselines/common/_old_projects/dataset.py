"""`common.dataset`: minibatches for a loop of the caller's own, shuffled by NumPy's global stream."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from baselines.common.errors import UsageError

__all__ = ["Dataset", "iterbatches"]


def _common_length(arrays: Iterable[np.ndarray]) -> int:
    lengths = [len(array) for array in arrays]
    if len(set(lengths)) != 1:
        raise UsageError(f"The arrays must have the same number of rows, not {lengths}.")
    return lengths[0]


class Dataset:
    """Named arrays with the same rows. `deterministic` keeps their order; without `shuffle` they are mixed once."""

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
    """One pass over the same rows of several arrays, in `num_batches` even parts or in parts of `batch_size`."""
    if bool(num_batches) == bool(batch_size):
        raise UsageError("Give one of num_batches and batch_size.")
    columns = [np.asarray(array) for array in arrays]
    count = _common_length(columns)
    order = np.random.permutation(count) if shuffle else np.arange(count)
    for rows in np.array_split(order, range(batch_size, count, batch_size) if batch_size else num_batches or 1):
        if include_final_partial_batch or len(rows) >= (batch_size or 0):
            yield tuple(column[rows] for column in columns)
