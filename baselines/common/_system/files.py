"""Writing a file so that a crash leaves either its old or its new content, and knowing of other writers."""

import contextlib
import fcntl
import os
import secrets
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO

from baselines.common.errors import RunError, UsageError

_held_folders: list["HeldFolder"] = []


class HeldFolder:
    """The folder that a path means now. Should it go, no write starts a second one under that path."""

    def __init__(self, path: Path, complaint: str) -> None:
        self._path, self._complaint = path, complaint
        self._descriptor = os.open(path, os.O_RDONLY)  # which also keeps its number from being reused
        _held_folders.append(self)

    def require_in_place(self, writing: Path | None = None) -> None:
        """Raise if it was deleted or renamed, unless a file elsewhere is being written."""
        if writing is None or writing.absolute().is_relative_to(self._path):
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(self._descriptor), self._path.stat()):
                    return
            raise RunError(self._complaint)

    def release(self) -> None:
        """Let the path mean any folder again."""
        _held_folders.remove(self)
        os.close(self._descriptor)


def make_folder_for(path: Path) -> None:
    """Make the folders above a file that is about to be written."""
    for folder in _held_folders:
        folder.require_in_place(path)
    path.parent.mkdir(parents=True, exist_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Give a draft to write. It takes the place of `path` once it is whole and on the disk."""
    draft = _draft_of(path)
    try:
        make_folder_for(path)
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


def lock_failure(file: IO[str]) -> OSError | None:
    """Try to lock it alone. BlockingIOError means that somebody has it, and any other that there are no locks here."""
    return _set_lock(file, fcntl.F_WRLCK)


def lock_shared(file: IO[str]) -> None:
    """Wait until nobody has the file alone, and then keep anybody from having it so. It must be open for reading."""
    _set_lock(file, fcntl.F_RDLCK, fcntl.F_OFD_SETLKW)


def unlock(file: IO[str]) -> None:
    """Give up either lock."""
    _set_lock(file, fcntl.F_UNLCK)


def _set_lock(file: IO[str], kind: int, command: int = fcntl.F_OFD_SETLK) -> OSError | None:
    # Unlike flock's, these locks hold across the nodes of a cluster. Unlike lockf's, they hold within a process too.
    try:
        fcntl.fcntl(file, command, struct.pack("hhqqq", kind, os.SEEK_SET, 0, 0, 0))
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
