"""The wrappers that a run puts on an environment, for preprocessing and to keep raw scores."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box

from baselines.common import wrappers
from baselines.common._imports import import_reference
from baselines.common._validation import LIFE_LOST, LOST_LIFE, Step, checked_step, has_report
from baselines.common.environments._ids import EnvKwargs, ResolvedId, make_from_spec
from baselines.common.environments._teams import as_team
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.settings import EnvironmentSettings
from baselines.common.spaces import is_channel_first, is_image
from baselines.common.tensor_env import TensorEnv
from baselines.common.vec_env import VecEnv, VecEnvObservationWrapper, VecFrameStack, is_vectorized
from baselines.common.wrappers import Environment, Episode, Reset, as_gymnasium, is_named, layers

ATARI_SETTINGS = ("noop_max", "episodic_life", "fire_reset", "clip_rewards")
IMAGE_SETTINGS = ("frame_size", "grayscale")


def _usual_skip(spec: EnvSpec) -> int:
    return 3 if spec.kwargs.get("frameskip") == 3 else 4  # as SpaceInvadersDeterministic asks


def make_game(spec: EnvSpec, env_kwargs: EnvKwargs, noop_max: int = 30, skip: int | None = None) -> wrappers.Wrapper:
    """`make_atari` for a spec. `max_episode_steps` counts the agent's steps, not frames."""
    options, skip = dict(env_kwargs), skip or _usual_skip(spec)
    limit = options.pop("max_episode_steps", None)
    if options.get("frameskip", 1) != 1:
        raise UsageError("Drop frameskip from env_kwargs, and set frame_skip instead.")
    env = make_from_spec(spec, options, frame_by_frame=True)
    if wrappers.action_meanings(env)[0] == "NOOP":  # Backgammon has no way to idle
        env = wrappers.NoopResetEnv(env, noop_max)
    is_bare = spec.entry_point == "ale_py.env:AtariEnv" and not (spec.max_episode_steps or spec.additional_wrappers)
    env = wrappers.EmulatorMaxAndSkip(env, skip) if is_bare and skip > 2 else wrappers.MaxAndSkipEnv(env, skip)
    return env if limit in (None, -1) else wrappers.TimeLimit(env, limit)


class AtariPipeline(NamedTuple):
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
    def of(cls, settings: EnvironmentSettings, spec: EnvSpec) -> "AtariPipeline":
        """The defaults, with the settings that are given in their place."""
        given = {name: value for name in cls._fields if (value := getattr(settings, name)) is not None}
        return cls(frame_skip=_usual_skip(spec))._replace(**given)

    def make(self, resolved: ResolvedId, env_kwargs: EnvKwargs) -> Environment:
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
        unused = ("max_episode_steps", *(IMAGE_SETTINGS if resolved.family == "atari_ram" else ()))
        steps = (f"{name}={value}" for name, value in self._asdict().items() if name not in unused)
        sticky = {**resolved.spec.kwargs, **env_kwargs}.get("repeat_action_probability", 0.25)
        return [f"Atari: {', '.join(steps)}", f"Sticky-action probability: {sticky:g}"]


class Pipeline(NamedTuple):
    """The wrappers that any environment can get. By default they only keep its score."""

    frame_skip: int | None
    summed: list[str]  # entries of info whose totals are logged, and so must count skipped frames
    max_episode_steps: int | None
    user_wrappers: list[Callable[..., object]]
    frame_size: int | None
    grayscale: bool | None
    reward_scale: float

    @classmethod
    def of(cls, settings: EnvironmentSettings) -> "Pipeline":
        """The part of the settings that a worker needs."""
        summed = wrappers.summed_keywords(getattr(settings, "info_keywords", ()))
        own = [import_reference(each, "a wrapper") if isinstance(each, str) else each for each in settings.wrappers]
        same_name = {name: getattr(settings, name) for name in cls._fields if hasattr(settings, name)}
        return cls(summed=summed, user_wrappers=own, **same_name)

    def wrap(self, env: Environment, keep_open: bool) -> "ScoreMonitor":
        """Add the wrappers. With `keep_open`, closing the result leaves `env` open."""
        if self.frame_skip not in (None, 1):
            _refuse_second_skip(env)
            env = wrappers.FrameSkip(as_gymnasium(env), self.frame_skip, self.summed)
        scores = _Scores(_holds_own_recorder(env))
        env = _insert_score_keeper(KeepOpen(as_gymnasium(env)) if keep_open else env, scores)
        # Outside the keeper, which then reports the episodes that a user's Monitor never sees end.
        if self.max_episode_steps:
            env = wrappers.TimeLimit(env, self.max_episode_steps)
        wrapped_by = []
        for wrapper in self.user_wrappers:
            inner, env = env, single_environment(wrapper(env), wrapper)
            wrapped_by.append((wrapper, inner, env))
        if self.frame_size or self.grayscale:
            size = [self.frame_size] * 2 if self.frame_size else (env.observation_space.shape or ())[1::-1]
            env = wrappers.WarpFrame(env, *size, grayscale=bool(self.grayscale))  # type: ignore[misc]
        if self.reward_scale != 1:
            env = wrappers.RewardScaler(env, self.reward_scale)
        return ScoreMonitor(env, scores, wrapped_by)


def _refuse_second_skip(env: Environment) -> None:
    for layer in layers(env):
        if is_named(layer, *wrappers.FRAME_SKIPPERS) or getattr(layer, "_frameskip", 1) != 1:
            raise UsageError(f"frame_skip would multiply the skip of {type(layer).__name__}. Drop one of them.")


def single_environment(made: object, maker: object) -> Environment:
    """What a factory or a wrapper has returned, as one environment."""
    env = made.as_gymnasium() if isinstance(made, TensorEnv) else as_team(made)
    if is_vectorized(env) or not wrappers.is_environment(env):
        raise UsageTypeError(f"{wrappers.name_of(maker)} must return one environment, not {env!r}.")
    return env


class KeepOpen(gymnasium.Wrapper):
    """Lets the wrappers around a user's environment close, and leaves the environment open."""

    def reset(self, **options: Any) -> Reset:
        return self.env.reset(**options)  # Gymnasium's own would add `options`, which it may not take

    def close(self) -> None:
        pass


def with_frame_stack(venv: VecEnv, count: int) -> VecEnv:
    """Stack the last `count` observations: vectors end to end, and images as channels."""
    space: Any = venv.observation_space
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


class _Scores:
    """One environment's episode under way, and the finished ones that are not yet reported."""

    def __init__(self, has_recorder: bool) -> None:
        self.has_recorder = has_recorder  # such as a Monitor, which reports the endings that it sees
        self.running = Episode()
        self.finished: deque[Episode] = deque()

    def finish(self, is_reported: bool = False) -> None:
        """End the episode under way, and queue it if it has had a step."""
        if self.running.length and not is_reported:
            self.finished.append(self.running)
        self.running = Episode()


class ScoreKeeper(wrappers.Wrapper):
    """Counts scores low in a chain of wrappers, for the `ScoreMonitor` at its top.

    It adds nothing to `info`, because RecordEpisodeStatistics fails on finding "episode" there.
    """

    def __init__(self, env: Environment, scores: _Scores) -> None:
        super().__init__(env)
        self._scores = scores

    def _reset(self, **options: object) -> Reset:
        self._scores.running = Episode()
        return super()._reset(**options)

    def _step(self, action: object) -> Step:
        _, reward, terminated, truncated, info = step = self._checked_step(action)
        self._scores.running.add(reward, info)
        if terminated or truncated:
            self._scores.finish(self._scores.has_recorder)
        return step


class ScoreMonitor(gymnasium.Wrapper):
    """Checks each step, and reports each whole episode once, even if a wrapper ends it early."""

    reports_episodes = checks_steps = True

    def __init__(self, env: Environment, scores: _Scores, wrapped_by: list[Any]) -> None:
        """`wrapped_by` has each entry of `wrappers`, what it was given and what it returned."""
        self._counts = isinstance(env, ScoreKeeper)  # in the keeper's place, which saves a layer
        super().__init__(env.env if isinstance(env, ScoreKeeper) else as_gymnasium(env))
        self._scores, self._start, self.wrapped_by = scores, time.time(), wrapped_by
        # Other projects' copies of EpisodicLifeEnv do not mark a lost life in info.
        lives = (layer for layer in layers(env) if is_named(layer, "EpisodicLifeEnv"))
        self._foreign_lives = [each for each in lives if not isinstance(each, wrappers.EpisodicLifeEnv)]

    def reset(self, **options: Any) -> Reset:
        if self._counts:
            self._scores.running = Episode()
        return self.env.reset(**options)

    def step(self, action: object) -> Step:
        scores = self._scores
        observation, reward, terminated, truncated, info = step = checked_step(self.env.step(action))
        if self._counts:
            scores.running.add(reward, info)
        if not (terminated or truncated or scores.finished or "episode" in info):
            return step
        info = dict(info)
        if has_report(info) and not scores.has_recorder:  # from outside the keeper, or a running total
            del info["episode"]
        if terminated and not all(getattr(layer, "was_real_done", True) for layer in self._foreign_lives):
            info |= LOST_LIFE
        is_lost_life = (terminated or truncated) and info.get(LIFE_LOST)
        if (terminated or truncated) and (self._counts or not is_lost_life):
            scores.finish(self._counts and scores.has_recorder)
        if scores.finished and not is_lost_life:
            ended, seconds = scores.finished.popleft(), time.time() - self._start
            info["episode"] = {"r": round(ended.score, 6), "l": ended.length, "t": round(seconds, 6)}
        return observation, reward, terminated, truncated, info


def _holds_own_recorder(env: Environment) -> bool:
    """Whether `env` reports whole episodes. A recorder outside EpisodicLifeEnv sees only lives."""
    found = [layer for layer in layers(env) if is_named(layer, "EpisodicLifeEnv", *wrappers.EPISODE_RECORDERS)]
    return bool(found) and not is_named(found[-1], "EpisodicLifeEnv")


def _insert_score_keeper(env: Environment, scores: _Scores) -> Environment:
    """Put one inside any training-only wrappers, or on top if `env` keeps its own score."""
    found = [layer for layer in layers(env) if is_named(layer, *wrappers.TRAINING_ONLY)]
    if not found or scores.has_recorder:
        return ScoreKeeper(as_gymnasium(env), scores)
    found[-1].env = ScoreKeeper(found[-1].env, scores)
    return as_gymnasium(env)


def remove_score_keeper(env: Environment) -> None:
    """Undo `_insert_score_keeper`, for an environment that goes back to its owner."""
    for layer in layers(env):
        if isinstance(getattr(layer, "env", None), ScoreKeeper):
            layer.env = layer.env.env
