"""The settings that every algorithm has."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from baselines.common.settings._groups import EnvironmentSettings, LogSettings, VideoSettings
from baselines.common.settings.fields import field_types, setting
from baselines.common.settings.formulas import Schedule, scheduled

__all__ = ["RunConfig"]

OTHER_BUDGETS = ("max_episodes", "max_iters", "max_seconds")  # than total_timesteps
DEFAULT_TIMESTEPS = 1_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(LogSettings, VideoSettings, EnvironmentSettings):
    """The base of each algorithm's Config."""

    # Settings for each family of environments. They beat the defaults, and lose to what the user gives.
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    # False: each rank takes the whole batches that fit in total_timesteps. True: ranks run until their sum reaches it.
    budget_is_shared: ClassVar[bool] = False

    network: str | Callable[..., Any] | None = setting(
        None,
        "A registered name or module:function. None: the preset's, else mlp, or cnn for images.",
        aliases=["policy"],
    )
    network_kwargs: dict[str, Any] = setting({}, "The network's options, which can also be given one by one.")
    preset: str | None = setting(None, "A named set of settings, or none. None: the family's, for an id.")
    seed: int | None = setting(None, "None: a fresh one, which is printed and saved.", minimum=0)

    total_timesteps: int | None = setting(
        None,
        f"The budget in environment steps; 0 only builds or loads. None: {DEFAULT_TIMESTEPS:,} unless another is set.",
        minimum=0,
        aliases=["num_timesteps", "max_timesteps"],
        may_change=True,
    )
    max_episodes: int = setting(
        0, "Stop after this many episodes over all ranks; 0 for no limit.", minimum=0, may_change=True
    )
    max_iters: int = setting(0, "Stop after this many updates; 0 for no limit.", minimum=0, may_change=True)
    max_seconds: float = setting(0.0, "Stop after this much training time; 0 for no limit.", minimum=0, may_change=True)

    gamma: float = setting(0.99, "The discount for each step.", minimum=0, maximum=1)
    bootstrap_timeouts: bool = setting(True, "Value the state where a time limit cut an episode, as if it went on.")
    normalize_observations: bool = setting(False, "Standardise observations, images apart, by running statistics.")
    normalize_rewards: bool = setting(False, "Divide rewards by the running deviation of the discounted return.")
    action_masks: bool = setting(True, 'Obey info["action_mask"] or action_masks(), where the environment has them.')

    log_path: str | None = setting(None, "The run directory. Commands default to OPENAI_LOGDIR, then to runs/.")
    log_interval: int = setting(1, "Updates between rows of the log.", minimum=1, may_change=True)
    info_keywords: tuple[str, ...] = setting(
        (), "Entries of info to log: NAME for an episode's last value, sum:NAME for its total.", may_change=True
    )
    cost_scale: float = setting(1.0, 'Factor on info["cost"] in the scaled/ columns. No algorithm optimises costs.')
    cost_gamma: float | None = setting(
        None, "The discount of costs. Setting it adds the discounted/ columns.", minimum=0, maximum=1
    )
    load_path: str | None = setting(
        None, "A checkpoint or run directory whose weights and statistics to start from.", may_change=True
    )
    save_path: str | None = setting(
        None, "A file for the final model, besides the run directory's checkpoints.", may_change=True
    )
    save_interval: int = setting(0, "Updates between numbered checkpoints; 0 for none.", minimum=0, may_change=True)
    keep_checkpoints: int = setting(
        10, "How many numbered checkpoints stay, the newest; 0 for all.", minimum=0, may_change=True
    )
    checkpoint_seconds: float = setting(
        600.0, "Training time between writes of checkpoints/latest.", above=0, may_change=True
    )
    resume: bool = setting(False, "Continue the run in log_path, or start it if there is none yet.")

    eval_interval: int = setting(
        0, "Environment steps between evaluations, which keep checkpoints/best.", minimum=0, may_change=True
    )
    eval_env: Any = setting(
        None, "Where to evaluate. None: new copies of env. Alone, it evaluates at each logged row.", may_change=True
    )
    eval_episodes: int = setting(10, "Episodes in each evaluation, over all ranks.", minimum=1, may_change=True)
    eval_max_steps: int = setting(
        27_000, "An evaluation episode is cut here, with its score so far.", minimum=1, may_change=True
    )
    eval_deterministic: bool = setting(
        False, "Evaluate the most likely actions instead of sampled ones.", may_change=True
    )
    test: bool = setting(False, "Procgen: at the end, play each training and test level once.", may_change=True)
    test_levels: int = setting(1000, "Procgen: how many test levels.", minimum=1, may_change=True)
    test_start_level: int = setting(500_000, "Procgen: the first of them.", minimum=0, may_change=True)
    callbacks: tuple[Any, ...] = setting(
        (), "Callback objects, functions of the run, or either as module:name.", may_change=True
    )

    comm: Any = setting(None, "An mpi4py communicator. None: all ranks that the launcher started.")
    mpi_rank_weight: float = setting(
        1.0, "This rank's weight in gradients and statistics; 0 only tests.", minimum=0, may_change=True
    )
    device: str = setting(
        "auto", "auto puts only convolutions on a GPU.", choices=["auto", "cpu", "gpu"], may_change=True
    )
    xla: bool | None = setting(
        None, "Compile updates with XLA. None: yes, except convolutions on a CPU.", may_change=True
    )

    def level_splits(self, test_levels: int | None = None) -> dict[str, range]:
        """Procgen's levels by their use: "train", "test", and any others that an algorithm has."""
        first = self.test_start_level
        return {"train": self.training_levels(), "test": range(first, first + (test_levels or self.test_levels))}

    def row_is_due(self, updates: int, episodes: range) -> bool:
        """Whether to log a row after this many updates, in the last of which these episodes ended."""
        return updates % self.log_interval == 0

    def rates(self, remaining: float) -> dict[str, float]:
        """The settings that follow a schedule, at this share of the budget left."""
        annotations = field_types(type(self))
        names = (field.name for field in dataclasses.fields(self) if annotations[field.name] == Schedule)
        return {name: scheduled(getattr(self, name), remaining) for name in names}
