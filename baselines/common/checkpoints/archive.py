"""Nested dicts of arrays and plain values, to and from one zip file."""

import io
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from baselines.common.errors import UsageError
from baselines.common.files import replacing

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_ARRAY = "__array__"


def write_checkpoint(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def detach(value: Any, name: str) -> Any:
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
    with replacing(Path(path).expanduser()) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a checkpoint, or a run directory's latest."""
    path = Path(path).expanduser()
    if path.is_dir():
        path = path / "checkpoints" / "latest"
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] != "baselines":
                raise ValueError(f"its format is {manifest['format']!r}")
            if manifest["version"] > FORMAT_VERSION:
                raise UsageError(
                    f"{path} has format {manifest['version']}, and this version of baselines reads up to "
                    f"{FORMAT_VERSION}. Upgrade baselines."
                )
            return _attach(manifest, archive)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError, RuntimeError, zlib.error) as error:
        raise UsageError(f"{path} is not a baselines checkpoint, or is damaged: {error}.") from error


def _attach(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, dict) and _ARRAY in value:
        # Reading the whole member verifies its checksum before its header is believed.
        return np.lib.format.read_array(io.BytesIO(archive.read(value[_ARRAY])), allow_pickle=False)
    if isinstance(value, dict):
        return {key: _attach(item, archive) for key, item in value.items()}
    return [_attach(item, archive) for item in value] if isinstance(value, list) else value
