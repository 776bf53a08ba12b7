"""`trpo_mpi.nosharing_cnn_policy`: for the `policy_fn` that TRPO took before August 2018."""

__all__ = ["CnnPolicy"]


class CnnPolicy:
    """Describes a small convolutional network for the policy, and another for the value. `learn` builds them."""

    recurrent = False
    network = "cnn_small"

    def __init__(self, name: str, ob_space: object, ac_space: object) -> None:
        self.settings = {"normalize_observations": False}
