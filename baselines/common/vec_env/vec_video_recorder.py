"""Filming a VecEnv while it is stepped."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from baselines.common._system.files import require_writable
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.tile_images import tile_images
from baselines.common.vec_env._video import VideoFile, choose_backend, frame_rate, frames_of, unused_path
from baselines.common.vec_env.vec_env import StepResult, VecEnvWrapper


class VecVideoRecorder(VecEnvWrapper):
    """Writes MP4 clips of `video_length` frames, with all environments side by side.

    A clip starts at each step for which `record_video_trigger(step_id)` is true, unless one is under way. Steps count
    from 0, and each frame shows the state that a step starts from. `close` finishes the last clip.
    """

    def __init__(
        self,
        venv: Any,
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
        self.directory = Path(directory).expanduser().absolute()
        require_writable(str(self.directory / "video.mp4"), "The directory for videos")
        choose_backend()
        self.record_video_trigger, self.video_length = record_video_trigger, video_length
        self.step_id = 0
        self._clip: VideoFile | None = None

    @property
    def recording(self) -> bool:
        return self._clip is not None

    def reset(self) -> Any:
        observations = self.venv.reset()
        if self.step_id == 0:
            frames_of(self.venv)  # to fail now, and not at a trigger hours away
        return observations

    def step_async(self, actions: Any) -> None:
        if self._clip is None and self.record_video_trigger(self.step_id):
            name = f"vecenv.video.{os.getpid()}.video{self.step_id:06}.mp4"
            self._clip = VideoFile(unused_path(self.directory / name), frame_rate(self.venv))
        if self._clip is not None:
            self._clip.add(tile_images(frames_of(self.venv)))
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
