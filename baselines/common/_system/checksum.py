"""Telling sets of weights apart without holding both."""

import zlib

import numpy as np


def checksum(array: np.ndarray) -> int:
    """Checkpoints hold these numbers, so the method must not change."""
    return zlib.crc32(array.tobytes())
