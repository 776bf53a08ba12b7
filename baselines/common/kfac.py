"""K-FAC (Martens and Grosse 2015), for networks of `fc` and `conv` layers."""

import contextlib
import dataclasses
import math
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from baselines.common._machine import require_memory
from baselines.common._random_streams import generator
from baselines.common.distributions import LOGSTD, DiagGaussianPd, JointPd, Pd
from baselines.common.errors import UsageError
from baselines.common.graph import Layout
from baselines.common.graph.descent import flat_gradient, weighted_means
from baselines.common.graph.engine import Engine
from baselines.common.graph.layers import LayerRecord, recording_layers
from baselines.common.graph.optimizers import clip_by_norm
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree
from baselines.common.policies import Policy
from baselines.common.ranks import Ranks

__all__ = ["Fisher", "KfacOptimizer", "KfacSettings", "policy_blocks", "policy_fisher", "value_fisher_loss"]

# float32: a batch's factor, the old and new average, a snapshot, two bases. float64: LAPACK's four.
_BYTES_PER_ENTRY = 6 * 4 + 4 * 8
_SMALLEST_EIGENVALUE = 1e-6
_RETRY_SHIFTS = (1e-6, 1e-3)  # added to the diagonal, as shares of its largest entry
_SOLVED, _RETRIED, _FAILED = range(3)  # how an eigendecomposition went
KFAC_COLUMNS = {
    "kfac_retries": "Decompositions so far that needed a larger diagonal.",
    "kfac_failures": "Decompositions so far that failed, and factors that were not finite.",
}


class Block(NamedTuple):
    """A layer's weights, with its bias as one more row. Their Fisher is approximated as A ⊗ G."""

    names: tuple[str, ...]  # the weights and the bias; or one offset, a bias without weights
    rows: int  # the size of A
    columns: int  # the size of G

    def matrix(self, variables: Mapping[str, Tensor]) -> Tensor:
        """This block's variables as one matrix, shaped [rows, columns]."""
        return tf.concat([tf.reshape(variables[name], [-1, self.columns]) for name in self.names], axis=0)

    def pieces(self, matrix: Tensor) -> dict[str, Tensor]:
        """The inverse of `matrix`, with each variable flat."""
        parts = [matrix[:-1], matrix[-1:]] if len(self.names) == 2 else [matrix]
        return {name: tf.reshape(part, [-1]) for name, part in zip(self.names, parts, strict=True)}


def find_blocks(layout: Layout, tape: Sequence[LayerRecord], offsets: Collection[str] = ()) -> list[Block]:
    """A block for each recorded layer and each offset. Raises for what K-FAC cannot train."""
    shapes = layout.shapes
    groups: list[tuple[str, ...]] = [(layer.weight_name, layer.bias_name) for layer in tape]
    groups = [names for names in groups + [(name,) for name in offsets] if names[0] in shapes]
    covered = [name for names in groups for name in names]
    for name in shapes:
        if name not in covered:
            raise UsageError(
                f"K-FAC cannot train {name!r}, which belongs to no dense or convolution layer. "
                "Build the network from fc and conv alone, without layer_norm, or choose another algorithm."
            )
        if covered.count(name) > 1:
            raise UsageError(f"K-FAC cannot train {name!r}, whose layer is applied twice. Give each use its own scope.")

    blocks = []
    for names in groups:
        columns = shapes[names[0]][-1]
        blocks.append(Block(names, sum(math.prod(shapes[name]) for name in names) // columns, columns))
    size, name = max((max(block.rows, block.columns), block.names[0]) for block in blocks)
    require_memory(
        _BYTES_PER_ENTRY * sum(block.rows**2 + block.columns**2 for block in blocks),
        f"K-FAC's factors, of which the largest is {size:,} × {size:,} for {name!r},",
        "Make that layer or its input smaller, or choose another algorithm.",
    )
    return blocks


def policy_blocks(policy: Policy, layout: Layout) -> list[Block]:
    """The blocks of those variables of a policy that `layout` holds."""
    with recording_layers() as tape:
        policy.blueprint()
    return find_blocks(layout, tape, [LOGSTD])


class Fisher(NamedTuple):
    """Defines the Fisher matrix, as the mean outer product of each row's gradient of `loss`."""

    loss: Tensor  # [rows]
    offsets: Mapping[str, Tensor] = {}  # by variable, each row's copy of it: [rows, size]


def policy_fisher(distribution: Pd, actions: Tensor) -> Fisher:
    """The negative log-likelihood of actions that were sampled from this distribution."""
    if isinstance(distribution, JointPd):
        losses, offsets = zip(*(policy_fisher(*each) for each in distribution.with_actions(actions)), strict=True)
        return Fisher(tf.add_n(losses), next(filter(None, offsets), {}))
    if not isinstance(distribution, DiagGaussianPd):
        return Fisher(distribution.neglogp(actions))
    logstd = distribution.logstd + tf.zeros_like(distribution.mean)
    return Fisher(dataclasses.replace(distribution, logstd=logstd).neglogp(actions), {LOGSTD: logstd})


def value_fisher_loss(values: Tensor, noise: Tensor) -> Tensor:
    """The squared error to targets sampled around the critic's values (Wu et al. 2017, §3.1)."""
    return tf.square(values - tf.stop_gradient(values + noise))


def batch_factors(
    blocks: Sequence[Block], tape: Sequence[LayerRecord], fisher: Fisher, weights: Tensor, convolution_rows: Tensor
) -> list[Tensor]:
    """A and G of each block in turn. Convolutions read only `convolution_rows`, if given."""
    layers = {layer.weight_name: layer for layer in tape}
    names = [block.names[0] for block in blocks]
    outputs = [layers[name].preactivations if name in layers else fisher.offsets[name] for name in names]
    # Rows do not interact, so the gradient of their sum holds each row's own.
    deltas = tf.gradients(tf.reduce_sum(fisher.loss), outputs, unconnected_gradients="zero")
    factors: list[Tensor] = []
    for name, delta in zip(names, map(tf.convert_to_tensor, deltas), strict=True):
        if name not in layers:
            factors += tf.ones((1, 1)), _second_moment(delta, weights)
        elif layers[name].geometry is None:
            factors += _second_moment(_with_ones(layers[name].inputs), weights), _second_moment(delta, weights)
        else:
            factors += _convolution_factors(layers[name], delta, weights, convolution_rows)
    return factors


def _convolution_factors(layer: LayerRecord, delta: Tensor, weights: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """A = E[āāᵀ]/T over patches and G = T²·E[δδᵀ], for T positions (Grosse and Martens 2016)."""
    assert layer.geometry is not None
    images, (size, stride, padding) = layer.inputs, layer.geometry
    if rows is not None:
        images, delta, weights = (tf.gather(tensor, rows) for tensor in (images, delta, weights))
    patches = tf.image.extract_patches(images, [1, size, size, 1], [1, stride, stride, 1], [1, 1, 1, 1], padding)
    positions = delta.shape[1] * delta.shape[2]
    patches, delta = (tf.reshape(tensor, [-1, tensor.shape[-1]]) for tensor in (patches, delta))
    weights = tf.reshape(tf.tile(weights[:, None], [1, positions]), [-1])
    return _second_moment(_with_ones(patches), weights) / positions, _second_moment(delta, weights) * positions**2


def _with_ones(x: Tensor) -> Tensor:
    return tf.pad(x, [[0, 0], [0, 1]], constant_values=1.0)


def _second_moment(x: Tensor, weights: Tensor) -> Tensor:
    scaled = x * tf.sqrt(tf.math.divide_no_nan(weights, tf.reduce_sum(weights)))[:, None]
    return tf.matmul(scaled, scaled, transpose_a=True)


class Decomposition(NamedTuple):
    """factor ≈ vectors · diag(values) · vectorsᵀ"""

    values: np.ndarray  # [size]
    vectors: np.ndarray  # [size, size], in columns
    outcome: np.ndarray  # []; after _FAILED, the other two describe only the factor's diagonal


def decompose(factor: np.ndarray) -> Decomposition:
    """The eigendecomposition of a symmetric factor, retried with a larger diagonal if it fails."""
    # NumPy's solver releases the GIL, unlike SciPy's, and is faster than TensorFlow's.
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
            return _rounded(values - shift, vectors, _RETRIED if share else _SOLVED)
    return _rounded(diagonal, np.eye(len(factor)), _FAILED)


def _rounded(values: np.ndarray, vectors: np.ndarray, outcome: int) -> Decomposition:
    values = np.where(values > _SMALLEST_EIGENVALUE, values, 0.0).clip(max=np.finfo(np.float32).max)
    return Decomposition(values.astype(np.float32), vectors.astype(np.float32, order="C"), np.array(outcome, np.int32))


class _BlasLimit:
    """Holds BLAS to one thread, since its idle threads spin on the cores that TensorFlow needs.

    The limit is process-wide and changes LAPACK's rounding, so it lasts until the last holder ends.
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


class _DecompositionThread:
    """A QueueRunner between a queue of factors and a queue of their decompositions.

    It has its own session, because a model's session runs operations in the caller's thread.
    """

    def __init__(self, count: int) -> None:
        v1 = tf.compat.v1
        self._coordinator = v1.train.Coordinator()
        self.pending = 0  # factors whose results have not been collected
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

    def submit(self, factors: Sequence[np.ndarray]) -> None:
        for factor in factors:
            self._session.run(self._put, {self._factor: factor})
        self.pending = len(factors)

    def collect(self) -> list[Decomposition]:
        """Wait for what was submitted."""
        count, self.pending = self.pending, 0
        try:
            results = [self._session.run(self._take) for _ in range(count)]
        except self._closed_errors:
            self._coordinator.raise_requested_exception()
            raise
        return [Decomposition(*map(np.asarray, result)) for result in results]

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


class Curvature:
    """The running factors and their decompositions, which rank 0 computes for all ranks.

    A step's number alone decides which decomposition it uses, however fast the thread is.
    """

    def __init__(self, ranks: Ranks, *, is_async: bool) -> None:
        self._ranks, self._is_async = ranks, is_async
        self._thread: _DecompositionThread | None = None
        self._resources, self._limits_blas = contextlib.ExitStack(), False
        # Even without `stop`, no thread may be left inside TensorFlow when Python exits.
        weakref.finalize(self, self._resources.close)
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
        """Update `decompositions`. All ranks call it before each step, with `renew` once a period."""
        if self._ranks.rank == 0 and not self._limits_blas:
            self._resources.enter_context(_blas_limit.held())
            self._limits_blas = True
        self._submit()  # a snapshot that was restored, or whose thread was stopped
        if not self.decompositions or (renew and not self._is_async):
            self._snapshot = []
            self._adopt(self._ranks.from_first(lambda: [decompose(each) for each in self.factors]))
        elif renew:
            if self._snapshot:
                self._adopt(self._ranks.from_first(self._collect))
            self._snapshot = self.factors
            self._submit()

    def stop(self) -> None:
        """End the thread and drop its work. An error that it met is raised here."""
        self._thread, self._limits_blas = None, False
        self._resources.close()

    def state(self) -> dict[str, Tree]:
        return {
            "factors": self.factors,
            "decompositions": [each._asdict() for each in self.decompositions],
            "snapshot": self._snapshot,
            "retries": self.retries,
            "failures": self.failures,
        }

    def restore(self, state: dict[str, Tree]) -> None:
        self.stop()
        self.factors, self._snapshot = state["factors"], state["snapshot"]
        self.decompositions = [Decomposition(**each) for each in state["decompositions"]]
        self.retries, self.failures = state["retries"], state["failures"]

    def _submit(self) -> None:
        if self._is_async and self._snapshot and self._ranks.rank == 0:
            if self._thread is None:
                self._thread = _DecompositionThread(len(self._snapshot))
                self._resources.callback(self._thread.close)
            if not self._thread.pending:
                self._thread.submit(self._snapshot)

    def _collect(self) -> list[Decomposition]:
        assert self._thread is not None
        try:
            return self._thread.collect()
        except Exception:
            self.stop()
            raise

    def _adopt(self, fresh: list[Decomposition]) -> None:
        self.retries += sum(int(each.outcome) == _RETRIED for each in fresh)
        self.failures += sum(int(each.outcome) == _FAILED for each in fresh)
        pairs = zip(self.decompositions or fresh, fresh, strict=True)
        self.decompositions = [old if int(new.outcome) == _FAILED else new for old, new in pairs]


# (θ, batch) -> terms with a value for each row, of which "loss" is minimised; and the Fisher loss
Objective: TypeAlias = Callable[[Tensor, Tree], tuple[dict[str, Tensor], Fisher]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class KfacSettings:
    """The constants of K-FAC. η is the learning rate, which each step is given."""

    clip: float  # the bound on η²·gᵀF⁻¹g
    damping: float = 0.01
    decay: float = 0.99  # of the running factors
    momentum: float = 0.9
    weight_decay: float = 0.0  # adds this times ½‖W‖² to the loss, for weights and not biases
    period: int = 1  # steps between decompositions
    is_async: bool = True
    cold_steps: int = 10
    cold_rate_share: float = 1.0  # the cold start's learning rate, as a share of η
    cold_max_grad_norm: float | None = None
    convolution_rows: int | None = None  # rows that estimate the convolutions' factors


class KfacOptimizer:
    """Minimises an objective's mean over the rows of all ranks. Call `stop` when training ends."""

    def __init__(
        self,
        engine: Engine,
        ranks: Ranks,
        objective: Objective,
        layout: Layout,
        blocks: Sequence[Block],
        settings: KfacSettings,
        *,
        xla: bool = False,
        seed: int = 0,
    ) -> None:
        self._ranks, self._objective, self._layout, self._blocks = ranks, objective, layout, blocks
        self._settings, self._seed = settings, seed
        self.curvature = Curvature(ranks, is_async=settings.is_async)
        self._steps = 0
        self._velocity = np.zeros(layout.size, np.float32)
        self._measure = engine.function(self._build_measure, xla=xla)
        self._cold_step = engine.function(self._build_cold_step)
        self._natural_step = engine.function(self._build_natural_step)

    def step(
        self, theta: np.ndarray, batch: Tree, weights: np.ndarray, rate: float
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Take one step on all ranks together. Return the new θ, and each term's mean before it."""
        settings, steps, weights = self._settings, self._steps, np.asarray(weights, np.float32)
        local = self._measure(theta, batch, weights, self._convolution_rows(weights))
        gradient, means, factors = self._ranks.mean(local, weights.sum())
        self.curvature.observe(factors, steps / (steps + 1) if steps < max(settings.cold_steps, 1) else settings.decay)

        warm_steps = steps - settings.cold_steps
        if warm_steps < 0:
            theta, self._velocity = self._cold_step(theta, gradient, self._velocity, np.float32(rate))
        else:
            if warm_steps == 0:  # the cold start's momentum is in other units
                self._velocity = np.zeros_like(self._velocity)
            self.curvature.advance(renew=warm_steps % settings.period == 0)
            bases = self.curvature.decompositions
            theta, self._velocity = self._natural_step(theta, gradient, self._velocity, np.float32(rate), bases)
        self._steps += 1
        return theta, {name: float(mean) for name, mean in means.items()}

    def stop(self) -> None:
        """End the thread. The state stays whole, and a later step starts another."""
        self.curvature.stop()

    def state(self) -> dict[str, Tree]:
        return {"steps": self._steps, "velocity": self._velocity, "curvature": self.curvature.state()}

    def restore(self, state: dict[str, Tree]) -> None:
        self._steps, self._velocity = state["steps"], state["velocity"]
        self.curvature.restore(state["curvature"])

    def _convolution_rows(self, weights: np.ndarray) -> np.ndarray | None:
        count = self._settings.convolution_rows
        if count is None or count >= len(weights):
            return None
        keys = generator(self._seed, "curvature", self._ranks.rank, self._steps).random(len(weights))
        return np.argsort(keys + (weights == 0))[:count]  # rows without weight come last

    def _build_measure(self, theta: Tensor, batch: Tree, weights: Tensor, convolution_rows: Tensor) -> Tree:
        with recording_layers() as tape:
            terms, fisher = self._objective(theta, batch)
        means = weighted_means(terms, weights)
        loss = means["loss"]
        if self._settings.weight_decay:
            variables = self._layout.tensors(theta)
            decayed = [variables[block.names[0]] for block in self._blocks if len(block.names) == 2]
            loss += self._settings.weight_decay * sum(map(tf.nn.l2_loss, decayed))
        return flat_gradient(loss, theta), means, batch_factors(self._blocks, tape, fisher, weights, convolution_rows)

    def _build_cold_step(self, theta: Tensor, gradient: Tensor, velocity: Tensor, rate: Tensor) -> Tree:
        direction = clip_by_norm(gradient, self._settings.cold_max_grad_norm)
        return self._momentum_step(theta, direction, velocity, self._settings.cold_rate_share * rate)

    def _build_natural_step(
        self, theta: Tensor, gradient: Tensor, velocity: Tensor, rate: Tensor, bases: list[Decomposition]
    ) -> Tree:
        settings, gradients = self._settings, self._layout.tensors(gradient)
        pieces: dict[str, Tensor] = {}
        squared_length = 0.0
        for block, inputs, outputs in zip(self._blocks, bases[::2], bases[1::2], strict=True):
            natural, length = _solve(block.matrix(gradients), inputs, outputs, settings.damping + settings.weight_decay)
            pieces |= block.pieces(natural)
            squared_length += length
        shrinkage = tf.sqrt(settings.clip / tf.maximum(rate**2 * squared_length, settings.clip))
        direction = shrinkage * tf.concat([pieces[name] for name in self._layout.shapes], axis=0)
        return self._momentum_step(theta, direction, velocity, (1 - settings.momentum) * rate)

    def _momentum_step(self, theta: Tensor, direction: Tensor, velocity: Tensor, rate: Tensor) -> Tree:
        velocity = self._settings.momentum * velocity + direction
        return theta - rate * velocity, velocity


def _solve(gradient: Tensor, inputs: Decomposition, outputs: Decomposition, damping: float) -> tuple[Tensor, Tensor]:
    """U = (A ⊗ G + damping·I)⁻¹g, and ⟨U, g⟩ as a sum of squares, so that it is never negative."""
    rotated = tf.matmul(inputs.vectors, gradient, transpose_a=True) @ outputs.vectors
    scaled = rotated / (inputs.values[:, None] * outputs.values + damping)
    return tf.matmul(inputs.vectors @ scaled, outputs.vectors, transpose_b=True), tf.reduce_sum(scaled * rotated)
