"""The command behind `baselines.run` and every `run_atari` and `run_mujoco`."""

import os
import re
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import optree

from baselines._commands.exits import reporting_errors
from baselines._commands.run_help import help_text
from baselines.common._resolution.algorithms import BUILT_IN, find_algorithm, running
from baselines.common._resolution.records import missing_object
from baselines.common._resolution.settings import UnknownSettingError
from baselines.common._system.file_text import parse_json
from baselines.common._system.files import expanded_path
from baselines.common.environments import is_module_id
from baselines.common.errors import UsageError, UsageTypeError, suggestion
from baselines.common.models import network_options, registered_names
from baselines.common.playback import play
from baselines.common.settings import split_flags, take_text, typed_settings
from baselines.common.settings.config import OTHER_BUDGETS, RunConfig
from baselines.common.settings.fields import coerced, field_names, older_spellings

# Flags of the original, for which a suggestion of a similar name would mislead.
_UNSUPPORTED = ("gamestate", "model_fn")


def train_from_command_line(argv: Sequence[str] | None, alg: str, env: str, **defaults: object) -> Any:
    """Call an algorithm's `fit` as the flags say, and return the model. The arguments are the script's defaults."""
    with reporting_errors() as ranks:
        flags = split_flags(sys.argv[1:] if argv is None else argv)
        config_path = take_text(flags, "config")
        recorded = ranks.from_first(lambda: _read_run(config_path)) if config_path else None
        if recorded:
            alg, env, defaults = recorded.alg, recorded.env, recorded.settings
        usual_alg = alg
        alg, env = take_text(flags, "alg") or alg, take_text(flags, "env") or env
        if recorded and ranks.rank == 0 and (names := _imported_names(recorded, alg, env, flags)):
            print(f"{config_path} is a saved command, and imports: {', '.join(names)}", flush=True)
        algorithm = find_algorithm(alg)
        if alg != usual_alg and not recorded:  # a script's defaults may be for its own algorithm only
            defaults = {name: value for name, value in defaults.items() if name in field_names(algorithm.Config)}
        if "help" in flags:
            if ranks.rank == 0:
                print(help_text(flags["help"], alg, env, algorithm.Config, defaults), flush=True)
            return None

        if flags.get("network", flags.get("policy", defaults.get("network"))) != defaults.get("network"):
            defaults.pop("network_kwargs", None)  # they were meant for another network
        given = typed_settings(flags, algorithm.Config, defaults)
        plays = coerced("play", given.pop("play", False), bool)
        if recorded:
            _require_repeatable(recorded, alg, algorithm.Config, env, given)
            if ranks.rank == 0 and recorded.ranks not in (None, ranks.size):
                print(f"That run had {recorded.ranks} ranks and this one has {ranks.size}, so results will differ.")
        elif any(given.get(limit) for limit in OTHER_BUDGETS):
            defaults.pop("total_timesteps", None)
        settings = defaults | given
        if settings.get("resume") and not (settings.get("log_path") or os.environ.get("OPENAI_LOGDIR")):
            raise UsageError("--resume needs --log_path or OPENAI_LOGDIR, to say which run to continue.")
        # Every rank takes part, since ranks may have been given different flags.
        directory = ranks.broadcast(os.environ.get("OPENAI_LOGDIR") or _new_directory(alg, env))
        settings["log_path"] = settings.get("log_path") or directory
        try:
            with running(algorithm):
                model = algorithm.fit(settings.pop("network", None), env, **settings)
        except UnknownSettingError as error:
            raise _unknown_flag(error, alg, algorithm.Config) from None
    if plays and ranks.rank == 0:
        play(model, env)
    return model


def run_atari(alg: str, **defaults: object) -> object:
    """An algorithm's Atari script. As in the original, it runs 1.1 times a budget of 10M steps."""
    defaults = {"seed": 0, "total_timesteps": 11_000_000} | defaults
    return train_from_command_line(None, alg, "BreakoutNoFrameskip-v4", **defaults)


def run_mujoco(alg: str, **defaults: object) -> object:
    """An algorithm's MuJoCo script."""
    return train_from_command_line(None, alg, "Reacher-v5", **({"seed": 0} | defaults))


def _unknown_flag(error: UnknownSettingError, alg: str, config_class: type[RunConfig]) -> UsageError:
    if error.name in _UNSUPPORTED:
        return UsageTypeError(f"The original's --{error.name} is not provided. Leave it out.")
    if owners := [name for name in registered_names() if error.name in network_options(name)[0]]:
        return UsageTypeError(
            f"--{error.name} is an option of {' and '.join(owners)}, not of this network. "
            f"Leave it out, or give --network={owners[0]}."
        )
    known = [*error.known, *older_spellings(config_class), "alg", "env", "config", "play", "help"]
    message = UnknownSettingError(error.name, known, "--")
    return UsageTypeError(f"{message} --help=all lists the settings of {alg} and the options of each network.")


def _new_directory(alg: str, env: str) -> str:
    name = re.sub(r"[^\w.-]", "_", f"{alg}-{env}-{time.strftime('%Y%m%d-%H%M%S')}")
    # Runs that start in the same second have made no folder yet, so the process number keeps them apart.
    path = first = Path("runs", f"{name}-{os.getpid()}")
    repeats = 0
    while os.path.lexists(path):  # a script may call main twice in a second
        repeats += 1
        path = Path(f"{first}-{repeats}")
    return str(path)


# A rerun must not write over the run that it repeats, nor upload to wherever that one did.
_OUTPUTS = ("log_path", "save_path", "checkpoint_path", "resume", "log_formats", "wandb_")


class _RecordedRun(NamedTuple):
    alg: str
    env: Any  # an id, or the name of a Python object
    settings: dict[str, Any]
    ranks: int | None


def _read_run(name: str) -> _RecordedRun:
    """Read a config.json, or the one in a run directory."""
    path = expanded_path(name, "config")
    try:
        path = path / "config.json" if path.is_dir() else path
        record = parse_json(path.read_text(encoding="utf-8-sig"), str)  # a saved command, trusted as its flags would be
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give a run directory or its config.json.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not JSON: {error}. Give a run directory or its config.json.") from None
    match record:
        case {"alg": str(alg), "env": env, "settings": dict(settings)} if isinstance(env, str) or missing_object(env):
            kept = {key: value for key, value in settings.items() if not key.startswith(_OUTPUTS)}
            return _RecordedRun(alg, env, kept, record.get("ranks"))
    raise UsageError(f"{path} is not a run's config.json, which has the text alg and env, and a dict of settings.")


def _imported_names(run: _RecordedRun, alg: str, env: object, flags: Mapping[str, object]) -> list[str]:
    """The code that the record names, where no flag has taken its place."""
    unchanged: Any = {name: value for name, value in run.settings.items() if name not in flags}
    texts: list[object] = optree.tree_leaves(
        unchanged, is_leaf=lambda value: isinstance(value, dict) and "python_object" in value
    )
    names = [text for text in texts if isinstance(text, str) and re.fullmatch(r"[\w.]+:[\w./-]+", text)]
    options = unchanged.get("env_kwargs")
    ids = [run.env if env == run.env else None, unchanged.get("eval_env")]
    names += [text for text in ids if isinstance(text, str) and (":" in text or is_module_id(text))]
    names += [str(options["module"])] if isinstance(options, dict) and "module" in options else []  # a team's
    return [*([alg] if alg == run.alg and alg not in BUILT_IN else []), *dict.fromkeys(names)]


def _require_repeatable(
    run: _RecordedRun, alg: str, config_class: type[RunConfig], env: object, given: Mapping[str, object]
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
