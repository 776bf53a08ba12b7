"""DQN's settings, and their presets."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

from baselines.common._old_names import old_names
from baselines.common.errors import UsageError
from baselines.common.off_policy import ReplayConfig
from baselines.common.settings.config import ColumnHelp, Presets, SearchSpace
from baselines.common.settings.fields import Need, Needs, setting
from baselines.common.settings.formulas import linear

__getattr__ = old_names(__name__)

_SMALL = {"gamma": 0.99, "lr": linear(1e-3), "n_step": 5, "batch_size": 128, "train_freq": 4}
_SMALL |= {"buffer_size": 100_000, "target_network_update_freq": 250, "exploration_fraction": 0.2}
_EXPLORING_STEPS, _EXPLORING_STEPS_ON_IMAGES = 10_000, 30_000  # the most in which ε falls, under the general preset


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ReplayConfig):
    """The settings of DQN, besides those that every algorithm has."""

    gamma: float = 1.0
    double_q: bool = setting(True, "Double Q-learning: the online network chooses the next action.")
    dueling: bool = setting(True, "Q = V + A − mean A, from two streams.")
    hiddens: tuple[int, ...] = setting((256,), "The ReLU layers of each stream, after the network.")
    layer_norm: bool = setting(False, "Normalise those layers, which param_noise works best with.")
    num_quantiles: int = setting(
        0, "QR-DQN: learn this many quantiles of each action's return, not its mean.", minimum=0
    )
    td_loss: str = setting("huber", "The loss on the TD error.", choices=["huber", "mse"])
    td_clip: float | None = setting(None, "Move each target to within this of the present value.", above=0)
    temperature: float = setting(0.0, "τ of the policy softmax(Q/τ) and of its soft values; 0 is greedy.", minimum=0)

    exploration_fraction: float = setting(
        0.1, "The share of the budget in which ε falls, after the warm-up.", minimum=0
    )
    exploration_initial_eps: float | None = setting(
        None, "Where ε starts. None: 1, or where the model in load_path left off.", minimum=0, maximum=1
    )
    exploration_final_eps: float = setting(0.02, "Where ε ends.", minimum=0, maximum=1)
    param_noise: bool = setting(False, "Explore by noise on the weights, sized to match ε, instead of random actions.")
    output_noise: bool = setting(False, "Add noise of a learned size to Q, in acting, targets and the loss.")

    print_freq: int | None = setting(
        100, "Also log a row whenever this many more episodes have ended.", minimum=1, may_change=True
    )
    checkpoint_freq: int | None = setting(
        10_000, "Steps between checks for a best mean training score.", minimum=1, may_change=True
    )
    checkpoint_path: str | None = setting(
        None, "A folder in which the file `model` keeps the model with that score.", may_change=True
    )
    restore_best: bool = setting(False, "Return that model, and not the last one.", may_change=True)

    needs: ClassVar[Needs] = {
        "layer_norm": "hiddens",
        "td_loss td_clip temperature output_noise": Need(
            "with num_quantiles. Drop it", lambda config, _: not config.num_quantiles
        ),
        "restore_best checkpoint_path": "checkpoint_freq",
        "checkpoint_freq": Need(
            "without restore_best or checkpoint_path. Drop it, or set one of those",
            lambda config, _: config.restore_best or config.checkpoint_path,
        ),
    }
    model_settings: ClassVar[tuple[str, ...]] = (
        *ReplayConfig.model_settings,
        *("dueling", "hiddens", "layer_norm", "temperature", "output_noise", "num_quantiles"),
    )
    search_space: ClassVar[SearchSpace] = {
        "lr": "log:5e-5..5e-3",
        "batch_size": "32,64,128",
        "n_step": "1,3,5,10",
        "target_network_update_freq": "log:100..5000",
        "exploration_fraction": "0.05..0.5",
        "exploration_final_eps": "0.01..0.1",
        "gamma": "0.95,0.98,0.99,0.995,0.999",
    }
    presets: ClassVar[Presets] = {
        "atari": {
            "network": "conv_only",
            "lr": 1e-4,
            "buffer_size": 10_000,
            "exploration_final_eps": 0.01,
            "train_freq": 4,
            "learning_starts": 10_000,
            "target_network_update_freq": 1000,
            "gamma": 0.99,
            "prioritized_replay": True,
        },
        "general": {
            **_SMALL,
            "hiddens": (64,),
            "num_env": 4,
            "activation": "relu",
            "td_loss": "mse",
            "sticky_noise_steps": 2500,
        },
    }
    game_preset: ClassVar[Mapping[str, Any]] = {"train_freq": 8, "exploration_final_eps": 0.1, "sticky_noise_steps": 0}
    small_image_preset: ClassVar[Mapping[str, Any]] = {
        **ReplayConfig.small_image_preset,
        "n_step": 3,
        "train_freq": 16,
        "target_network_update_freq": 4000,
    }
    column_help: ClassVar[ColumnHelp] = {
        **ReplayConfig.column_help,
        "loss, loss/q_spread": "The latest block's mean loss, and deviation of Q over actions.",
        "steps, mean 100 episode reward": "The original's names for the steps of one rank and for the score.",
        "epsilon, % time spent exploring": "The chance of a random action in the latest block, also in percent.",
        "param_noise_scale": "With param_noise, its present size.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(size < 1 for size in self.hiddens):
            raise UsageError(f"hiddens takes sizes of at least 1, not {list(self.hiddens)}.")

    def fitted(self, given: Collection[str], num_envs: float) -> Self:
        config = super().fitted(given, num_envs)
        if self.preset != "general" or "exploration_fraction" in given or not self.total_timesteps:
            return config
        # A generous budget must not keep the agent from using what it has learned.
        steps = _EXPLORING_STEPS_ON_IMAGES if self.flatten_images else _EXPLORING_STEPS
        fraction = min(self.exploration_fraction, steps / self.total_timesteps)
        return dataclasses.replace(config, exploration_fraction=fraction)

    def row_is_due(self, updates: int, episodes: range) -> bool:
        by_episodes = self.print_freq is not None and any(number % self.print_freq == 0 for number in episodes)
        return by_episodes or super().row_is_due(updates, episodes)
