"""Getting environments to draw, with or without a display, and filming them."""

import contextlib
import functools
import itertools
import math
import os
import subprocess
import sys
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from baselines.common._files import replacing, require_writable
from baselines.common._machine import clear_mpi_env_vars
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree, tile_images
from baselines.common.vec_env.vec_env import StepResult, VecEnv, VecEnvWrapper
from baselines.common.wrappers import EpisodeCounter

__all__ = ["VecVideoRecorder"]

_USUAL_FRAME_RATE = 30
_OPENGL_TRIAL = "import mujoco; context = mujoco.GLContext(8, 8); context.make_current(); context.free()"
_LONGEST_SIDE = 2048  # many environments side by side would exceed what players decode


def has_display() -> bool:
    """Whether a window can be opened."""
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def choose_backend() -> None:
    """Without a display, have MuJoCo and pygame draw off screen. Workers inherit the choice."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if not has_display():
        os.environ.setdefault("MUJOCO_GL", "egl")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")


@functools.cache
def require_opengl() -> None:
    """Refuse to go on if MuJoCo cannot draw. A broken OpenGL may abort the process that tries."""
    with clear_mpi_env_vars():
        trial = subprocess.run([sys.executable, "-c", _OPENGL_TRIAL], capture_output=True)
    if trial.returncode:
        raise UsageError(
            f"MuJoCo cannot render with MUJOCO_GL={os.environ.get('MUJOCO_GL', '')}. On Debian or "
            "Ubuntu, run: apt install libegl1 libegl-mesa0 libgl1-mesa-dri, and set MUJOCO_GL=egl."
        )


def frames_of(venv: VecEnv) -> list[np.ndarray]:
    """What each environment shows now, as bytes shaped [height, width, 3]."""
    frames = [np.asarray(frame) for frame in venv.get_images()]
    if not all(frame.dtype == np.uint8 and frame.shape[2:] in ((3,), (4,)) for frame in frames):
        raise UsageError('The environment gives no RGB frames. Set its render_mode="rgb_array".')
    return [frame[..., :3] for frame in frames]


def frame_rate(venv: VecEnv) -> float:
    """The environment's `render_fps`, if this process can see it, and otherwise the usual rate."""
    core = getattr(venv, "unwrapped", venv)
    metadata = getattr(getattr(core, "envs", [core])[0], "metadata", None) or {}
    return float(metadata.get("render_fps") or _USUAL_FRAME_RATE)


def unused_path(path: Path) -> Path:
    """`path`, or if that is taken the same with -2, -3, …"""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not os.path.lexists(each))


class VideoFile:
    """An MP4 file that encodes RGB frames as they come, and gets its name once it can be played.

    Closing keeps the frames, whatever cut the recording short. Without frames there is no file.
    """

    def __init__(self, path: Path, frames_per_second: float) -> None:
        self.path, self.frames = path, 0
        self._rate = Fraction(frames_per_second).limit_denominator(1000)
        self._resources = contextlib.ExitStack()
        self._stream: Any = None

    def add(self, frame: np.ndarray) -> None:
        """Append a frame of bytes shaped [height, width, 3]."""
        import av  # late, because every user of the vector environments would pay for it

        # Colour is stored for blocks of 2×2 pixels.
        frame = np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], mode="edge")
        if self._stream is None:
            self._open(*frame.shape[:2])
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        self.frames += 1

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            with self._resources:
                self._container.mux(stream.encode())

    def _open(self, height: int, width: int) -> None:
        import av

        with contextlib.ExitStack() as resources:
            file = resources.enter_context(replacing(self.path))
            self._container = resources.enter_context(av.open(file, "w", format="mp4"))
            # The encoder holds no frames back, so a signal can cost only the last one.
            options = {"preset": "veryfast", "tune": "zerolatency", "crf": "20", "threads": "1"}
            codec = "libx264" if "libx264" in av.codecs_available else "mpeg4"
            stream: Any = self._container.add_stream(codec, self._rate, options=options if codec == "libx264" else {})
            scale = min(1, _LONGEST_SIDE / max(height, width))
            stream.height, stream.width = (2 * max(1, round(side * scale / 2)) for side in (height, width))
            stream.pix_fmt = "yuv420p"
            self._resources, self._stream = resources.pop_all(), stream


class VecVideoRecorder(VecEnvWrapper):
    """Writes MP4 clips of `video_length` frames, with all environments side by side.

    A clip starts when `record_video_trigger(step_id)` is true, unless one is under way. Steps count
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
        if video_length < 1:
            raise UsageError(f"video_length is a number of frames, 1 or more, not {video_length}.")
        self.directory, self.video_length = Path(directory).expanduser().absolute(), video_length
        require_writable(str(self.directory / "video.mp4"), "The directory for videos")
        choose_backend()
        self.record_video_trigger, self.step_id = record_video_trigger, 0
        self._clip: VideoFile | None = None

    @property
    def recording(self) -> bool:
        return self._clip is not None

    def reset(self) -> Tree:
        observations = self.venv.reset()
        if self.step_id == 0:
            frames_of(self.venv)  # to fail now, and not at a trigger hours away
        return observations

    def step_async(self, actions: Tree) -> None:
        if self._clip is None and self.record_video_trigger(self.step_id):
            path = self.directory / f"vecenv.video.{os.getpid()}.video{self.step_id:06}.mp4"
            self._clip = VideoFile(unused_path(path), frame_rate(self.venv))
        if self._clip is not None:
            self._clip.add(tile_images(frames_of(self.venv)))
            if self._clip.frames >= self.video_length:
                self.close_video_recorder()
        self.step_id += 1
        self.venv.step_async(actions)

    def close_video_recorder(self) -> None:
        """Finish the clip that is under way, and leave the environments open."""
        clip, self._clip = self._clip, None
        if clip is not None:
            clip.close()

    def close_extras(self) -> None:
        self.close_video_recorder()


def is_filmed(episode: int, cap: int) -> bool:
    """Whether an episode gets a video: the squares below `cap` do, and then its multiples."""
    return math.isqrt(episode) ** 2 == episode if episode < cap else episode % cap == 0


class EpisodeRecorder(VecEnvWrapper):
    """Films whole episodes of the first environment, whose present one has the number `episode`."""

    def __init__(self, venv: VecEnv, directory: Path, cap: int, episode: int, max_frames: int) -> None:
        super().__init__(venv)
        self._directory, self._cap, self._episode, self._max_frames = directory, cap, episode, max_frames
        self._counter = EpisodeCounter(1, self.reports_episodes)
        self._clip: VideoFile | None = None  # from an episode's first step on, and empty unless it is filmed

    def reset(self) -> Tree:
        self.close_video_recorder()
        return self.venv.reset()

    def step_async(self, actions: Tree) -> None:
        if self._clip is None:
            path = self._directory / f"episode{self._episode:06}.mp4"
            self._clip = VideoFile(unused_path(path), frame_rate(self.venv))
        if is_filmed(self._episode, self._cap) and self._clip.frames < self._max_frames:
            self._clip.add(frames_of(self.venv)[0])
        self.venv.step_async(actions)

    def step_wait(self) -> StepResult:
        _, rewards, dones, infos = result = super().step_wait()
        self._counter.add(0, rewards[:1], dones[:1], infos[:1])
        if self._counter.take():
            self.close_video_recorder()
        return result

    def close_video_recorder(self) -> None:
        """Finish the episode's clip, and count the episode if it has had a step."""
        clip, self._clip = self._clip, None
        if clip is not None:
            self._episode += 1
            clip.close()
