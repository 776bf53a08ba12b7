"""Settings as JSON, for config.json and checkpoints. Code and secrets are only named there, never stored."""

import dataclasses
import json
import math
import os
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from baselines.common._system.secrets import MASK, is_secret, masked
from baselines.common.environments import EnvSource
from baselines.common.models import ACTIVATIONS
from baselines.common.settings.config import RunConfig
from baselines.common.settings.formulas import Formula

Record: TypeAlias = Any  # what JSON holds

_OBJECT = "python_object"
_NAN = {_OBJECT: "builtins:float"}
_MOST_BYTES = 8 * 100_000  # of one value, at eight for each number
_NUMBERS_AT_ONCE = 1 << 20
_OWN_MODULE = re.compile(r'(?<="python_object": ")baselines\.[\w.]+:')
_PRIVATE_FILE = re.compile(r"^(baselines\.[\w.]+)\._\w+$")


def as_json(value: object) -> Record:
    """Plain data, with {"python_object": name} in place of whatever JSON cannot hold, secrets and large data.

    Each entry of a dict is weighed alone. Large data has the same name as an array and as the lists that the first
    release stored, so the result for a record is that for what it recorded.
    """
    if _has_text_keys(value):
        return {key: _stored_or_named(_hidden(key, item)) for key, item in value.items()}
    return _stored_or_named(value)


def _has_text_keys(value: object) -> TypeGuard[Mapping[str, object]]:
    return isinstance(value, Mapping) and all(isinstance(key, str) for key in value)


def _hidden(name: str, value: object) -> object:
    return {_OBJECT: MASK} if is_secret(name, value) else value


def _stored_or_named(value: object) -> Record:
    size = checksum = 0
    for piece in _content(value):
        size, checksum = size + len(piece), zlib.crc32(piece, checksum)
    return _plain(value) if size <= _MOST_BYTES else {_OBJECT: f"data of {size:,} bytes with checksum {checksum:08x}"}


def _content(value: object) -> Iterator[bytes]:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        for start in range(0, value.size, _NUMBERS_AT_ONCE):
            numbers = np.asarray(value).flat[start : start + _NUMBERS_AT_ONCE].astype(np.float64)
            yield np.where(np.isnan(numbers), math.nan, numbers).tobytes()
    elif isinstance(value, np.ndarray | np.generic):
        yield from _content(value.tolist())
    elif isinstance(value, list | tuple):
        for item in value:
            yield from (struct.pack("d", item),) if type(item) is float else _content(item)
    elif isinstance(value, dict) and value.keys() == _NAN.keys() and value == _NAN:
        yield struct.pack("d", math.nan)
    elif _has_text_keys(value):
        yield from _content([*value.items()])
    elif isinstance(value, float) or (isinstance(value, int) and value.bit_length() <= 64):
        yield struct.pack("d", value)
    else:
        plain = _plain(value)
        yield from _content(plain) if isinstance(plain, dict) else (str(plain).encode(errors="replace"),)


def _plain(value: object) -> Record:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, str):
        return value if (text := masked(value)) == value else {_OBJECT: text}
    if value is None or isinstance(value, bool | int) or (isinstance(value, float) and not math.isnan(value)):
        return value
    if isinstance(value, Formula):
        return value.source
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if _has_text_keys(value):
        return {key: _plain(_hidden(key, item)) for key, item in value.items()}
    named: Any = value if hasattr(value, "__qualname__") else type(value)
    if named.__name__ in ACTIVATIONS and str(named.__module__).startswith("tensorflow."):
        return named.__name__
    module = _PRIVATE_FILE.sub(r"\1", str(named.__module__))  # its package offers it, and stays where it is
    return {_OBJECT: f"{module}:{named.__qualname__}"}


def same_record(first: Record, second: Record) -> bool:
    """Whether two records mean the same. This library's own objects go by name, since they move between releases."""
    first, second = (json.loads(_OWN_MODULE.sub("baselines:", json.dumps(as_json(each)))) for each in (first, second))
    return bool(first == second)


def environment_record(env: object) -> Record:
    """An id, or the name of an object with what its specification says, by which a resume tells two apart."""
    env = env.given if isinstance(env, EnvSource) else env
    spec: Any = getattr(env, "spec", None)
    if not isinstance(getattr(spec, "id", None), str) or isinstance(env, type):
        return as_json(env)
    return {_OBJECT: f"{missing_object(as_json(env))} of {spec.id}, limit {getattr(spec, 'max_episode_steps', None)}"}


def settings_record(config: RunConfig) -> dict[str, Record]:
    """Every setting but `comm`, as JSON."""
    fields = (field.name for field in dataclasses.fields(config) if field.name != "comm")
    return {name: as_json(_hidden(name, getattr(config, name))) for name in fields}


def shown(recorded: Record) -> str:
    """A record for people, with each object as its bare name."""
    return re.sub(r"\{'python_object': '([^']*)'\}", r"\1", str(recorded))


def missing_object(recorded: Record) -> str | None:
    """The name of a Python object that a recorded setting needs and does not hold, if there is one."""
    if isinstance(recorded, dict) and _OBJECT in recorded:
        return str(recorded[_OBJECT])
    items = recorded.values() if isinstance(recorded, dict) else recorded if isinstance(recorded, list) else ()
    return next(filter(None, map(missing_object, items)), None)
