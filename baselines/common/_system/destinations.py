"""Where commands write, without destroying what is there."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from baselines._commands.flags import expanded_path
from baselines.common._system.files import require_writable
from baselines.common.errors import RunError, UsageError


def checked_file(name: str | os.PathLike[str], setting: str, overwrite: bool) -> Path:
    path = expanded_path(os.fspath(name), setting.lstrip("-"))
    require_writable(str(path), setting)
    if path.exists() and not path.is_file():  # a device would be replaced by the finished file
        raise UsageError(f"{setting} names {path}, which is not an ordinary file. Choose another.")
    if path.exists() and path.stat().st_size and not overwrite:
        raise UsageError(f"{path} exists. Choose another {setting}, or add --overwrite.")
    return path


def checked_folder(name: str | os.PathLike[str], setting: str) -> Path:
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


def _draft_of(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.{secrets.token_hex(4)}.partial")
