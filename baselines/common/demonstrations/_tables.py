"""From a table with a row for each step to episodes. The spaces say how its columns form arrays."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import MultiBinary

from baselines.common._action_parts import nested
from baselines.common.demonstrations._readers import NAMES, Episodes, episodes_in, parts_by_path
from baselines.common.demonstrations._spaces import are_choices
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.spaces import Spaces

# How the columns of a vector begin. The first that fits counts.
_PREFIXES = {
    "next_observations": r"next[\W_]*obs(ervations?)?|obs(ervations?)?[\W_]*next",
    "observations": r"obs(ervations?)?",
    "action_masks": r"action[\W_]*masks?",
    "actions": r"act(ions?|s)?",
    "infos": r"infos?",
}
_SINGLES = {name.removesuffix("s"): array for name, array in (NAMES | {"cost": "costs", "done": "dones"}).items()}
_BOUNDARIES = {"episode", "episode_starts", "terminations", "truncations", "dones", "next_observations"}
_BLANKS = str.maketrans("[],\r\n", "     ")
_Columns = dict[str, list[str]]  # by name, with the words that say which part and which entry each one holds


def episodes_in_table(table: Any, named: Mapping[str, Any], spaces: Spaces | None, origin: str) -> Tree:
    """The episodes, and the columns of observations and of actions, in order.

    `named` is the setting demonstration_columns. What it leaves out is known by the columns' names.
    """
    labels = [name for name in table.index.names if name and name not in table]
    table = table.reset_index(labels).rename(columns=str)
    try:
        columns = _columns_by_array(table, named)
        return _episodes(table, columns, spaces), {array: [*columns[array]] for array in ("observations", "actions")}
    except ValueError as error:
        raise UsageError(
            f"{origin}: {str(error).rstrip('.')}. The table's columns are {list(table)}. To say which hold what, give "
            'demonstration_columns={"observations": [...], "actions": [...], ...}, or flags such as '
            "--demonstration_columns.observations=a,b."
        ) from None


def _episodes(table: Any, columns: Mapping[str, _Columns], spaces: Spaces | None) -> Episodes:
    trees: dict[str, Tree] = dict.fromkeys(("observations", "next_observations"), spaces and spaces.observation_parts)
    trees["actions"] = spaces and nested(spaces.action, spaces.action_leaves)
    arrays: dict[str, Any] = {}
    for array, own in columns.items():
        if array in trees:
            arrays |= _parts(table, own, array, trees[array])
        elif array == "action_masks":
            arrays[array] = _masks(table, own, spaces)
        elif array == "infos":
            arrays |= {array + "".join(re.findall("/.+", name)): table[name].to_numpy() for name in own}
        elif len(own) > 1:
            raise ValueError(f"{' and '.join(own)} all hold {array}, which takes one column")
        else:
            column = table[min(own)]
            if array == "episode" and column.isna().any():  # which would pass for an episode of its own
                raise ValueError(f"row {column.isna().argmax() + 1} has no label in the column {column.name}")
            arrays[array] = column.factorize()[0] if array == "episode" else _numbers(column)
    if "infos" in arrays and not isinstance(arrays["infos"][0], Mapping | bytes):  # such as info_shift
        del arrays["infos"]
    if "infos" in arrays or "infos/cost" in arrays:
        arrays.pop("costs", None)
    known = [name for name in ("terminations", "truncations") if name in arrays]
    if (dones := arrays.pop("dones", None)) is not None:  # either kind of ending, so it is what the others leave
        rest = "truncations" if "terminations" in known else "terminations"
        arrays[rest] = np.maximum(arrays.get(rest, 0), np.where(arrays[known[0]], 0, dones) if known else dones)
    (found,) = episodes_in(arrays, bool(spaces and spaces.action_parts))
    return found if known or dones is None else found._replace(is_guessed=found.terminated)


def _words(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", text.lower())


def _meaning(name: str) -> tuple[str | None, list[str]]:
    """The array that a name stands for, and the rest of its words. "obstacle" and "ACTIVE" stand for none."""
    for array, prefix in _PREFIXES.items():
        if match := re.match(rf"\s*(?i:{prefix})(?![a-z]|(?<![a-z])[A-Z])", name):
            return array, _words(name[match.end() :])
    return _SINGLES.get("_".join(_words(name)).removesuffix("s")), _words(name)


def _columns_by_array(table: Any, named: Mapping[str, Any]) -> dict[str, _Columns]:
    given: dict[str, _Columns] = {}
    for key, names in named.items():
        array, part = _meaning(str(key))
        if array is None:
            raise ValueError(f"{key!r} is none of {', '.join(dict.fromkeys(_SINGLES.values()))}")
        names = names.split(",") if isinstance(names, str) and names not in table else names
        own = [_column(table, str(name)) for name in ([] if names is None else np.ravel(names))]
        given.setdefault(array, {}).update({name: part or _meaning(name)[1] for name in own})
    found: dict[str | None, _Columns] = {}
    for name in table.columns.difference([name for own in given.values() for name in own], sort=False):
        array, words = _meaning(name)
        found.setdefault(array, {})[name] = words
    columns = {array: own for array, own in found.items() if array} | given
    columns = {array: own if array in given else _in_order(own) for array, own in columns.items() if own}
    if missing := [array for array in ("observations", "actions") if array not in columns]:
        raise ValueError(f"no column's name says that it holds {' or '.join(missing)}")
    if _BOUNDARIES.isdisjoint(columns | given):
        # Passing over such a column would join all episodes into one.
        for name in found.get(None, ()):
            is_whole = table[name].dtype.kind != "f" or not (table[name] % 1).any()
            if is_whole and 1 < table[name].astype(str).nunique() < len(table):
                raise ValueError(f"{name} may mark episodes. Name it as episode or done, or give episode as None")
    if "next_observations" in found and "next_observations" not in given:
        columns["next_observations"] = _paired(found["next_observations"], columns["observations"])
    return columns


def _column(table: Any, name: str) -> str:
    alike = [name] if name in table else [each for each in table if each.strip().lower() == name.strip().lower()]
    if len(alike) != 1:
        raise ValueError(f"it has no column {name!r}")
    return alike[0]


def _in_order(own: _Columns) -> _Columns:
    """The table's order, except among names that differ only in their numbers: obs_2 comes before obs_10."""
    stems = {name: [word for word in words if not word.isdigit()] for name, words in own.items()}
    runs: dict[str, list[str]] = {}
    for name in sorted(own, key=lambda name: [int(word) for word in own[name] if word.isdigit()]):
        runs.setdefault(str(stems[name]), []).append(name)
    return {(name := runs[str(stem)].pop(0)): own[name] for stem in stems.values()}


def _paired(following: _Columns, observed: _Columns) -> _Columns:
    """The columns of the next observation, in the order of those that they follow."""
    order = list(observed.values())
    if sorted(following.values()) != sorted(order):
        raise ValueError(f"the names {list(following)} do not match {list(observed)}")
    return dict(sorted(following.items(), key=lambda each: order.index(each[1])))


def _parts(table: Any, own: _Columns, array: str, tree: Tree) -> dict[str, Any]:
    """An array for each part of a space, from the columns whose names lead to that part."""
    if len(own) == 1 and table[min(own)].iloc[:1].map(lambda cell: isinstance(cell, Mapping | tuple)).any():
        return {array: table[min(own)]}  # whose cells are nested already
    if tree is None:
        return _parts_without_space({name: _numbers(table[name]) for name in own}, own, array)
    parts, left = {}, dict(own)
    # The longest path first, since "goal" also leads "goal_speed".
    for path, space in sorted(parts_by_path(tree), key=lambda each: -len(each[0])):
        names = [name for name, words in left.items() if words[: len(_words(path))] == _words(path)]
        pieces = [_numbers(table[name]) for name in names]
        values = pieces[0] if len(pieces) == 1 else np.column_stack(pieces or [np.zeros((len(table), 0))])
        if values.ndim <= 2:  # cells with more axes keep their shape, which is checked later
            if (width := math.prod(values.shape[1:])) != math.prod(space.shape):
                raise ValueError(f"{array}{path} is {space}, and its columns {names} give {width} numbers a row")
            values = values.reshape(len(table), *space.shape)
        parts[array + path], left = values, {name: words for name, words in left.items() if name not in names}
    if left:
        raise ValueError(f"{list(left)} belong to none of {list(parts)}")
    return parts


def _parts_without_space(values: Mapping[str, np.ndarray], own: _Columns, array: str) -> dict[str, Any]:
    """One vector of all the columns. Actions that are choices in only some have a part for each."""
    pieces = [*values.values()]
    if array == "actions" and len({*map(are_choices, pieces)}) > 1:
        if not all(own.values()):
            raise ValueError("its actions mix choices and numbers, so each needs a name, such as action_mode")
        return {f"{array}/{'_'.join(words)}": values[name] for name, words in own.items()}
    return {array: pieces[0] if len(pieces) == 1 < pieces[0].ndim else np.column_stack(pieces)}


def _masks(table: Any, own: _Columns, spaces: Spaces | None) -> np.ndarray:
    """Columns that name the parts of the action may come in another order than the space's."""
    if not (spaces and spaces.action_parts) or all(word.isdigit() for words in own.values() for word in words):
        return np.column_stack([_numbers(table[name]) for name in own])
    sizes = {"/".join(map(str, path)): part.mask_size for path, part in spaces.action_parts.items() if part.mask_size}
    parts = _parts(table, own, "action_masks", {path: MultiBinary(size) for path, size in sizes.items()})
    return np.hstack([parts[f"action_masks/{path}"] for path in sizes])


def _numbers(column: Any) -> np.ndarray:
    """From cells that each hold a number, or an array of one shape."""
    if (values := _finite(cells := column.to_numpy())) is None:
        row = next(row for row in range(len(cells)) if _finite(cells[[0, row]]) is None)
        raise ValueError(f"row {row + 1} has {cells[[row]].tolist()[0]!r:.80} in the column {column.name}")
    return values


def _finite(cells: np.ndarray) -> np.ndarray | None:
    try:
        if isinstance(cells[0], str) and cells[0].startswith("["):  # a CSV file has an array as text in brackets
            lines = "\0".join(cells).translate(_BLANKS).split("\0")
            cells = np.loadtxt(lines, comments=None, ndmin=2)[np.arange(len(cells))]  # it would skip an empty one
        elif isinstance(cells[0], str):
            cells = cells.astype(float)
        values = np.array(cells.tolist()) if cells.dtype.hasobject else cells
        return values if values.dtype.kind in "biuf" and np.isfinite(values).all() else None
    except (IndexError, TypeError, ValueError):
        return None
