"""Writing files so that a crash loses nothing, locking them, and reading zip files that may be damaged."""

import contextlib
import fcntl
import math
import os
import secrets
import shutil
import struct
import sys
import tempfile
import traceback
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np

from baselines.common._imports import parse_json
from baselines.common._machine import require_memory
from baselines.common.errors import RunError, UsageError

MAX_BYTES = 8 << 30  # unpacked
MAX_JSON_BYTES = 64 << 20
_PIECE = 1 << 18  # entries
_LEAST_MAPPED = 1 << 24  # bytes
_LIBRARIES = {"baselines", "numpy", "gymnasium", "optree", "tensorflow", "pandas", "h5py", "PIL"}


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Give a draft to write. It takes the place of `path` once it is whole and on the disk."""
    draft = _draft_of(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}. Any earlier file there is unchanged.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def lock_alone(file: IO[str]) -> bool:
    """Lock an open file, unless somebody else has a lock on it. Where the system has no locks, nobody has."""
    return not isinstance(lock_failure(file), BlockingIOError)


def unlock(file: IO[str]) -> None:
    lock_failure(file, is_locked=False)


def lock_failure(file: IO[str], is_locked: bool = True) -> OSError | None:
    """Try to lock a file. BlockingIOError means that somebody has it, and any other that there are no locks here."""
    try:
        if sys.platform == "linux":  # unlike flock, this holds across a cluster's nodes, and unlike lockf, in a process
            kind = fcntl.F_WRLCK if is_locked else fcntl.F_UNLCK
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqq", kind, os.SEEK_SET, 0, 0, 0))
        else:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if is_locked else fcntl.LOCK_UN)
    except OSError as error:
        return error
    return None


def require_writable(name: str, setting: str) -> None:
    """Refuse now a file that could not be written at the end of a long run."""
    path = Path(name).expanduser().absolute()
    folder = next(parent for parent in path.parents if os.path.lexists(parent))
    if path.is_dir():
        raise UsageError(f"{setting} names the folder {path}. Name a file.")
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"{setting} cannot be written, because {folder} is not a writable folder. Choose another.")


def expanded_path(text: str, flag: str) -> Path:
    """The path that a flag names, with any leading ~ expanded."""
    if "\0" in text:
        raise UsageError(f"--{flag}={text!r} holds a null character, which no path can.")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise UsageError(f"--{flag}={text} names no known home folder. Start it with ~/ for your own.") from None


def checked_file(name: str | os.PathLike[str], setting: str, overwrite: bool) -> Path:
    """The path of a file to write, which must be new or empty unless `overwrite` is set."""
    path = expanded_path(os.fspath(name), setting.lstrip("-"))
    require_writable(str(path), setting)
    if path.exists() and not path.is_file():  # a device would be replaced by the finished file
        raise UsageError(f"{setting} names {path}, which is not an ordinary file. Choose another.")
    if path.exists() and path.stat().st_size and not overwrite:
        raise UsageError(f"{path} exists. Choose another {setting}, or add --overwrite.")
    return path


def checked_folder(name: str | os.PathLike[str], setting: str) -> Path:
    """The path of a folder to fill, which must be new or empty."""
    path = expanded_path(os.fspath(name), setting.lstrip("-")).resolve()
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UsageError(f"{path} exists. Give {setting} a new or empty folder.")
    require_writable(str(_draft_of(path)), setting)
    return path


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Give a draft folder, which takes the place of a missing or empty `folder` once it is whole."""
    draft = _draft_of(folder)
    try:
        draft.mkdir(parents=True)
        yield draft
        draft.replace(folder)
    except OSError as error:
        raise RunError(f"Cannot write {folder}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype


class _Member:
    """zipfile unpacks as much as it is asked for before it cuts that to the announced size. This asks for no more."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._member, self.left = archive.open(name), archive.getinfo(name).file_size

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

    def has_file(self, name: str) -> bool:
        return name in self._archive.NameToInfo

    def read(self, name: str) -> bytes:
        return _Member(self._archive, name).read()

    def __getitem__(self, name: str) -> np.ndarray:
        self._checked(name)
        return np.lib.format.read_array(_Member(self._archive, f"{name}.npy"), allow_pickle=False)  # type: ignore[type-var]

    def shape(self, name: str) -> tuple[int, ...]:
        """That of an array, which is not read."""
        return self._checked(name)[1].shape

    def read_into(self, name: str, array: np.ndarray) -> None:
        """Fill a contiguous array of the same shape, with no second copy in memory."""
        member, (shape, is_fortran, dtype) = self._checked(name)
        if shape != array.shape or is_fortran:
            raise ValueError(f"{name}.npy does not hold rows shaped {array.shape}")
        entries = array.reshape(-1)
        for start in range(0, array.size, _PIECE):
            entries[start : start + _PIECE] = np.frombuffer(member.read(_PIECE * dtype.itemsize), dtype)

    def mapped(self, name: str) -> np.ndarray:
        """An array that is read from the disk as it is used. A compressed one is unpacked to a temporary file."""
        member, (shape, is_fortran, dtype) = self._checked(name)
        if member.left < _LEAST_MAPPED or is_fortran:
            return self[name]
        info, file = self._archive.getinfo(f"{name}.npy"), self._archive.fp
        if info.compress_type == zipfile.ZIP_STORED and file is not None:
            # NumPy maps no member of a zip. Its data follows a header of 30 bytes, its name, and an extra field.
            name_and_extra = struct.unpack("<HH", os.pread(file.fileno(), 4, info.header_offset + 26))
            start = info.header_offset + 30 + sum(name_and_extra) + info.file_size - member.left
            while member.read(_PIECE):  # which compares the checksum
                pass
            return np.memmap(file, dtype, "r", start, shape)
        if member.left > (free := shutil.disk_usage(tempfile.gettempdir()).free):
            raise UsageError(f"{name} unpacks to {member.left:,} bytes, and TMPDIR has {free:,} free. Set another.")
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(member, unpacked)
            return np.memmap(unpacked, dtype, "r", 0, shape)

    @contextlib.contextmanager
    def after_header(self, name: str) -> Iterator[tuple[_Member, _Header]]:
        """An array's member, read as far as its content, with what it announces."""
        member = _Member(self._archive, f"{name}.npy")
        is_first_version = np.lib.format.read_magic(member) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        yield member, _Header(*read(member))

    def json(self, name: str) -> Any:
        """A member's JSON, with its text marked as a file's."""
        member = _Member(self._archive, name)
        # JSON that is as large on the disk hides nothing, and the first release wrote data into it.
        if member.left > max(MAX_JSON_BYTES, self._size_on_disk):
            limit = f"The limit for compressed JSON is {MAX_JSON_BYTES:,}."
            raise UsageError(f"{name} in {self._archive.filename} unpacks to {member.left:,} bytes. {limit}")
        return parse_json(member.read())

    def _checked(self, name: str) -> tuple[_Member, _Header]:
        """NumPy allocates whatever a header announces, so that is compared with the member's size first."""
        with self.after_header(name) as (member, header):
            if header.dtype.hasobject or math.prod(header.shape) * header.dtype.itemsize != member.left:
                raise ValueError(f"{name}.npy does not hold the plain array of shape {header.shape} that it announces")
            return member, header


@contextlib.contextmanager
def open_archive(path: Path, what: str, max_bytes: float = MAX_BYTES, in_memory: bool = True) -> Iterator[Archive]:
    """Whatever goes wrong inside becomes one message, which says that `path` is not `what`, or is damaged.

    Without `in_memory`, the caller takes its arrays by `mapped`, so only the small ones must fit.
    """
    try:
        file = path.open("rb")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    with file, reporting_damage(path, what), zipfile.ZipFile(file) as archive:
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
def reporting_damage(path: object, what: str = "a baselines checkpoint") -> Iterator[None]:
    """For code that acts on a file's content, where any missing or misshapen entry may raise anything.

    An error from the user's own code, such as a network, stays as it is.
    """
    try:
        yield
    except (UsageError, RunError):
        raise
    except Exception as error:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
        if not all(module.partition(".")[0] in _LIBRARIES | sys.stdlib_module_names for module in modules):
            raise
        cause = f"it lacks {error}" if type(error) is KeyError else " ".join(str(error).split())[:300] or repr(error)
        raise UsageError(f"{path} is not {what}, or is damaged: {cause.rstrip('.')}.") from error
