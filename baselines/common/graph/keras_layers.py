"""A Keras 3 layer as a network. It is traced once, and its operations are then added to any graph, on pieces of θ."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import numpy as np

from baselines.common.errors import UsageError
from baselines.common.graph import has_side_effects
from baselines.common.graph.engine import Tree
from baselines.common.graph.initializers import Initializer, as_initializer
from baselines.common.graph.layers import is_recording, variable
from baselines.common.graph.tensorflow import Tensor, tf

__all__: list[str] = []

_DENSE = ("Dense", "Activation", "ReLU", "LeakyReLU", "ELU", "LayerNormalization", "Flatten")
_NOT_PURE = "draws random numbers or keeps statistics. Remove it, or use LayerNormalization or normalize_observations"


def is_keras(value: object, kind: str = "Layer") -> bool:
    """Whether it is of this class of Keras. Whoever has one has imported Keras, so nothing is imported here."""
    return isinstance(value, getattr(sys.modules.get("keras"), kind, ()))


def rescales(layer: Any) -> bool:
    """Whether it has a Rescaling layer that shrinks its input, as the models that expect pixels up to 255 have."""
    return any(type(each).__name__ == "Rescaling" and np.max(each.scale) < 1 for each in layer._flatten_layers())


def dense_layers(layer: Any) -> list[Any]:
    """Its layers if it is an MLP, which would suit an input of any width, and otherwise none."""
    # Unlike its layers, a functional model's operations include such as keras.ops.relu.
    steps = layer.layers if is_keras(layer, "Sequential") else getattr(layer, "operations", [layer])
    inner = [each for each in steps if type(each).__name__ != "InputLayer"]
    return inner if all(type(each).__name__ in _DENSE and each.trainable for each in inner) else []


def stack_like(layers: list[Any]) -> Any:
    """A Sequential of such layers, not yet built. Activations are passed on, since a user's own has no name."""
    configs = [each.get_config() | {key: vars(each)[key] for key in {"activation"} & {*vars(each)}} for each in layers]
    copies = [type(each).from_config(config | {"name": None}) for each, config in zip(layers, configs, strict=True)]
    return sys.modules["keras"].Sequential(copies)


def keras_function(layer: Any) -> Callable[[Tree], Tensor]:
    """The layer as a function that asks `get_variable` for its weights."""
    if sys.modules["keras"].backend.backend() != "tensorflow":
        _refuse(layer, "is of another backend. Set KERAS_BACKEND=tensorflow")
    traces: dict[str, Callable[[Tree], Tensor]] = {}

    def network(x: Tree) -> Tensor:
        if is_recording():
            _refuse(layer, "cannot be trained by K-FAC. Build the network from fc and conv, or use a2c or ppo2")
        specs = tf.nest.map_structure(lambda part: tf.TensorSpec([None, *part.shape[1:]]), x)
        if str(specs) not in traces:
            with ThreadPoolExecutor(1) as outside:  # Keras needs eager mode, and this thread is building a graph
                traces[str(specs)] = outside.submit(_traced, layer, specs).result()
        return traces[str(specs)](x)

    return network


def _traced(layer: Any, specs: Tree) -> Callable[[Tree], Tensor]:
    try:
        layer(tf.nest.map_structure(lambda spec: tf.zeros([1, *spec.shape[1:]]), specs))  # which builds it
    except ValueError as error:
        shapes = tf.nest.map_structure(lambda spec: str(spec.shape), specs)
        _refuse(layer, f"does not take inputs shaped {shapes}: {' '.join(str(error).split()):.300}")
    owners = {id(each): owner for owner in layer._flatten_layers() for each in owner.variables}  # the innermost
    weights, others = layer.weights, layer.non_trainable_variables
    for each in weights:
        if "float" not in each.dtype:
            _refuse(owners[id(each)], _NOT_PURE)
        if each.trainable and (each.regularizer or each.constraint):
            _refuse(owners[id(each)], "has a regularizer or a constraint, which no algorithm applies. Remove it")

    def call(x: Tree, values: list[Tensor], training: bool) -> Tensor:
        given = {id(each): tf.cast(value, each.dtype) for each, value in zip(weights, values, strict=True)}
        trained = [given[id(each)] for each in layer.trainable_variables]
        before = [given.get(id(each), tf.zeros(each.shape, each.dtype)) for each in others]  # the rest are seeds
        features, after, losses = layer.stateless_call(trained, before, x, training=training, return_losses=True)
        for each in (each for each, old, new in zip(others, before, after, strict=True) if new is not old):
            _refuse(owners[id(each)], _NOT_PURE)
        if losses:
            _refuse(layer, "adds a loss, which no algorithm applies. Remove add_loss and activity_regularizer")
        if not tf.is_tensor(features):
            _refuse(layer, "must give one tensor of features. The algorithm adds its own heads")
        return tf.cast(features, tf.float32)

    trace, pieces = tf.function(call, autograph=False).get_concrete_function, [tf.TensorSpec(w.shape) for w in weights]
    # An update must see the very function that acted, so what would change in training is refused.
    if has_side_effects(each.type for each in trace(specs, pieces, True).graph.get_operations()):
        _refuse(layer, _NOT_PURE)
    function = trace(specs, pieces, False)
    if (graph := function.graph).variables:
        _refuse(layer, "reads a variable that is none of its weights. Make that with add_weight")
    constants, definition = [each.numpy() for each in graph.external_captures], graph.as_graph_def()
    names, starts = [*_names(weights, owners)], [_start(each, owners[id(each)]) for each in weights]

    def network(x: Tree) -> Tensor:
        values = [variable(name, w.shape, start) for name, w, start in zip(names, weights, starts, strict=True)]
        values = [
            value if each.trainable else tf.stop_gradient(value) for each, value in zip(weights, values, strict=True)
        ]
        if definition.library.function:  # the gradient of a copied loop fails, so such a layer is traced again
            return call(x, values, False)
        given = map(tf.identity, [*tf.nest.flatten(x), *values, *constants])  # which brings them into a loop's graph
        inputs = {each.name: value for each, value in zip(graph.inputs, given, strict=True)}
        return tf.import_graph_def(definition, inputs, [graph.outputs[0].name], name="keras")[0]

    return network


def _names(weights: list[Any], owners: dict[int, Any]) -> Iterator[str]:
    """Keras's own numbers run through the whole process. Weight decay goes by "/kernel", so a frozen one differs."""
    numbers, seen = dict[int, int](), list[str]()
    for weight in weights:
        owner, kind = owners[id(weight)], ("" if weight.trainable else "frozen_") + weight.name.rstrip("_0123456789")
        name = f"{type(owner).__name__}_{numbers.setdefault(id(owner), len(numbers))}/{kind}"
        yield f"{name}_{seen.count(name)}" if name in seen else name
        seen.append(name)


def _start(weight: Any, owner: Any) -> Initializer:
    """A weight that is still its initializer's draw is drawn again, from the run's seed. A trained one is kept."""
    value = weight.numpy()
    for initializer in (each for each in vars(owner).values() if is_keras(each, "Initializer")):
        with contextlib.suppress(ValueError):  # it may be meant for another shape
            if np.array_equal(initializer(weight.shape, dtype=weight.dtype), value):
                config = initializer.get_config()  # a seed of its own would make all runs, and both critics, alike
                return as_initializer(
                    initializer.from_config(config | {"seed": None}) if "seed" in config else initializer
                )
    return as_initializer(value)


def _refuse(layer: Any, reason: str) -> NoReturn:
    raise UsageError(f"The Keras layer {layer.name!r} ({type(layer).__name__}) {reason}.")
