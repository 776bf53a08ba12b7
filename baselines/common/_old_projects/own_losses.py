"""For `a2c.utils`: pieces of a loss in a graph of the caller's own."""

from baselines.common._old_projects._variables import unless_of_a_model
from baselines.common.distributions import CategoricalPd
from baselines.common.graph.tensorflow import Tensor, tf


def sample(logits: Tensor) -> Tensor:
    """One choice for each row, drawn from softmax(logits)."""
    return CategoricalPd(logits).sample()


def cat_entropy(logits: Tensor) -> Tensor:
    """The entropy of softmax(logits) in each row."""
    return CategoricalPd(logits).entropy()


def mse(pred: Tensor, target: Tensor) -> Tensor:
    """Half the squared difference, entry by entry."""
    return 0.5 * tf.square(pred - target)


def find_trainable_variables(scope: str | None = None) -> list[Tensor]:
    """The default graph's trainable variables whose names start with `scope`."""
    return unless_of_a_model(tf.compat.v1.trainable_variables(scope), scope)
