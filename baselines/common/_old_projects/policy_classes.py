"""`ppo2.policies` and `a2c.policies`: what `learn` took as `policy` before August 2018."""

from typing import ClassVar, NoReturn

from baselines.common._system.old_names import OWN_CONSTRUCTORS, not_provided
from baselines.common.errors import UsageError
from baselines.common.models import nature_cnn

__all__ = ["CnnPolicy", "LnLstmPolicy", "LstmPolicy", "MlpPolicy", "nature_cnn"]


class PolicyClass:
    """Stands for a network and its settings, which `learn` builds."""

    settings: ClassVar[dict[str, object]]

    def __init__(self, *arguments: object, **options: object) -> NoReturn:  # type: ignore[misc]
        raise UsageError(not_provided(f"constructor of {type(self).__name__}", OWN_CONSTRUCTORS))


class MlpPolicy(PolicyClass):
    """Two tanh layers of 64 for the policy, and two for the value."""

    settings: ClassVar = {"network": "mlp", "value_network": "copy"}


class CnnPolicy(PolicyClass):
    """The network of Mnih et al. (2015), under both heads."""

    settings: ClassVar = {"network": "cnn"}


class LstmPolicy(PolicyClass):
    """That network, and then an LSTM of 256 units."""

    settings: ClassVar = {"network": "cnn_lstm", "nlstm": 256}


class LnLstmPolicy(PolicyClass):
    """`LstmPolicy` with layer normalisation."""

    settings: ClassVar = {"network": "cnn_lnlstm", "nlstm": 256}
