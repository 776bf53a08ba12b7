"""Finding an algorithm by name. Any module that exports Config, Model, Runner and fit is one."""

import importlib
import importlib.util
from types import ModuleType

from baselines.common.errors import UsageError, suggestion
from baselines.common.settings.references import import_module

BUILT_IN = ("ppo2", "trpo_mpi")
_OTHER_NAMES = {"ppo": "ppo2", "trpo": "trpo_mpi"}
_EXPORTS = ("Config", "Model", "Runner", "fit")


def find_algorithm(name: str | ModuleType) -> ModuleType:
    if isinstance(name, ModuleType):
        module = name
    elif (built_in := _OTHER_NAMES.get(name, name)) in BUILT_IN:
        module = importlib.import_module(f"baselines.{built_in}")
    elif (package := name.partition(".")[0]).isidentifier() and importlib.util.find_spec(package):
        module = import_module(name, "the algorithm")
    else:
        raise UsageError(
            f"Unknown algorithm {name!r}.{suggestion(name, BUILT_IN)} "
            f"Choose from {', '.join(BUILT_IN)}, or name a module of your own."
        )
    missing = [export for export in _EXPORTS if not hasattr(module, export)]
    if missing:
        raise UsageError(f"Module {module.__name__!r} is not an algorithm: it lacks {', '.join(missing)}.")
    return module


def algorithm_name(model: object) -> str:
    """The name under which `find_algorithm` finds this model's module."""
    name = type(model).__module__.removesuffix(".model")
    short = name.removeprefix("baselines.")
    return short if short in BUILT_IN else name
