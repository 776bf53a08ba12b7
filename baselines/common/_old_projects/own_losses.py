"""For `a2c.utils`: pieces of a loss in a graph of the caller's own."""

from baselines.common._system.old_names import OWN_VARIABLES
from baselines.common.distributions import CategoricalPd
from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import Tensor, tf

_MODEL_SCOPES = ("ppo2_model", "a2c_model", "acktr_model", "deepq")  # where the original's models had their variables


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


def unless_of_a_model(variables: list[Tensor], scope: str | None) -> list[Tensor]:
    """Refuse a search for a model's variables, since copying or saving an empty list would silently do nothing."""
    if not variables and scope and scope.startswith(_MODEL_SCOPES):
        raise UsageError(f"The default graph has no variables in {scope!r}. {OWN_VARIABLES}")
    return variables
