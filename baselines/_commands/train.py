"""The command behind `baselines.run` and every `run_atari` and `run_mujoco`."""

import os
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from baselines._commands.exits import reporting_errors
from baselines._commands.flags import take_text, typed_settings
from baselines._commands.help_text import help_text
from baselines._commands.reruns import read_run, require_repeatable
from baselines.common._resolution.algorithms import find_algorithm, running
from baselines.common._resolution.settings import UnknownSettingError
from baselines.common.cmd_util import split_flags
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.models import network_options, registered_names
from baselines.common.playback import play
from baselines.common.settings.config import OTHER_BUDGETS, RunConfig
from baselines.common.settings.fields import coerced, field_names, older_spellings

# Flags of the original, for which a suggestion of a similar name would mislead.
_UNSUPPORTED = ("gamestate", "model_fn")


def train_from_command_line(argv: Sequence[str] | None, alg: str, env: str, **defaults: Any) -> Any:
    """Call an algorithm's `fit` as the flags say, and return the model. The arguments are the script's defaults."""
    with reporting_errors() as ranks:
        flags = split_flags(sys.argv[1:] if argv is None else argv)
        config_path = take_text(flags, "config")
        recorded = ranks.from_first(lambda: read_run(config_path)) if config_path else None
        if recorded:
            alg, env, defaults = recorded.alg, recorded.env, recorded.settings
        usual_alg = alg
        alg, env = take_text(flags, "alg") or alg, take_text(flags, "env") or env
        algorithm = find_algorithm(alg)
        if alg != usual_alg and not recorded:  # a script's defaults may be for its own algorithm only
            defaults = {name: value for name, value in defaults.items() if name in field_names(algorithm.Config)}
        if "help" in flags:
            if ranks.rank == 0:
                print(help_text(_program(), alg, env, algorithm.Config, defaults), flush=True)
            return None

        if flags.get("network", flags.get("policy", defaults.get("network"))) != defaults.get("network"):
            defaults.pop("network_kwargs", None)  # they were meant for another network
        given = typed_settings(flags, algorithm.Config, defaults)
        plays = coerced("play", given.pop("play", False), bool)
        if recorded:
            require_repeatable(recorded, alg, algorithm.Config, env, given)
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


def run_atari(alg: str, **defaults: Any) -> Any:
    # The original's scripts ran 1.1 times their budget of 10M steps.
    defaults = {"seed": 0, "total_timesteps": 11_000_000} | defaults
    return train_from_command_line(None, alg, "BreakoutNoFrameskip-v4", **defaults)


def run_mujoco(alg: str, **defaults: Any) -> Any:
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
    return UsageTypeError(f"{message} --help lists the settings of {alg} and the options of each network.")


def _program() -> str:
    specification = getattr(sys.modules["__main__"], "__spec__", None)
    return f"python -m {specification.name}" if specification else Path(sys.argv[0]).name


def _new_directory(alg: str, env: str) -> str:
    name = re.sub(r"[^\w.-]", "_", f"{alg}-{env}-{time.strftime('%Y%m%d-%H%M%S')}")
    # Runs that start in the same second have made no folder yet, so the process number keeps them apart.
    path = first = Path("runs", f"{name}-{os.getpid()}")
    repeats = 0
    while os.path.lexists(path):  # a script may call main twice in a second
        repeats += 1
        path = Path(f"{first}-{repeats}")
    return str(path)
