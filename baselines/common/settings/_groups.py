"""The settings that every algorithm has, in groups."""

import dataclasses
from collections.abc import Callable
from typing import Any

from baselines.common.errors import UsageError
from baselines.common.logger import Logger, format_names, make_logger
from baselines.common.settings.fields import Settings, coerced, setting

PROCGEN_SETTINGS = ("num_levels", "start_level", "distribution_mode", "paint_vel_info")
LEVEL_LIMIT = 2**31 - 1  # Procgen's levels are numbered below this
_WANDB_OPTIONS = ("project", "entity", "group", "name", "tags")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvironmentSettings(Settings):
    """The part of every algorithm's Config that `open_environment` reads."""

    num_env: int | None = setting(
        None, "Copies of the environment on each rank. None: one, or all of a vector environment.", minimum=1
    )
    env_kwargs: dict[str, Any] = setting({}, "Keyword arguments for the environment's constructor or factory.")
    wrappers: tuple[str | Callable[..., Any], ...] = setting(
        (), "Wrappers for each copy, innermost first, as module:Class or callables."
    )
    env_type: str | None = setting(
        None, "The environment's family, such as atari or mujoco. None: inferred from the id."
    )
    reward_scale: float = setting(1.0, "Factor on the rewards that the agent learns from. Logged scores stay raw.")
    frame_skip: int | None = setting(
        None,
        "Frames for which each action repeats; rewards and costs add up. None: 4 for Atari ids, else 1.",
        minimum=1,
    )
    frame_stack: int | None = setting(
        None, "Recent observations joined along the last axis. None: 4 for Atari ids, else 1.", minimum=1
    )
    max_episode_steps: int | None = setting(
        None, "A time limit in the agent's steps, in place of an id's own. It counts as a time-out.", minimum=1
    )
    frame_size: int | None = setting(
        None, "Resize images to this width and height. None: 84 for Atari ids, else as they come.", minimum=1
    )
    grayscale: bool | None = setting(None, "Turn images grey. None: only for Atari ids.")
    noop_max: int | None = setting(None, "Atari ids: the most idle frames that start a game. None: 30.", minimum=0)
    episodic_life: bool | None = setting(
        None, "Atari ids: a lost life ends the episode for learning. None: yes.", aliases=["episode_life"]
    )
    fire_reset: bool | None = setting(None, "Atari ids: press FIRE after a reset, in games that have it. None: yes.")
    clip_rewards: bool | None = setting(None, "Atari ids: learn from the sign of each reward. None: yes.")
    num_workers: int | None = setting(
        None,
        "Processes that step the copies; 0 steps them in this one. None: chosen from the cores and the family. "
        "Results do not depend on it.",
        minimum=0,
        may_change=True,
    )
    num_levels: int | None = setting(None, "Procgen: the training levels; 0 for all. None: 200.", minimum=0)
    start_level: int | None = setting(None, "Procgen: the first of them. None: 0.", minimum=0)
    distribution_mode: str | None = setting(None, "Procgen: easy, hard, or another mode of the game. None: easy.")
    paint_vel_info: bool | None = setting(None, "Procgen: show the agent's velocity in a corner. None: no.")

    def training_levels(self) -> range:
        """Procgen's. As for its other settings, an entry of `env_kwargs` wins."""
        start, count = (self.env_kwargs.get(name, getattr(self, name)) for name in ("start_level", "num_levels"))
        start = coerced("start_level", start or 0, int)
        count = coerced("num_levels", 200 if count is None else count, int)
        if min(start, count) < 0 or start + count > LEVEL_LIMIT:
            raise UsageError(f"Procgen's levels run from 0 to {LEVEL_LIMIT - 1:,}. Check start_level and num_levels.")
        return range(start, start + count if count else LEVEL_LIMIT)

    def levels_of_copy(self, index: int) -> range:
        """Override it to give the copies different levels."""
        return self.training_levels()


@dataclasses.dataclass(frozen=True, kw_only=True)
class LogSettings(Settings):
    """The part of every algorithm's Config that opens its logger."""

    log_formats: tuple[str, ...] = setting(
        (),
        "Formats to add to OPENAI_LOG_FORMAT's, which are stdout, log and csv: json, tensorboard or wandb.",
        may_change=True,
    )
    plot_curves: bool = setting(True, "Keep curves.png up to date in the run directory.", may_change=True)
    wandb_project: str | None = setting(None, "Also log to this Weights & Biases project.", may_change=True)
    wandb_entity: str | None = setting(None, "The project's user or team. None: your default.", may_change=True)
    wandb_group: str | None = setting(None, "The run's group in Weights & Biases.", may_change=True)
    wandb_name: str | None = setting(None, "The run's name there. None: that of its folder.", may_change=True)
    wandb_tags: tuple[str, ...] = setting((), "The run's tags there.", may_change=True)

    def checked_formats(self, directory: str | None, rank: int) -> list[str]:
        """This rank's formats. It writes nothing, so a run can call it before it starts."""
        added = format_names([*self.log_formats, *(["wandb"] if self.wandb_project else [])], rank)
        if directory is None and (files := [name for name in added if name != "stdout"]):
            raise UsageError(f"The log format {files[0]} needs a folder. Give log_path.")
        if (options := self._wandb_options()) and "wandb" not in [*added, *format_names(None, 0)]:
            raise UsageError(f"wandb_{next(iter(options))} is set, but Weights & Biases is off. Give wandb_project.")
        return format_names([*format_names(None, rank), *(added if rank == 0 else [])], rank)

    def open_logger(self, directory: str | None, rank: int, append: bool) -> Logger:
        formats = self.checked_formats(directory, rank)
        return make_logger(directory, formats, rank=rank, append=append, options={"wandb": self._wandb_options()})

    def _wandb_options(self) -> dict[str, object]:
        return {name: value for name in _WANDB_OPTIONS if (value := getattr(self, f"wandb_{name}"))}


@dataclasses.dataclass(frozen=True, kw_only=True)
class VideoSettings(Settings):
    """The part of every algorithm's Config that `TrainingVideos` reads."""

    save_video_interval: int = setting(
        0, "Steps of each environment between clips of training; 0 for none.", minimum=0, may_change=True
    )
    save_video_length: int = setting(
        200, "Frames in each of those clips, and the most in a checkpoint's.", minimum=1, may_change=True
    )
    save_video_checkpoints: bool = setting(False, "Film an episode of each checkpoint's policy.", may_change=True)
    save_video_episodes: int = setting(
        0,
        "Film the first environment's episodes 0, 1, 4, 9, … below this number, then its multiples; 0 for none.",
        minimum=0,
        may_change=True,
    )
