"""For `a2c.utils`: LSTMs over time as a list, with one tensor for each step."""

from collections.abc import Sequence

from baselines.common.errors import UsageError
from baselines.common.graph import lstm_layer
from baselines.common.graph.tensorflow import Tensor, tf


def batch_to_seq(h: Tensor, nbatch: int, nsteps: int, flat: bool = False) -> list[Tensor]:
    """From rows with each environment's steps together to a list of [nbatch, features], or if `flat` of [nbatch]."""
    return tf.unstack(tf.reshape(h, [nbatch, nsteps] if flat else [nbatch, nsteps, -1]), axis=1)


def seq_to_batch(h: Sequence[Tensor], flat: bool = False) -> Tensor:
    """Undo `batch_to_seq`."""
    return tf.reshape(tf.stack(h, axis=1), [-1] if flat else [-1, h[0].shape[-1]])


def lstm(
    xs: Sequence[Tensor], ms: Sequence[Tensor], s: Tensor, scope: str, nh: int, init_scale: float = 1.0
) -> tuple[list[Tensor], Tensor]:
    """The outputs and the last state. `ms` is 1 at an episode's start, and `s` has the `nh` cells, then the outputs."""
    return _through_time(xs, ms, s, scope, nh, init_scale, layer_norm=False)


def lnlstm(
    xs: Sequence[Tensor], ms: Sequence[Tensor], s: Tensor, scope: str, nh: int, init_scale: float = 1.0
) -> tuple[list[Tensor], Tensor]:
    """`lstm` with layer normalisation."""
    return _through_time(xs, ms, s, scope, nh, init_scale, layer_norm=True)


def _through_time(
    xs: Sequence[Tensor], ms: Sequence[Tensor], state: Tensor, scope: str, units: int, gain: float, layer_norm: bool
) -> tuple[list[Tensor], Tensor]:
    if state.shape[1] != 2 * units:
        raise UsageError(f"An LSTM of {units} units has a state {2 * units} wide, not one shaped {state.shape}.")
    starts = tf.reshape(tf.stack(ms), [len(xs), -1])
    outputs, state = lstm_layer(tf.stack(xs), state, starts, scope, layer_norm, gain)
    return tf.unstack(outputs, len(xs)), state
