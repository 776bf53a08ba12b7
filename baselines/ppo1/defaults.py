"""PPO1's settings, and their presets."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from baselines.common.models import NetworkLike
from baselines.common.policies import VALUE_NETWORK_HELP
from baselines.common.settings import episode_column_help
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import setting
from baselines.common.settings.formulas import ANNEALING, annealing


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """The settings of PPO1, besides those that every algorithm has."""

    timesteps_per_actorbatch: int = setting(2048, "Steps between updates, over a rank's environments.", minimum=2)
    clip_param: float = setting(0.2, "The probability ratio is clipped to 1 ± this.", minimum=0)
    ent_coef: float = setting(0.0, "The weight of the entropy bonus.", aliases=["entcoeff"])
    optim_epochs: int = setting(10, "Passes over each batch.", minimum=1)
    optim_stepsize: float = setting(3e-4, "Adam's learning rate.", minimum=0)
    optim_batchsize: int | None = setting(64, "A rank's minibatch size. None: all.", minimum=1)
    lam: float = setting(0.95, "The λ of GAE.", minimum=0, maximum=1)
    adam_epsilon: float = setting(1e-5, "Adam's ε.", above=0)
    schedule: str = setting("constant", "How the learning rate and clip_param change.", choices=ANNEALING)
    value_network: NetworkLike = setting("copy", VALUE_NETWORK_HELP)
    normalize_observations: bool = True

    budget_is_shared: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = {
        "optim_stepsize": "log:3e-5..5e-3",
        "timesteps_per_actorbatch": "256,512,1024,2048,4096",
        "optim_batchsize": "32,64,128,256",
        "optim_epochs": "3..15",
        "clip_param": "0.1..0.4",
        "ent_coef": "log:1e-5..0.05",
        "gamma": "0.95,0.98,0.99,0.995,0.999",
        "lam": "0.8,0.9,0.95,0.98,1.0",
    }
    presets: ClassVar[Presets] = {
        "mujoco": {"network": "mlp", "schedule": "linear"},
        "atari": {
            "network": "cnn",
            "value_network": "shared",
            "frame_stack": 1,
            "normalize_observations": False,
            "timesteps_per_actorbatch": 256,
            "ent_coef": 0.01,
            "optim_epochs": 4,
            "optim_stepsize": 1e-3,
            "schedule": "linear",
        },
        "general": {
            "num_env": 8,
            "timesteps_per_actorbatch": 1024,
            "optim_stepsize": 1e-3,
            "optim_batchsize": 128,
            "schedule": "linear",
            "initial_deviation": 0.6,
        },
    }
    single_action_preset: ClassVar[Mapping[str, Any]] = {"initial_deviation": 1.0, "sticky_noise_steps": 512}
    column_help: ClassVar[ColumnHelp] = {
        **episode_column_help(100),
        "loss_pol_surr, loss_pol_entpen, loss_vf_loss": "The loss terms, after the update.",
        "loss_kl, loss_ent": "The KL from the old policy, and the entropy, after the update.",
    }

    def rates(self, remaining: float) -> dict[str, float]:
        factor = annealing(self.schedule, remaining)
        return {"optim_stepsize": self.optim_stepsize * factor, "clip_param": self.clip_param * factor}
