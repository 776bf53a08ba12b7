"""An entry of one of RL Zoo's YAML files, as the settings of a run. Nothing in the file is evaluated."""

import ast
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from baselines.common._files import reporting_damage
from baselines.common._records import SavedRun
from baselines.common._resolution import find_algorithm
from baselines.common._sb3_settings import DEFAULTS, translated
from baselines.common.environments import resolve_id
from baselines.common.errors import UsageError, suggestion
from baselines.common.settings.formulas import parse_value

_MOST_BYTES = 1 << 20
_WRAPPERS = ("env_wrapper", "vec_env_wrapper")


def read_entry(path: Path, flags: Mapping[str, str | None]) -> SavedRun:
    """The entry for --env. The file's name gives the algorithm, or else --alg does."""
    import yaml

    of_file, of_flag = (
        {"ppo": "ppo2", "dqn": "deepq"}.get(name, name) for name in (path.stem.lower(), flags["alg"] or "")
    )
    if of_file in DEFAULTS and of_flag not in ("", of_file):
        raise UsageError(f"{path} has settings for {of_file}. Leave out --alg.")
    if (alg := of_flag or of_file) not in DEFAULTS or not (env := flags["env"]):
        raise UsageError(f"{path} needs --env, and --alg unless its name is one of ppo, a2c, dqn, sac, td3 and ddpg.")
    with reporting_damage(path, "a file of RL Zoo's settings"):
        if path.stat().st_size > _MOST_BYTES:
            raise UsageError(f"{path} has {path.stat().st_size:,} bytes. The limit is {_MOST_BYTES:,}.")
        try:
            entries = yaml.safe_load(path.read_bytes())
        except (yaml.YAMLError, RecursionError) as error:
            raise ValueError(error) from None
        task, is_atari = re.sub(r"-v\d+$", "", env.rpartition(":")[2]), resolve_id(env).family == "atari"
        versions = [key for key in entries if re.sub(r"-v\d+$", "", key) == task]
        keys = [env.rpartition(":")[2], *versions[::-1], *["atari"] * is_atari, "default"]
        if (key := next((key for key in keys if key in entries), None)) is None:
            raise UsageError(f"{path} has no entry for {env}, and none named default.{suggestion(env, entries)}")
        entry = {name: _value(value) for name, value in entries[key].items()}
        if normalize := entry.pop("normalize", False):
            others = {} if normalize is True else dict(normalize)  # whose gamma is not the algorithm's
            entry |= {name: others.pop(name, True) for name in ("norm_obs", "norm_reward")} | {"normalize": others}
        if is_atari and entry.get("env_wrapper") == ["stable_baselines3.common.atari_wrappers.AtariWrapper"]:
            entry = {"frame_stack": 1} | entry | {"env_wrapper": None}  # an Atari id has that preprocessing
        settings, lacking = translated(alg, entry)
    without = f" These settings have no equivalent here: {', '.join(lacking)}." if lacking else ""
    if any(map(entry.get, _WRAPPERS)) and "wrappers" not in flags:
        raise UsageError(f"The entry {key} changes the task.{without} Give --wrappers=module:Class, or --wrappers=[].")
    print(f"Using the entry {key} of {path}.{without}{' The run goes without them.' if lacking else ''}", flush=True)
    config = find_algorithm(alg).Config
    brought = ("network", "network_kwargs", *config.model_settings, *config.initializes) if "load_path" in flags else ()
    return SavedRun(path, alg, env, {name: value for name, value in settings.items() if name not in brought})


def _value(value: object) -> Any:
    """YAML leaves 3e-4 as text, and the Zoo writes keyword arguments as Python."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    return _literal(ast.parse(text, mode="eval").body) if text.startswith(("dict(", "{")) else parse_value(text)


def _literal(node: ast.expr) -> Any:
    """Whatever is not plain data stays text, as nn.ReLU does."""
    match node:
        case ast.Call(ast.Name("dict"), [], keywords):
            return {each.arg: _literal(each.value) for each in keywords}
        case ast.Dict(keys, values):
            return {key and _literal(key): _literal(value) for key, value in zip(keys, values, strict=True)}
        case ast.List(items):
            return [*map(_literal, items)]
    return parse_value(ast.unparse(node))
