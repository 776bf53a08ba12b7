"""Action masks, flat or in Gymnasium's form for MultiDiscrete: a tuple with an array for each choice."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baselines.common._door.faults import EnvironmentOutputError, shown

_SUBJECT = "The action mask of"


def flat_masks(masks: Any, rows: int, size: int, choice_starts: Sequence[int]) -> np.ndarray:
    """A mask for each of `rows` as new booleans, shaped [rows, size]."""
    if isinstance(masks, tuple) and _is_batched_by_choice(masks, rows, size):
        masks = np.hstack(masks)
    pieces = _pieces(masks)
    flat = pieces[0].ravel() if len(pieces) == 1 else np.concatenate(pieces, axis=None)
    if flat.dtype.kind not in "biuf" or (flat.dtype.kind != "b" and not (flat >= 0).all()):
        raise EnvironmentOutputError(_SUBJECT, f"is {shown(masks)}", "Give 1 for an allowed action, and else 0.")
    ends = np.cumsum([piece.size for piece in pieces]) % size if len(pieces) > 1 else ()
    if flat.size != rows * size or not set(ends) <= set(choice_starts):
        sizes = np.diff([*choice_starts, size]).tolist()
        choices = f", flat or as a tuple of arrays with {sizes}" if len(sizes) > 1 else ""
        each = f" for each of {rows} observations" if rows > 1 else ""
        raise EnvironmentOutputError(_SUBJECT, f"is {shown(masks)}", f"It needs {size} entries{choices}{each}.")
    return flat.astype(bool).reshape(rows, size)


def _is_batched_by_choice(masks: tuple[Any, ...], rows: int, size: int) -> bool:
    """Whether a tuple has an array [rows, n] for each choice, and cannot be read as a mask for each row."""
    if not (masks and all(isinstance(part, np.ndarray) and part.ndim == 2 and len(part) == rows for part in masks)):
        return False
    return any(part.size != size for part in masks)


def _pieces(masks: Any) -> list[np.ndarray]:
    try:
        array = np.asarray(masks)
        if array.dtype != object or not array.ndim or not array.size:
            return [array]
    except ValueError:  # its parts differ in length
        pass
    return [piece for part in masks for piece in _pieces(part)]
