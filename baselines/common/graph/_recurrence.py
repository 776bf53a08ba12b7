"""Layers that run through time, on tensors shaped [T, N, …]."""

from baselines.common.graph.initializers import constant, orthogonal
from baselines.common.graph.layers import matrix_product, standardize_features, variable
from baselines.common.graph.tensorflow import Tensor, tf


def fold_time(x: Tensor) -> Tensor:
    return tf.reshape(x, [-1, *x.shape[2:]])


def unfold_time(rows: Tensor, episode_starts: Tensor) -> Tensor:
    """Give [rows, …] the leading axes of `episode_starts`, where those are [T, N]."""
    if episode_starts is None or len(episode_starts.shape) == 1:
        return rows
    return tf.reshape(rows, [episode_starts.shape[0], -1, *rows.shape[1:]])


def lstm_layer(x: Tensor, state: Tensor, episode_starts: Tensor, scope: str, layer_norm: bool) -> tuple[Tensor, Tensor]:
    """Outputs [T, N, units] and the last state. A state is the cells followed by the outputs, [N, 2·units]."""
    units = state.shape[1] // 2
    with tf.compat.v1.variable_scope(scope):
        input_weights = variable("wx", (x.shape[2], 4 * units), orthogonal())
        hidden_weights = variable("wh", (units, 4 * units), orthogonal())
        bias = variable("b", (4 * units,), constant(0.0))
        norms = {
            part: (variable(f"g{part}", (size,), constant(1.0)), variable(f"b{part}", (size,), constant(0.0)))
            for part, size in ({"x": 4 * units, "h": 4 * units, "c": units} if layer_norm else {}).items()
        }

    def normalized(values: Tensor, part: str) -> Tensor:
        return standardize_features(values, 1e-5) * norms[part][0] + norms[part][1] if layer_norm else values

    def step(state: Tensor, now: tuple[Tensor, Tensor]) -> Tensor:
        from_input, keep = now
        cell, hidden = tf.split(state * keep, 2, axis=1)
        gates = from_input + normalized(matrix_product(hidden, hidden_weights), "h")
        input_gate, forget_gate, output_gate, candidate = tf.split(gates, 4, axis=1)
        cell = tf.sigmoid(forget_gate) * cell + tf.sigmoid(input_gate) * tf.tanh(candidate)
        return tf.concat([cell, tf.sigmoid(output_gate) * tf.tanh(normalized(cell, "c"))], axis=1)

    # The inputs' share of the gates needs no state, so it is one product outside the loop.
    from_inputs = unfold_time(normalized(matrix_product(fold_time(x), input_weights), "x") + bias, episode_starts)
    keep = 1 - tf.cast(episode_starts, tf.float32)[..., None]
    if x.shape[0] == 1:  # acting, which a loop would slow
        states = step(state, (from_inputs[0], keep[0]))[None]
    else:
        states = tf.scan(step, (from_inputs, keep), state)
    return states[..., units:], states[-1]
