"""Getting environments to draw, with or without a display, and filming them into MP4 files."""

import contextlib
import functools
import itertools
import math
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np

from baselines.common._system.files import replacing
from baselines.common._system.launcher import clear_mpi_env_vars
from baselines.common.errors import UsageError
from baselines.common.vec_env.vec_env import StepResult, VecEnvWrapper
from baselines.common.wrappers import EpisodeCounter

_USUAL_FRAME_RATE = 30
_OPENGL_WORDS = re.compile(r"EGL|OpenGL|GLFW|gladLoadGL|OSMesa|MUJOCO_GL")
_OPENGL_TRIAL = "import mujoco; context = mujoco.GLContext(8, 8); context.make_current(); context.free()"
_NO_FRAMES = (
    'The environment gives no RGB frames. Make it with render_mode="rgb_array", '
    "and have its render() return bytes shaped [height, width, 3]."
)
_LONGEST_SIDE = 2048  # many environments side by side would otherwise exceed what players decode


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def require_display() -> None:
    if not has_display():
        raise UsageError("There is no display to open a window on. Set DISPLAY, or write a file with --video=FILE.mp4.")


def choose_backend() -> None:
    """MuJoCo's usual OpenGL needs a display. Workers inherit this choice, so it comes before they start."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if not has_display():
        os.environ.setdefault("MUJOCO_GL", "egl")


@functools.cache
def opengl_failure(backend: str | None) -> str | None:
    """Tried in another process, because a broken OpenGL may abort the one that asks for it."""
    with clear_mpi_env_vars():
        trial = subprocess.run([sys.executable, "-c", _OPENGL_TRIAL], capture_output=True, text=True, check=False)
    if trial.returncode == 0 or "No module named 'mujoco'" in trial.stderr:  # making the environment reports that
        return None
    errors = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", trial.stderr, re.MULTILINE)
    return errors[0] if errors else f"exit code {trial.returncode}"


def without_opengl(cause: str) -> UsageError:
    return UsageError(
        f"MuJoCo has no OpenGL to render with (MUJOCO_GL={os.environ.get('MUJOCO_GL', '')}; {cause.rstrip('.')}). "
        "Install EGL, on Debian or Ubuntu with: apt install libegl1 libegl-mesa0 libgl1-mesa-dri, "
        "and set MUJOCO_GL=egl."
    )


@contextlib.contextmanager
def explaining_missing_libraries() -> Iterator[None]:
    """Going by the text, which is all that arrives from a worker."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        if re.search(r"pygame.* not installed|No module named 'pygame", str(error), re.IGNORECASE):
            raise UsageError("This environment draws with pygame. Run: pip install 'baselines[render]'") from error
        if _OPENGL_WORDS.search(f"{type(error).__name__} {error}"):
            raise without_opengl(str(error).strip().rpartition("\n")[2]) from error
        raise


def frames_of(venv: Any) -> list[np.ndarray]:
    """What each environment shows now, as bytes shaped [height, width, 3]."""
    with explaining_missing_libraries():
        try:
            frames = list(venv.get_images())
        except NotImplementedError:
            raise UsageError(_NO_FRAMES) from None
    for frame in frames:
        if not (isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.shape[2:] in ((3,), (4,))):
            raise UsageError(_NO_FRAMES)
    return [frame[..., :3] for frame in frames]


def frame_rate(venv: Any) -> float:
    """The environment's own, where it can be seen from this process."""
    core = getattr(venv, "unwrapped", venv)
    metadata = getattr(getattr(core, "envs", [core])[0], "metadata", None) or {}
    return float(metadata.get("render_fps") or _USUAL_FRAME_RATE)


def unused_path(path: Path) -> Path:
    """`path`, or if that is taken the same with -2, -3, …"""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not os.path.lexists(each))


class VideoFile:
    """Encodes RGB frames as they come. Closing keeps them, whatever cut the recording short; no frames, no file."""

    def __init__(self, path: Path, frames_per_second: float) -> None:
        self.path, self.frames = path, 0
        self._rate = Fraction(frames_per_second).limit_denominator(1000)
        self._resources = contextlib.ExitStack()
        self._stream: Any = None

    def add(self, frame: np.ndarray) -> None:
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
            # Without frames held back in the encoder, a signal can cost the last frame and no other.
            options = {"preset": "veryfast", "tune": "zerolatency", "crf": "20", "threads": "1"}
            codec = "libx264" if "libx264" in av.codecs_available else "mpeg4"
            stream: Any = self._container.add_stream(codec, self._rate, options if codec == "libx264" else {})
            scale = min(1, _LONGEST_SIDE / max(height, width))
            stream.height, stream.width = (2 * max(1, round(side * scale / 2)) for side in (height, width))
            stream.pix_fmt = "yuv420p"
            self._resources, self._stream = resources.pop_all(), stream

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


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
