"""PPO2's settings, and their presets."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

from baselines.common._old_names import old_names
from baselines.common.errors import UsageError
from baselines.common.graph.layers import BFLOAT16_HELP
from baselines.common.models import NetworkLike
from baselines.common.policies import VALUE_NETWORK_HELP
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import Needs, setting
from baselines.common.settings.formulas import Schedule, linear

__getattr__ = old_names(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """The settings of PPO2, besides those that every algorithm has."""

    nsteps: int = setting(2048, "Steps in each environment between updates.", minimum=1)
    nminibatches: int = setting(4, "Minibatches in each epoch.", minimum=1)
    noptepochs: int = setting(4, "Passes over each batch.", minimum=1)
    lr: Schedule = setting(3e-4, "The learning rate.", minimum=0)
    optimizer: str = setting("adam", "The update rule.", choices=["adam", "rmsprop", "sgd"])
    cliprange: Schedule = setting(0.2, "The probability ratio is clipped to 1 ± this.", minimum=0)
    clip_vf: bool = setting(True, "Clip changes of the value by cliprange too.")
    lam: float = setting(0.95, "The λ of GAE.", minimum=0, maximum=1)
    ent_coef: float = setting(0.0, "The weight of the entropy bonus.")
    entropy_decay_time: float | None = setting(None, "Updates in which ent_coef falls tenfold; None keeps it.", above=0)
    min_entropy: float = setting(0.0, "The floor of the decaying ent_coef.", minimum=0)
    target_kl: float | None = setting(None, "Stop an update early once the mean log(π_old/π) exceeds this.", above=0)
    vf_coef: float = setting(0.5, "The weight of the value loss.", minimum=0)
    max_grad_norm: float | None = setting(0.5, "The gradient's largest norm, or None.", above=0)
    value_network: NetworkLike = setting(None, VALUE_NETWORK_HELP)
    bfloat16: bool = setting(False, BFLOAT16_HELP, may_change=True)
    log_interval: int = 10

    holds_cost_limit: ClassVar[bool] = True
    needs: ClassVar[Needs] = {"min_entropy": "entropy_decay_time"}
    search_space: ClassVar[SearchSpace] = {
        "lr": "log:3e-5..5e-3",
        "nsteps": "32,64,128,256,512,1024,2048",
        "nminibatches": "1,2,4,8,16",
        "noptepochs": "3..15",
        "cliprange": "0.1..0.4",
        "ent_coef": "log:1e-5..0.05",
        "gamma": "0.95,0.98,0.99,0.995,0.999",
        "lam": "0.8,0.9,0.95,0.98,1.0",
    }
    presets: ClassVar[Presets] = {
        "mujoco": {
            "network": "mlp",
            "value_network": "copy",
            "nminibatches": 32,
            "noptepochs": 10,
            "lr": linear(3e-4),
            "normalize_observations": True,
            "normalize_rewards": True,
            "log_interval": 1,
        },
        "atari": {
            "network": "cnn",
            "num_env": 8,
            "nsteps": 128,
            "ent_coef": 0.01,
            "lr": linear(2.5e-4),
            "cliprange": 0.1,
            "log_interval": 1,
        },
        "procgen": {
            "network": "impala_cnn",
            "total_timesteps": 25_000_000,
            "num_env": 64,
            "nsteps": 256,
            "gamma": 0.999,
            "lr": 5e-4,
            "noptepochs": 3,
            "nminibatches": 8,
            "ent_coef": 0.01,
            "normalize_rewards": True,
            "eval_interval": 500_000,
            "eval_episodes": 64,
            "log_interval": 1,
        },
        "general": {
            "value_network": "copy",
            "num_env": 8,
            "nsteps": 256,
            "nminibatches": 8,
            "noptepochs": 10,
            "lr": linear(1e-3),
            "clip_vf": False,
            "log_interval": 1,
        },
    }
    single_action_preset: ClassVar[Mapping[str, Any]] = {"nsteps": 128, "sticky_noise_steps": 512}
    game_preset: ClassVar[Mapping[str, Any]] = {"nsteps": 2048, "lam": 0.8, "ent_coef": 0.12}
    # Until the first rewards, advantages are the critic's noise, on which a policy would settle for good.
    small_image_preset: ClassVar[Mapping[str, Any]] = {
        **RunConfig.small_image_preset,
        "ent_coef": 0.05,
        "entropy_decay_time": 80,
    }
    column_help: ClassVar[ColumnHelp] = {
        "loss/policy_loss, loss/value_loss, loss/policy_entropy": "The loss terms' means.",
        "loss/approxkl": "½·mean (Δ log π)², which estimates how far the policy has moved.",
        "loss/clipfrac": "The share of the ratios that lay outside the clip range.",
        "misc/explained_variance": "How well the values explained the returns, before the update.",
        "misc/nupdates, misc/time_elapsed": "The updates and the seconds of training so far.",
        "misc/serial_timesteps, misc/total_timesteps": "The steps of one environment, and of one rank.",
        "loss/kl, misc/gradient_steps": "With target_kl, the mean log(π_old/π) and the number of steps taken.",
        "loss/cost_value_loss": "With cost_limit, the loss of the critic of costs.",
        "misc/ent_coef": "With entropy_decay_time, the current weight of the entropy bonus.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.entropy_decay_time is not None and self.ent_coef <= self.min_entropy:
            raise UsageError(f"ent_coef={self.ent_coef} cannot decay to min_entropy={self.min_entropy}. Raise it.")

    def fitted(self, given: Collection[str], num_envs: float) -> Self:
        most = max(1, int(self.nsteps * num_envs) // 2)
        return self if "nminibatches" in given else dataclasses.replace(self, nminibatches=min(self.nminibatches, most))
