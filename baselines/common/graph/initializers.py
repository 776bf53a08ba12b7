"""Initial weights, drawn from a model's own random stream."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baselines.common._random_streams import global_streams_kept, seed_global_streams
from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import Tensor, tf

__all__ = ["Initializer", "column_normalized", "constant", "glorot_uniform", "orthogonal"]


@dataclasses.dataclass(frozen=True)
class Initializer:
    """Draws an array of a given shape. Pass it to `get_variable` as `initializer`."""

    draw: Callable[[tuple[int, ...], np.random.Generator], np.ndarray]

    def __call__(self, shape: Sequence[int], dtype: Any = None, partition_info: Any = None) -> np.ndarray:
        """Serve an ordinary TensorFlow variable, outside any model, from NumPy's global stream."""
        values = self.draw(tuple(map(int, shape)), np.random.default_rng(np.random.randint(2**31)))
        return values.astype(np.float32 if dtype is None else tf.as_dtype(dtype).as_numpy_dtype)


def constant(value: float) -> Initializer:
    """An initializer that fills a variable with this value."""
    return Initializer(lambda shape, random: np.full(shape, value))


def orthogonal(scale: float = 1.0) -> Initializer:
    """Orthonormal columns or rows, whichever fit, over the last axis (Saxe et al. 2014)."""

    def draw(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        rows, columns = math.prod(shape[:-1]), shape[-1]
        basis, triangle = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
        basis *= np.sign(np.diag(triangle))  # QR alone is biased in its signs
        return scale * (basis if rows >= columns else basis.T).reshape(shape)

    return Initializer(draw)


def column_normalized(scale: float = 1.0) -> Initializer:
    """Gaussian directions, with the weights into each unit scaled to norm `scale`."""

    def draw(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        weights = random.standard_normal((math.prod(shape[:-1]), shape[-1]))
        return (scale * weights / np.linalg.norm(weights, axis=0)).reshape(shape)

    return Initializer(draw)


def _draw_glorot(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    inputs, outputs = (1, 1, *shape)[-2:] if len(shape) != 1 else shape * 2
    limit = math.sqrt(6 / (math.prod(shape[:-2]) * (inputs + outputs)))
    return random.uniform(-limit, limit, shape)


glorot_uniform = Initializer(_draw_glorot)


def as_initializer(given: Any) -> Initializer:
    """Adapt whatever a user's network gave to `get_variable`."""
    if given is None:
        return glorot_uniform  # TensorFlow's default
    if isinstance(given, Initializer):
        return given
    if tf.is_tensor(given):
        return _from_tensor(given)
    if not callable(given):
        return Initializer(lambda shape, random: np.broadcast_to(given, shape))

    def draw(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        # Other libraries' initialisers draw from the graph's seed, or from Python's or NumPy's global stream.
        with global_streams_kept(), tf.Graph().as_default() as graph:
            graph.seed = seed = int(random.integers(2**31))
            seed_global_streams(seed)
            initializer = _seeded(given() if isinstance(given, type) else given, seed)
            return _evaluated(tf.convert_to_tensor(initializer(list(shape), dtype=tf.float32)))

    return Initializer(draw)


def _seeded(initializer: Any, seed: int) -> Any:
    """Keras's initialisers ignore the graph's seed: without one of their own, they pick it when they are made."""
    config = initializer.get_config() if hasattr(initializer, "get_config") else {}
    return initializer.from_config(config | {"seed": seed}) if config.get("seed", 0) is None else initializer


def _from_tensor(tensor: Tensor) -> Initializer:
    """An initial value such as `0.1 * tf.random.normal(shape)`, computed apart from the graph that holds it."""
    if (value := tf.get_static_value(tensor)) is not None:
        return as_initializer(value)
    definition = tf.compat.v1.graph_util.extract_sub_graph(tensor.graph.as_graph_def(), [tensor.op.name])
    if any(node.op == "Placeholder" for node in definition.node):
        raise UsageError("A variable's initial value depends on another variable. Give it an initializer of its own.")

    def draw(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        for node in definition.node:
            if "seed2" in node.attr:
                node.attr["seed2"].i = int(random.integers(1, 2**31))
        with tf.Graph().as_default():
            return _evaluated(tf.import_graph_def(definition, return_elements=[tensor.name])[0])

    return Initializer(draw)


def _evaluated(tensor: Tensor) -> np.ndarray:
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, inter_op_parallelism_threads=-1)
    with tf.compat.v1.Session(config=config) as session:
        return session.run(tensor)
