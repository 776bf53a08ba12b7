"""The steps of Atari preprocessing, of which those on frames serve any images."""

import contextlib
import copy
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from baselines.common._validation import LOST_LIFE, Info, Step, copied, has_report
from baselines.common.errors import UsageError
from baselines.common.wrappers._base import (
    AnySpace,
    Environment,
    FrameSkip,
    Observation,
    ObservationWrapper,
    Reset,
    RewardWrapper,
    Wrapper,
)

_NOOP, _FIRE = 0, 1


def action_meanings(env: Environment) -> list[str]:
    """The names of an Atari game's actions. Refuses any other environment."""
    if not hasattr(env.unwrapped, "get_action_meanings"):
        raise UsageError(f"Atari preprocessing needs an Atari game, not {env.unwrapped}.")
    if hasattr(env.action_space, "low"):
        raise UsageError("Atari preprocessing needs discrete actions. Drop continuous=True.")
    return env.unwrapped.get_action_meanings()


class _PlaysDuringReset(Wrapper):
    """Base of wrappers whose reset takes steps. A later step reports a game that ends there."""

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self._undelivered: deque[Info] = deque()

    def _play(self, actions: Sequence[int], options: dict[str, object], attempts: int = 3) -> Reset:
        """Take steps that the agent does not see. If they end the episode, reset and retry."""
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
    """Starts each game with 1 to `noop_max` no-ops, drawn from the environment's `np_random`."""

    def __init__(self, env: Environment, noop_max: int = 30) -> None:
        super().__init__(env)
        if action_meanings(env)[_NOOP] != "NOOP":
            raise UsageError("NoopResetEnv needs action 0 to be NOOP. Set full_action_space=True.")
        self.noop_max = noop_max
        self.override_num_noops: int | None = None

    def _reset(self, **options: object) -> Reset:
        result = super()._reset(**options)
        count = self.override_num_noops
        if count is None:
            random = self.unwrapped.np_random
            draw = random.integers if isinstance(random, np.random.Generator) else random.randint
            count = int(draw(1, self.noop_max + 1)) if self.noop_max else 0
        return self._play([_NOOP] * count, options) if count else result


class FireResetEnv(_PlaysDuringReset):
    """Presses FIRE and then the next action after each reset, in games that have FIRE."""

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        meanings = action_meanings(env)
        self._opening = (_FIRE, _FIRE + 1)[: len(meanings) - 1] if meanings[_FIRE : _FIRE + 1] == ["FIRE"] else ()

    def _reset(self, **options: object) -> Reset:
        result = super()._reset(**options)
        return self._play(self._opening, options) if self._opening else result


class EpisodicLifeEnv(_PlaysDuringReset):
    """Ends an episode at each lost life, with `info["life_lost"]`. A reset continues the game."""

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
        result = self._play([_NOOP], options, attempts=1) if continues else super()._reset(**options)
        self._between_lives = False
        self.lives = self.unwrapped.ale.lives()
        return result


class MaxAndSkipEnv(FrameSkip):
    """Repeats each action `skip` times. Sprites flicker, so it max-pools the last two frames."""

    @staticmethod
    def _shown(previous: Observation, frame: Observation) -> Observation:
        # RAM bytes are not brightness, so their maximum would be a state that never was.
        return frame if previous is None or np.ndim(frame) < 2 else np.maximum(previous, frame)


class EmulatorMaxAndSkip(FrameSkip):
    """Gives what MaxAndSkipEnv does, but plays the unseen frames on the emulator, without drawing."""

    _shown = staticmethod(MaxAndSkipEnv._shown)

    def __init__(self, env: Environment, skip: int) -> None:
        super().__init__(env, skip=2)
        self._unseen = range(skip - 2)
        self._act = self.unwrapped.ale.act
        by_name = {action.name: action for action in self.unwrapped.ale.getLegalActionSet()}
        self._actions = [by_name[name] for name in action_meanings(env)]

    def _step(self, action: Any) -> Step:
        # The emulator stands still once the game is over, so the next frame reports any ending.
        unseen = sum(self._act(self._actions[action]) for _ in self._unseen)
        frame, reward, terminated, truncated, info = super()._step(action)
        return frame, unseen + reward, terminated, truncated, info


class ClipRewardEnv(RewardWrapper):
    """Replaces each reward by its sign."""

    def reward(self, reward: float) -> float:
        return float(np.sign(reward))


def _box_like(space: AnySpace, low: ArrayLike, high: ArrayLike, shape: tuple[int, ...], dtype: DTypeLike) -> AnySpace:
    """A Box from the same library as `space`: Gymnasium or gym."""
    # Old versions of gym refuse a shape beside bounds that are arrays.
    return type(space)(low=np.full(shape, low, dtype), high=np.full(shape, high, dtype), dtype=dtype)


class WarpFrame(ObservationWrapper):
    """Resizes frames, by default to 84×84×1 grey. `dict_space_key` names the frame in a Dict."""

    def __init__(
        self,
        env: Environment,
        width: int = 84,
        height: int = 84,
        grayscale: bool = True,
        dict_space_key: str | None = None,
    ) -> None:
        import cv2  # late, because it is slow to import

        super().__init__(env)
        cv2.setNumThreads(0)  # threads gain nothing here, and would compete with workers
        self._key = dict_space_key
        space = env.observation_space if self._key is None else env.observation_space.spaces[self._key]
        shape = space.shape or ()
        if space.dtype != np.uint8 or len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
            raise UsageError(f"Resizing needs uint8 images [H, W] or [H, W, 1 or 3], not {space}.")
        is_colour = shape[2:] == (3,)
        self._to_grey = is_colour and grayscale
        self._size = (width, height)
        self._shape = (height, width, 3 if is_colour and not grayscale else 1)
        warped = _box_like(space, 0, 255, self._shape, np.uint8)
        if self._key is None:
            self.observation_space = warped
        else:
            whole = copy.deepcopy(env.observation_space)
            whole.spaces[self._key] = warped
            self.observation_space = whole

    def observation(self, observation: Observation) -> Observation:
        import cv2

        frame = observation if self._key is None else observation[self._key]
        if self._to_grey:
            frame = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        frame = cv2.resize(frame, self._size, interpolation=cv2.INTER_AREA).reshape(self._shape)
        return frame if self._key is None else {**observation, self._key: frame}


class ScaledFloatFrame(ObservationWrapper):
    """Turns bytes into float32 in [0, 1], which takes four times the memory."""

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self.observation_space = _box_like(env.observation_space, 0, 1, env.observation_space.shape, np.float32)

    def observation(self, observation: ArrayLike) -> np.ndarray:
        return np.asarray(observation, dtype=np.float32) / 255


class LazyFrames:
    """A stack that shares its frames with other stacks. `np.asarray` joins them as channels."""

    def __init__(self, frames: Sequence[np.ndarray]) -> None:
        self._frames = tuple(frames)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        # Not cached, since a replay buffer would then hold every frame several times.
        joined = np.concatenate(self._frames, axis=-1)
        return joined if dtype is None else joined.astype(dtype, copy=False)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    @property
    def shape(self) -> tuple[int, ...]:
        return *self._frames[0].shape[:-1], sum(frame.shape[-1] for frame in self._frames)

    @property
    def dtype(self) -> np.dtype:
        return self._frames[0].dtype

    def count(self) -> int:
        """The number of channels, which for grey frames is the number of frames."""
        return self.shape[-1]

    def frame(self, i: int) -> np.ndarray:
        """Channel `i`, which for grey frames is frame `i`, oldest first."""
        return self[..., i]


class FrameStack(Wrapper):
    """Shows the last `k` frames as `LazyFrames`. A reset fills it with the first frame."""

    def __init__(self, env: Environment, k: int) -> None:
        super().__init__(env)
        self.k = k
        self.frames: deque[np.ndarray] = deque(maxlen=k)
        space = env.observation_space
        low, high = (np.concatenate([bound] * k, axis=-1) for bound in (space.low, space.high))
        self.observation_space = _box_like(space, low, high, low.shape, space.dtype)
        if type(self)._get_ob is not FrameStack._get_ob:
            self._declare_own_shape(space)

    def _declare_own_shape(self, frame: AnySpace) -> None:
        """Old subclasses that join frames in another way seldom say so in their space."""
        self.frames.extend([frame.high] * self.k)
        with contextlib.suppress(AttributeError):  # its own constructor has not finished
            if (shape := np.shape(self._get_ob())) not in ((), self.observation_space.shape):
                self.observation_space = _box_like(frame, frame.low.min(), frame.high.max(), shape, frame.dtype)
        self.frames.clear()

    def _reset(self, **options: object) -> Reset:
        frame, info = super()._reset(**options)
        self.frames.extend([copied(frame)] * self.k)
        return self._get_ob(), info

    def _step(self, action: object) -> Step:
        frame, reward, terminated, truncated, info = super()._step(action)
        self.frames.append(copied(frame))
        return self._get_ob(), reward, terminated, truncated, info

    def _get_ob(self) -> Observation:
        """Subclasses override this, under the original's name, to join `frames` in another way."""
        return LazyFrames(self.frames)
