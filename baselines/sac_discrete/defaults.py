"""SAC-discrete's settings, and their presets."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

from baselines.common.off_policy import ReplayConfig
from baselines.common.settings.config import ColumnHelp, Presets, SearchSpace
from baselines.common.settings.fields import Needs, setting
from baselines.common.settings.formulas import Schedule, linear

# For tasks that pay −1 a step until a distant goal. At α = 1 the entropy bonus, up to log 3, would outweigh that.
_SPARSE_REWARDS = {"num_env": 16, "train_freq": 8, "layer_norm": True, "tune_alpha": True}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ReplayConfig):
    """The settings of SAC-discrete, besides those that every algorithm has."""

    lr: Schedule = 3e-4
    policy_lr: Schedule = setting(3e-4, "Adam's learning rate for the policy.", minimum=0)
    alpha: float = setting(0.2, "α, the weight of entropy; where it is tuned, its first value.", above=0)
    tune_alpha: bool = setting(True, "Tune α so that the policy's entropy meets its target.")
    alpha_lr: Schedule = setting(3e-4, "Adam's learning rate for log α.", minimum=0)
    target_entropy_share: float = setting(
        0.5, "The target entropy, as a share of the largest: log of the allowed actions.", minimum=0, maximum=1
    )
    batch_size: int = 64
    polyak: float | None = 0.995

    model_settings: ClassVar[tuple[str, ...]] = (*ReplayConfig.model_settings, "alpha", "tune_alpha")
    initializes: ClassVar[Mapping[str, tuple[str, ...]]] = {"alpha": ("alpha/log",)}
    needs: ClassVar[Needs] = {"alpha_lr target_entropy_share": "tune_alpha"}
    search_space: ClassVar[SearchSpace] = {
        "lr": "log:1e-4..3e-3",
        "policy_lr": "log:1e-4..3e-3",
        "alpha": "log:0.005..1",
        "n_step": "1,3,5,10",
        "polyak": "0.98,0.99,0.995",
        "gamma": "0.95,0.98,0.99,0.995,0.999",
    }
    presets: ClassVar[Presets] = {
        "atari": {"network": "cnn", "buffer_size": 100_000, "learning_starts": 20_000, "train_freq": 4},
        "general": {
            "lr": linear(1e-3),
            "policy_lr": linear(1e-3),
            "n_step": 5,
            "batch_size": 128,
            "train_freq": 4,
            "buffer_size": 100_000,
            "polyak": 0.98,
            "alpha": 0.05,
            "target_entropy_share": 0.3,
        },
        "classic_control": {
            "network": "mlp",
            "activation": "relu",
            "lr": linear(1e-3),
            "policy_lr": linear(1e-3),
            "n_step": 5,
            "batch_size": 128,
            "train_freq": 4,
            "buffer_size": 100_000,
            "polyak": 0.98,
            "normalize_observations": True,
            # Tuned to a mean entropy, α either grows until poles fall or shrinks until the policy is stuck.
            "tune_alpha": False,
            "alpha": 1.0,
        },
    }
    task_presets: ClassVar[Presets] = {
        "Acrobot-v1": {**_SPARSE_REWARDS, "alpha": 0.03, "alpha_lr": 3e-3, "target_entropy_share": 0.275},
        "MountainCar-v0": {**_SPARSE_REWARDS, "alpha": 0.003, "alpha_lr": 1e-2, "target_entropy_share": 0.12},
    }
    column_help: ClassVar[ColumnHelp] = {
        **ReplayConfig.column_help,
        "loss, loss/critic_loss, loss/actor_loss": "The loss and its terms, as means over the latest block.",
        "loss/alpha, loss/policy_entropy": "α and the policy's entropy.",
    }
