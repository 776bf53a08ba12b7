"""The command behind `baselines.run` and every `run_atari` and `run_mujoco`."""

import json
import os
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from baselines.common.algorithms import find_algorithm
from baselines.common.command_line.exits import reporting_errors
from baselines.common.command_line.flags import split_flags, take_text, typed_settings
from baselines.common.command_line.help_text import help_text
from baselines.common.errors import UsageError
from baselines.common.settings.records import missing_object
from baselines.common.settings.resolution import UnknownSettingError

_OUTPUTS = ("log_path", "save_path")  # a rerun must not write over the run that it repeats


def train_from_command_line(argv: Sequence[str] | None, alg: str, env: str, **defaults: Any) -> Any:
    """Call an algorithm's `fit` as the flags say, and return the model. The arguments are the script's defaults."""
    with reporting_errors() as ranks:
        flags = split_flags(sys.argv[1:] if argv is None else argv)
        if config_path := take_text(flags, "config"):
            alg, env, defaults = ranks.from_first(lambda: _read_run(config_path))
        alg, env = take_text(flags, "alg") or alg, take_text(flags, "env") or env
        algorithm = find_algorithm(alg)
        if "help" in flags:
            if ranks.rank == 0:
                print(help_text(_program(), alg, env, algorithm.Config))
            return None

        given = typed_settings(flags, algorithm.Config)
        if "network" in given and given["network"] != defaults.get("network"):
            defaults.pop("network_kwargs", None)
        if any(limit in given for limit in ("max_episodes", "max_iters", "max_seconds")) and not config_path:
            defaults.pop("total_timesteps", None)
        settings = defaults | given
        _require_complete({"env": env, **settings, **_options_not_given(settings)})
        if not settings.get("log_path"):
            settings["log_path"] = ranks.from_first(lambda: os.environ.get("OPENAI_LOGDIR") or _new_directory(alg, env))
        try:
            return algorithm.fit(settings.pop("network", None), env, **settings)
        except UnknownSettingError as error:
            raise UnknownSettingError(
                error.name, [*error.known, "alg", "env", "config", "num_timesteps"], "--"
            ) from None


def run_atari(alg: str, argv: Sequence[str] | None = None, **defaults: Any) -> Any:
    return train_from_command_line(argv, alg, "BreakoutNoFrameskip-v4", seed=0, total_timesteps=11_000_000, **defaults)


def run_mujoco(alg: str, argv: Sequence[str] | None = None, **defaults: Any) -> Any:
    return train_from_command_line(argv, alg, "Reacher-v5", seed=0, **defaults)


def _program() -> str:
    specification = getattr(sys.modules["__main__"], "__spec__", None)
    return f"python -m {specification.name}" if specification else Path(sys.argv[0]).name


def _new_directory(alg: str, env: str) -> str:
    name = re.sub(r"[^\w.-]", "_", f"{alg}-{env}-{time.strftime('%Y%m%d-%H%M%S')}")
    # Runs that start in the same second have made no folder yet, so the process number keeps them apart.
    return str(Path("runs", f"{name}-{os.getpid()}"))


def _read_run(name: str) -> tuple[str, str, dict[str, Any]]:
    path = Path(name).expanduser()
    path = path / "config.json" if path.is_dir() else path
    try:
        record = json.loads(path.read_text(encoding="utf-8-sig"))
        return (
            record["alg"],
            record["env"],
            {key: value for key, value in record["settings"].items() if key not in _OUTPUTS},
        )
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is not a run's config.json, with alg, env and settings: {error!r}.") from None


def _options_not_given(settings: dict[str, Any]) -> dict[str, Any]:
    options = settings.get("network_kwargs")
    if not isinstance(options, dict):
        return {}
    return {"network_kwargs": None} | {name: value for name, value in options.items() if name not in settings}


def _require_complete(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if missing := missing_object(value):
            raise UsageError(f"That run took {name} from Python ({missing}), which a file cannot hold. Give --{name}.")
