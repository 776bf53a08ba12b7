"""Arrays from a joblib file. That is a pickle, so every class that it names is replaced by a harmless one of ours."""

import math
import os
import pickle
from typing import Any, BinaryIO, ClassVar

import numpy as np


class ForeignObjectError(pickle.UnpicklingError):
    """The pickle names something that is not an array."""


class _NumberType:
    """Stands in for np.dtype, whose own state could describe arrays of pointers."""

    def __init__(self, name: str, *ignored: object) -> None:
        self.dtype = np.dtype(str(name))
        if self.dtype.kind not in "biuf":
            raise ForeignObjectError(f"an array of {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _ArrayHeader:
    """joblib pickles this, and then puts the array's bytes straight into the stream."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._state = state

    def read(self, file: BinaryIO) -> np.ndarray:
        shape, dtype = tuple(map(int, self._state["shape"])), self._state["dtype"].dtype
        if self._state.get("numpy_array_alignment_bytes") is not None:
            file.read(file.read(1)[0])
        size = math.prod(shape) * dtype.itemsize
        if not 0 <= size <= os.fstat(file.fileno()).st_size - file.tell():
            raise ValueError(f"it ends before its array of shape {shape} does")
        return np.frombuffer(file.read(size), dtype).reshape(shape, order=self._state["order"])


def _scalar(kind: _NumberType, content: bytes) -> np.ndarray:
    return np.frombuffer(content, kind.dtype).reshape(())


def _stand_in(module: str, name: str) -> Any:
    match module.removeprefix("sklearn.externals.").replace("._core.", ".core."), name:
        case "joblib.numpy_pickle", "NumpyArrayWrapper":
            return _ArrayHeader
        case "numpy", "dtype":
            return _NumberType
        case "numpy.core.multiarray", "scalar":
            return _scalar
        case "numpy", "ndarray":
            return None  # joblib only mentions it
    raise ForeignObjectError(f"{module}.{name}")


class _Unpickler(pickle._Unpickler):  # the one in Python, because joblib's format needs a hook after each object
    stack: list[Any]

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._file = file

    def find_class(self, module: str, name: str) -> Any:
        return _stand_in(module, name)

    def get_extension(self, code: int) -> None:
        raise ForeignObjectError(f"the registered extension {code}")

    def _load_build(self) -> None:
        state, instance = self.stack.pop(), self.stack[-1]
        if not isinstance(instance, _NumberType | _ArrayHeader):
            raise ForeignObjectError(f"a {type(instance).__name__} with a state")
        instance.__setstate__(state)
        if isinstance(instance, _ArrayHeader):
            self.stack[-1] = instance.read(self._file)

    dispatch: ClassVar[dict[int, Any]] = {**pickle._Unpickler.dispatch, pickle.BUILD[0]: _load_build}


def read_arrays(file: BinaryIO) -> dict[str, np.ndarray] | list[np.ndarray]:
    content = _Unpickler(file).load()
    is_named = isinstance(content, dict) and all(isinstance(name, str) for name in content)
    if not (is_named or isinstance(content, list)):
        raise ForeignObjectError(f"a {type(content).__name__}")
    for item in content.values() if is_named else content:
        if not isinstance(item, np.ndarray):
            raise ForeignObjectError(f"a {type(item).__name__}")
    return content
