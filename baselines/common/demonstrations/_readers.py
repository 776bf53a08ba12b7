"""From a file or a dataset to named arrays, and from those to episodes. Nothing here knows the environment.

A new format needs only a branch of `open_source` that gives its arrays under the names of `_ALIASES`.
"""

import functools
import io
import itertools
import json
import os
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import optree
from PIL import Image

from baselines.common._files import expanded_path
from baselines.common._imports import parse_json
from baselines.common._original_checkpoints import read_npz
from baselines.common._validation import has_report
from baselines.common.errors import UsageError
from baselines.common.logger import read_table
from baselines.common.math_util import Tree, take_rows
from baselines.common.wrappers import Info

ROWS_AT_ONCE = 1024  # of observations, which may not all fit in memory
_ARRAY = "numpy.ndarray"
_ADDED_AT_ENDINGS = ("terminal_observation", "TimeLimit.truncated")
# Each array, with what other libraries call it.
_ALIASES = {
    "observations": ("obs",),
    "next_observations": ("next_obs",),
    "actions": ("acs", "acts"),
    "rewards": ("rews",),
    "terminations": ("terminated", "terminal", "terminals"),
    "truncations": ("truncated", "timeouts"),
    "episode_starts": (),
    "episode": ("episode_id",),
    "action_masks": (),
    "infos": ("info",),
}
NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases)}
_IGNORED = {"views", "ep_rets", "rets", "lens", "episode_returns", "id", "seed", "total_steps", "total_timesteps"}
_DATA = "main_data.hdf5"


class Source(NamedTuple):
    """Named arrays for one or more episodes at a time, and what is known of them."""

    arrays: Iterable[Any]
    env_id: str | None = None
    has_jpeg_images: bool = False


class Episodes(NamedTuple):
    """E episodes in a row, of L steps in all. An array may stay on the disk, so it is only indexed, by rising rows."""

    observations: dict[str, Any]  # by path, such as "" or "/joints/0"; [L, …], or [L + 1, …] for a single episode
    actions: np.ndarray  # [L, …], in the environment's own units; of a Dict or Tuple, with a field for each path
    rewards: np.ndarray | None  # [L]
    next_observations: dict[str, Any] | None  # [L, …], of which only each episode's last is read
    action_masks: np.ndarray | None  # [L, actions]
    starts: np.ndarray  # [E + 1], the rows of the source at which they start, and at which the last one stops
    terminated: np.ndarray  # [E], false where a time limit, or the end of the recording, cut one
    is_guessed: np.ndarray  # [E], whether `terminated` may stand for a time limit, too
    infos: Callable[[slice], list[Info]]  # reads those of some rows of the source, which only hindsight needs
    is_unclipped: bool = False  # whether the actions are samples, which may pass their bounds

    def split(self, cuts: Iterable[int]) -> Iterator["Episodes"]:
        """The episodes from each of these numbers up to the next."""
        for first, stop in itertools.pairwise(cuts):
            starts, own = self.starts[first : stop + 1], slice(first, stop)
            rows = slice(*starts[[0, -1]] - self.starts[0]) if len(self.terminated) > 1 else None
            by_step = take_rows(self[:5], rows) if rows else self[:5]
            yield Episodes._make([*by_step, starts, self.terminated[own], self.is_guessed[own], *self[-2:]])

    def alone(self) -> Iterator["Episodes"]:
        return self.split(range(len(self.starts)))

    def grouped(self, most: int | None) -> Iterator["Episodes"]:
        """The first `most`. A long one comes alone, and short ones together, in at most `ROWS_AT_ONCE` rows."""
        starts = self.starts[: most and most + 1]
        is_first = (starts[2:] - 1) // ROWS_AT_ONCE != starts[:-2] // ROWS_AT_ONCE
        return self.split([0, *np.flatnonzero(is_first) + 1, len(starts) - 1])


def open_source(source: Any) -> Source:
    """A path, a Minari dataset or its id, named arrays, or a sequence of those."""
    if folder := getattr(getattr(source, "storage", None), "data_path", None):
        return _open_minari(Path(folder), source)
    if not isinstance(source, str | os.PathLike):
        return Source([source] if isinstance(source, Mapping) or hasattr(source, "columns") else source)
    path = expanded_path(os.fspath(source), "demonstrations")
    if folder := _find_minari(path):
        return _open_minari(folder)
    if path.suffix.lower() in (".parquet", ".pq"):
        return Source([_read_parquet(path)])
    if path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx", ".xls"):  # a workbook gets the reader's advice
        table = read_table(path, is_whole=True)
        with warnings.catch_warnings(action="ignore"):  # of text, which is refused later wherever it matters
            return Source([table.frame(path, skipinitialspace=True)])
    arrays = read_npz(path, stays_on_disk=True)
    with zipfile.ZipFile(path) as archive:  # whose comment is where `record` describes the environment
        origin = json.loads(archive.comment if archive.comment.startswith(b"{") else "{}")
    if "observations" in (normalized := origin.get("normalized", ())):
        raise UsageError(
            f"{path} holds observations that a wrapper had normalised. Record again without that "
            "wrapper. A model that was trained in it normalises by itself."
        )
    return Source([arrays | ({"rewards": None} if "rewards" in normalized else {})], origin.get("env"))


def _read_parquet(path: Path) -> Any:
    import pandas

    try:
        return pandas.read_parquet(io.BytesIO(path.read_bytes()), engine="pyarrow")
    except ImportError:
        raise UsageError(f"Reading {path} needs pyarrow. Run: pip install pyarrow") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def episodes_in(given: Any, actions_have_parts: bool = False) -> Iterable[Episodes]:
    """From a dict of arrays, or an object that has them as attributes."""
    arrays = dict(given.items() if hasattr(given, "items") else getattr(given, "__dict__", {}))
    if "acs" in arrays or "indices" in arrays:
        return _listed_episodes(arrays, actions_have_parts)
    columns, is_by_environment = _by_name(arrays), np.ndim(arrays.get("terminated", ())) == 2
    if actions_have_parts or isinstance(columns["actions"], Mapping):
        columns["actions"] = _records(columns["actions"], 1 + is_by_environment)
    if getattr(columns.get("episode_starts"), "dtype", None) == np.dtype(object):
        columns["episode_starts"] = np.hstack(columns["episode_starts"])  # Stable-Baselines mixes flags and arrays
    infos = columns.pop("infos", None)
    columns = {name: (_stacked if "observations" in name else _numbers)(each) for name, each in columns.items()}
    if not is_by_environment:
        return [_episodes_in_a_row(columns, infos)]
    shape, everything = columns["terminations"].shape, cast(Tree, (columns, infos))
    if any(array.shape[:2] != shape for array in optree.tree_leaves(everything)):
        raise ValueError(f"every array must lead with [steps, environments], and terminated is {shape}")
    found = (_episodes_in_a_row(*take_rows(everything, np.s_[:, env])) for env in range(shape[1]))  # type: ignore[arg-type]
    # In the order of their starts, since the first to end would be the short ones.
    return sorted((episode for each in found for episode in each.alone()), key=lambda each: each.starts[0])


def _by_name(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Under the names of `_ALIASES`. Arrays such as obs/image become the parts of one."""
    columns: dict[str, Any] = {}
    unknown = []
    for key, value in arrays.items():
        first, _, part = ("infos/cost" if key in ("cost", "costs") else str(key)).partition("/")
        if first in _IGNORED or value is None:
            continue
        if (name := NAMES.get(first)) is None:
            unknown.append(key)
        elif name in columns and not part:
            raise ValueError(f"it has {name} twice, once as {key}. Remove one")
        else:
            columns[name] = {**columns.get(name, {}), part: value} if part else value
    if not {"observations", "actions"} <= columns.keys():
        raise ValueError(f"it has the arrays {list(arrays)}, and needs observations and actions, in a dict")
    if unclear := {"done", "dones"}.intersection(unknown):
        raise ValueError(f"endings must be named terminations and truncations, not {min(unclear)}, which may be either")
    if unknown:
        raise ValueError(f"the arrays {unknown} are unknown. Remove them, or rename them to {', '.join(_ALIASES)}")
    return columns


def _listed_episodes(arrays: dict[str, Any], actions_have_parts: bool) -> Iterator[Episodes]:
    """The original's arrays have an entry for each episode, as imitation's have once cut. The longest are truncated."""
    columns = _by_name(_cut_at_indices(**arrays) if "indices" in arrays else arrays)
    may_have_ended = columns.pop("terminations", None) if "indices" in arrays else None  # true at a time limit too
    if others := columns.keys() - {"observations", "actions", "rewards", "infos"}:
        raise ValueError(f"its arrays have an entry for each episode, so {min(others)} cannot be used. Remove it")
    lengths = np.array([*map(len, columns["actions"])], int)
    guessed = np.ones(len(lengths), bool) if may_have_ended is None else np.asarray(may_have_ended, bool)
    ended = guessed & (lengths < lengths.max(initial=0))
    by_episode = (columns.get(name, [None] * len(lengths)) for name in ("observations", "actions", "rewards", "infos"))
    for seen, actions, rewards, infos, *ending in zip(*by_episode, ended[:, None], guessed[:, None], strict=True):
        by_step = _stacked(seen), (_records if actions_have_parts else _numbers)(actions), rewards, None, None
        read = functools.partial(_infos_at, infos, len(actions))
        yield Episodes._make([*by_step, np.array([0, len(actions)]), *ending, read, "acs" in arrays])


def _cut_at_indices(indices: Any, obs: Any = (), terminal: Any = None, **by_step: Any) -> dict[str, Any]:
    """Those of imitation, which count actions. Each episode has one more observation."""
    if len(obs) != len(by_step.get("acts", ())) + len(indices) + 1:
        raise ValueError("with indices, it needs obs and acts, and in each episode one more observation than actions")
    cut = {name: np.split(array, indices) for name, array in by_step.items()}
    return cut | {"obs": np.split(obs, np.arange(len(indices)) + indices + 1), "terminal": terminal}


def _episodes_in_a_row(columns: Mapping[str, Any], infos: Any) -> Episodes:
    steps = len(columns["actions"])
    terminated, truncated = _flags(columns, "terminations"), _flags(columns, "truncations")
    is_first = _flags(columns, "episode_starts")
    if (labels := columns.get("episode")) is not None:
        changes = labels[1:] != labels[:-1]
        if labels.shape != (steps,) or changes.sum() + 1 != len(np.unique(labels)):
            raise ValueError("episode needs a label per step, with each episode's steps together")
        is_first[1:] |= changes
    # Where only the starts are known, episodes are judged by their lengths, as the original's are.
    is_guessed = "terminations" not in columns and bool(is_first[1:].any())
    is_first[1:] |= (terminated | truncated)[:-1] | _discontinuities(columns)
    starts = np.r_[0, np.flatnonzero(is_first[1:]) + 1, steps]
    by_step: Tree = [*map(columns.get, Episodes._fields[:5])]
    if len(starts) > 2 and any(len(array) != steps for array in optree.tree_leaves(by_step)):
        raise ValueError(f"episodes in a row need one observation and reward for each of the {steps} actions")
    ended, was_cut = (np.append(False, flags)[starts[1:]] for flags in (terminated, truncated))
    guessed, lengths = is_guessed & (starts[1:] < steps) & ~was_cut, np.diff(starts)
    ended |= guessed & (lengths < lengths.max())
    return Episodes._make([*by_step, starts, ended, guessed, functools.partial(_infos_at, infos, steps), False])


def _flags(columns: Mapping[str, Any], name: str) -> np.ndarray:
    """A single value is that of the last step."""
    steps, given = len(columns["actions"]), columns.get(name, np.zeros((), bool))
    if given.dtype.kind not in "biuf" or not np.isin(given, (0, 1)).all():
        wrong = next((each for each in given.ravel().tolist() if each not in (0, 1)), None)
        raise ValueError(f"{name} holds {wrong!r}. Each entry must be a boolean, 0 or 1")
    if given.ndim and given.shape != (steps,):
        raise ValueError(f"{name} needs an entry for each of the {steps} actions")
    return given.astype(bool) if given.ndim else (np.arange(steps) == steps - 1) & bool(given)


def _discontinuities(columns: Mapping[str, Any]) -> np.ndarray:
    """The steps that did not lead to the next row, as where transitions were shuffled."""
    jumps = np.zeros(len(columns["actions"]), bool)[1:]
    for path, following in columns.get("next_observations", {}).items():
        if np.shape(seen := columns["observations"].get(path)) != np.shape(following) or len(seen) != len(jumps) + 1:
            raise ValueError("observations and next_observations need the same shapes, with a row for each action")
        for start in range(0, len(jumps), ROWS_AT_ONCE):
            stop = min(start + ROWS_AT_ONCE, len(jumps))
            jumps[start:stop] |= (following[start:stop] != seen[start + 1 : stop + 1]).reshape(stop - start, -1).any(1)
    return jumps


def _stacked(observations: Tree) -> dict[str, Any]:
    """From an array for each part, or from a sequence with an observation for each step."""
    observations = observations.to_numpy() if hasattr(observations, "to_numpy") else observations
    if isinstance(observations, list) or getattr(observations, "dtype", None) == np.dtype(object):
        steps = [dict(parts_by_path(step)) for step in observations]
        return {path: _numbers([step[path] for step in steps]) for path in (steps[0] if steps else ())}
    # A table would be indexed by label, not by position. Anything else may stay on the disk.
    return {
        path: _numbers(part) if isinstance(part, list) or hasattr(part, "to_numpy") else part
        for path, part in parts_by_path(observations)
    }


def _records(actions: Tree, axes: int = 1) -> np.ndarray:
    """Nested actions as one array of so many axes, which is cut into episodes like any other."""
    parts = {path: _numbers(part) for path, part in _stacked(actions).items()}
    if len({part.shape[:axes] for part in parts.values()}) != 1:
        raise ValueError("each part of the actions needs a row for every step")
    fields = np.dtype([(path, part.dtype, part.shape[axes:]) for path, part in parts.items()])
    return parts[""] if "" in parts else np.rec.fromarrays([*parts.values()], fields).view(fields, np.ndarray)


def _numbers(values: Any) -> np.ndarray:
    array = np.asarray(values)
    return np.array(array.tolist()) if array.dtype.hasobject else array


def _find_minari(path: Path) -> Path | None:
    """The folder of the data file, given that file, either folder above it, or the dataset's id."""
    by_id = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / path
    candidates = (path, path / _DATA, path / "data" / _DATA, by_id / "data" / _DATA)
    found = next((each.parent for each in candidates if each.name == _DATA and each.is_file()), None)
    if found is None and (path.is_dir() or (by_id / "data").is_dir()):
        raise UsageError(f"{path} has no {_DATA}. For Minari's other formats, pass minari.load_dataset(id) in Python.")
    return found


def _open_minari(folder: Path, loaded: Any = None) -> Source:
    """`loaded` is Minari's own object, which may keep only some episodes, or read other formats."""
    metadata = parse_json((folder / "metadata.json").read_bytes())
    space, spec = (parse_json(metadata.get(name) or "{}") for name in ("observation_space", "env_spec"))
    numbers = getattr(loaded, "episode_indices", None)
    episodes = _minari_episodes(folder / _DATA, space, numbers) if (folder / _DATA).exists() else loaded
    return Source(episodes, spec.get("id"), metadata.get("jpeg_encoding", True) and _has_jpeg_part(space))


def _minari_episodes(path: Path, space: Tree, numbers: Iterable[int] | None) -> Iterator[dict[str, Any]]:
    """Their observations stay in the file, which is open for as long as they are in use."""
    import h5py

    file = h5py.File(path, "r")

    def parts(node: Any, space: Tree) -> Tree:
        if space["type"] == "Dict":
            return {key: parts(node[key], part) for key, part in space["subspaces"].items()}
        if space["type"] == "Tuple":
            return tuple(parts(node[f"_index_{index}"], part) for index, part in enumerate(space["subspaces"]))
        return _Rows(file, node.name, len(node), is_jpeg=len(space.get("shape", ())) >= max(2, node.ndim))

    def whole(node: Any) -> Tree:
        is_group = isinstance(node, h5py.Group)
        return {key.removeprefix("_index_"): whole(part) for key, part in node.items()} if is_group else node[()]

    for number in sorted(int(name.removeprefix("episode_")) for name in file) if numbers is None else numbers:
        episode = file[f"episode_{number}"]
        others = {key: whole(episode[key]) for key in ("actions", "rewards", "terminations", "truncations")}
        yield others | {"observations": parts(episode["observations"], space), "infos": episode.get("infos")}


def _has_jpeg_part(space: Tree) -> bool:
    """Whether it has a part of the kind that Minari stores as JPEG."""
    if parts := space.get("subspaces"):
        return any(map(_has_jpeg_part, parts.values() if isinstance(parts, dict) else parts))
    shape = space.get("shape", [])
    is_large_image = len(shape) > 1 and min(shape[:2]) >= 32 and shape[2:] in ([], [3])
    return is_large_image and space["dtype"] == "uint8" and np.min(space["high"]) == 255


class _Rows:
    """An HDF5 array. It is opened for each read, because an open one keeps a cache."""

    def __init__(self, file: Any, name: str, length: int, is_jpeg: bool) -> None:
        self._file, self._name, self._length, self._is_jpeg = file, name, length, is_jpeg

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        stored = self._file[self._name][rows]
        return np.array([Image.open(io.BytesIO(row), formats=["JPEG"]) for row in stored]) if self._is_jpeg else stored


def parts_by_path(tree: Tree, path: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested dicts and tuples."""
    if isinstance(tree, Mapping | tuple):
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from parts_by_path(part, f"{path}/{key}")
    else:
        yield path, tree


def without_library_entries(info: Info, *others: str) -> Info:
    """Less what the library adds at an ending, and any `others`."""
    left_out = (*_ADDED_AT_ENDINGS, *others, *(["episode"] if has_report(info) else []))
    return {key: value for key, value in info.items() if key not in left_out}


def info_to_json(info: Info) -> bytes:
    """Text, numbers, arrays, lists and dicts are kept. Any other object becomes null."""
    return _ENCODER.encode(info).encode()


def info_from_json(text: bytes) -> Info:
    """The inverse of `info_to_json`."""
    return _DECODER.decode(text.decode())


def _infos_at(given: Any, steps: int, rows: slice) -> list[Info]:
    """From a dict or JSON for each step, or a dict of arrays. The reset's info may come first."""
    if given is None or isinstance(given, Mapping):
        columns = {
            key: _infos_at(part, steps, rows) if isinstance(part, Mapping) else np.asarray(part)[-steps:][rows]
            for key, part in (given or {}).items()
        }
        return [{key: each[row] for key, each in columns.items()} for row in range(len(range(steps)[rows]))]
    return [info_from_json(each) if isinstance(each, bytes) else dict(each) for each in given[-steps:][rows]]


def _encoded(value: object) -> object:
    if not isinstance(value, np.ndarray | np.generic):
        return None
    return {_ARRAY: value.tolist(), "dtype": value.dtype.name} if value.dtype.kind in "biuf" else value.tolist()


def _decoded(entries: dict[str, Any]) -> object:
    is_array = _ARRAY in entries and np.dtype(entries["dtype"]).kind in "biuf"
    return np.array(entries[_ARRAY], entries["dtype"])[()] if is_array else entries


_ENCODER, _DECODER = json.JSONEncoder(default=_encoded, skipkeys=True), json.JSONDecoder(object_hook=_decoded)
