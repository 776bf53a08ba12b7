"""ACKTR's settings, and their presets."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from baselines import a2c
from baselines.common._old_names import old_names
from baselines.common.kfac import KFAC_COLUMNS
from baselines.common.models import NetworkLike
from baselines.common.policies import VALUE_NETWORK_HELP
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import setting
from baselines.common.settings.formulas import ANNEALING, Schedule, annealing, scheduled

__getattr__ = old_names(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """The settings of ACKTR, besides those that every algorithm has."""

    nsteps: int = setting(20, "Steps in each environment between updates.", minimum=1)
    lr: Schedule = setting(0.25, "The largest step along the natural gradient.", minimum=0)
    lrschedule: str = setting("linear", "linear also anneals lr to zero.", choices=ANNEALING)
    lam: float = setting(1.0, "The λ of GAE. At 1, returns are plain n-step returns.", minimum=0, maximum=1)
    normalize_advantages: bool = setting(False, "Standardise each batch's advantages, over all ranks.")
    ent_coef: float = setting(0.01, "The weight of the entropy bonus.")
    vf_coef: float = setting(0.5, "The weight of the value loss.", minimum=0)
    vf_fisher_coef: float = setting(1.0, "The critic's weight in the Fisher.", minimum=0)
    max_grad_norm: float | None = setting(0.5, "The gradient's largest norm in the cold start, or None.", above=0)
    kfac_clip: float = setting(0.001, "The trust region: a step's largest ΔθᵀFΔθ.", above=0)
    kfac_damping: float = setting(0.01, "Added to the Fisher's eigenvalues.", above=0)
    kfac_decay: float = setting(0.99, "The decay of the running factors.", minimum=0, maximum=1)
    kfac_cold_steps: int = setting(10, "Updates with plain momentum, before K-FAC.", minimum=0)
    kfac_period: int = setting(1, "Updates between eigendecompositions.", minimum=1)
    kfac_convolution_rows: int | None = setting(
        None, "Random rows of a batch that estimate the convolutions' factors. None: all.", minimum=1
    )
    is_async: bool = setting(True, "Decompose on a thread, with a delay of kfac_period updates.")
    value_network: NetworkLike = setting(None, VALUE_NETWORK_HELP)
    log_interval: int = 100

    search_space: ClassVar[SearchSpace] = {
        "lr": "log:0.02..1",
        "kfac_clip": "log:1e-4..1e-2",
        "nsteps": "5,10,20,40,80",
        "ent_coef": "log:1e-5..0.05",
        "gamma": "0.95,0.98,0.99,0.995,0.999",
    }
    presets: ClassVar[Presets] = {
        "mujoco": {
            "network": "mlp",
            "value_network": "copy",
            "nsteps": 2500,
            "normalize_observations": True,
            "normalize_rewards": True,
            "log_interval": 1,
        },
        "atari": {
            "network": "cnn",
            "one_dim_bias": True,
            "num_env": 32,
            # The dense layer's factor is 3137 square, and takes seconds to decompose.
            "kfac_period": 20,
            "kfac_convolution_rows": 64,
        },
        "general": {
            "value_network": "copy",
            "num_env": 16,
            "kfac_period": 5,
            "ent_coef": 0.0,
            "initial_deviation": 0.6,
            "log_interval": 10,
        },
    }
    task_presets: ClassVar[Presets] = {
        "MountainCar-v0": {"num_env": 8, "nsteps": 5, "vf_coef": 0.1, "kfac_damping": 0.3156, "kfac_clip": 0.002597},
        "Pendulum-v1": {"gamma": 0.9, "nsteps": 10, "kfac_clip": 0.001122, "ent_coef": 0.01},
        "MountainCarContinuous-v0": {"num_env": 8, "nsteps": 8, "initial_deviation": 3.0, "kfac_clip": 0.004456},
    }
    single_action_preset: ClassVar[Mapping[str, Any]] = {
        "initial_deviation": 1.0,
        "ent_coef": 0.01,
        "lam": 0.95,
        "normalize_advantages": True,  # or before a first reward, steps of full size follow the critic's error
    }
    column_help: ClassVar[ColumnHelp] = {**a2c.Config.column_help, **KFAC_COLUMNS}

    def rates(self, remaining: float) -> dict[str, float]:
        return {"lr": scheduled(self.lr, remaining) * annealing(self.lrschedule, remaining)}
