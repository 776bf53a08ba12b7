"""One Graph with its Session, and the calls that cross into it."""

import contextlib
import contextvars
import ctypes
import functools
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import optree

from baselines.common.errors import RunError, UsageError
from baselines.common.graph import building
from baselines.common.graph._translation import translate
from baselines.common.graph.tensorflow import Tensor, tf, xla_flags
from baselines.common.math_util import Tree

__all__ = ["Engine", "Tree"]

_Run = Callable[..., list[np.ndarray]]  # takes the fed arrays, and returns the fetched ones
_shape_and_dtype = operator.attrgetter("shape", "dtype")
# Like the session, NumPy must ignore overflows, whatever an environment has asked of it.
_IGNORING_ERRORS = contextvars.Context()
_IGNORING_ERRORS.run(np.seterr, all="ignore")


def read_only(array: np.ndarray) -> np.ndarray:
    """Mark an array as never changing, so that `as_read_only` need not copy it."""
    array.setflags(write=False)
    return array


def as_read_only(array: np.ndarray) -> np.ndarray:
    # A session's results have the alignment that it needs. It would copy a copy at every feed.
    owner = array.base if isinstance(array.base, np.ndarray) else array
    return array if type(owner) is np.ndarray and not owner.flags.writeable else read_only(np.array(array))


def choose_gpu(device: str, has_convolutions: bool, local_rank: int, ranks_here: int) -> int | None:
    """This rank's GPU, or None for the CPU, which is quicker for a small dense network."""
    gpus = tf.config.get_visible_devices("GPU")
    if device == "gpu" and not gpus:
        is_hidden = tf.config.list_physical_devices("GPU")  # as a model with device=cpu leaves it
        remedy = "Start a new process" if is_hidden else "Install tensorflow[and-cuda]"
        raise UsageError(f"device is gpu, but TensorFlow finds no GPU. {remedy}, or use device=cpu.")
    own = [gpus[local_rank % len(gpus)]] if gpus and device != "cpu" else []
    if gpus and (ranks_here > 1 or not own):
        # TensorFlow opens every GPU that it sees, used or not. After that the choice is final.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices(own, "GPU")
    uses_it = own and (device == "gpu" or has_convolutions)
    return tf.config.get_visible_devices("GPU").index(own[0]) if uses_it else None


def describe_device(gpu: int | None) -> str:
    """For the start-up summary, which stands in for TensorFlow's silenced warning about GPUs."""
    if gpu is not None:
        device = tf.config.get_visible_devices("GPU")[gpu]
        name = tf.config.experimental.get_device_details(device).get("device_name", device.name)
        precision = "TF32 products" if tf.config.experimental.tensor_float_32_execution_enabled() else "float32"
        return f"GPU, {name}, with {precision}; a seed repeats only under TensorFlow's enable_op_determinism()"
    has_gpu = Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    if has_gpu and not tf.config.list_physical_devices("GPU"):
        return "CPU. To use this machine's NVIDIA GPU, install tensorflow[and-cuda]."
    return "CPU"


def _placeholders(arrays: list[np.ndarray], any_rows: bool) -> list[Tensor]:
    shapes = [(None, *array.shape[1:]) if any_rows else array.shape for array in arrays]
    return [tf.compat.v1.placeholder(array.dtype, shape) for array, shape in zip(arrays, shapes, strict=True)]


class Engine:
    """Turns functions of tensors into functions of NumPy arrays, in a graph of its own."""

    _all: ClassVar["weakref.WeakSet[Engine]"] = weakref.WeakSet()

    @classmethod
    def any_is_open(cls) -> bool:
        """Whether this process has a model that is still in use."""
        return any(not engine._closed for engine in cls._all)

    def __init__(self, *, threads: int = 1, gpu: int | None = None, seed: int = 0) -> None:
        self.graph = tf.Graph()
        self.graph.seed = seed  # for random operations in users' networks
        self._device = "/cpu:0" if gpu is None else f"/gpu:{gpu}"
        self.threads = threads
        self._lock = threading.RLock()
        self._closed = False
        self._all.add(self)
        self._variables: dict[str, tuple[Resident, int]] = {}  # by handle: its Resident, and its place there
        self._assignments = 0  # counts the changes to any of them
        options = tf.compat.v1.ConfigProto(
            # Running in the caller's thread saves a hand-over that costs more than a small network.
            inter_op_parallelism_threads=-1,
            intra_op_parallelism_threads=threads,
            allow_soft_placement=True,
            device_count={"GPU": 0} if gpu is None else {},
        )
        # A second round of rewriting finds next to nothing, and is paid for at every trace.
        options.graph_options.rewrite_options.meta_optimizer_iterations = 1
        # The pass that saves memory rewrites large sums with operations that XLA cannot compile.
        options.graph_options.rewrite_options.memory_optimization = "NO_MEM_OPT"
        options.gpu_options.allow_growth = True
        self.gpu = gpu
        if gpu is not None:  # a session with options of its own does not take this from tf.config
            everywhere = tf.config.list_physical_devices("GPU")
            visible = (str(everywhere.index(each)) for each in tf.config.get_visible_devices("GPU"))
            options.gpu_options.visible_device_list = ",".join(visible)
        self.session = tf.compat.v1.Session(graph=self.graph, config=options)

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        """Operations made in this block join the graph."""
        with self._lock, self.graph.as_default(), self.graph.device(self._device), building():
            yield

    def function(
        self, build: Callable[..., Tree], *, xla: bool = False, any_rows: bool = False, numpy: bool = False
    ) -> Callable[..., Tree]:
        """Return `build` as a function of trees of arrays.

        It is traced at the first call with each set of shapes. With `any_rows` the first axis of
        every argument is left open and one trace serves, so dtypes and other axes must stay fixed.
        As in NumPy, a result that only passes on or reshapes an argument may share its memory.

        With `numpy`, a small graph is run by NumPy if that has all its operations, which changes
        the rounding. Its arguments lead with rows.
        """
        traces: list[tuple[object, _Run, optree.PyTreeSpec]] = []

        def trace(arrays: list[np.ndarray], structure: optree.PyTreeSpec) -> Tree:
            def flat(*leaves: Tensor) -> Tree:
                return build(*structure.unflatten(leaves))

            with self.building():
                feeds = _placeholders(arrays, any_rows)
                traced = tf.function(flat, jit_compile=True, autograph=False) if xla else flat
                outputs, results = optree.tree_flatten(traced(*feeds))
                in_numpy = numpy and self.gpu is None and self._translated(traced, feeds, outputs)
                return in_numpy or self._fetching(feeds, outputs), results

        def call(*arguments: Tree) -> Tree:
            self._check_open()
            arrays, structure = optree.tree_flatten(arguments)  # type: ignore[arg-type, var-annotated]
            key = structure, any_rows or [*map(_shape_and_dtype, arrays)]
            for known, run, results in traces:  # there are few, and hashing would cost more
                if known == key:
                    return results.unflatten(run(*arrays))
            run, results = trace(arrays, structure)
            traces.append((key, run, results))
            with xla_flags() if xla else contextlib.nullcontext():
                return results.unflatten(run(*arrays))

        return call

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.session.close()

    def _check_open(self) -> None:
        if self._closed:
            raise UsageError("This model was closed. Load or build another.")

    def _fetching(self, feeds: Sequence[Tensor], results: Sequence[Tensor]) -> _Run:
        # A session cannot fetch a tensor that it was fed, nor one tensor twice.
        with self.building():
            return self._callable(feeds, [tf.identity(result) for result in results])

    def _translated(self, build: Any, feeds: list[Tensor], results: list[Tensor]) -> _Run | None:
        """The graph as NumPy calls, or None if it cannot be translated."""
        if not (translation := translate(feeds, results)):
            # For a single row every shape is known, so no operation has to work one out.
            rows = [tf.compat.v1.placeholder(feed.dtype, (1, *feed.shape[1:])) for feed in feeds]
            translation = translate(rows, optree.tree_leaves(build(*rows)))
            if not (translation and translation.suits_one_row):
                return None
            translation = translation._replace(most_rows=min(1, translation.most_rows))
        in_session = functools.cache(lambda: self._fetching(feeds, results))
        constants = [*map(np.asarray, self._fetching([], translation.constants)())] if translation.constants else []
        variables = [self._variables[name] for name in translation.variables]

        @functools.lru_cache(1)
        def prepared(assignments: int) -> _Run:
            values = (optree.tree_leaves(resident.state())[place] for resident, place in variables)
            return _IGNORING_ERRORS.copy().run(translation.prepare, *constants, *values)

        def is_quick_for_one_row() -> bool:
            return translation.suits_one_row and not any(resident._has_stepped for resident, _ in variables)

        def run(*arrays: np.ndarray) -> list[np.ndarray]:
            if 0 < (rows := len(arrays[0])) <= translation.most_rows or (rows == 1 and is_quick_for_one_row()):
                return _IGNORING_ERRORS.copy().run(prepared(self._assignments), *arrays)
            return in_session()(*arrays)

        return run

    def _callable(self, feeds: Sequence[Tensor], fetches: list[Tensor], targets: Any = ()) -> _Run:
        # This private method is several times cheaper for each call than Session.run.
        precompile = getattr(self.session, "_make_callable_from_options", None)
        if precompile is None:
            return lambda *arrays: self.session.run([fetches, targets], dict(zip(feeds, arrays, strict=True)))[0]

        from tensorflow.core.protobuf.config_pb2 import CallableOptions

        run = precompile(
            CallableOptions(
                feed=[tensor.name for tensor in feeds],
                fetch=[tensor.name for tensor in fetches],
                target=[operation.name for operation in targets],
            )
        )

        def call(*arrays: np.ndarray) -> list[np.ndarray]:
            try:
                return run(*map(np.asarray, arrays))
            except tf.errors.ResourceExhaustedError as error:
                # XLA has freed the variables, so reading them or deleting the session would crash.
                self._closed = True
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.session))
                cause = error.message.splitlines()[0].rstrip(".")
                raise RunError(f"{cause}. Lower the batch size, or use a smaller network.") from None

        return call


def _without_int32(array: np.ndarray) -> np.ndarray:
    """TensorFlow keeps int32 variables on the host, where a step on a GPU cannot read them."""
    return array.astype(np.int64) if array.dtype == np.int32 else array


class Resident:
    """A tree of arrays that stays in the session, and is fetched only when it is asked for."""

    _arrays: Tree  # None once a step in the session has changed them

    def __init__(self, engine: Engine, arrays: Tree, *, any_rows: bool = False) -> None:
        leaves, self._structure = optree.tree_flatten(arrays)
        self._engine, self._dtypes = engine, [leaf.dtype for leaf in leaves]
        with engine.building():
            feeds = _placeholders([*map(_without_int32, leaves)], any_rows)
            self._variables = [
                tf.compat.v1.Variable(each, False, use_resource=True, shape=each.shape) for each in feeds
            ]
            initializers = [variable.initializer for variable in self._variables]
            self._assign = engine._callable(feeds, [], initializers) if feeds else list
        engine._variables |= {each.handle.name: (self, place) for place, each in enumerate(self._variables)}
        self._fetch = engine.function(self.read)
        self.restore(arrays)

    def read(self) -> Tree:
        """The present values, as tensors."""
        values = (variable.read_value() for variable in self._variables)
        return self._structure.unflatten(map(tf.cast, values, self._dtypes))

    def state(self) -> Tree:
        """The present values, as read-only arrays."""
        if self._arrays is None:
            self._arrays = optree.tree_map(lambda values: read_only(np.asarray(values)), self._fetch())
        return self._arrays

    def restore(self, state: Tree) -> None:
        self._engine._check_open()
        # A variable would keep the caller's own memory, wherever that happens to be aligned.
        leaves = [as_read_only(np.asarray(leaf)) for leaf in optree.tree_leaves(state)]
        self._assign(*map(_without_int32, leaves))
        self._arrays, self._has_stepped = self._structure.unflatten(leaves), False
        self._engine._assignments += 1


def stateful_function(
    engine: Engine, residents: Sequence[Resident], build: Callable[..., Tree], *, xla: bool, fetches_first: bool = False
) -> Callable[..., Tree]:
    """`Engine.function` for a `build(state, *arguments)` that returns a new state and its results.

    A state is a list with the tensors of each of the `residents`, so it is never fed or fetched.
    With `fetches_first`, each call brings back the first one's array, which saves `state` a call of its own.
    """

    def read_and_write(*arguments: Tree) -> Tree:
        before = [resident.read() for resident in residents]
        after, results = build(before, *arguments)
        writes = [
            variable.assign(tf.cast(tensor, variable.dtype), read_value=False)
            for each, old, new in zip(residents, before, after, strict=True)
            for variable, tensor in zip(each._variables, optree.tree_leaves(new), strict=True)
            if new is not old
        ]
        with tf.control_dependencies(writes):
            fetched: Tree = tf.zeros(()) if results is None else results, after[0] if fetches_first else None
            return optree.tree_map(tf.identity, fetched)

    function = engine.function(read_and_write, xla=xla)

    def call(*arguments: Tree) -> Tree:
        for resident in residents:
            resident._arrays, resident._has_stepped = None, True
        engine._assignments += 1
        results, first = function(*arguments)
        residents[0]._arrays = None if first is None else read_only(first)
        engine._assignments += 1  # again, since another thread may have acted meanwhile
        return results

    return call
