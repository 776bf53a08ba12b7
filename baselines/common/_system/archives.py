"""The one reader of zip files. It believes no size that a file announces before it has checked it."""

import contextlib
import math
import os
import shutil
import struct
import sys
import tempfile
import traceback
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from baselines.common._system.file_text import parse_json
from baselines.common._system.resources import require_memory
from baselines.common.errors import RunError, UsageError

MAX_BYTES = 8 << 30  # unpacked
MAX_JSON_BYTES = 64 << 20
_PIECE = 1 << 18  # entries
_LEAST_MAPPED = 1 << 24  # bytes
_LIBRARIES = {
    "baselines",
    "numpy",
    "gymnasium",
    "optree",
    "tensorflow",
    "pandas",
    "h5py",
    "PIL",
    *sys.stdlib_module_names,
}


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype


class _Member:
    """zipfile unpacks as much as it is asked for before it cuts that to the announced size. This asks for no more."""

    def __init__(self, member: IO[bytes], size: int) -> None:
        self._member, self.left = member, size

    def read(self, size: int = -1) -> bytes:
        content = self._member.read(self.left if size < 0 else min(size, self.left))
        self.left -= len(content)
        return content


class Archive(Mapping[str, np.ndarray]):
    """The arrays of a zip file, by their names less ".npy". Each is read when it is asked for."""

    def __init__(self, archive: zipfile.ZipFile, size_on_disk: int) -> None:
        self._archive, self._size_on_disk = archive, size_on_disk

    def __iter__(self) -> Iterator[str]:
        return (name.removesuffix(".npy") for name in self._archive.namelist() if name.endswith(".npy"))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return f"{name}.npy" in self._archive.NameToInfo

    def __getitem__(self, name: str) -> np.ndarray:
        with self._plain(name), self._open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)  # type: ignore[type-var]

    def shape(self, name: str) -> tuple[int, ...]:
        """That of an array, which is not read."""
        with self._plain(name) as (_, header):
            return header.shape

    def read_into(self, name: str, array: np.ndarray) -> None:
        """Fill a contiguous array of the same shape, with no second copy in memory."""
        with self._plain(name) as (member, (shape, is_fortran, dtype)):
            if shape != array.shape or is_fortran:
                raise ValueError(f"{name}.npy does not hold rows shaped {array.shape}")
            entries = array.reshape(-1)
            for start in range(0, array.size, _PIECE):
                entries[start : start + _PIECE] = np.frombuffer(member.read(_PIECE * dtype.itemsize), dtype)

    def mapped(self, name: str) -> np.ndarray:
        """An array that is read from the disk as it is used. A compressed one is unpacked to a temporary file."""
        info = self._archive.getinfo(f"{name}.npy")
        with self._plain(name) as (member, (shape, is_fortran, dtype)):
            if member.left < _LEAST_MAPPED or is_fortran:
                return self[name]
            if info.compress_type == zipfile.ZIP_STORED:
                assert self._archive.fp is not None
                name_and_extra = struct.unpack("<HH", os.pread(self._archive.fp.fileno(), 4, info.header_offset + 26))
                start = info.header_offset + 30 + sum(name_and_extra) + info.file_size - member.left
                while member.read(_PIECE):  # which compares the checksum
                    pass
                return np.memmap(self._archive.fp, dtype, "r", start, shape)
            if member.left > (free := shutil.disk_usage(tempfile.gettempdir()).free):
                raise UsageError(f"{name} unpacks to {member.left:,} bytes, and TMPDIR has {free:,} free. Set another.")
            with tempfile.TemporaryFile() as unpacked:
                shutil.copyfileobj(member, unpacked)
                return np.memmap(unpacked, dtype, "r", 0, shape)

    @contextlib.contextmanager
    def after_header(self, name: str) -> Iterator[tuple[_Member, _Header]]:
        """An array's member, read as far as its content, with what it announces."""
        with self._open(f"{name}.npy") as member:
            is_first_version = np.lib.format.read_magic(member) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            yield member, _Header(*read(member))

    def json(self, name: str) -> Any:
        """A member's JSON, with its text marked as a file's."""
        # JSON that is as large on the disk hides nothing, and the first release wrote data into it.
        if (size := self._size(name)) > max(MAX_JSON_BYTES, self._size_on_disk):
            limit = f"The limit for compressed JSON is {MAX_JSON_BYTES:,}."
            raise UsageError(f"{name} in {self._archive.filename} unpacks to {size:,} bytes. {limit}")
        with self._open(name) as member:
            return parse_json(member.read())

    @contextlib.contextmanager
    def _plain(self, name: str) -> Iterator[tuple[_Member, _Header]]:
        with self.after_header(name) as (member, header):
            shape, _, dtype = header
            if dtype.hasobject or math.prod(shape) * dtype.itemsize != member.left:
                raise ValueError(f"{name}.npy does not hold the plain array of shape {shape} that it announces")
            yield member, header

    @contextlib.contextmanager
    def _open(self, name: str) -> Iterator[_Member]:
        with self._archive.open(name) as member:
            yield _Member(member, self._size(name))

    def _size(self, name: str) -> int:
        return self._archive.getinfo(name).file_size


@contextlib.contextmanager
def open_archive(path: Path, what: str, max_bytes: float = MAX_BYTES, in_memory: bool = True) -> Iterator[Archive]:
    """Whatever goes wrong inside becomes one message, which says that `path` is not `what`, or is damaged.

    Without `in_memory`, the caller takes its arrays by `mapped`, so only the small ones must fit.
    """
    try:
        file = path.open("rb")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    with file, blaming_file(path, what), zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise ValueError("it is compressed by a method other than deflate, which alone can be read in pieces")
        if (size := sum(member.file_size for member in members)) > max_bytes:
            raise UsageError(f"{path} unpacks to {size:,} bytes. The limit is {max_bytes:,}.")
        size = size if in_memory else sum(each.file_size for each in members if each.file_size < 2 * _LEAST_MAPPED)
        if size > (size_on_disk := path.stat().st_size):
            require_memory(size, f"the content of {path}", "Open it on a larger machine, if you trust it.")
        yield Archive(archive, size_on_disk)


@contextlib.contextmanager
def blaming_file(path: object, what: str = "a baselines checkpoint") -> Iterator[None]:
    """For code that acts on a file's content, where any missing or misshapen entry may raise anything.

    An error from the user's own code, such as a network, stays as it is.
    """
    try:
        yield
    except (UsageError, RunError):
        raise
    except Exception as error:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
        if not all(module.partition(".")[0] in _LIBRARIES for module in modules):
            raise
        cause = f"it lacks {error}" if type(error) is KeyError else " ".join(str(error).split())[:300] or repr(error)
        raise UsageError(f"{path} is not {what}, or is damaged: {cause.rstrip('.')}.") from error
