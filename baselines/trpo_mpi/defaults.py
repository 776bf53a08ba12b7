"""TRPO's settings, and their presets."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from baselines.common.errors import UsageError
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    timesteps_per_batch: int = setting(
        1024, "Steps on each rank between updates, shared by its environments.", minimum=2
    )
    max_kl: float = setting(0.001, "The mean KL divergence that a step aims for.", above=0)
    cg_iters: int = setting(10, "Conjugate-gradient iterations for each step.", minimum=1)
    cg_damping: float = setting(1e-2, "Added to the diagonal of the Fisher matrix.", minimum=0)
    lam: float = setting(1.0, "λ of generalised advantage estimation.", minimum=0, maximum=1)
    ent_coef: float = setting(0.0, "The weight of the entropy bonus.", aliases=["entcoeff"])
    vf_stepsize: float = setting(3e-4, "Adam's learning rate for the value network.", minimum=0)
    vf_iters: int = setting(3, "The value network's passes over each batch.", minimum=0)
    value_network: str | Callable[..., Any] = setting(
        "copy", "copy: a second network of the same kind. Or any network."
    )

    budget_is_shared: ClassVar[bool] = True
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "mujoco": {
            "network": "mlp",
            "num_hidden": 32,
            "max_kl": 0.01,
            "cg_damping": 0.1,
            "lam": 0.98,
            "vf_iters": 5,
            "vf_stepsize": 1e-3,
            "normalize_observations": True,
            "normalize_rewards": True,
        },
        "atari": {
            "network": "cnn_small",
            "frame_stack": 1,
            "timesteps_per_batch": 512,
            "cg_damping": 1e-3,
            "gamma": 0.98,
            "vf_stepsize": 1e-4,
        },
        "classic_control": {
            "network": "mlp",
            "num_env": 4,
            "max_kl": 0.01,
            "cg_damping": 0.1,
            "lam": 0.95,
            "vf_iters": 10,
            "vf_stepsize": 1e-3,
            "normalize_observations": True,
            "normalize_rewards": True,
        },
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value_network == "shared":
            raise UsageError("TRPO cannot share its network: fitting values would leave the trust region. Use copy.")
