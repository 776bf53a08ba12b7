"""The wrappers that a run puts on an environment: its preprocessing, and those that keep its raw scores."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box

from baselines.common import wrappers
from baselines.common._validation import LIFE_LOST, LOST_LIFE, checked_step, has_report
from baselines.common.environments._ids import EnvKwargs, ResolvedId, make_from_spec
from baselines.common.errors import UsageError
from baselines.common.settings import EnvironmentSettings
from baselines.common.spaces import is_channel_first, is_image
from baselines.common.vec_env import VecEnv, VecEnvObservationWrapper, VecFrameStack
from baselines.common.wrappers import (
    EPISODE_RECORDERS,
    Environment,
    EpisodicLifeEnv,
    Monitor,
    Reset,
    RunningEpisode,
    Step,
    Wrapper,
    as_gymnasium,
    class_names,
    layers,
)

ATARI_SWITCHES = ("noop_max", "episodic_life", "fire_reset", "clip_rewards")
IMAGE_SETTINGS = ("frame_size", "grayscale")

_SKIPPING_WRAPPERS = {"FrameSkip", "MaxAndSkipEnv", "MaxAndSkipObservation", "AtariPreprocessing"}
# Wrappers that serve learning and are no part of the task, so the score is counted beneath them.
# They go by name, to cover Gymnasium's, gym's and the copies that many projects keep.
_LEARNING_AIDS = frozenset({"EpisodicLifeEnv", "FireResetEnv", "RewardWrapper", "NormalizeReward"})


def _usual_skip(spec: EnvSpec) -> int:
    return 3 if spec.kwargs.get("frameskip") == 3 else 4  # as SpaceInvadersDeterministic asks


def make_game(spec: EnvSpec, env_kwargs: EnvKwargs, noop_max: int = 30, skip: int | None = None) -> wrappers.Wrapper:
    """`make_atari` for a spec. `max_episode_steps` counts the agent's steps, not frames."""
    options, skip = dict(env_kwargs), skip or _usual_skip(spec)
    limit = options.pop("max_episode_steps", None)
    if options.get("frameskip", 1) != 1:
        raise UsageError(
            "Atari preprocessing skips frames itself. Drop frameskip from env_kwargs, and set frame_skip instead."
        )
    env = make_from_spec(spec, options, frame_by_frame=True)
    if wrappers.action_meanings(env)[wrappers.NOOP] == "NOOP":  # Backgammon has no way to idle
        env = wrappers.NoopResetEnv(env, noop_max)
    is_bare = spec.entry_point == "ale_py.env:AtariEnv" and not (spec.max_episode_steps or spec.additional_wrappers)
    env = wrappers.EmulatorMaxAndSkip(env, skip) if is_bare and skip > 2 else wrappers.MaxAndSkipEnv(env, skip)
    return env if limit in (None, -1) else wrappers.TimeLimit(env, limit)


class AtariSteps(NamedTuple):
    """The preprocessing of an Atari id. The defaults are those of Mnih et al. 2015."""

    noop_max: int = 30
    frame_skip: int = 4
    max_episode_steps: int | None = None
    episodic_life: bool = True
    fire_reset: bool = True
    frame_size: int = 84
    grayscale: bool = True
    clip_rewards: bool = True

    @classmethod
    def of(cls, settings: EnvironmentSettings, spec: EnvSpec) -> "AtariSteps":
        """The defaults, with the settings that are given in their place."""
        given = {name: value for name in cls._fields if (value := getattr(settings, name)) is not None}
        return cls(frame_skip=_usual_skip(spec))._replace(**given)

    def make(self, resolved: ResolvedId, env_kwargs: EnvKwargs) -> Environment:
        """Make one copy of the game, with these steps."""
        # The time limit lies beneath the lost lives, so that it counts the whole game.
        options = {"max_episode_steps": self.max_episode_steps, **env_kwargs}
        env = make_game(resolved.spec, options, self.noop_max, self.frame_skip)
        if self.episodic_life:
            env = wrappers.EpisodicLifeEnv(env)
        if self.fire_reset:
            env = wrappers.FireResetEnv(env)
        if resolved.family == "atari":
            env = wrappers.WarpFrame(env, self.frame_size, self.frame_size, self.grayscale)
        return wrappers.ClipRewardEnv(env) if self.clip_rewards else env

    def notes(self, resolved: ResolvedId, env_kwargs: EnvKwargs) -> list[str]:
        """Lines for the start-up summary."""
        options = {**resolved.spec.kwargs, **env_kwargs}
        is_grey = self.grayscale or options.get("obs_type") == "grayscale"
        pixels = f"{self.frame_size}×{self.frame_size} {'grey' if is_grey else 'colour'} frames"
        parts = [
            f"up to {self.noop_max} no-ops" if self.noop_max else "no no-ops",
            f"{self.frame_skip} frame{'s' * (self.frame_skip > 1)} a step",
            pixels if resolved.family == "atari" else "RAM",
            f"an episode for each {'life' if self.episodic_life else 'game'}",
            "FIRE on reset if the game has it" if self.fire_reset else "no FIRE on reset",
            "clipped rewards" if self.clip_rewards else "raw rewards",
        ]
        sticky = options.get("repeat_action_probability", 0.25)
        return [f"Atari: {', '.join(parts)}", f"Sticky-action probability: {sticky:g}"]


class GeneralSteps(NamedTuple):
    """The preprocessing of every other environment. By default there is none."""

    frame_skip: int = 1
    summed: tuple[str, ...] = ()  # further entries of info that add up over skipped frames
    max_episode_steps: int | None = None
    frame_size: int | None = None
    grayscale: bool = False

    @classmethod
    def of(cls, settings: EnvironmentSettings) -> "GeneralSteps":
        """The steps that the settings ask for."""
        # A run's settings also name the entries whose totals it logs, and those must not miss the skipped frames.
        keywords = getattr(settings, "info_keywords", ())
        summed = tuple(keyword.removeprefix("sum:") for keyword in keywords if keyword.startswith("sum:"))
        skip, grayscale = settings.frame_skip or 1, bool(settings.grayscale)
        return cls(skip, summed, settings.max_episode_steps, settings.frame_size, grayscale)

    def with_frame_skip(self, env: Environment) -> Environment:
        """Add the frame skip, if there is one."""
        if self.frame_skip == 1:
            return env
        for layer in layers(env):
            if _SKIPPING_WRAPPERS.intersection(class_names(layer)) or getattr(layer, "_frameskip", 1) != 1:
                raise UsageError(
                    f"frame_skip={self.frame_skip} would multiply the skip of the environment's own "
                    f"{type(layer).__name__}. Drop one of the two."
                )
        return wrappers.FrameSkip(wrappers.as_gymnasium(env), self.frame_skip, self.summed)

    def with_resizing(self, env: Environment) -> Environment:
        """Add the resizing and greying of images, if there is any."""
        if self.frame_size is None and not self.grayscale:
            return env
        space = env.observation_space
        if not (is_image(space) and space.dtype == np.uint8 and space.shape[2:] in ((), (1,), (3,))):
            raise UsageError(
                f"frame_size and grayscale need uint8 images shaped [H, W], [H, W, 1] or [H, W, 3], not {space}. "
                "Drop them, or make such images with wrappers."
            )
        height, width = (self.frame_size or side for side in space.shape[:2])
        return wrappers.WarpFrame(env, width, height, self.grayscale)

    def notes(self) -> list[str]:
        """Lines for the start-up summary."""
        notes = [f"Frame skip: {self.frame_skip}, with rewards and costs summed"] if self.frame_skip > 1 else []
        if self.frame_size:
            notes.append(f"Images are resized to {self.frame_size}×{self.frame_size}")
        return [*notes, "Images are turned grey"] if self.grayscale else notes


def with_frame_stack(venv: VecEnv, count: int) -> VecEnv:
    """Stack the last `count` observations: vectors end to end, and images as channels."""
    space = venv.observation_space
    if not (isinstance(space, Box) and space.shape):
        raise UsageError(
            f"frame_stack needs Box observations with at least one axis, not {space}. "
            "Drop it, or add wrappers=gymnasium.wrappers:FlattenObservation."
        )
    if is_image(space) and (len(space.shape) == 2 or is_channel_first(space)):
        venv = _ChannelsLast(venv)
    return VecFrameStack(venv, count)


class _ChannelsLast(VecEnvObservationWrapper):
    """Gives images a last axis of channels, without which a stack would lay them side by side."""

    def __init__(self, venv: Any) -> None:
        space = venv.observation_space
        low, high = self.process(np.stack([space.low, space.high]))
        super().__init__(venv, Box(low, high, dtype=space.dtype))

    def process(self, obs: np.ndarray) -> np.ndarray:
        return obs[..., None] if obs.ndim == 3 else np.moveaxis(obs, 1, -1)


class ScoreKeeper(Wrapper):
    """Counts scores low in a chain of wrappers, for the `ScoreMonitor` at its top.

    It adds nothing to `info`, because Gymnasium's RecordEpisodeStatistics fails on finding an "episode" there.
    """

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self.has_recorder = _holds_own_recorder(env)
        self.finished: deque[RunningEpisode] = deque()
        self._episode = RunningEpisode()

    def finish(self) -> None:
        """End the episode under way, if it has had a step."""
        if self._episode.length:
            self.finished.append(self._episode)
        self._episode = RunningEpisode()

    def _reset(self, **options: object) -> Reset:
        self._episode = RunningEpisode()
        return super()._reset(**options)

    def _step(self, action: object) -> Step:
        step = self._checked_step(action)
        self._episode.add(step[1], step[4])
        if step[2] or step[3]:
            if self.has_recorder:  # the environment's own recorder reports this ending
                self._episode = RunningEpisode()
            self.finish()
        return step


class ScoreMonitor(Monitor):
    """Reports a `ScoreKeeper`'s scores, including those of episodes that a wrapper in between ends early."""

    def __init__(self, env: Environment, keeper: ScoreKeeper) -> None:
        super().__init__(as_gymnasium(env), None, allow_early_resets=True)
        self._keeper = keeper
        # For `wrapper_layers`: each entry of the setting `wrappers`, what it was given, and what it returned.
        self.wrapped_by: list[tuple[object, Environment, Environment]] = []
        # Other projects' copies do not mark a lost life in info.
        self._foreign_lives = [
            each for each in layers(env) if _ends_lives(each) and not isinstance(each, EpisodicLifeEnv)
        ]

    def step(self, action: object) -> Step:
        keeper, step = self._keeper, self.env.step(action)
        if self.env is not keeper:
            step = checked_step(step)
        ended = step[2] or step[3]
        is_stray = "episode" in step[4] and not keeper.has_recorder and has_report(step[4])
        if not (ended or keeper.finished or is_stray):
            return step
        info = {name: value for name, value in step[4].items() if not (is_stray and name == "episode")}
        if step[2] and not all(getattr(layer, "was_real_done", True) for layer in self._foreign_lives):
            info |= LOST_LIFE
        if not (ended and info.get(LIFE_LOST)):
            if ended:
                keeper.finish()
            if keeper.finished:
                info["episode"] = self._record(keeper.finished.popleft(), info)
        return step[0], step[1], step[2], step[3], info


def _ends_lives(layer: object) -> bool:
    return "EpisodicLifeEnv" in class_names(layer)


def _holds_own_recorder(env: Environment) -> bool:
    """Whether `env` reports whole episodes itself. A recorder above EpisodicLifeEnv sees single lives, so not that."""
    for layer in reversed(list(layers(env))):
        if _ends_lives(layer):
            break
        if EPISODE_RECORDERS.intersection(class_names(layer)):
            return True
    return False


def insert_score_keeper(env: Environment) -> tuple[Environment, ScoreKeeper]:
    """Put a `ScoreKeeper` beneath the learning aids of `env`, or on top if there are none or it keeps its own score."""
    aids = [layer for layer in layers(env) if _LEARNING_AIDS.intersection(class_names(layer))]
    if not aids or _holds_own_recorder(env):
        keeper = ScoreKeeper(as_gymnasium(env))
        return keeper, keeper
    keeper = aids[-1].env = ScoreKeeper(aids[-1].env)
    return as_gymnasium(env), keeper


def remove_score_keeper(env: Environment) -> None:
    """Undo `insert_score_keeper`, for an environment that goes back to its owner."""
    for layer in layers(env):
        if isinstance(getattr(layer, "env", None), ScoreKeeper):
            layer.env = layer.env.env
