"""The rules of `--scan`. Names are looked up in this library and a few others, and never in the project's own code."""

import enum
import importlib
import importlib.util
import inspect
import sys
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from baselines.common._system import old_names
from baselines.common.errors import suggestion
from baselines.common.graph.tensorflow import tf
from baselines.tf1._uses import Use, Uses


class Need(enum.StrEnum):
    """The kind of mend."""

    EDIT = "edit"
    INSTALL = "install"
    SWITCH = "switch"


class Finding(NamedTuple):
    """One line of the report."""

    line: int
    need: Need
    text: str


class Project:
    """What the rules for one file must know of the others."""

    def __init__(self, own_modules: set[str], files: list[Uses]) -> None:
        self.own_modules = own_modules
        self.seeds = any(name == "seed" for uses in files for _, name in uses.attributes)
        self.packages = {use.name.partition(".")[0] for uses in files for use in uses.names}


# Packages that have dropped names which old projects use, and what to write now.
_DECAYED = {
    "numpy": "Use the plain Python type or the name that NumPy 2's migration guide gives.",
    "collections": "It is in collections.abc.",
    "time": "Use time.perf_counter.",
    "inspect": "Use inspect.getfullargspec.",
}
_REQUIREMENTS = {
    "gym": "Run: pip install --no-deps gym==0.15.7",
    "retro": "Run: pip install 'baselines[retro]'",
    "cv2": "Run: pip install opencv-python-headless",
    "mujoco_py": "Drop the import, since ids such as Hopper-v2 run on today's MuJoCo.",
}
_GRAPH_MODULES = ("baselines.common.tf_util", "baselines.common.mpi_adam_optimizer", "baselines.common.input.obs")
_MAKERS = ("make_atari", "make_env", "make_mujoco_env", "make_retro")
_SAVERS = ("save_state", "load_state", "save_variables", "load_variables", "Saver")


def findings(uses: Uses, project: Project) -> Iterator[Finding]:
    """All that one file needs."""
    calls = [use.name for use in uses.names if use.keywords is not None]
    learns = any(name.startswith("baselines.") and name.endswith(".learn") for name in calls)
    for use in uses.names:
        if not use.is_optional and (found := _of_a_name(use, project, learns)):
            yield Finding(use.line, *found)
    has_workers = any(use.name.startswith("baselines.") and use.name.endswith("SubprocVecEnv") for use in uses.names)
    for line, name in uses.attributes:
        if name == "remotes" and has_workers:
            yield Finding(line, Need.EDIT, old_names.not_provided("channel to each worker", old_names.OWN_COMMANDS))
        if name == "shape[].value" and "tensorflow" in project.packages:
            yield Finding(line, Need.SWITCH, "Only in TensorFlow 1 does an axis of a shape have a value.")


def _of_a_name(use: Use, project: Project, learns: bool) -> tuple[Need, str] | None:
    package, last = use.name.partition(".")[0], use.name.rpartition(".")[2]
    if package in ("baselines", "tensorflow") and last in _SAVERS and learns and use.keywords is not None:
        return Need.EDIT, f"{last} does not reach the model of learn. {old_names.OWN_VARIABLES}"
    if package == "baselines":
        return _of_ours(use, project)
    if package == "tensorflow":
        return _of_tensorflow(use.name)
    if package in project.own_modules:
        return None
    if package in _DECAYED:
        missing = _first_missing(importlib.import_module(package), ".".join(use.name.split(".")[:2]))
        return (Need.EDIT, f"{missing.name} no longer exists. {_DECAYED[package]}") if missing else None
    if use.is_import and package == "gym" and importlib.util.find_spec("gym"):
        missing = _first_missing(importlib.import_module("gym"), use.name)
        return (
            (Need.EDIT, f"The installed gym has no {missing.name}. Drop it, or try another gym.") if missing else None
        )
    if use.is_import and package not in sys.modules and not importlib.util.find_spec(package):
        return (
            Need.INSTALL,
            f"{package} is not installed. {_REQUIREMENTS.get(package, 'Install it, if this file runs.')}",
        )
    return None


def _of_ours(use: Use, project: Project) -> tuple[Need, str] | None:
    last = use.name.rpartition(".")[2]
    for name, advice in (old_names.LEFT_OUT_MODULES | old_names.LEFT_OUT_NAMES).items():
        if f"{use.name}.".startswith(f"{name}."):
            return Need.EDIT, old_names.not_provided(name, advice)
    if missing := _first_missing(importlib.import_module("baselines"), use.name):
        hint = suggestion(missing.name.rpartition(".")[2], dir(missing.owner))
        return Need.EDIT, f"{missing.name} is not provided.{hint or ' Keep a copy of it in the project, or drop it.'}"
    if last in ("Model", "Runner") and "nsteps" in (use.keywords or ()):
        return Need.EDIT, old_names.not_provided(f"constructor of {last}", old_names.OWN_CONSTRUCTORS)
    if use.is_import and use.name.startswith(_GRAPH_MODULES):
        return Need.SWITCH, f"{use.name} works on TensorFlow 1's default graph."
    if use.is_import and last in _MAKERS and "gym" in project.packages and not project.seeds:
        return Need.SWITCH, f"{last} gives gym's four values only under the switch, or after a call of env.seed()."
    return None


def _of_tensorflow(name: str) -> tuple[Need, str] | None:
    if name.split(".")[1:2] in (["keras"], ["compat"], ["python"], ["core"]):
        return None
    if name.startswith("tensorflow.contrib"):  # whose names are fetched from other packages, by the switch
        shown = ".".join(name.split(".")[:3])
    elif missing := _first_missing(tf.compat.v2, name):
        shown = missing.name
    else:
        return None
    version_1 = importlib.import_module("baselines.tf1._tensorflow")
    try:
        missing = _first_missing(version_1, name, passing=ImportError)
    except ImportError as error:
        return Need.INSTALL if "pip install" in str(error) else Need.EDIT, str(error)
    if missing:
        return Need.EDIT, f"{missing.name} is gone from TensorFlow, even under the switch."
    return Need.SWITCH, f"{shown.replace('tensorflow', 'tf', 1)} is TensorFlow 1's."


class _Missing(NamedTuple):
    name: str
    owner: object


def _first_missing(root: object, name: str, passing: type[Exception] | tuple[()] = ()) -> _Missing | None:
    """Follow a dotted name from its package, for as long as it leads through modules."""
    path, *parts = name.split(".")
    for part in parts:
        if part.startswith("__") or not (inspect.ismodule(root) or path == "tensorflow.contrib"):
            break
        path = f"{path}.{part}"
        try:
            with warnings.catch_warnings(action="ignore"):
                root = _member(root, part)
        except passing:
            raise
        except (AttributeError, ImportError):
            return _Missing(path, root)
    return None


def _member(module: object, name: str) -> object:
    own_name = getattr(module, "__name__", "")
    if own_name.startswith(("baselines.", "gym")) and hasattr(module, "__path__") and not hasattr(module, name):
        return importlib.import_module(f"{own_name}.{name}")
    return getattr(module, name)
