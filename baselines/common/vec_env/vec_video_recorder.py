"""Getting environments to draw, with or without a display, and filming them."""

import contextlib
import functools
import itertools
import math
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np

from baselines.common._files import replacing, require_writable
from baselines.common._machine import clear_mpi_env_vars
from baselines.common._validation import checked_batch
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.math_util import Tree, tile_images
from baselines.common.vec_env.vec_env import StepResult, VecEnv, VecEnvWrapper
from baselines.common.wrappers import EpisodeCounter

__all__ = ["VecVideoRecorder"]

_USUAL_FRAME_RATE = 30
_OPENGL_WORDS = re.compile(r"EGL|OpenGL|GLFW|gladLoadGL|OSMesa|MUJOCO_GL")
_OPENGL_TRIAL = "import mujoco; context = mujoco.GLContext(8, 8); context.make_current(); context.free()"
_NO_FRAMES = (
    'The environment gives no RGB frames. Make it with render_mode="rgb_array", '
    "and have its render() return bytes shaped [height, width, 3]."
)
_LONGEST_SIDE = 2048  # many environments side by side would otherwise exceed what players decode


def has_display() -> bool:
    """Whether a window can be opened."""
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def require_display() -> None:
    """Refuse to go on if no window can be opened."""
    if not has_display():
        raise UsageError("There is no display to open a window on. Set DISPLAY, or write a file with --video=FILE.mp4.")


def choose_backend() -> None:
    """Without a display, have MuJoCo draw with EGL. Workers inherit the choice, so call it before they start."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if not has_display():
        os.environ.setdefault("MUJOCO_GL", "egl")


def require_opengl() -> None:
    """Refuse to go on if MuJoCo cannot draw frames."""
    if failure := _opengl_failure(os.environ.get("MUJOCO_GL")):
        raise _without_opengl(failure)


@functools.cache
def _opengl_failure(backend: str | None) -> str | None:
    """Why MuJoCo cannot draw, or None. It is tried in another process, which a broken OpenGL may abort."""
    with clear_mpi_env_vars():
        trial = subprocess.run([sys.executable, "-c", _OPENGL_TRIAL], capture_output=True, text=True, check=False)
    if trial.returncode == 0 or "No module named 'mujoco'" in trial.stderr:  # making the environment reports that
        return None
    errors = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", trial.stderr, re.MULTILINE)
    return errors[0] if errors else f"exit code {trial.returncode}"


def _without_opengl(cause: str) -> UsageError:
    return UsageError(
        f"MuJoCo has no OpenGL to render with (MUJOCO_GL={os.environ.get('MUJOCO_GL', '')}; {cause.rstrip('.')}). "
        "Install EGL, on Debian or Ubuntu with: apt install libegl1 libegl-mesa0 libgl1-mesa-dri, "
        "and set MUJOCO_GL=egl."
    )


@contextlib.contextmanager
def explaining_missing_libraries() -> Iterator[None]:
    """Turn a failure of pygame or OpenGL into advice. It goes by the text, which is all that a worker sends."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        if re.search(r"pygame.* not installed|No module named 'pygame", str(error), re.IGNORECASE):
            raise UsageError("This environment draws with pygame. Run: pip install 'baselines[render]'") from error
        if _OPENGL_WORDS.search(f"{type(error).__name__} {error}"):
            raise _without_opengl(str(error).strip().rpartition("\n")[2]) from error
        raise


def frames_of(venv: VecEnv) -> list[np.ndarray]:
    """What each environment shows now, as bytes shaped [height, width, 3]."""
    with explaining_missing_libraries():
        try:
            frames = [np.asarray(frame) for frame in venv.get_images()]
        except NotImplementedError:
            raise UsageError(_NO_FRAMES) from None
    if not all(frame.dtype == np.uint8 and frame.shape[2:] in ((3,), (4,)) for frame in frames):
        raise UsageError(_NO_FRAMES)
    return [frame[..., :3] for frame in frames]


def frame_rate(venv: VecEnv) -> float:
    """The environment's own frames a second, where this process can see them, and otherwise the usual rate."""
    core = getattr(venv, "unwrapped", venv)
    metadata = getattr(getattr(core, "envs", [core])[0], "metadata", None) or {}
    return float(metadata.get("render_fps") or _USUAL_FRAME_RATE)


def unused_path(path: Path) -> Path:
    """`path`, or if that is taken the same with -2, -3, …"""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not os.path.lexists(each))


class VideoFile:
    """An MP4 file that encodes RGB frames as they come, and appears under its name once it can be played.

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
        """Finish the file."""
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
            stream: Any = self._container.add_stream(codec, self._rate, options=options if codec == "libx264" else {})
            scale = min(1, _LONGEST_SIDE / max(height, width))
            stream.height, stream.width = (2 * max(1, round(side * scale / 2)) for side in (height, width))
            stream.pix_fmt = "yuv420p"
            self._resources, self._stream = resources.pop_all(), stream

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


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
