"""Independent, repeatable random streams. The global ones are seeded only for environments that draw from them."""

import contextlib
import pickle
import random
import zlib
from collections.abc import Iterator

import numpy as np

SEEDS_PER_RANK = 10_000  # the original's spacing of environment seeds


def generator(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """The generator for one purpose and position, such as a rank. Any other gives independent numbers."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *position)))


def seed_global_streams(seed: int) -> None:
    """Seed `random` and `np.random`: in a worker, or inside `global_streams_kept`."""
    random.seed(int(seed))
    np.random.seed(seed % 2**32)


def global_states() -> object:
    """A value that changes whenever either of them is drawn from."""
    return random.getstate(), pickle.dumps(np.random.get_state(legacy=False))


@contextlib.contextmanager
def global_streams_kept() -> Iterator[None]:
    """Put Python's and NumPy's global random streams back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class RandomStream:
    """A fresh generator for each update.

    Its whole state is a count that is the same on all ranks, so rank 0 can checkpoint it for any number of them.
    """

    def __init__(self, seed: int, purpose: str, rank: int) -> None:
        self._key = seed, purpose, rank
        self._count = 0

    def next(self) -> np.random.Generator:
        self._count += 1
        return generator(*self._key, self._count)

    def state(self) -> int:
        return self._count

    def restore(self, state: int) -> None:
        self._count = state
