"""A Minari dataset on the disk. Minari's own loader may build the environment that the file names, so h5py reads it."""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from baselines.common._system.file_text import parse_json
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree

_DATA = "main_data.hdf5"


def find_dataset(path: Path) -> Path | None:
    """The data file, given itself, either folder above it, or the dataset's id."""
    by_id = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / path
    candidates = (path, path / _DATA, path / "data" / _DATA, by_id / "data" / _DATA)
    found = next((each for each in candidates if each.name == _DATA and each.is_file()), None)
    if found is None and (path.is_dir() or (by_id / "data").is_dir()):
        raise UsageError(f"{path} has no {_DATA}. For Minari's other formats, pass minari.load_dataset(id) in Python.")
    return found


def episodes_of_dataset(path: Path) -> Iterator[dict[str, Any]]:
    """Their observations stay in the file, which is open for as long as they are in use."""
    import h5py

    file, metadata = h5py.File(path, "r"), parse_json(path.with_name("metadata.json").read_bytes())

    def parts(node: Any, space: Tree) -> Tree:
        if space["type"] == "Dict":
            return {key: parts(node[key], part) for key, part in space["subspaces"].items()}
        if space["type"] == "Tuple":
            return tuple(parts(node[f"_index_{index}"], part) for index, part in enumerate(space["subspaces"]))
        return _Pictures(node) if len(space.get("shape", ())) >= max(2, node.ndim) else node

    space = parse_json(metadata["observation_space"])
    for name in sorted(file, key=lambda name: int(name.removeprefix("episode_"))):
        others = {key: file[name][key][()] for key in ("actions", "rewards", "terminations", "truncations")}
        yield others | {"observations": parts(file[name]["observations"], space)}


class _Pictures:
    """Rows of images that Minari stored as JPEG."""

    def __init__(self, encoded: Any) -> None:
        self._encoded = encoded

    def __len__(self) -> int:
        return len(self._encoded)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return np.array([Image.open(io.BytesIO(row), formats=["JPEG"]) for row in self._encoded[rows]])
