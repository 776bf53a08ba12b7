"""Filming a VecEnv while it is stepped."""

import os
from collections.abc import Callable

import numpy as np

from baselines.common._system.files import require_writable
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.math_util import Tree
from baselines.common.tile_images import tile_images
from baselines.common.vec_env._video import ClipRecorder, choose_backend, frames_of
from baselines.common.vec_env.vec_env import StepResult, VecEnv


class VecVideoRecorder(ClipRecorder):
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
        super().__init__(venv, directory, video_length)
        if not callable(record_video_trigger):
            raise UsageTypeError(
                f"record_video_trigger is a function such as `lambda step: step % 1000 == 0`, "
                f"not {record_video_trigger!r}."
            )
        if video_length < 1:
            raise UsageError(f"video_length is a number of frames, 1 or more, not {video_length}.")
        require_writable(str(self.directory / "video.mp4"), "The directory for videos")
        choose_backend()
        self.record_video_trigger, self.step_id = record_video_trigger, 0

    def _name_of_new_clip(self) -> str | None:
        is_due = self.record_video_trigger(self.step_id)
        return f"vecenv.video.{os.getpid()}.video{self.step_id:06}.mp4" if is_due else None

    def _picture(self, frames: list[np.ndarray]) -> np.ndarray:
        return tile_images(frames)

    def reset(self) -> Tree:
        observations = self.venv.reset()
        if self.step_id == 0:
            frames_of(self.venv)  # to fail now, and not at a trigger hours away
        return observations

    def step_async(self, actions: Tree) -> None:
        super().step_async(actions)
        self.step_id += 1

    def step_wait(self) -> StepResult:
        return self.venv.step_wait()
