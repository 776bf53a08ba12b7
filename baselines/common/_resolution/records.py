"""Settings as JSON, for config.json and checkpoints. Code is only ever named there, never stored."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from baselines.common.environments import EnvSource
from baselines.common.models import ACTIVATIONS
from baselines.common.settings.config import RunConfig
from baselines.common.settings.formulas import Formula

Record: TypeAlias = Any  # what JSON holds

_OBJECT = "python_object"
_OWN_MODULE = re.compile(r'(?<="python_object": ")baselines\.[\w.]+:')
_PRIVATE_FILE = re.compile(r"^(baselines\.[\w.]+)\._\w+$")


def as_json(value: object) -> Record:
    """Plain data, with {"python_object": name} in place of whatever JSON cannot hold."""
    if isinstance(value, np.ndarray | np.generic):
        return as_json(value.tolist())
    if value is None or isinstance(value, bool | int | str) or (isinstance(value, float) and not math.isnan(value)):
        return value
    if isinstance(value, Formula):
        return value.source
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: as_json(item) for key, item in value.items()}
    named: Any = value if hasattr(value, "__qualname__") else type(value)
    if named.__name__ in ACTIVATIONS and str(named.__module__).startswith("tensorflow."):
        return named.__name__
    module = _PRIVATE_FILE.sub(r"\1", str(named.__module__))  # its package offers it, and stays where it is
    return {_OBJECT: f"{module}:{named.__qualname__}"}


def same_record(first: Record, second: Record) -> bool:
    """Whether two records mean the same. This library's own objects go by name, since they move between releases."""
    first, second = (json.loads(_OWN_MODULE.sub("baselines:", json.dumps(each))) for each in (first, second))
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
    return {name: as_json(getattr(config, name)) for name in fields}


def missing_object(recorded: Record) -> str | None:
    """The name of a Python object that a recorded setting needs and does not hold, if there is one."""
    if isinstance(recorded, dict) and _OBJECT in recorded:
        return str(recorded[_OBJECT])
    items = recorded.values() if isinstance(recorded, dict) else recorded if isinstance(recorded, list) else ()
    return next(filter(None, map(missing_object, items)), None)
