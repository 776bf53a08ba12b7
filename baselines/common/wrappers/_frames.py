"""Wrappers that shrink, scale and stack image observations."""

import contextlib
import copy
from collections import deque
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from baselines.common._door.infos import kept
from baselines.common.errors import UsageError
from baselines.common.wrappers._base import Environment, Observation, ObservationWrapper, Reset, Step, Wrapper
from baselines.common.wrappers._spaces import AnySpace


def _box_like(space: AnySpace, low: ArrayLike, high: ArrayLike, shape: tuple[int, ...], dtype: DTypeLike) -> AnySpace:
    """A Box from the same library as `space`: Gymnasium or gym."""
    # Old versions of gym refuse a shape beside bounds that are arrays.
    return type(space)(low=np.full(shape, low, dtype), high=np.full(shape, high, dtype), dtype=dtype)


class WarpFrame(ObservationWrapper):
    """Resizes frames, by default to 84×84×1 grey. `dict_space_key` names the frame in a Dict observation."""

    def __init__(
        self,
        env: Environment,
        width: int = 84,
        height: int = 84,
        grayscale: bool = True,
        dict_space_key: str | None = None,
    ) -> None:
        super().__init__(env)
        _opencv().setNumThreads(0)  # frames are too small to gain from threads, which would compete with workers
        self._key = dict_space_key
        space = env.observation_space if self._key is None else env.observation_space.spaces[self._key]
        shape = space.shape or ()
        if space.dtype != np.uint8 or len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
            raise UsageError(f"WarpFrame needs uint8 frames shaped [H, W], [H, W, 1] or [H, W, 3], not {space}.")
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
        cv2 = _opencv()
        frame = observation if self._key is None else observation[self._key]
        if self._to_grey:
            frame = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        frame = cv2.resize(frame, self._size, interpolation=cv2.INTER_AREA).reshape(self._shape)
        return frame if self._key is None else {**observation, self._key: frame}


def _opencv() -> ModuleType:
    """OpenCV comes with an extra, so it is imported only when frames are resized."""
    try:
        import cv2
    except ImportError as error:
        raise UsageError(f"Resizing frames needs OpenCV ({error}). Run: pip install 'baselines[atari]'") from error
    return cv2


class ScaledFloatFrame(ObservationWrapper):
    """Turns bytes into float32 in [0, 1], which takes four times the memory."""

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self.observation_space = _box_like(env.observation_space, 0, 1, env.observation_space.shape, np.float32)

    def observation(self, observation: ArrayLike) -> np.ndarray:
        return np.asarray(observation, dtype=np.float32) / 255


class LazyFrames:
    """A stack of frames that shares them with its neighbours in time. `np.asarray` joins them along the last axis."""

    def __init__(self, frames: Sequence[np.ndarray]) -> None:
        self._frames = tuple(frames)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        # The result is not kept: a replay buffer of joined stacks would hold every frame several times.
        joined = np.concatenate(self._frames, axis=-1)
        return joined if dtype is None else joined.astype(dtype, copy=False)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the joined stack."""
        return *self._frames[0].shape[:-1], sum(frame.shape[-1] for frame in self._frames)

    @property
    def dtype(self) -> np.dtype:
        """The type of the frames' entries."""
        return self._frames[0].dtype

    def count(self) -> int:
        """The number of channels, which for grey frames is the number of frames."""
        return self.shape[-1]

    def frame(self, i: int) -> np.ndarray:
        """Channel `i`, which for grey frames is frame `i`, oldest first."""
        return self[..., i]


class FrameStack(Wrapper):
    """Shows the last `k` frames as `LazyFrames`. A reset fills the stack with the first frame."""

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
        """Subclasses that join frames in another way seldom say so in their space, which the original never checked."""
        self.frames.extend([frame.high] * self.k)
        with contextlib.suppress(AttributeError):  # it needs what its own constructor has yet to set
            if (shape := np.shape(self._get_ob())) not in ((), self.observation_space.shape):
                self.observation_space = _box_like(frame, frame.low.min(), frame.high.max(), shape, frame.dtype)
        self.frames.clear()

    def _reset(self, **options: object) -> Reset:
        frame, info = super()._reset(**options)
        self.frames.extend([kept(frame)] * self.k)
        return self._get_ob(), info

    def _step(self, action: object) -> Step:
        frame, reward, terminated, truncated, info = super()._step(action)
        self.frames.append(kept(frame))
        return self._get_ob(), reward, terminated, truncated, info

    def _get_ob(self) -> Observation:
        """Subclasses override this, under the original's name, to join `frames` in another way."""
        return LazyFrames(self.frames)
