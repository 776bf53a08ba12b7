"""Episodes from named arrays: those of `record`, those of the original, and steps in a row."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
import optree

from baselines.common.demonstrations._episode import ROWS_AT_ONCE, Episode, parts_by_path
from baselines.common.demonstrations._infos import infos_at
from baselines.common.math_util import Tree, take_rows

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
_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases)}
_NOT_NEEDED = {"views", "ep_rets", "rets", "lens", "episode_returns", "id", "seed", "total_steps", "total_timesteps"}


def episodes_in(given: Any) -> list[Episode]:
    """From a dict of arrays, a DataFrame, or an object that has them as attributes."""
    arrays = dict(given.items() if hasattr(given, "items") else getattr(given, "__dict__", {}))
    columns = _by_name(arrays)
    if "acs" in arrays:
        return list(_originals(columns))
    infos = columns.pop("infos", None)
    columns = {name: (_stacked if "observations" in name else _numbers)(each) for name, each in columns.items()}
    if np.ndim(arrays.get("terminated", ())) != 2:
        return [episode for _, episode in _in_a_row(columns, infos)]
    shape, everything = columns["terminations"].shape, cast(Tree, (columns, infos))
    if any(array.shape[:2] != shape for array in optree.tree_leaves(everything)):
        raise ValueError(f"every array must lead with [steps, environments], and terminated is {shape}")
    # In the order of their starts, since the first to end would be the short ones.
    found = (each for env in range(shape[1]) for each in _in_a_row(*take_rows(everything, np.s_[:, env])))  # type: ignore[arg-type]
    return [episode for _, episode in sorted(found, key=lambda each: each[0])]


def _by_name(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Under the names of `_ALIASES`. Arrays such as obs/image become the parts of one."""
    columns: dict[str, Any] = {}
    unknown = []
    for key, value in arrays.items():
        first, _, part = str(key).partition("/")
        if first in _NOT_NEEDED or value is None:
            continue
        if (name := _NAMES.get(first)) is None:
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


def _originals(columns: Mapping[str, Any]) -> Iterator[Episode]:
    """Each array has an entry for each episode. The longest are taken to have met a time limit."""
    if others := columns.keys() - {"observations", "actions", "rewards", "infos"}:
        raise ValueError(f"acs has an entry for each episode, so {min(others)} cannot be used. Remove it")
    longest, nothing = max(map(len, columns["actions"]), default=0), [None] * len(columns["actions"])
    by_episode = (columns.get(name, nothing) for name in ("observations", "actions", "rewards", "infos"))
    for seen, actions, rewards, infos in zip(*by_episode, strict=True):
        steps = len(actions)
        episode = Episode(_stacked(seen), _numbers(actions), rewards, steps < longest, is_unclipped=True)
        yield episode._replace(infos=functools.partial(infos_at, infos, steps, slice(None)), ending_is_guessed=True)


def _in_a_row(columns: Mapping[str, Any], infos: Any) -> Iterator[tuple[int, Episode]]:
    """One episode, or several in a row, each with the number of its first step."""
    steps = len(columns["actions"])
    terminated, truncated, starts = (
        _flags(columns, name) for name in ("terminations", "truncations", "episode_starts")
    )
    starts[1:] |= _changes_of_episode(columns["episode"], steps) if "episode" in columns else False
    # Where only the starts are known, episodes are judged by their lengths, as the original's are.
    is_guessed = "terminations" not in columns and bool(starts[1:].any())
    starts[1:] |= (terminated | truncated)[:-1] | _jumps(columns)
    stops = [*(np.flatnonzero(starts[1:]) + 1).tolist(), steps]
    longest = np.diff([0, *stops]).max()
    used: Tree = [*map(columns.get, ("observations", "actions", "rewards", "next_observations", "action_masks"))]
    if len(stops) > 1 and any(len(array) != steps for array in optree.tree_leaves(used)):
        raise ValueError(f"episodes in a row need one observation and reward for each of the {steps} actions")
    for span in map(slice, [0, *stops], stops):
        seen, actions, rewards, following, masks = take_rows(used, span) if len(stops) > 1 else used
        guesses = is_guessed and span.stop < steps and not truncated[span.stop - 1]
        ended = bool(len(actions) < longest if guesses else terminated[span].any())
        episode = Episode(seen, actions, rewards, ended, take_rows(following, slice(-1, None)), masks)
        yield (
            span.start,
            episode._replace(infos=functools.partial(infos_at, infos, steps, span), ending_is_guessed=guesses),
        )


def _flags(columns: Mapping[str, Any], name: str) -> np.ndarray:
    """A single value is that of the last step."""
    steps, given = len(columns["actions"]), columns.get(name, np.zeros((), bool))
    if given.dtype.kind not in "biuf" or not np.isin(given, (0, 1)).all():
        wrong = next((each for each in given.ravel().tolist() if each not in (0, 1)), None)
        raise ValueError(f"{name} holds {wrong!r}. Each entry must be a boolean, 0 or 1, and not text or an empty cell")
    if given.ndim and given.shape != (steps,):
        raise ValueError(f"{name} needs an entry for each of the {steps} actions")
    return given.astype(bool) if given.ndim else (np.arange(steps) == steps - 1) & bool(given)


def _changes_of_episode(labels: np.ndarray, steps: int) -> np.ndarray:
    changes = labels[1:] != labels[:-1]
    if labels.shape != (steps,) or changes.sum() + 1 != len(np.unique(labels)):
        raise ValueError("episode needs an entry for each step, with each episode's steps together and in order")
    return changes


def _jumps(columns: Mapping[str, Any]) -> np.ndarray:
    """The steps that did not lead to the next one, as where transitions were shuffled or picked out."""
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
    # Anything else may be an array on the disk. A table's own indexing would go by label, and not by position.
    return {
        path: _numbers(part) if isinstance(part, list) or hasattr(part, "to_numpy") else part
        for path, part in parts_by_path(observations)
    }


def _numbers(values: Any) -> np.ndarray:
    array = np.asarray(values)
    return np.array(array.tolist()) if array.dtype.hasobject else array
