"""Nested dicts of arrays and plain values, to and from one zip file."""

import functools
import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from baselines.common._system.files import replacing
from baselines.common.errors import RunError, UsageError
from baselines.common.math_util import Tree

FORMAT_VERSION = 1
MAX_BYTES = 8 << 30  # unpacked
_MAX_MANIFEST_BYTES = 64 << 20
_MANIFEST = "manifest.json"
_ARRAY = "__array__"

Checkpoint = dict[str, Any]  # arrays and plain values, nested in dicts and lists


def write_checkpoint(path: str | os.PathLike[str], content: Checkpoint) -> None:
    """Write `content` to exactly this path. A crash leaves any earlier file as it was."""
    arrays: dict[str, np.ndarray] = {}

    def detach(value: object, name: str) -> Tree:
        if isinstance(value, np.ndarray | np.generic):
            while f"{name}.npy" in arrays:  # keys may hold slashes, so two paths can spell the same
                name += "_"
            arrays[f"{name}.npy"] = np.asarray(value)
            return {_ARRAY: f"{name}.npy"}
        if isinstance(value, dict):
            return {key: detach(item, f"{name}/{key}".lstrip("/")) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [detach(item, f"{name}/{index}") for index, item in enumerate(value)]
        return value

    manifest = {"format": "baselines", "version": FORMAT_VERSION, **detach(content, "")}
    if (size := sum(array.nbytes for array in arrays.values())) > MAX_BYTES - _MAX_MANIFEST_BYTES:
        raise RunError(f"Cannot write {path}: it would hold {size:,} bytes, and a checkpoint's limit is {MAX_BYTES:,}.")
    with replacing(Path(path).expanduser()) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """Read a checkpoint, or a run directory's latest."""
    path = Path(path).expanduser()
    if path.is_dir():
        path = path / "checkpoints" / "latest"
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            # JSON that is as large on the disk hides nothing, and the first release wrote data into it.
            if size > MAX_BYTES or archive.getinfo(_MANIFEST).file_size > max(_MAX_MANIFEST_BYTES, path.stat().st_size):
                limit = f"The limit is {MAX_BYTES:,}, of which {_MAX_MANIFEST_BYTES:,} may be compressed JSON."
                raise UsageError(f"{path} unpacks to {size:,} bytes. {limit}")
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] != "baselines":
                raise ValueError(f"its format is {manifest['format']!r}")
            if manifest["version"] > FORMAT_VERSION:
                raise UsageError(
                    f"{path} has format {manifest['version']}, and this version of baselines reads up to "
                    f"{FORMAT_VERSION}. Upgrade baselines."
                )
            return _attach(manifest, functools.cache(functools.partial(_read_array, archive)))
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError, RuntimeError, zlib.error) as error:
        raise UsageError(f"{path} is not a baselines checkpoint, or is damaged: {error}.") from error


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    content = archive.read(name)  # whole, which verifies its checksum before its header is believed
    stream = io.BytesIO(content)
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject or math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
        raise ValueError(f"{name} does not hold the plain array of shape {shape} that it announces")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)


def _attach(value: object, read: Callable[[str], np.ndarray]) -> Tree:
    if isinstance(value, dict) and _ARRAY in value:
        return read(value[_ARRAY])
    if isinstance(value, dict):
        return {key: _attach(item, read) for key, item in value.items()}
    return [_attach(item, read) for item in value] if isinstance(value, list) else value
