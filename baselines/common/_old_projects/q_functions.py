"""`deepq.models`: what DQN's `learn` took as `q_func` before August 2018."""

from collections.abc import Sequence
from typing import NamedTuple

from baselines.common._system.old_names import old_names

__all__ = ["cnn_to_mlp", "mlp"]
__getattr__ = old_names("baselines.deepq.models")


class QFunction(NamedTuple):
    """Stands for a network and its settings, which `learn` builds."""

    settings: dict[str, object]


def mlp(hiddens: Sequence[int] = (), layer_norm: bool = False) -> QFunction:
    """ReLU layers of these widths, and then a value for each action."""
    stream = {"hiddens": tuple(hiddens), "dueling": False, "layer_norm": layer_norm}
    return QFunction({"network": "mlp", "num_layers": 0, **stream})


def cnn_to_mlp(
    convs: Sequence[tuple[int, int, int]], hiddens: Sequence[int], dueling: bool = False, layer_norm: bool = False
) -> QFunction:
    """Padded convolutions, each given as (filters, size, stride), and then `mlp`, or two of them if `dueling`."""
    streams = {"hiddens": tuple(hiddens), "dueling": bool(dueling), "layer_norm": layer_norm}
    return QFunction({"network": "conv_only", "convs": convs, **streams})
