"""The settings of the original's agent for hindsight, with its defaults."""

import dataclasses
from typing import Any, ClassVar, Self

from baselines import td3
from baselines.common.errors import UsageError
from baselines.common.settings.config import ColumnHelp, Presets, SearchSpace
from baselines.common.settings.fields import Need, Needs, setting
from baselines.common.settings.formulas import Schedule


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(td3.Config):
    """DDPG on goals, in cycles of one episode of T steps in each environment, where T is the time limit."""

    num_critics: int = 1
    policy_delay: int = 1
    target_noise: float = 0.0

    her: str | None = setting(
        "future",
        "Where new goals come from.",
        choices=["future", "final", "episode", "none"],
        aliases=["replay_strategy"],
    )
    gamma: float | None = setting(None, "The discount. None: 1 − 1/T.", minimum=0, maximum=1)  # type: ignore[assignment]
    block_steps: int | None = setting(None, "Steps of each copy in a cycle. None: T.", minimum=1, may_change=True)  # type: ignore[assignment]
    train_freq: int | None = setting(None, "Steps between rounds of learning. None: a cycle.", minimum=1)  # type: ignore[assignment]
    log_interval: int | None = setting(  # type: ignore[assignment]
        None, "Cycles in an epoch. None: 50, or 10 for FetchReach.", minimum=1, aliases=["n_cycles"], may_change=True
    )
    gradient_steps: int = setting(
        40, "In each round, after which the targets move once.", minimum=1, aliases=["n_batches"]
    )
    eval_episodes: int = setting(
        10, "Test episodes after each epoch.", minimum=1, aliases=["n_test_rollouts"], may_change=True
    )
    lr: Schedule = setting(1e-3, "Adam's learning rate for the critic.", minimum=0, aliases=["Q_lr"])
    policy_lr: Schedule = setting(1e-3, "Adam's learning rate for the actor.", minimum=0, aliases=["pi_lr"])
    polyak: float | None = 0.95
    learning_starts: int = 0
    noise_type: str = "normal_0.2"
    random_eps: float = 0.3
    policy_save_interval: int = setting(
        0, "Epochs between numbered checkpoints; 0 leaves it to save_interval.", minimum=0, may_change=True
    )
    action_l2: float = setting(1.0, "The weight of the mean squared action in the actor's loss.", minimum=0)
    clip_return: bool = setting(True, "Clip targets to [−1/(1 − γ), 0], which suits rewards in [−1, 0].")

    normalize_observations: bool = True
    clip_obs: float = setting(
        200.0, "Observations and goals are clipped to this before they are standardised.", above=0
    )
    norm_eps: float = setting(0.01, "The least deviation that they are divided by.", minimum=0)
    norm_clip: float = setting(5.0, "They are clipped to this afterwards.", above=0)
    relative_goals: bool = setting(False, "The networks see the goal less the achieved one.")

    demo_file: str | None = setting(
        None, "Demonstrations to imitate: a file of record, a Minari dataset, or the original's npz."
    )
    num_demo: int = setting(100, "The most episodes to take from it.", minimum=1)
    demo_batch_size: int = setting(128, "Rows of each batch that come from them.", minimum=1)
    prm_loss_weight: float = setting(0.001, "With demonstrations: the weight of the actor's usual loss.", minimum=0)
    aux_loss_weight: float = setting(0.0078, "The weight of the summed squared distance from their actions.", minimum=0)
    q_filter: bool = setting(False, "Imitate only the actions that the critic prefers to the actor's own.")

    needs: ClassVar[Needs] = {
        "num_demo demo_batch_size prm_loss_weight aux_loss_weight q_filter": "demo_file",
        "replay_k": Need("with her=none. Drop one of them", lambda config, _: config.her != "none"),
        "clip_obs norm_eps norm_clip relative_goals": "normalize_observations",
        "eval_episodes": None,  # each epoch ends with a test
    }
    search_space: ClassVar[SearchSpace] = {
        "lr": "log:1e-4..3e-3",
        "policy_lr": "log:1e-4..3e-3",
        "random_eps": "0..0.5",
        "action_l2": "0..1",
        "replay_k": "1..8",
    }
    presets: ClassVar[Presets] = {"general": {"normalize_rewards": False}}
    task_presets: ClassVar[Presets] = {}
    network_defaults: ClassVar[Presets] = {"mlp": {"num_layers": 3, "num_hidden": 256, "activation": "relu"}}
    model_settings: ClassVar[tuple[str, ...]] = (*td3.Config.model_settings, "clip_obs", "relative_goals")
    column_help: ClassVar[ColumnHelp] = {
        **td3.Config.column_help,
        "epoch, train/episode, test/episode": "The epochs, the training episodes and the test episodes so far.",
        "train/success_rate": "The share of the last 100 training episodes that succeeded.",
        "test/success_rate, test/mean_Q": "The share of this epoch's test episodes that succeeded, and their mean Q.",
        "stats_o/*, stats_g/*": "The mean statistics of the observations and of the goals.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.her is None:
            object.__setattr__(self, "her", "none")
        if self.demo_file and self.demo_batch_size >= self.batch_size:
            raise UsageError(f"demo_batch_size={self.demo_batch_size} must be below batch_size={self.batch_size}.")
        if self.clip_return and self.normalize_rewards:
            raise UsageError("clip_return needs rewards in [−1, 0]. Turn it off, or normalize_rewards.")

    def for_environment(self, spec: Any, num_envs: float) -> Self:
        limit = self.max_episode_steps or getattr(spec, "max_episode_steps", None)
        if limit is None and None in (self.gamma, self.block_steps):
            raise UsageError(
                "her needs the length of an episode. Set max_episode_steps, or both gamma and block_steps."
            )
        steps = self.block_steps or limit or 0
        cycles = self.log_interval or (10 if getattr(spec, "id", "").startswith("FetchReach") else 50)
        return dataclasses.replace(
            self,
            gamma=1 - 1 / (limit or 1) if self.gamma is None else self.gamma,
            block_steps=steps,
            train_freq=self.train_freq or round(steps * num_envs),
            log_interval=cycles,
            save_interval=self.save_interval or self.policy_save_interval * cycles,
        )
