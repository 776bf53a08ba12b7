"""The `info` of stored steps. In files each is JSON, so that reading it runs no code."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from baselines.common._door.infos import has_report
from baselines.common.wrappers import Info

_ARRAY = "numpy.ndarray"
_OF_THE_LIBRARY = ("terminal_observation", "TimeLimit.truncated")


def without_library_entries(info: Info, *others: str) -> Info:
    """Less what is added at an ending, and any `others`."""
    left_out = (*_OF_THE_LIBRARY, *others, "episode") if has_report(info) else (*_OF_THE_LIBRARY, *others)
    return {key: value for key, value in info.items() if key not in left_out}


def info_to_json(info: Info) -> bytes:
    """Text, numbers, arrays, lists and dicts are kept. Any other object becomes null."""
    return _ENCODER.encode(info).encode()


def info_from_json(text: bytes) -> Info:
    """The inverse of `info_to_json`."""
    return _DECODER.decode(text.decode())


def infos_at(given: Any, steps: int, rows: slice) -> list[Info]:
    """From a dict or its JSON for each step, or from a dict of arrays. Either may begin with that of the reset."""
    if given is None or isinstance(given, Mapping):
        columns = {
            key: infos_at(part, steps, rows) if isinstance(part, Mapping) else np.asarray(part)[-steps:][rows]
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
