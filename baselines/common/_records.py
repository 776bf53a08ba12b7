"""Settings as they are recorded, and the one reader of them, for load, load_path, resume, --config and evaluate.

A record holds plain values, and only names Python objects, secrets and the user's modules. Readers ask for those.
"""

import dataclasses
import json
import math
import os
import re
import shlex
import struct
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias, TypeGuard

import numpy as np

from baselines.common._imports import FileText, parse_json
from baselines.common._resolution import BUILT_IN, find_algorithm
from baselines.common._secrets import MASK, is_secret, masked, named_items
from baselines.common.environments import EnvSource, is_module_id, is_standard_team
from baselines.common.errors import UsageError
from baselines.common.models import ACTIVATIONS, Network, network_options, values_without_import
from baselines.common.settings import default_of
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import describe, field_names
from baselines.common.settings.formulas import Formula

Record: TypeAlias = Any  # what JSON holds

_OBJECT = "python_object"
_NAN = {_OBJECT: "builtins:float"}
_MOST_BYTES = 8 * 100_000  # of one value, at eight for each number
_NUMBERS_AT_ONCE = 1 << 20
_NUMBER_TYPES = {np.dtype(code).name for code in "?bhiqBHIQefd"}
_OWN_MODULE = re.compile(r'(?<="python_object": ")baselines\.[\w.]+:')
_PRIVATE_FILE = re.compile(r"^(baselines\.[\w.]+)\._\w+$")
NETWORKS = ("network", "value_network")
TO_LOAD = ("alg", *NETWORKS)
TO_PLAY = ("env", "env_kwargs", "wrappers", *TO_LOAD)
OUTPUTS = ("log_path", "save_path", "checkpoint_path", "resume")  # a file may not choose where a run writes
_MAY_NAME_MODULES = ("env", "eval_env", "wrappers", "callbacks", "compute_reward", "compute_terminated")
# A setting that is newer than a file stood at its default, except these.
_IN_EARLIER_RELEASES = {"as_original": True}
# Format 1 recorded some of our objects under these private modules.
_MOVED = {
    "baselines.common.environments._frames": "baselines.common.atari_wrappers",
    "baselines.common._monitor": "baselines.bench",
}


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


def _hidden(name: object, value: object) -> object:
    return {_OBJECT: MASK} if name and is_secret(name, value) else value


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
        return _plain(os.fspath(value))
    if isinstance(value, list | tuple):
        return [_plain(_hidden(name, item)) for name, item in named_items(value)]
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


def types_record(config: RunConfig) -> dict[str, Record]:
    """Where `env_kwargs` has tuples, arrays or paths, which JSON has as lists and texts. An environment can tell."""
    stored = as_json(config.env_kwargs)
    types = _types({key: item for key, item in config.env_kwargs.items() if not missing_object(stored[key])})
    return {"env_kwargs_types": types} if types else {}


def _types(value: object) -> Record:
    if isinstance(value, np.ndarray):
        return value.dtype.name
    if isinstance(value, os.PathLike):
        return "path"
    if not isinstance(value, Mapping | list | tuple):
        return None
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    inner = {str(key): types for key, item in items if (types := _types(item))}
    return ["tuple", inner] if isinstance(value, tuple) else inner or None


def _retyped(recorded: Record, types: Record) -> object:
    if types == "path" and isinstance(recorded, str):
        return Path(recorded)
    if isinstance(types, str):
        return np.array(recorded, types) if types in _NUMBER_TYPES else recorded
    kind, inner = (tuple, types[1]) if isinstance(types, list) else (list, types)
    if inner is not None and isinstance(recorded, dict):
        return {key: _retyped(item, inner.get(key)) for key, item in recorded.items()}
    if inner is not None and isinstance(recorded, list):
        return kind(_retyped(item, inner.get(str(index))) for index, item in enumerate(recorded))
    return recorded


def shown(recorded: Record) -> str:
    """A record for people, with each object as its bare name."""
    return re.sub(r"\{'python_object': '([^']*)'\}", r"\1", str(recorded))


def missing_object(recorded: Record) -> str | None:
    """The name of a Python object that a recorded setting needs and does not hold, if there is one."""
    if isinstance(recorded, dict) and _OBJECT in recorded:
        return str(recorded[_OBJECT])
    items = recorded.values() if isinstance(recorded, dict) else recorded if isinstance(recorded, list) else ()
    return next(filter(None, map(missing_object, items)), None)


class Gap(NamedTuple):
    """A setting, or an entry of one, that a file only names."""

    name: str
    recorded: Record

    def flag(self) -> str:
        """What fills it on the command line. Capitals stand for what only the user knows."""
        if self.name in ("env", "eval_env"):
            value = self.recorded if isinstance(self.recorded, str) else "ID"
        elif self.name in ("alg", *NETWORKS, *_MAY_NAME_MODULES):
            value = ",".join(map(_reference, self.recorded if isinstance(self.recorded, list) else [self.recorded]))
            value = f"MODULE:{value}" if self.name in NETWORKS and ":" not in value else value
        else:
            value = "VALUE"
        return f"--{self.name}={value}"


@dataclasses.dataclass(frozen=True)
class SavedRun:
    """What a checkpoint, a model or a config.json says of the run that made it."""

    origin: object  # its path, for messages
    alg: str
    env: Record
    settings: Mapping[str, Record]
    env_kwargs_types: Record = None
    config: RunConfig | None = None  # of a live model, which still has the objects themselves

    @classmethod
    def of(cls, checkpoint: Mapping[str, Any], origin: object) -> Self:
        """`origin` is the checkpoint's path, or the model whose state it is."""
        types, config = checkpoint.get("env_kwargs_types"), getattr(origin, "config", None)
        return cls(origin, checkpoint["algorithm"], checkpoint["env"], checkpoint["settings"], types, config)

    @property
    def env_kwargs(self) -> Any:
        return _retyped(self.settings.get("env_kwargs", {}), self.env_kwargs_types)

    def is_of(self, config_class: type[RunConfig]) -> bool:
        """Whether the run had this algorithm, or the built-in one that a user's Config extends."""
        if self.alg not in BUILT_IN:
            return self.settings.keys() <= {*field_names(config_class)}
        built_in = next(base for base in config_class.__mro__ if base.__module__.startswith("baselines."))
        return built_in is find_algorithm(self.alg).Config

    def completed(self, config_class: type[RunConfig]) -> dict[str, Any]:
        """The recorded settings, with those that are newer than the record as they stood at the time."""
        known = config_class if self.is_of(config_class) else RunConfig
        defaults = {name: default_of(config_class, name) for name in field_names(known)}
        return defaults | _IN_EARLIER_RELEASES | dict(self.settings)

    def recall(
        self, config_class: type[RunConfig], given: Mapping[str, Any], names: Collection[str], optional: Collection[str]
    ) -> dict[str, Any]:
        """`given`, over the recorded values of `names`. A gap is refused, unless its setting is `optional`."""
        recorded = self.completed(config_class) | {"env_kwargs": self.env_kwargs}
        for name, value in settings_record(self.config).items() if self.config else ():
            if same_record(value, recorded.get(name)):
                recorded[name] = getattr(self.config, name)
        settings = {name: recorded[name] for name in names if name in recorded}
        if given.get("cost_limit") is not None and recorded.get("cost_limit") is None:
            settings.pop("normalize_rewards", None)  # a limit turns it on, and this value was chosen without one
        settings |= {name: _merged(name, settings.get(name), value) for name, value in given.items()}
        if isinstance(settings.get("network_kwargs"), Mapping):  # anything else is left for the Config to refuse
            settings["network_kwargs"] = _options(settings, given, field_names(config_class))
        for name in (name for name in names if name not in given and describe(config_class, name).holds_settings):
            settings[name] = {key: _less_objects(own, optional) for key, own in settings.get(name, {}).items()}
            inner = [each for own in settings[name].values() for each in own.items()]
            self.require([Gap(name, settings[name])] if any(any(_gaps(*each)) for each in inner) else [])
        self.require(gap for name, value in settings.items() if name not in optional for gap in _gaps(name, value))
        if entries := settings.get("env_kwargs"):
            settings["env_kwargs"] = _less_objects(entries, entries)
        return _less_objects(settings, optional)

    def gaps(self, given: Mapping[str, Any], names: Iterable[str]) -> list[Gap]:
        """Those among "alg", "env" and settings, which can be found before the algorithm is known."""
        values = {"alg": self.alg, "env": self.env, **self.settings}
        values |= {name: _merged(name, values.get(name), value) for name, value in given.items() if value is not None}
        return [gap for name in names for gap in _gaps(name, values.get(name))]

    def flags_to_play(self) -> list[str]:
        """What `evaluate` will need besides this run's checkpoint."""
        in_a_file = SavedRun(self.origin, *parse_json(json.dumps([self.alg, self.env, self.settings])))
        return [gap.flag() for gap in in_a_file.gaps({}, TO_PLAY)]

    def require(self, gaps: Iterable[Gap]) -> None:
        """Refuse, with all that must be given again, unless there are no gaps."""
        if gaps := list(gaps):
            listed = ", ".join(f"{gap.name} ({shown(gap.recorded)})" for gap in gaps)
            arguments = " and ".join(dict.fromkeys(f"{gap.name.partition('.')[0]}=" for gap in gaps))
            raise UsageError(
                f"{self.origin} needs your own {listed}. A file stores no code and no secrets, "
                f"and reading it never imports a module. In Python, pass {arguments} again. "
                f"Add: {shlex.join(gap.flag() for gap in gaps)}"
            )


def _merged(name: str, recorded: Record, given: Any) -> Any:
    """Given entries of keyword arguments are laid over the recorded ones, and an empty dict clears them."""
    are_entries = name.endswith("_kwargs") and isinstance(recorded, Mapping) and isinstance(given, Mapping)
    return {**recorded, **given} if are_entries and (given or name == "network_kwargs") else given


def _options(settings: Mapping[str, Any], given: Mapping[str, Any], fields: Collection[str]) -> dict[str, Any]:
    """The recorded options that the network takes, less those that are given in another way."""
    network, chosen = settings.get("network"), given.keys() - {*fields}
    if isinstance(network, Network) and network.name:
        chosen, network = chosen | {*network.options}, network.name
    is_at_hand = network is not None and not any(_gaps("network", network))
    defaults, takes_any = network_options(network) if is_at_hand else ({}, True)
    return {
        name: defaults[name] if missing_object(value) and as_json(defaults.get(name)) == value else value
        for name, value in settings["network_kwargs"].items()
        if name in given.get("network_kwargs", {}) or (name not in chosen and (takes_any or name in defaults))
    }


def _gaps(name: str, value: Any) -> Iterator[Gap]:
    if name.endswith("_kwargs") and isinstance(value, Mapping):
        prefix = "" if name == "network_kwargs" else f"{name}."
        yield from (Gap(prefix + key, item) for key, item in value.items() if missing_object(item))
    elif missing_object(value) or _needs_import(name, value):
        yield Gap(name, value)


def _needs_import(name: str, value: object) -> bool:
    if isinstance(value, list):
        return any(_needs_import(name, item) for item in value)
    if not isinstance(value, FileText):  # a user's own word, or a config.json that they chose to run
        return False
    if name == "alg":
        return value not in BUILT_IN
    if name in NETWORKS:
        return value not in values_without_import()
    return name in _MAY_NAME_MODULES and (":" in value or (is_module_id(value) and not is_standard_team(value)))


def _less_objects(settings: Mapping[str, Any], among: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if not (name in among and missing_object(value))}


def _reference(recorded: Record) -> str:
    """As `module:name` for a flag."""
    module, colon, name = (missing_object(recorded) or str(recorded)).partition(":")
    if "<" in name or module.startswith("keras.") or (module, name) == ("functools", "partial"):
        return "MODULE:NAME"
    return _MOVED.get(module, module).replace("__main__", "MODULE") + colon + name
