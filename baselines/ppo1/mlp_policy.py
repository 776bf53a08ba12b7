"""For the `policy_fn` of `pposgd_simple.learn`."""

from typing import Any

from baselines.common.errors import UsageError


class MlpPolicy:
    """Describes separate tanh networks for policy and value, on filtered observations. `learn` builds them."""

    recurrent = False
    network = "mlp"

    def __init__(
        self,
        name: str,
        ob_space: Any,
        ac_space: Any,
        hid_size: int,
        num_hid_layers: int,
        gaussian_fixed_var: bool = True,
    ) -> None:
        if not gaussian_fixed_var:
            raise UsageError("gaussian_fixed_var=False is not provided: the deviation does not depend on the state.")
        self.settings = {"num_hidden": hid_size, "num_layers": num_hid_layers}
