"""Writing a file so that a crash leaves either its old or its new content."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from baselines.common.errors import RunError, UsageError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Give a draft to write. It takes the place of `path` once it is whole and on the disk."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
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


def require_writable(name: str, setting: str) -> None:
    """Refuse now a file that could not be written at the end of a long run."""
    path = Path(name).expanduser().absolute()
    folder = next(parent for parent in path.parents if os.path.lexists(parent))
    if path.is_dir():
        raise UsageError(f"{setting} names the folder {path}. Name a file.")
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"{setting} cannot be written, because {folder} is not a writable folder. Choose another.")
