"""A2C's settings, and their presets."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from baselines.common._old_names import old_names
from baselines.common.models import NetworkLike
from baselines.common.policies import VALUE_NETWORK_HELP
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import setting
from baselines.common.settings.formulas import ANNEALING, annealing

__getattr__ = old_names(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """The settings of A2C, besides those that every algorithm has."""

    nsteps: int = setting(5, "Steps in each environment between updates.", minimum=1)
    nminibatches: int = setting(1, "Gradient steps that each batch is split over.", minimum=1)
    lr: float = setting(7e-4, "RMSProp's learning rate.", minimum=0)
    lrschedule: str = setting("linear", "How lr changes over the run.", choices=ANNEALING)
    alpha: float = setting(0.99, "The decay of RMSProp's mean square.", minimum=0, maximum=1)
    epsilon: float = setting(1e-5, "Added to RMSProp's mean square.", above=0)
    lam: float = setting(1.0, "The λ of GAE. At 1, returns are plain n-step returns.", minimum=0, maximum=1)
    ent_coef: float = setting(0.01, "The weight of the entropy bonus.")
    vf_coef: float = setting(0.5, "The weight of the value loss.", minimum=0)
    max_grad_norm: float | None = setting(0.5, "The gradient's largest norm, or None.", above=0)
    value_network: NetworkLike = setting(None, VALUE_NETWORK_HELP)
    log_interval: int = 100

    search_space: ClassVar[SearchSpace] = {
        "lr": "log:1e-4..2e-2",
        "nsteps": "5,8,16,32,64,128",
        "ent_coef": "log:1e-5..0.05",
        "vf_coef": "0.1..1",
        "max_grad_norm": "log:0.3..5",
        "gamma": "0.9,0.95,0.98,0.99,0.995,0.999",
    }
    presets: ClassVar[Presets] = {
        "mujoco": {"network": "mlp", "normalize_observations": True, "normalize_rewards": True},
        "atari": {"network": "cnn", "num_env": 16},
        "general": {
            "value_network": "copy",
            "num_env": 8,
            "nsteps": 32,
            "nminibatches": 4,
            "lr": 1e-3,
            "lam": 0.95,
            "ent_coef": 0.0,
            "initial_deviation": 0.6,
        },
    }
    task_presets: ClassVar[Presets] = {
        "Pendulum-v1": {
            "network": "mlp",
            "activation": "relu",
            "nsteps": 5,
            "nminibatches": 1,
            "lr": 0.003279,
            "lam": 1.0,
            "gamma": 0.95,
            "initial_deviation": 1.0,
        },
        "MountainCarContinuous-v0": {
            "lr": 0.003085,
            "nsteps": 16,
            "nminibatches": 1,
            "lam": 1.0,
            "initial_deviation": 1.0,
        },
    }
    single_action_preset: ClassVar[Mapping[str, Any]] = {
        **{"nsteps": 5, "nminibatches": 1, "lr": 2e-3, "lam": 1.0},
        **{"ent_coef": 0.01, "initial_deviation": 1.0, "sticky_noise_steps": 512},
    }
    game_preset: ClassVar[Mapping[str, Any]] = {"nsteps": 128, "lam": 0.8, "ent_coef": 0.04}
    column_help: ClassVar[ColumnHelp] = {
        "policy_loss, value_loss, policy_entropy": "The loss terms' means in the latest update.",
        "explained_variance": "How well the values explained the returns, before the update.",
        "nupdates, total_timesteps": "The updates so far, and the steps of one rank.",
    }

    def rates(self, remaining: float) -> dict[str, float]:
        return {"lr": self.lr * annealing(self.lrschedule, remaining)}
