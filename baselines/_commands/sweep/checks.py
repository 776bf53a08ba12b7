"""Finding mistakes in a run's flags without starting it."""

from collections.abc import Mapping

from baselines._commands.flags import take_text, typed_settings
from baselines.common._resolution.algorithms import find_algorithm
from baselines.common._resolution.settings import resolve
from baselines.common.errors import UsageError


def mistake_in(run_flags: Mapping[str, str | None]) -> str | None:
    """What `baselines.run` would refuse before it builds anything. A --config file is left for it to judge."""
    flags = dict(run_flags)
    if "config" in flags:
        return None
    try:
        config_class = find_algorithm(take_text(flags, "alg") or "ppo2").Config
        env = take_text(flags, "env") or "Reacher-v5"
        settings = typed_settings(flags, config_class)
        resolve(config_class, settings.pop("network", None), env, settings)
    except UsageError as error:
        return str(error)
    except Exception:  # the user's own module has failed, and the run will keep the traceback
        return None
    return None
