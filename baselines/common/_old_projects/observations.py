"""For `common.input`: observations in a graph of the caller's own."""

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete, Space

from baselines.common._old_projects._sessions import require_graph_mode
from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.input import one_hot
from baselines.common.wrappers import AnySpace, as_gymnasium_space


def _one_array(space: AnySpace) -> Space:
    space = as_gymnasium_space(space)
    if space.shape is None:
        raise UsageError(f"Observations of {space} are not one array. Make a placeholder for each part.")
    return space


def observation_placeholder(ob_space: AnySpace, batch_size: int | None = None, name: str = "Ob") -> Tensor:
    """A placeholder for a batch of observations, of the space's own type."""
    require_graph_mode("observation_placeholder")
    space = _one_array(ob_space)
    return tf.compat.v1.placeholder(np.dtype(space.dtype), (batch_size, *(space.shape or ())), name)


def encode_observation(ob_space: AnySpace, placeholder: Tensor) -> Tensor:
    """Observations as float32, and one-hot where they are discrete."""
    space = _one_array(ob_space)
    if isinstance(space, Discrete | MultiDiscrete):
        return one_hot(space, tf.cast(placeholder, tf.int64))
    return tf.cast(placeholder, tf.float32)


def observation_input(ob_space: AnySpace, batch_size: int | None = None, name: str = "Ob") -> tuple[Tensor, Tensor]:
    """A placeholder, and its encoding."""
    placeholder = observation_placeholder(ob_space, batch_size, name)
    return placeholder, encode_observation(ob_space, placeholder)
