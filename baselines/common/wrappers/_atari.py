"""The steps of Atari preprocessing that need the emulator."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from baselines.common._door.infos import LOST_LIFE, has_report
from baselines.common.errors import UsageError
from baselines.common.wrappers._base import (
    Environment,
    FrameSkip,
    Info,
    Observation,
    Reset,
    RewardWrapper,
    Step,
    Wrapper,
)

NOOP, _FIRE = 0, 1


def action_meanings(env: Environment) -> list[str]:
    """The names of an Atari game's actions. Refuses any other environment."""
    if not hasattr(env.unwrapped, "get_action_meanings"):
        raise UsageError(f"Atari preprocessing needs an Atari game, and {type(env.unwrapped).__name__} is not one.")
    if hasattr(env.action_space, "low"):
        raise UsageError("Atari preprocessing needs discrete actions. Drop continuous=True, or pass a factory.")
    return env.unwrapped.get_action_meanings()


class _PlaysDuringReset(Wrapper):
    """Base of wrappers whose reset takes steps. The score of a game that ends there is delivered by a later step."""

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self._undelivered: deque[Info] = deque()

    def _play(self, actions: Sequence[int], options: dict[str, object], attempts: int = 3) -> Reset:
        """Take steps that the agent does not see. If they end the episode, reset and start over."""
        for action in actions:
            observation, _, terminated, truncated, info = super()._step(action)
            if has_report(info):
                self._undelivered.append(info["episode"])
            if terminated or truncated:
                # The same seed again would replay the same ending.
                start = super()._reset(**{name: value for name, value in options.items() if name != "seed"})
                return self._play(actions, options, attempts - 1) if attempts > 1 else start
        return observation, {name: value for name, value in info.items() if name != "episode"}

    def _step(self, action: object) -> Step:
        return self._delivering(super()._step(action))

    def _delivering(self, step: Step) -> Step:
        if self._undelivered and not (step[2] or step[3] or "episode" in step[4]):
            return *step[:4], {**step[4], "episode": self._undelivered.popleft()}
        return step


class NoopResetEnv(_PlaysDuringReset):
    """Starts each game with 1 to `noop_max` idle steps, drawn from the environment's own random stream."""

    def __init__(self, env: Environment, noop_max: int = 30) -> None:
        super().__init__(env)
        if action_meanings(env)[NOOP] != "NOOP":
            raise UsageError("NoopResetEnv needs action 0 to be NOOP. Pass full_action_space=True to the game.")
        self.noop_max = noop_max
        self.override_num_noops: int | None = None

    def _reset(self, **options: object) -> Reset:
        result = super()._reset(**options)
        count = self.override_num_noops
        if count is None:
            random = self.unwrapped.np_random
            draw = random.integers if isinstance(random, np.random.Generator) else random.randint
            count = int(draw(1, self.noop_max + 1)) if self.noop_max else 0
        return self._play([NOOP] * count, options) if count else result


class FireResetEnv(_PlaysDuringReset):
    """Presses FIRE and then the next action after each reset, for games that wait for it. Others are left alone."""

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        meanings = action_meanings(env)
        self._opening = (_FIRE, _FIRE + 1)[: len(meanings) - 1] if meanings[_FIRE : _FIRE + 1] == ["FIRE"] else ()

    def _reset(self, **options: object) -> Reset:
        result = super()._reset(**options)
        return self._play(self._opening, options) if self._opening else result


class EpisodicLifeEnv(_PlaysDuringReset):
    """Ends an episode at each lost life, marked by `info["life_lost"]`. The reset after it continues the game."""

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self.lives = 0
        self.was_real_done = True
        self._between_lives = False

    def _step(self, action: object) -> Step:
        observation, reward, terminated, truncated, info = Wrapper._step(self, action)
        self.was_real_done = terminated or truncated
        lives = self.unwrapped.ale.lives()
        # Some games show no lives for a few frames before they end; that ending is the game's own.
        self._between_lives = 0 < lives < self.lives and not self.was_real_done
        self.lives = lives
        if self._between_lives:
            terminated, info = True, {**info, **LOST_LIFE}
        return self._delivering((observation, reward, terminated, truncated, info))

    def _reset(self, **options: object) -> Reset:
        continues = self._between_lives and options.get("seed") is None
        result = self._play([NOOP], options, attempts=1) if continues else super()._reset(**options)
        self._between_lives = False
        self.lives = self.unwrapped.ale.lives()
        return result


class MaxAndSkipEnv(FrameSkip):
    """Repeats each action `skip` times. Shows the maximum of the last two frames, because sprites flicker."""

    def _shown(self, previous: Observation, frame: Observation) -> Observation:
        # RAM bytes are not brightness, so their maximum would be a state that never was.
        return frame if previous is None or np.ndim(frame) < 2 else np.maximum(previous, frame)


class EmulatorMaxAndSkip(MaxAndSkipEnv):
    """MaxAndSkipEnv that plays the unseen frames on the emulator itself, to save drawing them."""

    def __init__(self, env: Environment, skip: int) -> None:
        super().__init__(env, skip=2)
        self._unseen = range(skip - 2)
        self._act = self.unwrapped.ale.act
        by_name = {action.name: action for action in self.unwrapped.ale.getLegalActionSet()}
        self._actions = [by_name[name] for name in action_meanings(env)]

    def _step(self, action: Any) -> Step:
        # The emulator stands still once the game is over, so an ending here is reported by the next frame.
        unseen = sum(self._act(self._actions[action]) for _ in self._unseen)
        frame, reward, terminated, truncated, info = super()._step(action)
        return frame, unseen + reward, terminated, truncated, info


class ClipRewardEnv(RewardWrapper):
    """Replaces each reward by its sign."""

    def reward(self, reward: float) -> float:
        return float(np.sign(reward))
