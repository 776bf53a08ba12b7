"""A Minari dataset on the disk. Minari's own loader may build the environment that the file names, so h5py reads it."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from baselines.common._system.file_text import parse_json
from baselines.common.demonstrations._episode import Source
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree

_DATA = "main_data.hdf5"


def find_dataset(path: Path) -> Path | None:
    """The folder of the data file, given that file, either folder above it, or the dataset's id."""
    by_id = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / path
    candidates = (path, path / _DATA, path / "data" / _DATA, by_id / "data" / _DATA)
    found = next((each.parent for each in candidates if each.name == _DATA and each.is_file()), None)
    if found is None and (path.is_dir() or (by_id / "data").is_dir()):
        raise UsageError(f"{path} has no {_DATA}. For Minari's other formats, pass minari.load_dataset(id) in Python.")
    return found


def open_dataset(folder: Path, loaded: Any = None) -> Source:
    """`loaded` is Minari's object for it, which may keep only some episodes, and alone can read other formats."""
    metadata = parse_json((folder / "metadata.json").read_bytes())
    space, spec = (parse_json(metadata.get(name) or "{}") for name in ("observation_space", "env_spec"))
    numbers = getattr(loaded, "episode_indices", None)
    episodes = _episodes(folder / _DATA, space, numbers) if (folder / _DATA).exists() else loaded
    return Source(episodes, spec.get("id"), metadata.get("jpeg_encoding", True) and _has_photos(space))


def _episodes(path: Path, space: Tree, numbers: Iterable[int] | None) -> Iterator[dict[str, Any]]:
    """Their observations stay in the file, which is open for as long as they are in use."""
    import h5py

    file = h5py.File(path, "r")

    def parts(node: Any, space: Tree) -> Tree:
        if space["type"] == "Dict":
            return {key: parts(node[key], part) for key, part in space["subspaces"].items()}
        if space["type"] == "Tuple":
            return tuple(parts(node[f"_index_{index}"], part) for index, part in enumerate(space["subspaces"]))
        return _Rows(file, node.name, len(node), is_jpeg=len(space.get("shape", ())) >= max(2, node.ndim))

    for number in sorted(int(name.removeprefix("episode_")) for name in file) if numbers is None else numbers:
        episode = file[f"episode_{number}"]
        others = {key: episode[key][()] for key in ("actions", "rewards", "terminations", "truncations")}
        yield others | {"observations": parts(episode["observations"], space), "infos": episode.get("infos")}


def _has_photos(space: Tree) -> bool:
    """Whether it has a part of the kind that Minari stores as JPEG."""
    if parts := space.get("subspaces"):
        return any(map(_has_photos, parts.values() if isinstance(parts, dict) else parts))
    shape = space.get("shape", [])
    is_large_image = len(shape) > 1 and min(shape[:2]) >= 32 and shape[2:] in ([], [3])
    return is_large_image and space["dtype"] == "uint8" and np.min(space["high"]) == 255


class _Rows:
    """An array in the file. It is opened for each read, because HDF5 keeps a cache for as long as one is open."""

    def __init__(self, file: Any, name: str, length: int, is_jpeg: bool) -> None:
        self._file, self._name, self._length, self._is_jpeg = file, name, length, is_jpeg

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        stored = self._file[self._name][rows]
        return np.array([Image.open(io.BytesIO(row), formats=["JPEG"]) for row in stored]) if self._is_jpeg else stored
