"""Getting environments to draw, with or without a display, and saying what is missing where they cannot."""

import contextlib
import functools
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from baselines.common._system.launcher import clear_mpi_env_vars
from baselines.common.errors import UsageError

_USUAL_FRAME_RATE = 30
_OPENGL_WORDS = re.compile(r"EGL|OpenGL|GLFW|gladLoadGL|OSMesa|MUJOCO_GL")
_OPENGL_TRIAL = "import mujoco; context = mujoco.GLContext(8, 8); context.make_current(); context.free()"
_NO_FRAMES = (
    'The environment gives no RGB frames. Make it with render_mode="rgb_array", '
    "and have its render() return bytes shaped [height, width, 3]."
)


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
