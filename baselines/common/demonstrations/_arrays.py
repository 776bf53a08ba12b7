"""Episodes from named arrays: those of `record`, those of the original's GAIL, and an episode of Minari's form."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import optree

from baselines.common.demonstrations._episode import Episode, parts_by_path
from baselines.common.math_util import Tree, take_rows


def episodes_in(arrays: Mapping[str, Any]) -> Iterator[Episode]:
    """The form is told by the names."""
    if {"actions", "terminated", "truncated"} <= arrays.keys() and "observations" not in arrays:
        return _recorded(arrays)
    if {"obs", "acs"} <= arrays.keys():
        return _originals(arrays)
    if {"observations", "actions"} <= arrays.keys():
        return _in_a_row(arrays)
    raise ValueError(
        f"it has the arrays {sorted(arrays)}, and needs obs, actions, terminated and truncated, as record writes them; "
        "or obs and acs; or observations and actions, in a dict"
    )


def _spans(ends: np.ndarray) -> list[slice]:
    stops = np.union1d(np.flatnonzero(ends) + 1, [len(ends)]).tolist()
    return [*map(slice, [0, *stops], stops)]


def _recorded(arrays: Mapping[str, Any]) -> Iterator[Episode]:
    """In the order of their starts, since the first to end would be the short ones."""

    def parts(name: str) -> dict[str, Any]:
        return {key.removeprefix(name): np.asarray(arrays[key]) for key in arrays if key.partition("/")[0] == name}

    terminated, truncated = (np.asarray(arrays[name], bool) for name in ("terminated", "truncated"))
    others = (np.asarray(arrays[name]) if name in arrays else None for name in ("actions", "rewards", "action_masks"))
    columns: Tree = (parts("obs"), parts("next_obs") or None, truncated, *others)
    if terminated.ndim != 2 or any(array.shape[:2] != terminated.shape for array in optree.tree_leaves(columns)):
        raise ValueError(f"every array must lead with [steps, environments], and terminated is {terminated.shape}")
    spans = [(span, env) for env, ends in enumerate((terminated | truncated).T) for span in _spans(ends)]
    for where in sorted(spans, key=lambda where: where[0].start):
        seen, following, _, actions, rewards, masks = take_rows(columns, where)  # type: ignore[arg-type]
        yield Episode(seen, actions, rewards, terminated[where][-1], take_rows(following, slice(-1, None)), masks)


def _originals(arrays: Mapping[str, Any]) -> Iterator[Episode]:
    """The file does not say how episodes ended, so the longest are taken to have met the time limit."""
    longest = max(map(len, arrays["acs"]), default=0)
    all_rewards = arrays.get("rews", [None] * len(arrays["acs"]))
    for seen, actions, rewards in zip(arrays["obs"], arrays["acs"], all_rewards, strict=True):
        yield Episode(_stacked(seen), _numbers(actions), rewards, len(actions) < longest, is_unclipped=True)


def _in_a_row(arrays: Mapping[str, Any]) -> Iterator[Episode]:
    """One episode, or several in a row that `terminations` and `truncations` divide."""
    seen, actions, rewards = _stacked(arrays["observations"]), _numbers(arrays["actions"]), arrays.get("rewards")
    if unknown := {"terminated", "truncated", "terminals", "timeouts", "done", "dones"} & arrays.keys():
        raise ValueError(f"beside observations, endings are named terminations and truncations, not {min(unknown)}")
    never = np.zeros(len(actions), bool)
    terminated, truncated = (np.asarray(arrays.get(name, never), bool) for name in ("terminations", "truncations"))
    if not terminated.shape == truncated.shape == never.shape:
        raise ValueError(f"terminations and truncations need an entry for each of the {len(actions)} actions")
    if len(spans := _spans(terminated | truncated)) == 1:
        yield Episode(seen, actions, rewards, bool(terminated.any()))
        return
    columns: Tree = seen, actions, None if rewards is None else np.asarray(rewards)
    if any(len(array) != len(actions) for array in optree.tree_leaves(columns)):
        raise ValueError(f"episodes in a row need one observation and reward for each of the {len(actions)} actions")
    for span in spans:
        own_seen, own_actions, own_rewards = take_rows(columns, span)
        yield Episode(own_seen, own_actions, own_rewards, terminated[span][-1])


def _stacked(observations: Tree) -> dict[str, Any]:
    """From an array for each part, or from a list with an observation for each step."""
    if isinstance(observations, list) or getattr(observations, "dtype", None) == np.dtype(object):
        steps = [dict(parts_by_path(step)) for step in observations]
        return {path: np.array([step[path] for step in steps]) for path in (steps[0] if steps else ())}
    return {path: _numbers(part) if isinstance(part, list) else part for path, part in parts_by_path(observations)}


def _numbers(values: Any) -> np.ndarray:
    array = np.asarray(values)
    return np.array(array.tolist()) if array.dtype.hasobject else array
