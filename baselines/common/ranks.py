"""The processes that train together. MPI starts only where a launcher or the caller asks for it."""

import contextlib
import functools
import socket
import sys
import time
import traceback
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import optree

from baselines.common._machine import (
    cpu_quota,
    launch_advice,
    launcher_rank,
    may_have_peers,
    prepare_for_mpi,
    require_all_ranks,
    usable_cores,
)
from baselines.common._signals import (
    FAILURE_ELSEWHERE,
    Interrupted,
    deferring,
    interrupt_from_another_rank,
    is_out_of_patience,
    preferring_signals,
)
from baselines.common.errors import RunError, UsageError, exit_code
from baselines.common.math_util import Moments, weighted_moments

__all__ = ["Ranks"]

T = TypeVar("T")
Communicator: TypeAlias = Any  # mpi4py's, or None. Importing its type would start MPI

_ONE = np.ones(1, np.float32)
_SPIN_SECONDS = 3e-4
_NAP_SECONDS = 2e-4
_SECONDS_FOR_ALL_TO_FAIL = 8.0
_SECONDS_FOR_OTHERS_TO_SAVE = 15.0


def checksum(array: np.ndarray) -> int:
    """The CRC-32 of an array's bytes. Checkpoints hold these numbers, so the method must not change."""
    return zlib.crc32(array.tobytes())


class Host(NamedTuple):
    """This rank's share of its machine."""

    local_rank: int
    ranks: int  # on this machine
    cores: int


def _world_communicator() -> Communicator:
    """COMM_WORLD, or None for a process on its own."""
    if "mpi4py.MPI" not in sys.modules:
        if not may_have_peers():
            return None
        prepare_for_mpi()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UsageError(f"Rank {launcher_rank()} cannot load MPI: {error}\n{launch_advice()}") from error
    require_all_ranks(MPI.COMM_WORLD.Get_size())
    return MPI.COMM_WORLD


def _wait(request: Any, gives_up: Callable[[float], bool] | None = None) -> bool:
    """Wait without holding a core, since blocking MPI calls spin. `gives_up` gets the seconds waited so far."""
    start = time.perf_counter()
    while not request.Test():
        waited = time.perf_counter() - start
        if gives_up and gives_up(waited):
            return False
        if waited > _SPIN_SECONDS:
            time.sleep(_NAP_SECONDS)
    return True


class Ranks:
    """Collective operations over a communicator; `Ranks()` is one process on its own.

    Every rank must make the same calls in the same order. `weight` scales this rank's samples in every mean.
    """

    def __init__(self, comm: Communicator = None, weight: float = 1.0) -> None:
        self.comm, self.weight = comm, weight
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()
        self._is_past_barrier = False

    @classmethod
    def join(cls, comm: Communicator = None, weight: float = 1.0) -> "Ranks":
        """The ranks of `comm`, or without one, all that the launcher started."""
        if comm is not None and not hasattr(comm, "Allreduce"):
            raise UsageError(f"comm must be an mpi4py communicator, not {comm!r}.")
        return cls(_world_communicator() if comm is None else comm, weight)

    @functools.cached_property
    def host(self) -> Host:
        """All ranks must first ask for it at the same point."""
        name, cores = socket.gethostname(), set(usable_cores())
        everyone = self.gather((name, cores))
        # Pinned ranks share no cores, so their affinity is not divided again.
        sharing = sum(other == name and bool(cores & theirs) for other, theirs in everyone)
        here = [other == name for other, _ in everyone]
        share = min(len(cores) // sharing, quota // sum(here) if (quota := cpu_quota()) else len(cores))
        return Host(sum(here[: self.rank]), sum(here), max(1, share))

    def sum(self, array: np.ndarray) -> np.ndarray:
        """The plain sum over ranks, without their weights."""
        if self.size == 1:
            return array
        array = np.asarray(array, order="C")
        total = np.empty_like(array)
        if self._is_past_barrier:
            _wait(self.comm.Iallreduce(array, total))
            return total
        with self.together():
            self.comm.Allreduce(array, total)
        return total

    def mean(self, values: T, samples: float = 1.0) -> T:
        """Average a tree of arrays, each a mean over this rank's `samples`, in one Allreduce."""
        if self.size == 1:
            return values
        arrays, structure = optree.tree_flatten(values)  # type: ignore[arg-type, var-annotated]
        arrays = [*map(np.asarray, arrays)]
        packed = np.concatenate([*arrays, _ONE], axis=None)
        if weight := self.weight * float(samples):
            packed *= weight
        else:
            packed.fill(0)  # not a product, so that not even a NaN gets in from a rank of weight 0
        total = self.sum(packed)
        total /= total[-1] or 1.0
        means, start = [], 0
        for array in arrays:
            means.append(total[start : start + array.size].reshape(array.shape))
            start += array.size
        return structure.unflatten(means)  # type: ignore[return-value]

    def moments(self, values: np.ndarray, weights: np.ndarray | None = None) -> Moments:
        """`weighted_moments` of the ranks' joined values."""
        return weighted_moments(values, weights, self.weight, self.sum)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        with self.together():
            return self.comm.allgather(value)

    def broadcast(self, value: T) -> T:
        """Rank 0's value, on every rank."""
        if self.size == 1:
            return value
        from mpi4py.util import pkl5

        with self.together():
            return pkl5.Intracomm(self.comm).bcast(value)  # before MPI 4, a plain pickle stops at 2 GiB

    def require_identical(self, array: np.ndarray, what: str) -> None:
        """Raise RunError unless every rank has this very array. `what` names it in the message."""
        checksums = self.gather(checksum(array))
        strays = [rank for rank, each in enumerate(checksums) if each != checksums[0]]
        if strays:
            raise RunError(
                f"{what} on ranks {strays} differ from rank 0's. "
                "Give all ranks the same settings, library versions and kind of processor."
            )

    def from_first(self, action: Callable[[], T]) -> T:
        """Call `action` on rank 0 alone. Every rank gets its result, or its UsageError or RunError."""
        result: Any = None
        failure = None
        if self.rank == 0:
            try:
                result = action()
            except (UsageError, RunError) as error:
                failure = error
        result, failure = self.broadcast((result, failure))
        if failure is not None:
            raise failure
        return result

    @contextlib.contextmanager
    def failing_together(self) -> Iterator[None]:
        """End the whole job if this rank alone fails, since the others would wait for it for ever.

        An error that every rank meets, such as bad usage, is raised as usual on all of them.
        """
        if self.size == 1:
            with preferring_signals():
                yield
            return
        with self.together():
            side_channel = self.comm.Dup()
        try:
            with preferring_signals():
                yield
        except Interrupted as interruption:
            if interruption.number == FAILURE_ELSEWHERE:  # this rank has saved, so the failing one may end the job
                _wait(side_channel.Ibarrier())
                time.sleep(_SECONDS_FOR_ALL_TO_FAIL)
                self.comm.Abort(1)
            # Rank 0 has saved by the time it reaches the barrier. A rank that left earlier would get it killed.
            if not interruption.shared:
                with contextlib.suppress(Interrupted):
                    interruption.shared = self._barrier(interruption.number, lambda _: is_out_of_patience()) is not None
            if not interruption.shared:
                self.comm.Abort(interruption.exit_code)
            raise
        except Exception as error:
            explained, all_have_failed = isinstance(error, UsageError | RunError), side_channel.Ibarrier()
            if explained and _wait(all_have_failed, lambda waited: waited > _SECONDS_FOR_ALL_TO_FAIL):
                raise
            report = f"{error}\n" if explained else traceback.format_exc()
            print(f"Rank {self.rank} failed: {report}", end="", file=sys.stderr, flush=True)
            if self._barrier(FAILURE_ELSEWHERE, lambda waited: waited > _SECONDS_FOR_OTHERS_TO_SAVE) is not None:
                _wait(all_have_failed, lambda _: is_out_of_patience())
            time.sleep(0.2)  # the launcher may drop output that it has not yet forwarded
            self.comm.Abort(exit_code(error))
        finally:
            side_channel.Free()

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Wait for all ranks once for the operations in this block, and hold signals back until it ends.

        Every operation starts with the same small Allreduce, which acts as a barrier and carries signal numbers.
        So an interrupted rank can tell the others without knowing which operation they are about to do.
        """
        if self._is_past_barrier or self.size == 1:
            yield
            return
        with deferring():
            number = self._barrier(0, lambda _: is_out_of_patience())
            if number is None:  # another rank is stuck
                self.comm.Abort(1)
            if number:
                raise interrupt_from_another_rank(number)
            self._is_past_barrier = True
            try:
                yield
            finally:
                self._is_past_barrier = False

    def _barrier(self, signal_number: int, gives_up: Callable[[float], bool]) -> int | None:
        """Wait for all ranks. Return a signal that one of them brought, else 0, or None if it gave up."""
        from mpi4py import MPI

        numbers = np.array([signal_number, 0])
        return int(numbers[1]) if _wait(self.comm.Iallreduce(numbers[:1], numbers[1:], MPI.MAX), gives_up) else None
