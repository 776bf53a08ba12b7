"""For the `policy_fn` of `pposgd_simple.learn`."""

from typing import Any

from baselines.common.errors import UsageError

_NETWORKS = {"large": "cnn", "small": "cnn_medium"}


class CnnPolicy:
    """Describes one convolutional network under both heads. `learn` builds it."""

    recurrent = False

    def __init__(self, name: str, ob_space: Any, ac_space: Any, kind: str = "large") -> None:
        if kind not in _NETWORKS:
            raise UsageError(f"kind must be large or small, not {kind!r}.")
        self.network = _NETWORKS[kind]
        self.settings = {"value_network": "shared", "normalize_observations": False}
