"""The settings of agents with a replay. Steps are one rank's, summed over its environments."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, Self

from baselines.common.demonstrations import DemonstrationSettings
from baselines.common.errors import UsageError
from baselines.common.graph.layers import BFLOAT16_HELP
from baselines.common.models import build_network
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import Need, Needs, Settings, setting
from baselines.common.settings.formulas import Schedule


@dataclasses.dataclass(frozen=True, kw_only=True)
class UpdateConfig(DemonstrationSettings, RunConfig):
    """The settings of a gradient step against a target network."""

    lr: Schedule = setting(5e-4, "Adam's learning rate for the action values.", minimum=0)
    batch_size: int = setting(32, "Transitions in each gradient step, per rank.", minimum=1)
    grad_norm_clipping: float | None = setting(10.0, "Each variable's gradient is clipped to this norm.", above=0)
    polyak: float | None = setting(
        None, "ρ: instead of copies, target ← ρ·target + (1−ρ)·online after each gradient step.", minimum=0, maximum=1
    )
    bfloat16: bool = setting(False, BFLOAT16_HELP, may_change=True)

    def rate_name(self, variable: str) -> str:
        """The setting that holds a variable's learning rate."""
        return "lr"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig(UpdateConfig):
    """The settings of learning from a replay."""

    train_freq: int = setting(1, "Environment steps between rounds of gradient steps.", minimum=1)
    gradient_steps: int = setting(1, "Gradient steps in each round.", minimum=1)
    learning_starts: int = setting(
        1000, "Steps of random actions before learning starts. A default takes at most half of the budget.", minimum=0
    )
    n_step: int = setting(1, "Rewards in each target before it bootstraps.", minimum=1)
    target_network_update_freq: int = setting(500, "Steps between target copies.", minimum=1)

    buffer_size: int = setting(50_000, "Transitions in the replay buffer, per rank.", minimum=1)
    save_replay: bool = setting(True, "Write the replay beside checkpoints/latest, for resume.", may_change=True)
    prioritized_replay: bool = setting(False, "Draw transitions in proportion to |TD error|^α.")
    prioritized_replay_alpha: float = setting(0.6, "The exponent α of the priorities.", minimum=0)
    prioritized_replay_beta0: float = setting(
        0.4, "β, the exponent of the importance weights, at the start.", minimum=0, maximum=1
    )
    prioritized_replay_beta_iters: int | None = setting(
        None, "Steps in which β rises to 1. None: the budget.", minimum=1
    )
    prioritized_replay_eps: float = setting(1e-6, "Added to each |TD error|.", above=0)

    exploit_freq: int = setting(0, "Play every n-th episode greedily, and log it apart.", minimum=0)
    block_steps: int = setting(100, "Steps of each environment in a block, or update.", minimum=1, may_change=True)
    log_interval: int = 100

    needs: ClassVar[Needs] = {
        "target_network_update_freq": Need(
            "with polyak. For hard copies, set polyak=None", lambda config, _: config.polyak is None
        ),
        "prioritized_replay_alpha prioritized_replay_beta0": "prioritized_replay",
        "prioritized_replay_beta_iters prioritized_replay_eps": "prioritized_replay",
    }
    column_help: ClassVar[ColumnHelp] = {
        "episodes": "The episodes so far, over all ranks.",
        "loss/td_error, loss/value": "The mean TD error and value in the latest block.",
        "exploit_eprewmean, exploit_eplenmean": "With exploit_freq, the mean score and length of the greedy episodes.",
    }

    def fitted(self, given: Collection[str], num_envs: float) -> Self:
        block = round(self.block_steps * num_envs)
        limits = (self.max_iters, self.total_timesteps and max(1, self.total_timesteps // block))
        if not (steps := block * min(filter(None, limits), default=0)):
            return self
        warm_up = self.learning_starts if "learning_starts" in given else min(self.learning_starts, steps // 2)
        if steps // self.train_freq <= warm_up // self.train_freq:
            raise UsageError(
                f"With learning_starts={warm_up:,} and train_freq={self.train_freq:,}, the budget of {steps:,} steps "
                "would end before the first gradient step. Lower those, or raise the budget."
            )
        return dataclasses.replace(self, learning_starts=warm_up)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CriticSettings(Settings):
    """The critics of an observation and an action."""

    num_critics: int = setting(2, "Networks that each learn the action values.", minimum=1)
    hiddens: tuple[int, ...] = setting(
        (256, 256), "With any network but an MLP: each critic's ReLU layers, on that network's features and the action."
    )

    needs: ClassVar[Needs] = {
        "hiddens": Need(
            "with mlp or sb3, whose options set those layers, or with a Keras MLP. Drop it",
            lambda config, _: config.network != "mlp" and not build_network(config.network, config.network_kwargs).twin,
        ),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hiddens or min(self.hiddens) < 1:
            raise UsageError(f"hiddens takes one or more sizes of at least 1, not {list(self.hiddens)}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContinuousConfig(CriticSettings, ReplayConfig):
    """The settings of an actor and critics that learn from a replay."""

    lr: Schedule = 3e-4
    policy_lr: Schedule = setting(3e-4, "Adam's learning rate for the actor.", minimum=0, aliases=["actor_lr"])
    batch_size: int = 256
    buffer_size: int = 1_000_000
    learning_starts: int = 100
    grad_norm_clipping: float | None = None
    polyak: float | None = 0.995

    noise_type: str = setting(
        "none",
        "Noise for exploring, as a list with commas: normal_σ or ou_σ on actions in [−1, 1], adaptive-param_δ on "
        "the actor's weights, or none.",
    )
    param_noise_adaption_interval: int = setting(50, "Gradient steps between changes to that noise's scale.", minimum=1)
    random_eps: float = setting(0.0, "The chance of a uniformly random action after the warm-up.", minimum=0, maximum=1)

    her: str | None = setting(
        None,
        "Hindsight experience replay, and its strategy for choosing new goals.",
        choices=["future", "final", "episode"],
        aliases=["replay_strategy"],
    )
    replay_k: float = setting(4.0, "Hindsight: relabelled goals for each real one.", minimum=0)
    compute_reward: str | Callable[..., Any] | None = setting(
        None, "Hindsight: a function of (achieved, desired, info), or module:name. None: the environment's method."
    )
    compute_terminated: str | Callable[..., Any] | None = setting(
        None, "The same for terminations. Without one, a relabelled goal ends an episode if the real goal does."
    )

    rescale_actions: bool = True
    eval_deterministic: bool = True
    log_interval: int = 10

    network_defaults: ClassVar[Presets] = {"mlp": {"num_hidden": 256, "activation": "relu"}}
    model_settings: ClassVar[tuple[str, ...]] = (*ReplayConfig.model_settings, "num_critics", "hiddens")
    evaluates_values: ClassVar[bool] = True
    needs: ClassVar[Needs] = {
        "param_noise_adaption_interval": Need(
            "without adaptive-param in noise_type. Drop it", lambda config, _: "adaptive-param" in config.noise_type
        ),
        "replay_k compute_reward compute_terminated": "her",
    }
    search_space: ClassVar[SearchSpace] = {
        "lr": "log:1e-4..3e-3",
        "policy_lr": "log:1e-4..3e-3",
        "batch_size": "64,128,256",
        "n_step": "1,3,5",
        "polyak": "0.95,0.98,0.995",
        "gamma": "0.95,0.98,0.99,0.995,0.999",
    }
    presets: ClassVar[Presets] = {
        "mujoco": {"lr": 3e-4, "policy_lr": 3e-4, "learning_starts": 25_000},
        "general": {
            **dict.fromkeys(("lr", "policy_lr"), 1e-3),
            "learning_starts": 2000,
            "buffer_size": 200_000,
            "batch_size": 128,
            "num_hidden": 128,
            "polyak": 0.99,
        },
    }
    single_action_preset: ClassVar[Mapping[str, Any]] = {"sticky_noise_steps": 2000}
    column_help: ClassVar[ColumnHelp] = {
        **ReplayConfig.column_help,
        "loss/critic_loss, loss/actor_loss": "The means of the two losses in the latest block.",
        "eval_value": "In a periodic evaluation, the mean Q along its episodes.",
        "param_noise_stddev, train/param_noise_distance": "With parameter noise, its size and the change of action.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self.noise_sizes()
        if not self.rescale_actions:
            raise UsageError("This algorithm always maps [−1, 1] to the bounds. Leave rescale_actions on.")

    def rate_name(self, variable: str) -> str:
        return "policy_lr" if variable.startswith("pi/") else "lr"

    def noise_sizes(self) -> dict[str, float]:
        """σ or δ for each kind that `noise_type` names."""
        sizes = {}
        for entry in filter("none".__ne__, map(str.strip, self.noise_type.split(","))):
            kind, _, size = entry.partition("_")
            with contextlib.suppress(ValueError):
                sizes[kind] = float(size)
            if kind not in ("normal", "ou", "adaptive-param") or not 0 <= sizes.get(kind, -1) < math.inf:
                raise UsageError(
                    f"noise_type takes none, or the like of normal_0.1, ou_0.2 and adaptive-param_0.2, not {entry!r}."
                )
        return sizes
