"""MP4 files that appear under their name only once they can be played."""

import contextlib
import itertools
import os
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np

from baselines.common._system.files import replacing

_LONGEST_SIDE = 2048  # many environments side by side would otherwise exceed what players decode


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
