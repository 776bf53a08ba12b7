"""The settings that every algorithm has, in groups."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, Protocol, Self, TypeAlias, runtime_checkable

from baselines.common.errors import UsageError
from baselines.common.logger import Logger, format_names, make_logger
from baselines.common.settings.fields import Need, Needs, Settings, changeable, coerced, describe, field_types, setting
from baselines.common.settings.formulas import Schedule, scheduled

__all__ = ["RunConfig"]

DEFAULT_TIMESTEPS = 1_000_000
Presets: TypeAlias = Mapping[str, Mapping[str, Any]]  # settings, by the name of their preset
SearchSpace: TypeAlias = Mapping[str, str]  # by setting: LOW..HIGH, log:LOW..HIGH or A,B,C
ColumnHelp: TypeAlias = Mapping[str, str]  # by the names of columns, joined by commas; * stands for any text
OTHER_BUDGETS = ("max_episodes", "max_iters", "max_seconds")  # than total_timesteps
BUDGETS = ("total_timesteps", *OTHER_BUDGETS)
PROCGEN_SETTINGS = ("num_levels", "start_level", "distribution_mode", "paint_vel_info")
LEVEL_LIMIT = 2**31 - 1  # Procgen's levels are numbered below this
_WANDB_OPTIONS = ("project", "entity", "group", "name", "tags")


@runtime_checkable
class Saveable(Protocol):
    """A model, which can stand in for its own checkpoint."""

    def state(self) -> dict[str, Any]:
        """A checkpoint's content."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvironmentSettings(Settings):
    """How many copies of the environment there are, and how each is made and preprocessed."""

    num_env: int | None = setting(
        None, "The number of parallel environments in each process. A vector environment brings its own.", minimum=1
    )
    env_kwargs: dict[str, Any] = setting({}, "Keyword arguments for the environment's constructor or factory.")
    wrappers: tuple[str | Callable[..., Any], ...] = setting(
        (), "Wrappers for each copy, innermost first, as module:Class or callables."
    )
    env_type: str | None = setting(
        None, "The environment's family, such as atari or mujoco. By default it is inferred from the id."
    )
    opponent: str | Callable[..., Any] | Saveable | None = setting(
        None,
        "Who plays the other seats of a PettingZoo game: self, random, a checkpoint, or module:function of an "
        "observation and an action mask. A turn-based game's default is self, a pool of the learner's snapshots.",
    )
    reward_scale: float = setting(1.0, "Factor on the rewards that the agent learns from. Logged scores stay raw.")
    frame_skip: int | None = setting(
        None,
        "Repeat each action for this many frames, and sum their rewards. By default 4 for Atari, else 1.",
        minimum=1,
    )
    frame_stack: int | None = setting(
        None, "Stack this many observations along the last axis. By default 4 for Atari, else 1.", minimum=1
    )
    max_episode_steps: int | None = setting(
        None, "Truncate episodes after this many steps, in place of the registered time limit.", minimum=1
    )
    frame_size: int | None = setting(
        None, "Resize images to this width and height. By default only Atari's are, to 84.", minimum=1
    )
    grayscale: bool | None = setting(None, "Convert images to grayscale. By default only Atari's are.")
    noop_max: int | None = setting(None, "Atari: the most no-ops at a reset, by default 30.", minimum=0)
    episodic_life: bool | None = setting(
        None, "Atari: a lost life ends the episode for learning. It is on by default.", aliases=["episode_life"]
    )
    fire_reset: bool | None = setting(
        None, "Atari: press FIRE after a reset, in games that have it. It is on by default."
    )
    clip_rewards: bool | None = setting(None, "Atari: learn from the sign of each reward. It is on by default.")
    num_workers: int | None = changeable(
        None,
        "Subprocesses that step the environments, or 0 for none. By default it is chosen from the cores and the task. "
        "Results depend on it only if the environment draws from np.random or random.",
        minimum=0,
    )
    num_levels: int | None = setting(
        None, "Procgen: the number of training levels, by default 200; 0 for all.", minimum=0
    )
    start_level: int | None = setting(None, "Procgen: the first training level, by default 0.", minimum=0)
    distribution_mode: str | None = setting(None, "Procgen: easy (the default), hard, or another mode of the game.")
    paint_vel_info: bool | None = setting(None, "Procgen: show the agent's velocity in a corner. It is off by default.")

    def training_levels(self) -> range:
        """Procgen's training levels. As for its other settings, an entry of `env_kwargs` wins."""
        start, count = (self.env_kwargs.get(name, getattr(self, name)) for name in ("start_level", "num_levels"))
        start = coerced("start_level", start or 0, int)
        count = coerced("num_levels", 200 if count is None else count, int)
        if min(start, count) < 0 or start + count > LEVEL_LIMIT:
            raise UsageError(f"Procgen's levels run from 0 to {LEVEL_LIMIT - 1:,}. Check start_level and num_levels.")
        return range(start, start + count if count else LEVEL_LIMIT)

    def levels_of_copy(self, index: int) -> range:
        """The Procgen levels of one copy. Override it to give the copies different levels."""
        return self.training_levels()


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearningSettings(Settings):
    """The network, the seed, and how observations and rewards are read."""

    network: str | Callable[..., Any] | None = setting(
        None,
        "A registered name or module:function. By default it is the preset's, else mlp, or cnn for images.",
        aliases=["policy"],
    )
    network_kwargs: dict[str, Any] = setting({}, "The network's options, which can also be given one by one.")
    preset: str | None = setting(
        None,
        "The group of settings to start from: general, atari, mujoco, task or none, for example. "
        "By default it is chosen from the environment.",
    )
    seed: int | None = setting(None, "The random seed. By default one is drawn, printed and saved.", minimum=0)
    as_original: bool = setting(
        False,
        "Behave as OpenAI Baselines did, as learn() does: copy i is seeded seed + i, a loaded model explores afresh, "
        "and what the original accepted is not refused.",
    )
    gamma: float = setting(0.99, "The discount factor.", minimum=0, maximum=1)
    bootstrap_timeouts: bool = setting(
        True, "Bootstrap from the last observation's value when an episode is truncated."
    )
    normalize_observations: bool = setting(
        False, "Normalise observations other than images by a running mean and variance."
    )
    normalize_rewards: bool = setting(
        False, "Divide rewards by the running standard deviation of the discounted return."
    )
    center_rewards: bool = setting(
        False,
        "Subtract the mean reward for as long as every episode has terminated after the same number of steps. "
        "The compiled loop of a TensorEnv does not.",
    )
    scale_images: bool = setting(False, "Scale images from their space's bounds to [0, 1], for any network.")
    flatten_images: bool = setting(
        False, "Normalise images as observations instead: centre each pixel, and divide all by the largest deviation."
    )
    rescale_actions: bool = setting(False, "The policy acts in [−1, 1], and the model maps that to a Box's bounds.")
    initial_deviation: float = setting(
        1.0, "The initial standard deviation of continuous actions, in the policy's own units.", above=0
    )
    sticky_noise_steps: int = setting(
        0,
        "For this many first steps of each environment, keep each draw of exploration noise for about ten.",
        minimum=0,
    )
    action_masks: bool = setting(True, 'Obey info["action_mask"], action_masks() or a Dict\'s "action_mask".')
    cost_limit: float | None = setting(
        None, 'For ppo2, trpo_mpi and sac: the most that info["cost"] may total in an episode, on average.', minimum=0
    )
    snapshot_interval: int = setting(10_000, "In self-play, environment steps between two snapshots.", minimum=1)
    pool_size: int = setting(20, "The most snapshots that self-play keeps.", minimum=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BudgetSettings(Settings):
    """When a run ends."""

    total_timesteps: int | None = changeable(
        None,
        f"Environment steps to train for, by default {DEFAULT_TIMESTEPS:,} if no other limit is set; 0 only builds.",
        minimum=0,
        aliases=["num_timesteps", "max_timesteps"],
    )
    max_episodes: int = changeable(0, "Stop after this many episodes over all ranks; 0 for no limit.", minimum=0)
    max_iters: int = changeable(0, "Stop after this many updates; 0 for no limit.", minimum=0)
    max_seconds: float = changeable(0.0, "Stop after this much training time; 0 for no limit.", minimum=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sb3Settings(Settings):
    """What a model of Stable-Baselines3 does not say of itself."""

    vecnormalize_path: str | None = changeable(
        None, "A Stable-Baselines3 model's saved VecNormalize, or none. By default it is the one beside the model."
    )
    channels_first: bool = changeable(False, "That model's environment gives images as [C, H, W], not [H, W, C].")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckpointSettings(Sb3Settings):
    """What a run starts from, and what it saves."""

    load_path: str | Saveable | None = changeable(
        None, "Start from the weights and statistics of this checkpoint, run directory or model."
    )
    save_path: str | None = changeable(None, "A file for the final model, besides the run directory's checkpoints.")
    save_interval: int = changeable(0, "Updates between numbered checkpoints; 0 for none.", minimum=0)
    keep_checkpoints: int = changeable(
        0, "Keep only this many of the newest numbered checkpoints; 0 keeps all.", minimum=0
    )
    checkpoint_seconds: float = changeable(600.0, "Training time between writes of checkpoints/latest.", above=0)
    resume: bool = setting(False, "Continue the run in log_path, or start it if there is none yet.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationSettings(Settings):
    """Episodes that are played apart from training, to score the policy."""

    eval_interval: int = changeable(
        0, "Environment steps between evaluations. The best model is saved as checkpoints/best.", minimum=0
    )
    eval_env: Any = changeable(
        None, "The environment to evaluate in, by default a new one like env. Without eval_interval, at each log row."
    )
    eval_episodes: int = changeable(10, "Episodes in each evaluation, over all ranks.", minimum=1)
    eval_max_steps: int = changeable(27_000, "An evaluation episode is cut here, with its score so far.", minimum=1)
    eval_deterministic: bool = changeable(False, "Evaluate the most likely actions instead of sampled ones.")
    best_by: str = changeable("eval_eprewmean", "The evaluation column or info keyword that chooses checkpoints/best.")
    best_is_lowest: bool = changeable(False, "A lower value of that column is better.")
    test: bool = changeable(False, "Procgen: at the end, play each training and test level once.")
    test_levels: int = changeable(1000, "Procgen: how many test levels.", minimum=1)
    test_start_level: int = changeable(500_000, "Procgen: the first test level.", minimum=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MachineSettings(Settings):
    """The ranks and devices that do the work."""

    comm: Any = setting(None, "An mpi4py communicator, by default that of all ranks.")
    mpi_rank_weight: float = changeable(1.0, "This rank's weight in gradients and statistics; 0 only tests.", minimum=0)
    device: str = changeable("auto", "auto puts only convolutions on a GPU.", choices=["auto", "cpu", "gpu"])
    xla: bool | None = changeable(
        None,
        "Compile updates with XLA. It is on by default, except for convolutions on a CPU and random or Python ops.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LogSettings(Settings):
    """Where a run writes, what it reports, and who watches it."""

    log_path: str | None = setting(None, "The run directory. Commands default to OPENAI_LOGDIR, then to runs/.")
    log_interval: int = changeable(1, "Updates between rows of the log.", minimum=1)
    verbose: int | bool | None = changeable(
        None,
        "0 prints only warnings, 1 a progress bar and 2 tables. By default 1 on a terminal or in a notebook, else 2.",
        minimum=0,
        maximum=2,
    )
    info_keywords: tuple[str, ...] = changeable(
        (), "Entries of info to log: NAME for an episode's last value, sum:NAME for its total."
    )
    cost_scale: float = setting(1.0, 'Factor on info["cost"] in the scaled/ columns.')
    cost_gamma: float | None = setting(
        None, "The discount of costs. Setting it adds the discounted/ columns.", minimum=0, maximum=1
    )
    callbacks: tuple[Any, ...] = changeable((), "Callback objects, functions of the run, or either as module:name.")
    log_formats: tuple[str, ...] = changeable(
        (), "Formats to add to OPENAI_LOG_FORMAT's, which are stdout, log and csv: json, tensorboard or wandb."
    )
    plot_curves: bool = changeable(True, "Keep curves.png up to date in the run directory.")
    wandb_project: str | None = changeable(None, "Also log to this Weights & Biases project.")
    wandb_entity: str | None = changeable(None, "The user or team that owns that project.")
    wandb_group: str | None = changeable(None, "The run's group in Weights & Biases.")
    wandb_name: str | None = changeable(None, "The run's name there, by default that of its folder.")
    wandb_tags: tuple[str, ...] = changeable((), "The run's tags there.")

    def checked_formats(self, directory: str | None, rank: int) -> list[str]:
        """This rank's formats. It writes nothing, so a run can call it before it starts."""
        added = format_names([*self.log_formats, *(["wandb"] if self.wandb_project else [])], rank)
        if directory is None and (files := [name for name in added if name != "stdout"]):
            raise UsageError(f"The log format {files[0]} needs a folder. Give log_path.")
        if (options := self._wandb_options()) and "wandb" not in [*added, *format_names(None, 0)]:
            raise UsageError(f"wandb_{next(iter(options))} is set, but Weights & Biases is off. Give wandb_project.")
        return format_names([*format_names(None, rank), *(added if rank == 0 else [])], rank)

    def open_logger(self, directory: str | None, rank: int, append: bool) -> Logger:
        """This rank's logger. `append` continues the files that are there."""
        formats = self.checked_formats(directory, rank)
        return make_logger(directory, formats, rank=rank, append=append, options={"wandb": self._wandb_options()})

    def _wandb_options(self) -> dict[str, object]:
        return {name: value for name in _WANDB_OPTIONS if (value := getattr(self, f"wandb_{name}"))}


@dataclasses.dataclass(frozen=True, kw_only=True)
class VideoSettings(Settings):
    """The part of every algorithm's Config that says what to film."""

    save_video_interval: int = changeable(
        0, "Steps of each environment between clips of training; 0 for none.", minimum=0
    )
    save_video_length: int = changeable(
        200, "Frames in each of those clips, and the most in a checkpoint's.", minimum=1
    )
    save_video_checkpoints: bool = changeable(False, "Record a video of each checkpoint's policy.")
    save_video_episodes: int = changeable(
        0,
        "Record the first environment's episodes 0, 1, 4, 9, … below this number, then its multiples; 0 for none.",
        minimum=0,
    )

    @property
    def films_training(self) -> bool:
        """Whether the training environments themselves must render."""
        return bool(self.save_video_interval or self.save_video_episodes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(
    MachineSettings,
    VideoSettings,
    EvaluationSettings,
    CheckpointSettings,
    LogSettings,
    EnvironmentSettings,
    BudgetSettings,
    LearningSettings,
):
    """The base of each algorithm's Config. Each class that it joins is a section of --help, and names are flat."""

    # Settings for each family of environments. They beat the defaults, and lose to what the user gives.
    presets: ClassVar[Presets] = {}
    # Settings for single ids, which the preset `task` lays over their family's.
    task_presets: ClassVar[Presets] = {}
    # What `general` changes where there is one action to choose.
    single_action_preset: ClassVar[Mapping[str, Any]] = {}
    # What it changes in a game instead. Its nsteps counts the steps of all copies.
    game_preset: ClassVar[Mapping[str, Any]] = {}
    # What it adds, outside games, for images that are too small for convolutions.
    small_image_preset: ClassVar[Mapping[str, Any]] = {"flatten_images": True}
    # By network, the options whose defaults differ for this algorithm.
    network_defaults: ClassVar[Presets] = {}
    # What `baselines.tune` tries.
    search_space: ClassVar[SearchSpace] = {}
    # What its own columns of the log mean, for --help=all and the manual.
    column_help: ClassVar[ColumnHelp] = {}
    # Whether evaluation also logs the mean value of the states that it visits.
    evaluates_values: ClassVar[bool] = False
    # False: each rank takes the whole batches that fit in total_timesteps. True: ranks run until their sum reaches it.
    budget_is_shared: ClassVar[bool] = False
    # False: env may be None, and the demonstrations then give the spaces.
    needs_environment: ClassVar[bool] = True
    # Whether it takes cost_limit. A built-in variant does not inherit that, since its loop may differ.
    holds_cost_limit: ClassVar[bool] = False
    # Beside the network and its options, these define the function that weights stand for, so load_path brings them.
    model_settings: ClassVar[tuple[str, ...]] = (
        *("value_network", "normalize_observations", "normalize_rewards", "rescale_actions"),
        *("scale_images", "flatten_images"),
    )
    # The variables whose first values a setting chooses. Given beside load_path, it sets them afresh.
    initializes: ClassVar[Mapping[str, tuple[str, ...]]] = {"initial_deviation": ("pi/logstd",)}
    needs: ClassVar[Needs] = {
        "initial_deviation": Need("without a Box of actions. Drop it", lambda _, spaces: spaces.action_box is not None),
        "center_rewards": Need(
            "without normalize_rewards, or with hindsight or async_workers. Drop it",
            lambda config, _: config.normalize_rewards and not any(map(vars(config).get, ("her", "async_workers"))),
        ),
        "flatten_images": Need(
            "without normalize_observations, or with a network but mlp, lstm and lnlstm. Drop it",
            lambda config, _: config.normalize_observations and config.network in ("mlp", "lstm", "lnlstm"),
        ),
        "sticky_noise_steps": Need("on a loaded policy. Drop it", lambda config, _: not config.load_path),
        "max_episodes save_video_interval save_video_episodes": Need(
            "where no environment is stepped. Drop it", lambda config, _: not config.is_offline
        ),
        "snapshot_interval pool_size": Need("without self-play. Drop it", lambda config, _: config.opponent == "self"),
        "keep_checkpoints": "save_interval",
        "vecnormalize_path channels_first": "load_path",
        "eval_episodes best_by best_is_lowest": Need(
            "without evaluation. Drop it, or set eval_interval",
            lambda config, spaces: config.eval_interval or config.eval_env is not None,
        ),
        "save_video_length": Need(
            "without clips. Drop it, or set save_video_interval or save_video_checkpoints",
            lambda config, spaces: config.save_video_interval or config.save_video_checkpoints,
        ),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        built_in = next(base for base in type(self).__mro__ if base.__module__.startswith("baselines."))
        if self.limit_on_costs is not None and not vars(built_in).get("holds_cost_limit"):
            raise UsageError("This algorithm cannot hold a cost_limit. Use ppo2, trpo_mpi or sac.")

    @property
    def is_offline(self) -> bool:
        """Whether training steps no environment. Its budget, its log and eval_interval then count gradient steps."""
        return not self.needs_environment

    @property
    def limit_on_costs(self) -> float | None:
        """`cost_limit`, unless a subclass has declared a setting of its own by that name."""
        return self.cost_limit if describe(type(self), "cost_limit") is describe(RunConfig, "cost_limit") else None

    @classmethod
    def _completed(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """What a user gave, and what follows from their having given it. The preset goes beneath the result."""
        return given if given.get("cost_limit") is None else {"normalize_rewards": True, **given}  # λ has no unit

    def for_environment(self, spec: Any, num_envs: float) -> Self:
        """Fill in the settings that depend on the environments, once they are open.

        `spec` is Gymnasium's or None, and `num_envs` is the mean over ranks.
        """
        return self

    def fitted(self, given: Collection[str], num_envs: float) -> Self:
        """Shrink the defaults that are too large for this run's budget or batch. The settings in `given` stay."""
        return self

    def level_splits(self, test_levels: int | None = None) -> dict[str, range]:
        """Procgen's levels by their use: "train", "test", and any others that an algorithm has."""
        first = self.test_start_level
        return {"train": self.training_levels(), "test": range(first, first + (test_levels or self.test_levels))}

    def row_is_due(self, updates: int, episodes: range) -> bool:
        """Whether to log a row after this many updates, in the last of which these episodes ended."""
        return updates % self.log_interval == 0

    def rates(self, remaining: float) -> dict[str, float]:
        """The settings that follow a schedule, at this share of the budget left."""
        schedules = (name for name, kind in field_types(type(self)).items() if kind == Schedule)
        return {name: scheduled(getattr(self, name), remaining) for name in schedules}
