"""`--config`: the run that a config.json records, and whether it can be made again."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from baselines.common._resolution.records import missing_object
from baselines.common._system.files import expanded_path
from baselines.common.errors import UsageError, suggestion
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import field_names

# A rerun must not write over the run that it repeats, nor upload to wherever that one did.
_OUTPUTS = ("log_path", "save_path", "checkpoint_path", "resume", "log_formats", "wandb_")


class RecordedRun(NamedTuple):
    alg: str
    env: Any  # an id, or the name of a Python object
    settings: dict[str, Any]
    ranks: int | None


def read_run(name: str) -> RecordedRun:
    """Read a config.json, or the one in a run directory."""
    path = expanded_path(name, "config")
    try:
        path = path / "config.json" if path.is_dir() else path
        record = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give a run directory or its config.json.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not JSON: {error}. Give a run directory or its config.json.") from None
    match record:
        case {"alg": str(alg), "env": env, "settings": dict(settings)} if isinstance(env, str) or missing_object(env):
            kept = {key: value for key, value in settings.items() if not key.startswith(_OUTPUTS)}
            return RecordedRun(alg, env, kept, record.get("ranks"))
    raise UsageError(f"{path} is not a run's config.json, which has the text alg and env, and a dict of settings.")


def require_repeatable(
    run: RecordedRun, alg: str, config_class: type[RunConfig], env: Any, given: Mapping[str, Any]
) -> None:
    """Refuse flags that contradict the record, and a record with gaps that no flag fills."""
    fields = field_names(config_class)
    for name in run.settings:
        if name not in fields:
            mend = suggestion(name, fields) if alg == run.alg else f" It was written by {run.alg}; leave out --alg."
            raise UsageError(f"The --config file sets {name}, which is not a setting of {alg}.{mend}")
    if "preset" in run.settings and given.get("preset", run.settings["preset"]) != run.settings["preset"]:
        raise UsageError("--preset cannot change a rerun, since --config records every setting. Leave out one of them.")
    settings = {"env": env, **run.settings, **given}
    if isinstance(settings.get("network_kwargs"), dict):
        settings = settings.pop("network_kwargs") | settings
    for name, value in settings.items():
        if missing := missing_object(value):
            raise UsageError(f"That run took {name} from Python ({missing}), which a file cannot hold. Give --{name}.")
