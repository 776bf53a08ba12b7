"""Filming whole episodes, often at first and rarely later."""

import math
from pathlib import Path
from typing import Any

from baselines.common._video.files import VideoFile, unused_path
from baselines.common._video.rendering import frame_rate, frames_of
from baselines.common.vec_env.vec_env import StepResult, VecEnvWrapper
from baselines.common.wrappers import EpisodeCounter


def is_filmed(episode: int, cap: int) -> bool:
    """Perfect squares below the cap, then its multiples."""
    return math.isqrt(episode) ** 2 == episode if episode < cap else episode % cap == 0


class EpisodeRecorder(VecEnvWrapper):
    """Films the first environment, whose present episode has the number `episode`. On Atari those are whole games."""

    def __init__(self, venv: Any, directory: Path, cap: int, episode: int, max_frames: int) -> None:
        super().__init__(venv)
        self._directory, self._cap, self._episode, self._max_frames = directory, cap, episode, max_frames
        self._counter = EpisodeCounter(1, self.reports_episodes, ())
        self._is_new = True
        self._clip: VideoFile | None = None

    def reset(self) -> Any:
        self.close_video_recorder()
        self._episode += not self._is_new
        self._is_new = True
        return self.venv.reset()

    def step_async(self, actions: Any) -> None:
        if self._is_new and is_filmed(self._episode, self._cap):
            path = unused_path(self._directory / f"episode{self._episode:06}.mp4")
            self._clip = VideoFile(path, frame_rate(self.venv))
        self._is_new = False
        if self._clip is not None:
            self._clip.add(frames_of(self.venv)[0])
            if self._clip.frames >= self._max_frames:
                self.close_video_recorder()
        self.venv.step_async(actions)

    def step_wait(self) -> StepResult:
        _, rewards, dones, infos = result = self.venv.step_wait()
        self._counter.add(0, rewards[:1], dones[:1], infos[:1])
        if self._counter.take():
            self.close_video_recorder()
            self._episode, self._is_new = self._episode + 1, True
        return result

    def close_video_recorder(self) -> None:
        clip, self._clip = self._clip, None
        if clip is not None:
            clip.close()

    def close_extras(self) -> None:
        self.close_video_recorder()
