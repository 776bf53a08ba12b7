"""Atari preprocessing as in Mnih et al. 2015, "Human-level control through deep reinforcement learning"."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from baselines.common.environments import make_from_spec, resolve_id
from baselines.common.errors import UsageError
from baselines.common.wrappers import (
    FrameSkip,
    FrameStack,
    LazyFrames,
    Reset,
    RewardWrapper,
    ScaledFloatFrame,
    Step,
    TimeLimit,
    WarpFrame,
    Wrapper,
)

__all__ = [
    "ClipRewardEnv",
    "EpisodicLifeEnv",
    "FireResetEnv",
    "FrameStack",
    "LazyFrames",
    "MaxAndSkipEnv",
    "NoopResetEnv",
    "ScaledFloatFrame",
    "WarpFrame",
    "make_atari",
    "wrap_deepmind",
]

_NOOP, _FIRE = 0, 1


def _action_meanings(env: Any) -> list[str]:
    if not hasattr(env.unwrapped, "get_action_meanings"):
        raise UsageError(f"Atari preprocessing needs an Atari game, and {type(env.unwrapped).__name__} is not one.")
    if hasattr(env.action_space, "low"):
        raise UsageError("Atari preprocessing needs discrete actions. Drop continuous=True, or pass a factory.")
    return env.unwrapped.get_action_meanings()


class _PlaysDuringReset(Wrapper):
    """Base of wrappers whose reset takes steps. The score of a game that ends there is delivered by a later step."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._undelivered: deque[Any] = deque()

    def _play(self, actions: Sequence[int], options: dict[str, Any], attempts: int = 3) -> Reset:
        """Take steps that the agent does not see. If they end the episode, reset and start over."""
        for action in actions:
            observation, _, terminated, truncated, info = super()._step(action)
            if "episode" in info:
                self._undelivered.append(info["episode"])
            if terminated or truncated:
                # The same seed again would replay the same ending.
                start = super()._reset(**{name: value for name, value in options.items() if name != "seed"})
                return self._play(actions, options, attempts - 1) if attempts > 1 else start
        return observation, {name: value for name, value in info.items() if name != "episode"}

    def _step(self, action: Any) -> Step:
        return self._delivering(super()._step(action))

    def _delivering(self, step: Step) -> Step:
        if self._undelivered and not (step[2] or step[3] or "episode" in step[4]):
            return *step[:4], {**step[4], "episode": self._undelivered.popleft()}
        return step


class NoopResetEnv(_PlaysDuringReset):
    """Starts each game with 1 to `noop_max` idle steps, drawn from the environment's own random stream."""

    def __init__(self, env: Any, noop_max: int = 30) -> None:
        super().__init__(env)
        if _action_meanings(env)[_NOOP] != "NOOP":
            raise UsageError("NoopResetEnv needs action 0 to be NOOP. Pass full_action_space=True to the game.")
        self.noop_max = noop_max
        self.override_num_noops: int | None = None

    def _reset(self, **options: Any) -> Reset:
        result = super()._reset(**options)
        count = self.override_num_noops
        if count is None:
            random = self.unwrapped.np_random
            draw = random.integers if isinstance(random, np.random.Generator) else random.randint
            count = int(draw(1, self.noop_max + 1)) if self.noop_max else 0
        return self._play([_NOOP] * count, options) if count else result


class FireResetEnv(_PlaysDuringReset):
    """Presses FIRE and then the next action after each reset, for games that wait for it. Others are left alone."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        meanings = _action_meanings(env)
        self._opening = (_FIRE, _FIRE + 1)[: len(meanings) - 1] if meanings[_FIRE : _FIRE + 1] == ["FIRE"] else ()

    def _reset(self, **options: Any) -> Reset:
        result = super()._reset(**options)
        return self._play(self._opening, options) if self._opening else result


class EpisodicLifeEnv(_PlaysDuringReset):
    """Ends an episode at each lost life, marked by `info["life_lost"]`. The reset after it continues the game."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.lives = 0
        self.was_real_done = True
        self._between_lives = False

    def _step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = Wrapper._step(self, action)
        self.was_real_done = terminated or truncated
        lives = self.unwrapped.ale.lives()
        # Some games show no lives for a few frames before they end; that ending is the game's own.
        self._between_lives = 0 < lives < self.lives and not self.was_real_done
        self.lives = lives
        if self._between_lives:
            terminated, info = True, {**info, "life_lost": True}
        return self._delivering((observation, reward, terminated, truncated, info))

    def _reset(self, **options: Any) -> Reset:
        continues = self._between_lives and options.get("seed") is None
        result = self._play([_NOOP], options, attempts=1) if continues else super()._reset(**options)
        self._between_lives = False
        self.lives = self.unwrapped.ale.lives()
        return result


class MaxAndSkipEnv(FrameSkip):
    """Repeats each action `skip` times. Shows the maximum of the last two frames, because sprites flicker."""

    def _shown(self, previous: Any, frame: Any) -> Any:
        # RAM bytes are not brightness, so their maximum would be a state that never was.
        return frame if previous is None or np.ndim(frame) < 2 else np.maximum(previous, frame)


class _EmulatorMaxAndSkip(MaxAndSkipEnv):
    """MaxAndSkipEnv that plays the unseen frames on the emulator itself, to save drawing them."""

    def __init__(self, env: Any, skip: int) -> None:
        super().__init__(env, skip=2)
        self._unseen = range(skip - 2)
        self._act = self.unwrapped.ale.act
        by_name = {action.name: action for action in self.unwrapped.ale.getLegalActionSet()}
        self._actions = [by_name[name] for name in _action_meanings(env)]

    def _step(self, action: Any) -> Step:
        # The emulator stands still once the game is over, so an ending here is reported by the next frame.
        unseen = sum(self._act(self._actions[action]) for _ in self._unseen)
        frame, reward, terminated, truncated, info = super()._step(action)
        return frame, unseen + reward, terminated, truncated, info


class ClipRewardEnv(RewardWrapper):
    """Replaces each reward by its sign."""

    def reward(self, reward: Any) -> float:
        return float(np.sign(reward))


def make_game(spec: EnvSpec, env_kwargs: Mapping[str, Any], noop_max: int = 30, skip: int = 4) -> Any:
    """`make_atari` for a spec. `max_episode_steps` counts the agent's steps, not frames."""
    options = dict(env_kwargs)
    limit = options.pop("max_episode_steps", None)
    if options.get("frameskip", 1) != 1:
        raise UsageError(
            "Atari preprocessing skips frames itself. Drop frameskip from env_kwargs, and set frame_skip instead."
        )
    env = make_from_spec(spec, options, frame_by_frame=True)
    if _action_meanings(env)[_NOOP] == "NOOP":  # Backgammon has no way to idle
        env = NoopResetEnv(env, noop_max)
    is_bare = spec.entry_point == "ale_py.env:AtariEnv" and not (spec.max_episode_steps or spec.additional_wrappers)
    env = _EmulatorMaxAndSkip(env, skip) if is_bare and skip > 2 else MaxAndSkipEnv(env, skip)
    return env if limit in (None, -1) else TimeLimit(env, limit)


def make_atari(env_id: str, max_episode_steps: int | None = None, **env_kwargs: Any) -> Any:
    """Make a game with a random start and exactly four emulator frames a step, whatever the id's own frame skip."""
    return make_game(resolve_id(env_id).spec, {**env_kwargs, "max_episode_steps": max_episode_steps})


def wrap_deepmind(
    env: Any, episode_life: bool = True, clip_rewards: bool = True, frame_stack: bool = False, scale: bool = False
) -> Any:
    """Add the rest of the preprocessing to the result of `make_atari`."""
    if episode_life:
        env = EpisodicLifeEnv(env)
    if "FIRE" in _action_meanings(env):
        env = FireResetEnv(env)
    env = WarpFrame(env)
    if scale:
        env = ScaledFloatFrame(env)
    if clip_rewards:
        env = ClipRewardEnv(env)
    return FrameStack(env, 4) if frame_stack else env
