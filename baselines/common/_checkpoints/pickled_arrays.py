"""Reading arrays and plain data out of a pickle, without running anything that it names."""

import collections
import io
import math
import os
import pickle
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import numpy as np

from baselines.common._system.archives import MAX_BYTES, Archive, open_archive
from baselines.common._system.resources import require_memory
from baselines.common.errors import UsageError

_MOST_SHARING = 1000


class ForeignObjectError(pickle.UnpicklingError):
    """The pickle names something that is not an array."""


class _NumberType:
    """Stands in for np.dtype, whose own state could describe arrays of pointers."""

    def __init__(self, name: str, *ignored: object) -> None:
        self.dtype = np.dtype(str(name))
        if self.dtype.kind not in "biufO":
            raise ForeignObjectError(f"an array of {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _ArrayHeader:
    """joblib pickles this, and then puts the array's bytes straight into the stream."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._state = state

    def read(self, file: BinaryIO) -> np.ndarray:
        shape, dtype = tuple(map(int, self._state["shape"])), self._state["dtype"].dtype
        if dtype.hasobject:
            raise ForeignObjectError(f"an array of {dtype}")
        if self._state.get("numpy_array_alignment_bytes") is not None:
            file.read(file.read(1)[0])
        size = math.prod(shape) * dtype.itemsize
        if not 0 <= size <= os.fstat(file.fileno()).st_size - file.tell():
            raise ValueError(f"it ends before its array of shape {shape} does")
        return np.frombuffer(file.read(size), dtype).reshape(shape, order=self._state["order"])


class _PickledArray:
    """Stands in for an array that NumPy pickled. Its objects come as a list, and never as pointers."""

    def __init__(self, memo_key: int) -> None:
        self.memo_key = memo_key

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, is_fortran, content = state
        if kind.dtype.hasobject:
            self.array = np.fromiter(content, object).reshape(shape)
        else:
            self.array = np.frombuffer(content, kind.dtype).reshape(shape, order="F" if is_fortran else "C")


def _scalar(kind: _NumberType, content: bytes) -> np.ndarray:
    return np.frombuffer(content, kind.dtype).reshape(())


def _unfolded_size(value: object, known: dict[int, int]) -> int:
    """How many entries it has, if each part counts as often as it is referred to."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.size
    if not isinstance(value, np.ndarray | dict | list | tuple | set | frozenset):
        return len(value) if isinstance(value, str | bytes) else 1
    if id(value) not in known:
        parts = value.flat if isinstance(value, np.ndarray) else value.values() if isinstance(value, dict) else value
        known[id(value)] = 1 + sum(_unfolded_size(part, known) for part in parts)
    return known[id(value)]


class ArrayUnpickler(pickle._Unpickler):  # the one in Python, because joblib's format needs a hook after each object
    """Gives arrays, numbers, text and plain containers."""

    stack: list[Any]
    memo: dict[int, Any]

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._file = file

    def load(self) -> Any:
        content = super().load()
        if _unfolded_size(content, {}) > _MOST_SHARING * self._file.tell():
            raise ValueError(f"it refers to its own parts so often that it unfolds to {_MOST_SHARING} times its size")
        return content

    def find_class(self, module: str, name: str) -> object:
        match module.removeprefix("sklearn.externals.").replace("._core.", ".core."), name:
            case "joblib.numpy_pickle", "NumpyArrayWrapper":
                return _ArrayHeader
            case "numpy", "dtype":
                return _NumberType
            case "numpy.core.multiarray", "scalar":
                return _scalar
            case "numpy.core.multiarray", "_reconstruct":
                return lambda *ignored: _PickledArray(len(self.memo))
            case "numpy", "ndarray":
                return None  # which is only mentioned
            case "collections", "OrderedDict":
                return lambda: collections.OrderedDict()
        raise ForeignObjectError(f"{module}.{name}")

    def _refuse_buffer(self) -> None:
        raise ForeignObjectError("a bytearray")  # whose announced length would be allocated unseen

    def get_extension(self, code: int) -> None:
        raise ForeignObjectError(f"the registered extension {code}")

    def _load_build(self) -> None:
        state, instance = self.stack.pop(), self.stack[-1]
        if not isinstance(instance, _NumberType | _ArrayHeader | _PickledArray):
            raise ForeignObjectError(f"a {type(instance).__name__} with a state")
        instance.__setstate__(state)
        if isinstance(instance, _ArrayHeader):
            self.stack[-1] = instance.read(self._file)
        elif isinstance(instance, _PickledArray):
            self.stack[-1] = self.memo[instance.memo_key] = instance.array

    dispatch: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        pickle.BUILD[0]: _load_build,
        pickle.BYTEARRAY8[0]: _refuse_buffer,
    }


def read_npz(path: Path, stays_on_disk: bool = False) -> dict[str, np.ndarray]:
    """The arrays of an npz file. Ragged ones, and those of dicts, are pickles, and always come into memory."""
    with open_archive(path, "an npz file", math.inf if stays_on_disk else MAX_BYTES, not stays_on_disk) as archive:
        try:
            return {name: _read_member(archive, name, stays_on_disk) for name in archive}
        except ForeignObjectError as error:
            raise UsageError(
                f"{path} holds {error}, and only arrays and plain data are read; nothing was run."
            ) from None


def _read_member(archive: Archive, name: str, stays_on_disk: bool) -> np.ndarray:
    with archive.after_header(name) as (member, header):
        if header.dtype.hasobject or header.is_fortran:
            require_memory(member.left, f"the array {name}", "Open it on a larger machine, if you trust it.")
        if header.dtype.hasobject:
            return np.asarray(ArrayUnpickler(io.BytesIO(member.read())).load(), object)
    return archive.mapped(name) if stays_on_disk else archive[name]
