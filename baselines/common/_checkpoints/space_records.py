"""Gymnasium spaces as plain data."""

from typing import Any

from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from baselines.common.spaces import Spaces

_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Box, Discrete, MultiDiscrete, MultiBinary)}
_ARGUMENTS = {Box: ("low", "high"), Discrete: ("n", "start"), MultiDiscrete: ("nvec", "start"), MultiBinary: ("n",)}


def spaces_record(spaces: Spaces) -> dict[str, Any]:
    return {"observation": _record(spaces.observation), "action": _record(spaces.action)}


def spaces_from_record(record: dict[str, Any]) -> Spaces:
    return Spaces(_space(record["observation"]), _space(record["action"]))


def _record(space: Space) -> dict[str, Any]:
    if isinstance(space, Dict):
        return {"kind": "Dict", "keys": list(space.spaces), "parts": list(map(_record, space.spaces.values()))}
    if isinstance(space, Tuple):
        return {"kind": "Tuple", "parts": list(map(_record, space.spaces))}
    kind = next(kind for kind in _ARGUMENTS if isinstance(space, kind))
    return {"kind": kind.__name__, "dtype": str(space.dtype)} | {
        name: getattr(space, name) for name in _ARGUMENTS[kind]
    }


def _space(record: dict[str, Any]) -> Space:
    if record["kind"] == "Dict":
        return Dict(list(zip(record["keys"], map(_space, record["parts"]), strict=True)))
    if record["kind"] == "Tuple":
        return Tuple(map(_space, record["parts"]))
    kind = _KINDS[record["kind"]]
    if kind is Discrete:
        # Older versions of Gymnasium take no dtype here, and always use int64.
        options = {} if record["dtype"] == "int64" else {"dtype": record["dtype"]}
        return Discrete(int(record["n"]), start=int(record["start"]), **options)
    arguments = {name: record[name] for name in _ARGUMENTS[kind]}
    return kind(**arguments) if kind is MultiBinary else kind(**arguments, dtype=record["dtype"])
