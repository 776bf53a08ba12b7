"""Observations as arrays that their space can hold. NumPy alone would round, wrap or broadcast them in silence."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from baselines.common._door.faults import EnvironmentOutputError, shown
from baselines.common.math_util import Tree

Fitter = Callable[[Any], Tree]

_MEND = "Make observation_space describe what reset() and step() return."


def fitter(
    space: Space, count: int | None = None, model_dtype: Callable[[Space], type] | None = None, part: str = ""
) -> Fitter:
    """A function that gives an observation, or a batch of `count`, as arrays. They may be the environment's own.

    With `model_dtype` they are for a model, which also needs each category in its range. A Box's bounds never matter.
    """
    if not isinstance(space, Dict | Tuple):
        return _Leaf(space, count, model_dtype, part).fit
    spaces = space.spaces if isinstance(space, Dict) else dict(enumerate(space.spaces))
    fitters: dict[Any, Fitter] = {
        key: fitter(each, count, model_dtype, f"{part}[{key!r}]") for key, each in spaces.items()
    }
    is_tuple = isinstance(space, Tuple)

    def fit(value: Any) -> Tree:
        try:
            parts = {key: value[key] for key in fitters}
        except (LookupError, TypeError, ValueError):
            parts = None
        if parts is None or (is_tuple and len(value) != len(parts)):
            given = f"has the parts {list(value)}" if isinstance(value, dict) else f"is {shown(value)}"
            needed = f"{len(fitters)} parts" if is_tuple else f"the parts {list(fitters)}"
            raise EnvironmentOutputError(f"The observation{part} from", given, f"Its space has {needed}. {_MEND}")
        fitted = {key: fitters[key](each) for key, each in parts.items()}
        return tuple(fitted.values()) if is_tuple else fitted

    return fit


class _Leaf:
    def __init__(self, space: Any, count: int | None, model_dtype: Callable[[Space], type] | None, part: str) -> None:
        self._space, self._is_batch, self._subject = space, count is not None, f"The observation{part} from"
        self._shape = space.shape if count is None else (count, *(space.shape or ()))
        self._dtype = np.dtype(model_dtype(space) if model_dtype else space.dtype)
        self._range = categories(space) if model_dtype else None

    def fit(self, value: object) -> np.ndarray:
        if type(value) is not np.ndarray or value.shape != self._shape or value.dtype != self._dtype:
            value = self._converted(value)
        if self._range is not None:
            first, last = self._range
            self._refuse(value, (value < first) | (value > last))
        return value

    def _converted(self, value: object) -> np.ndarray:
        try:
            array = np.asarray(value)
            array = np.array(array.tolist()) if array.dtype == object else array
        except (TypeError, ValueError):
            array = np.array(None)
        if array.dtype.kind not in "biuf":
            raise EnvironmentOutputError(self._subject, f"is {shown(value)}", f"That is no array of numbers. {_MEND}")
        if array.shape != self._shape:
            # Axes of length one leave no doubt about where each entry belongs.
            if array.squeeze().shape != tuple(size for size in self._shape if size != 1):
                kind = "a batch" if self._is_batch else "a space"
                problem = f"is {shown(array)}, of shape {array.shape} for {kind} of shape {self._shape}"
                raise EnvironmentOutputError(self._subject, problem, _MEND)
            array = array.reshape(self._shape)
        if self._dtype.kind == "f" or array.dtype == self._dtype:
            return array.astype(self._dtype, copy=False)
        with np.errstate(invalid="ignore"):
            converted = array.astype(self._dtype)
        self._refuse(array, converted != array)
        return converted

    def _refuse(self, array: np.ndarray, faults: np.ndarray) -> None:
        if np.count_nonzero(faults):
            place = np.argwhere(faults)[0].tolist()
            index, entry = (place[0], place[1:]) if self._is_batch else (None, place)
            problem = f"holds {array[tuple(place)]!s}{f' in its entry {entry}' if entry else ''}"
            raise EnvironmentOutputError(self._subject, problem, f"{self._space} cannot hold that. {_MEND}", index)


def categories(space: Space) -> tuple[Any, Any] | None:
    """The first and last value of each entry, for a discrete space."""
    if isinstance(space, Discrete | MultiDiscrete):
        first = np.asarray(space.start, np.int64)
        return first, first + np.asarray(space.n if isinstance(space, Discrete) else space.nvec, np.int64) - 1
    return (0, 1) if isinstance(space, MultiBinary) else None
