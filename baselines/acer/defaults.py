"""ACER's settings, and their presets."""

import dataclasses
from typing import ClassVar

from baselines.common._old_names import old_names
from baselines.common.errors import UsageError
from baselines.common.models import NetworkLike
from baselines.common.policies import VALUE_NETWORK_HELP
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import Needs, setting
from baselines.common.settings.formulas import ANNEALING, annealing

__getattr__ = old_names(__name__)

_SMALL = {"value_network": "copy", "num_env": 8, "buffer_size": 5000, "replay_start": 1000, "ent_coef": 0.001}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """The settings of ACER, besides those that every algorithm has."""

    nsteps: int = setting(20, "Steps in each environment between updates, and in each replayed segment.", minimum=1)
    lr: float = setting(7e-4, "RMSProp's learning rate.", minimum=0)
    lrschedule: str = setting("linear", "How the learning rate changes over the budget.", choices=ANNEALING)
    rprop_alpha: float = setting(0.99, "The decay of RMSProp's mean square.", minimum=0, maximum=1)
    rprop_epsilon: float = setting(1e-5, "Added to RMSProp's mean square.", above=0)
    q_coef: float = setting(0.5, "The weight of the loss of the action values.", minimum=0)
    ent_coef: float = setting(0.01, "The weight of the entropy bonus.")
    max_grad_norm: float | None = setting(10.0, "The gradient's norm is clipped to this; None for no clip.", above=0)
    c: float = setting(10.0, "Importance weights in the policy's gradient are cut at this.", above=0)
    trust_region: bool = setting(True, "Keep each step near an average of past policies.")
    alpha: float = setting(0.99, "The decay of that average.", minimum=0, maximum=1)
    delta: float = setting(1.0, "The bound on the first-order rise of the KL from that average.", minimum=0)
    replay_ratio: float = setting(4.0, "Mean replayed batches per fresh one.", minimum=0, maximum=1e3)
    buffer_size: int = setting(50_000, "Steps of each environment in the replay.", minimum=1)
    replay_start: int = setting(10_000, "Steps of each environment that it must hold before it is used.", minimum=0)
    save_replay: bool = setting(True, "Write the replay beside checkpoints/latest, for resume.", may_change=True)
    value_network: NetworkLike = setting(None, VALUE_NETWORK_HELP)
    log_interval: int = 100

    needs: ClassVar[Needs] = {"alpha delta": "trust_region", "buffer_size replay_start": "replay_ratio"}
    search_space: ClassVar[SearchSpace] = {
        "lr": "log:1e-4..5e-3",
        "nsteps": "10,20,50",
        "replay_ratio": "1..8",
        "ent_coef": "log:1e-5..0.05",
        "gamma": "0.95,0.98,0.99,0.995,0.999",
    }
    presets: ClassVar[Presets] = {
        "atari": {"network": "cnn", "num_env": 16, "lrschedule": "constant"},
        "general": _SMALL,
    }
    column_help: ClassVar[ColumnHelp] = {
        "total_timesteps": "The steps of one rank so far.",
        "mean_episode_reward, mean_episode_length": "The mean raw score and length of the last 40 episodes.",
        "loss, loss_q, loss_policy, entropy": "The losses. All columns describe the fresh batch.",
        "loss_f, loss_bc": "The parts of loss_policy: that of the action taken, and the correction for the cut.",
        "explained_variance": "The share of the Retrace targets' variance that Q explained.",
        "norm_grads, norm_grads_q, norm_grads_policy": "The norms of the gradient and of its two parts.",
        "avg_norm_*": "With trust_region, the mean norms of g, k, their product, the excess and the direction.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replay_ratio and self.replay_start > self.buffer_size:
            raise UsageError(f"replay_start must be at most buffer_size={self.buffer_size}.")

    def rates(self, remaining: float) -> dict[str, float]:
        return {"lr": self.lr * annealing(self.lrschedule, remaining)}
