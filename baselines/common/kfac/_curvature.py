"""The running factors, their eigendecompositions, and the schedule on which those are renewed."""

import contextlib
import enum
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from baselines.common.graph.tensorflow import tf
from baselines.common.math_util import Tree
from baselines.common.ranks import Ranks

_SMALLEST_EIGENVALUE = 1e-6
_RETRY_SHIFTS = (1e-6, 1e-3)  # added to the diagonal, as shares of its largest entry
KFAC_COLUMNS = {
    "kfac_retries": "How often a decomposition failed and then worked with a larger diagonal, over the run.",
    "kfac_failures": "How often one failed for good, or a batch's factor was not finite, over the run.",
}


class DecompositionResult(enum.IntEnum):
    """How an eigendecomposition went."""

    SOLVED = 0
    RETRIED = 1
    FAILED = 2


class Decomposition(NamedTuple):
    """factor ≈ vectors · diag(values) · vectorsᵀ"""

    values: np.ndarray  # [size]
    vectors: np.ndarray  # [size, size], in columns
    outcome: np.ndarray  # [], a DecompositionResult; after FAILED the other two describe only the factor's diagonal


def decompose(factor: np.ndarray) -> Decomposition:
    """The eigendecomposition of a symmetric factor. If it fails, it is tried again with a larger diagonal."""
    # NumPy's solver lets other Python threads run, which SciPy's does not, and is faster than TensorFlow's.
    diagonal = np.diagonal(factor).astype(np.float64)
    for share in (0.0, *_RETRY_SHIFTS):
        # A shift moves every eigenvalue alike and no eigenvector, so it is taken off again.
        shift = share * (diagonal.max() or 1.0)
        shifted = factor.astype(np.float64)
        np.fill_diagonal(shifted, diagonal + shift)
        try:
            values, vectors = np.linalg.eigh(shifted)
        except np.linalg.LinAlgError:
            continue
        if np.isfinite(values).all() and np.isfinite(vectors).all():
            return _rounded(
                values - shift, vectors, DecompositionResult.RETRIED if share else DecompositionResult.SOLVED
            )
    return _rounded(diagonal, np.eye(len(factor)), DecompositionResult.FAILED)


def _rounded(values: np.ndarray, vectors: np.ndarray, outcome: DecompositionResult) -> Decomposition:
    values = np.where(values > _SMALLEST_EIGENVALUE, values, 0.0).clip(max=np.finfo(np.float32).max)
    return Decomposition(values.astype(np.float32), vectors.astype(np.float32, order="C"), np.array(outcome, np.int32))


class _BlasLimit:
    """Holds BLAS to one thread, since its idle threads spin on the cores that TensorFlow needs.

    The limit is the whole process's and changes LAPACK's rounding, so it stays until its last holder lets go.
    """

    def __init__(self) -> None:
        self._lock, self._holders = threading.RLock(), 0

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limits = threadpool_limits(1, user_api="blas")
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limits.restore_original_limits()


_blas_limit = _BlasLimit()


class _Pipeline:
    """requests → QueueRunner → results.

    It has its own session: a model's runs each operation in the caller's thread, which would be the training thread.
    """

    def __init__(self, count: int) -> None:
        v1 = tf.compat.v1
        self._coordinator = v1.train.Coordinator()
        with tf.Graph().as_default() as graph:
            # One factor at a time, so that stopping waits for one at most.
            types = [tf.float32, tf.float32, tf.int32]
            requests, results = v1.FIFOQueue(count, [tf.float32]), v1.FIFOQueue(count, types)
            self._factor = v1.placeholder(tf.float32)
            self._put, self._take = requests.enqueue([self._factor]), results.dequeue()
            self._close_requests = requests.close(cancel_pending_enqueues=True)
            work = results.enqueue(tf.numpy_function(self._decompose, [requests.dequeue()], types))
            self._closed_errors = (tf.errors.OutOfRangeError, tf.errors.CancelledError)
            runner = v1.train.QueueRunner(results, [work], queue_closed_exception_types=self._closed_errors)
        options = v1.ConfigProto(inter_op_parallelism_threads=2, use_per_session_threads=True, device_count={"GPU": 0})
        self._session = v1.Session(graph=graph, config=options)
        runner.create_threads(self._session, self._coordinator, daemon=True, start=True)

    def put(self, factor: np.ndarray) -> None:
        self._session.run(self._put, {self._factor: factor})

    def take(self) -> Decomposition:
        try:
            values, vectors, outcome = self._session.run(self._take)
        except self._closed_errors:
            self._coordinator.raise_requested_exception()
            raise
        return Decomposition(values, vectors, np.asarray(outcome))

    def close(self) -> None:
        self._coordinator.request_stop()
        self._session.run(self._close_requests)
        try:
            self._coordinator.join(stop_grace_period_secs=float("inf"))  # raises what the thread raised
        finally:
            self._session.close()

    def _decompose(self, factor: np.ndarray) -> Decomposition:
        try:
            return decompose(factor)
        except Exception as error:
            self._coordinator.request_stop(error)  # the error itself, before TensorFlow makes text of it
            raise


class _Decomposer:
    """Decomposes factors at once, or on a thread that lives from the first `submit` until `stop`."""

    def __init__(self) -> None:
        self._resources: contextlib.ExitStack | None = None
        self._pipeline: _Pipeline | None = None
        self.submitted = 0  # factors whose results have not been collected

    def now(self, factors: Sequence[np.ndarray]) -> list[Decomposition]:
        self._start()
        return [decompose(factor) for factor in factors]

    def submit(self, factors: Sequence[np.ndarray]) -> None:
        resources = self._start()
        if self._pipeline is None:
            self._pipeline = resources.enter_context(contextlib.closing(_Pipeline(len(factors))))
        for factor in factors:
            self._pipeline.put(factor)
        self.submitted = len(factors)

    def collect(self) -> list[Decomposition]:
        """Wait for what was submitted."""
        assert self._pipeline is not None
        count, self.submitted = self.submitted, 0
        try:
            return [self._pipeline.take() for _ in range(count)]
        except Exception:
            self.stop()
            raise

    def stop(self) -> None:
        """End the thread and drop its work. An error that it met is raised here, unless `collect` has raised it."""
        if self._resources is not None:
            self._resources, self._pipeline, self.submitted = None, None, 0
            self._release()

    def _start(self) -> contextlib.ExitStack:
        if self._resources is None:
            self._resources = contextlib.ExitStack()
            self._resources.enter_context(_blas_limit.held())
            # An owner that never calls `stop` must not leave a thread inside TensorFlow when Python exits.
            self._release = weakref.finalize(self, self._resources.close)
        return self._resources


class Curvature:
    """The running factors and their decompositions. Rank 0 decomposes for all, so that ranks use the same bases.

    Which decomposition serves a step depends on the step's number alone, never on how fast the thread is.
    """

    def __init__(self, ranks: Ranks, *, is_async: bool) -> None:
        self._ranks, self._is_async = ranks, is_async
        self._decomposer = _Decomposer()
        self.factors: list[np.ndarray] = []  # A and G of each block in turn
        self.decompositions: list[Decomposition] = []
        self._snapshot: list[np.ndarray] = []  # the factors whose decompositions come next
        self.retries = self.failures = 0

    def observe(self, batch_factors: list[np.ndarray], decay: float) -> None:
        """factor ← decay·factor + (1 − decay)·batch factor"""
        averages = []
        for old, new in zip(self.factors or map(np.zeros_like, batch_factors), batch_factors, strict=True):
            # No entry of a second moment is larger than the largest on its diagonal.
            if np.isfinite(np.diagonal(new)).all():
                averages.append(decay * old + (1 - decay) * new)
            else:
                averages.append(old)
                self.failures += 1
        self.factors = averages

    def advance(self, *, renew: bool) -> None:
        """Bring `decompositions` up to date. All ranks call it before each step, with `renew` once in a period."""
        self._submit()  # a snapshot that was restored, or whose thread was stopped
        if not self.decompositions or (renew and not self._is_async):
            self._snapshot = []
            self._adopt(self._ranks.from_first(lambda: self._decomposer.now(self.factors)))
        elif renew:
            if self._snapshot:
                self._adopt(self._ranks.from_first(self._decomposer.collect))
            self._snapshot = self.factors
            self._submit()

    def stop(self) -> None:
        """End the thread."""
        self._decomposer.stop()

    def state(self) -> dict[str, Tree]:
        """The factors and decompositions, for a checkpoint."""
        return {
            "factors": self.factors,
            "decompositions": [each._asdict() for each in self.decompositions],
            "snapshot": self._snapshot,
            "retries": self.retries,
            "failures": self.failures,
        }

    def restore(self, state: dict[str, Tree]) -> None:
        """Take back what `state` gave."""
        self.stop()
        self.factors, self._snapshot = state["factors"], state["snapshot"]
        self.decompositions = [Decomposition(**each) for each in state["decompositions"]]
        self.retries, self.failures = state["retries"], state["failures"]

    def _submit(self) -> None:
        if self._is_async and self._snapshot and self._ranks.rank == 0 and not self._decomposer.submitted:
            self._decomposer.submit(self._snapshot)

    def _adopt(self, fresh: list[Decomposition]) -> None:
        self.retries += sum(int(each.outcome) == DecompositionResult.RETRIED for each in fresh)
        self.failures += sum(int(each.outcome) == DecompositionResult.FAILED for each in fresh)
        pairs = zip(self.decompositions or fresh, fresh, strict=True)
        self.decompositions = [old if int(new.outcome) == DecompositionResult.FAILED else new for old, new in pairs]
