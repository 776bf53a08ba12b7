"""Observations as PNG files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from baselines.common.errors import UsageError
from baselines.common.spaces import is_channel_first, is_image


class Pictures:
    """Writes `<part>-<environment>-<step>.png` for each part of an observation that is an image."""

    def __init__(self, folder: Path, parts: Mapping[str, Any], frame_stack: int | None) -> None:
        self._folder, self._frame_stack = folder, frame_stack
        self._parts = {name: space for name, space in parts.items() if is_image(space)}
        if not self._parts:
            raise UsageError(
                "frames shows what the agent sees, and these observations hold no image. "
                "Give width and height to record rendered views instead."
            )

    def add(self, step: int, rows: Mapping[str, np.ndarray]) -> None:
        for name, space in self._parts.items():
            stem = re.sub(r"[^\w-]", ".", name)
            for index, image in enumerate(rows[name]):
                Image.fromarray(self._picture(image, space)).save(self._folder / f"{stem}-{index}-{step:06}.png")

    def _picture(self, image: np.ndarray, space: Any) -> np.ndarray:
        """Grey or RGB bytes, with stacked frames side by side, oldest first."""
        if image.dtype != np.uint8 or space.high.max() < 255:
            shown = (space.low, space.high) if space.is_bounded() else (image, image)
            low, high = float(shown[0].min()), float(shown[1].max())
            image = np.rint(255 * np.clip((image - low) / (high - low or 1), 0, 1)).astype(np.uint8)
        if image.ndim == 2:
            return image
        image = np.moveaxis(image, 0, -1) if is_channel_first(space) else image
        channels = image.shape[-1]
        if channels % 3 == 0 and channels != self._frame_stack:
            return np.hstack(np.split(image, channels // 3, axis=-1))
        return np.hstack(list(np.moveaxis(image, -1, 0)))
