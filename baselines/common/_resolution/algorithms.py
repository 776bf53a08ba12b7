"""Finding an algorithm by name. Any module that exports Config, Model, Runner and fit is one."""

import contextlib
import contextvars
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from types import ModuleType

from baselines.common._system.imports import import_module
from baselines.common.errors import UsageError, suggestion
from baselines.common.settings.config import RunConfig

_MAIN = ("ppo2", "ppo1", "trpo_mpi", "a2c", "acktr", "acktr_cont", "acer", "deepq", "sac_discrete", "random")
_CONTINUOUS = ("sac", "td3", "tqc", "ddpg", "her")
_IMITATION = ("bc", "gail", "gail_ppo2")
_VARIANTS = ("ibac", "ibac_sni", "dist_match", "aup", "aup_encoder", "aup_q", "ippo")
BUILT_IN: tuple[str, ...] = _MAIN + _CONTINUOUS + _IMITATION + _VARIANTS
_OTHER_NAMES = {"ppo": "ppo2", "trpo": "trpo_mpi", "dqn": "deepq", "random_agent": "random"}
# A folder named random would hide the standard library's from a script that is run beside it.
_PACKAGES = {"random": "random_agent"}
_EXPORTS = ("Config", "Model", "Runner", "fit")

_chosen: contextvars.ContextVar[ModuleType | None] = contextvars.ContextVar("chosen_algorithm", default=None)


def find_algorithm(name: str | ModuleType) -> ModuleType:
    """The module of a built-in algorithm, or of a user's own. Refuses one that lacks any of the four exports."""
    if isinstance(name, ModuleType):
        module = name
    elif (built_in := _OTHER_NAMES.get(name, name)) in BUILT_IN:
        module = importlib.import_module(f"baselines.{_PACKAGES.get(built_in, built_in)}")
    elif _can_import(name.partition(".")[0]):
        module = import_module(name, "the algorithm")
    else:
        raise UsageError(
            f"Unknown algorithm {name!r}.{suggestion(name, BUILT_IN)} "
            f"Choose from {', '.join(BUILT_IN)}, or name a module of your own."
        )
    missing = [export for export in _EXPORTS if not hasattr(module, export)]
    if missing:
        raise UsageError(f"Module {module.__name__!r} is not an algorithm: it lacks {', '.join(missing)}.")
    if not (isinstance(module.Config, type) and issubclass(module.Config, RunConfig)):
        raise UsageError(f"{module.__name__}.Config must be a subclass of baselines.common.settings.config.RunConfig.")
    return module


def _can_import(package: str) -> bool:
    return package.isidentifier() and (package in sys.modules or importlib.util.find_spec(package) is not None)


@contextlib.contextmanager
def running(algorithm: ModuleType) -> Iterator[None]:
    """Record runs under this module's name. A variant that reuses PPO2's Model would otherwise pass for PPO2."""
    token = _chosen.set(algorithm)
    try:
        yield
    finally:
        _chosen.reset(token)


def algorithm_name(model: object) -> str:
    """The name under which `find_algorithm` finds this model's module."""
    chosen = _chosen.get()
    if chosen is not None and type(model) is chosen.Model:
        name = chosen.__name__
    else:
        name = type(model).__module__.removesuffix(".model")
    return next((short for short in BUILT_IN if name == f"baselines.{_PACKAGES.get(short, short)}"), name)
