"""Filming a VecEnv while it is stepped."""

import math
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from baselines.common._door.results import checked_batch
from baselines.common._system.files import require_writable
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.math_util import Tree
from baselines.common.tile_images import tile_images
from baselines.common.vec_env._video import VideoFile, choose_backend, frame_rate, frames_of, unused_path
from baselines.common.vec_env.vec_env import StepResult, VecEnv, VecEnvWrapper
from baselines.common.wrappers import EpisodeCounter

__all__ = ["VecVideoRecorder"]


class VecVideoRecorder(VecEnvWrapper):
    """Writes MP4 clips of `video_length` frames, with all environments side by side.

    A clip starts at each step for which `record_video_trigger(step_id)` is true, unless one is under way. Steps count
    from 0, and each frame shows the state that a step starts from. `close` finishes the last clip.
    """

    def __init__(
        self,
        venv: VecEnv,
        directory: str | os.PathLike[str],
        record_video_trigger: Callable[[int], bool],
        video_length: int = 200,
    ) -> None:
        super().__init__(venv)
        if not callable(record_video_trigger):
            raise UsageTypeError(
                f"record_video_trigger is a function such as `lambda step: step % 1000 == 0`, "
                f"not {record_video_trigger!r}."
            )
        if video_length < 1:
            raise UsageError(f"video_length is a number of frames, 1 or more, not {video_length}.")
        self.directory, self.video_length = Path(directory).expanduser().absolute(), video_length
        require_writable(str(self.directory / "video.mp4"), "The directory for videos")
        choose_backend()
        self.record_video_trigger, self.step_id = record_video_trigger, 0
        self._clip: VideoFile | None = None

    @property
    def recording(self) -> bool:
        """Whether a clip is under way."""
        return self._clip is not None

    def reset(self) -> Tree:
        observations = self.venv.reset()
        if self.step_id == 0:
            frames_of(self.venv)  # to fail now, and not at a trigger hours away
        return observations

    def step_async(self, actions: Tree) -> None:
        if self._clip is None and self.record_video_trigger(self.step_id):
            self._clip = VideoFile(unused_path(self.directory / self._file_name()), frame_rate(self.venv))
        if self._clip is not None:
            self._clip.add(self._picture(frames_of(self.venv)))
            if self._clip.frames >= self.video_length:
                self.close_video_recorder()
        self.step_id += 1
        self.venv.step_async(actions)

    def step_wait(self) -> StepResult:
        return self.venv.step_wait()

    def close_video_recorder(self) -> None:
        """Finish the clip that is under way, and leave the environments open."""
        clip, self._clip = self._clip, None
        if clip is not None:
            clip.close()

    def close_extras(self) -> None:
        self.close_video_recorder()

    def _file_name(self) -> str:
        return f"vecenv.video.{os.getpid()}.video{self.step_id:06}.mp4"

    def _picture(self, frames: list[np.ndarray]) -> np.ndarray:
        return tile_images(frames)


def is_filmed(episode: int, cap: int) -> bool:
    """Whether an episode gets a video: the perfect squares below `cap` do, and then its multiples."""
    return math.isqrt(episode) ** 2 == episode if episode < cap else episode % cap == 0


class EpisodeRecorder(VecVideoRecorder):
    """Films the first environment, whose present episode has the number `episode`. On Atari those are whole games."""

    def __init__(self, venv: VecEnv, directory: Path, cap: int, episode: int, max_frames: int) -> None:
        super().__init__(venv, directory, lambda _: self._is_new and is_filmed(self._episode, cap), max_frames)
        self._episode, self._is_new = episode, True
        self._counter = EpisodeCounter(1, self.reports_episodes)

    def reset(self) -> Tree:
        if not self._is_new:
            self._end_episode()
        return self.venv.reset()

    def step_wait(self) -> StepResult:
        _, rewards, dones, infos = result = checked_batch(self.venv.step_wait(), self.num_envs)
        self._is_new = False
        self._counter.add(0, rewards[:1], dones[:1], infos[:1])
        if self._counter.take():
            self._end_episode()
        return result

    def _end_episode(self) -> None:
        self.close_video_recorder()
        self._episode, self._is_new = self._episode + 1, True

    def _file_name(self) -> str:
        return f"episode{self._episode:06}.mp4"

    def _picture(self, frames: list[np.ndarray]) -> np.ndarray:
        return frames[0]
