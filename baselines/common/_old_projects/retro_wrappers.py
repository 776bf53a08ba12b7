"""`common.retro_wrappers`: the preprocessing of Nichol et al. (2018), for the games of `stable-retro`."""

import contextlib
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from baselines.common.errors import UsageError
from baselines.common.wrappers import (
    ClipRewardEnv,
    Environment,
    FrameSkip,
    FrameStack,
    Reset,
    RewardScaler,
    RewardWrapper,
    ScaledFloatFrame,
    Step,
    TimeLimit,
    WarpFrame,
    Wrapper,
    of_the_same_kind,
    offering_old_api,
)

__all__ = [
    "AllowBacktracking",
    "RewardScaler",
    "SonicDiscretizer",
    "StochasticFrameSkip",
    "make_retro",
    "wrap_deepmind_retro",
]

_GENESIS_BUTTONS = ("B", "A", "MODE", "START", "UP", "DOWN", "LEFT", "RIGHT", "C", "Y", "X", "Z")
_SONIC_MOVES = ("LEFT", "RIGHT", "LEFT DOWN", "RIGHT DOWN", "DOWN", "DOWN B", "B")


class StochasticFrameSkip(FrameSkip):
    """Repeats each action `n` times. With probability `stickprob`, the first frame still has the action before."""

    def __init__(self, env: Environment, n: int, stickprob: float) -> None:
        super().__init__(env, n)
        self.n, self.stickprob = n, stickprob
        self._random = np.random.default_rng()
        self._held: object = None
        self._sticks = False

    def seed(self, seed: int | None = None) -> None:
        """Seed the sticking, and the game too if it has gym's `seed`."""
        self._random = np.random.default_rng(seed)
        with contextlib.suppress(AttributeError):
            self.__getattr__("seed")(seed)

    def _reset(self, **options: Any) -> Reset:
        if options.get("seed") is not None:
            self._random = np.random.default_rng(options["seed"])
        self._held = None
        return super()._reset(**options)

    def _step(self, action: object) -> Step:
        self._sticks = self._held is not None and self._random.random() < self.stickprob
        return super()._step(action)

    def _checked_step(self, action: object) -> Step:
        self._held, self._sticks = self._held if self._sticks else action, False
        return super()._checked_step(self._held)


class SonicDiscretizer(Wrapper):
    """Offers the seven sets of buttons that matter in Sonic the Hedgehog."""

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self._presses = [np.isin(_GENESIS_BUTTONS, move.split()) for move in _SONIC_MOVES]
        self.action_space = of_the_same_kind(Discrete(len(_SONIC_MOVES)), env.action_space)

    def action(self, a: int) -> np.ndarray:
        """Which buttons this action presses."""
        return self._presses[a].copy()

    def _step(self, action: Any) -> Step:
        return super()._step(self.action(action))


class AllowBacktracking(RewardWrapper):
    """Rewards only gains in an episode's best running total, so that going back costs nothing."""

    _total = _best = 0.0

    def reward(self, reward: float) -> float:
        self._total += reward
        earlier, self._best = self._best, max(self._best, self._total)
        return self._best - earlier

    def _reset(self, **options: object) -> Reset:
        self._total = self._best = 0.0
        return super()._reset(**options)


def make_retro(*, game: str, state: object = None, max_episode_steps: int | None = 4500, **kwargs: object) -> Wrapper:
    """A game at four frames a step, with sticky actions and a time limit. `kwargs` go to `stable_retro.make`."""
    try:
        import stable_retro
    except ImportError as error:
        raise UsageError(f"Retro games need their emulator ({error}). Run: pip install 'baselines[retro]'") from error
    options = {"render_mode": "rgb_array", **kwargs}  # left alone, it opens a window
    env: Wrapper = StochasticFrameSkip(stable_retro.make(game, state or stable_retro.State.DEFAULT, **options), 4, 0.25)
    return offering_old_api(env if max_episode_steps is None else TimeLimit(env, max_episode_steps))


def wrap_deepmind_retro(env: Environment, scale: bool = True, frame_stack: int = 4) -> Wrapper:
    """Grey frames of 84×84 and clipped rewards, then a stack, and with `scale` floats in [0, 1]."""
    wrapped: Wrapper = ClipRewardEnv(WarpFrame(env))
    if frame_stack > 1:
        wrapped = FrameStack(wrapped, frame_stack)
    return ScaledFloatFrame(wrapped) if scale else wrapped
