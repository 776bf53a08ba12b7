"""Listing what a project for OpenAI Baselines needs, without running any of it."""

import ast
import collections
import importlib
import importlib.util
import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from baselines.common import _old_names as old_names
from baselines.common._files import expanded_path
from baselines.common.errors import UsageError, suggestion
from baselines.common.graph.tensorflow import tf

_CATCHES_A_MISSING_MODULE = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_MOST_BYTES = 4 << 20
_ASYNC_AS_A_NAME = re.compile(rb"\basync\b(?!\s+(def|for|with)\b)")
# Packages that have dropped names which old projects use, and what to write now.
_REMOVED_NAMES = {
    "numpy": "Use the plain Python type, or see NumPy 2's migration guide.",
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
_LEFT_OUT_MODULES = {
    "baselines.deepq.build_graph": old_names.OWN_DQN,
    "baselines.deepq.utils": old_names.OWN_DQN,
    "baselines.deepq.experiments": "Use python -m baselines.run --alg=deepq.",
    **{
        f"baselines.gail.{name}": "Use gail.fit or bc.fit, with demonstrations=FILE."
        for name in ("trpo_mpi", "behavior_clone", "dataset", "mlp_policy")
    },
    "baselines.ppo2.microbatched_model": "Raise nminibatches, or split the batch over ranks.",
    "baselines.common.vec_env.util": "VecEnvs batch Dict and Tuple observations themselves.",
    "baselines.common.mpi_fork": "Start the script with mpirun.",
    "baselines.common.mpi_running_mean_std": "Use normalize_observations=True, or RunningMeanStd with mpi_moments.",
}
_EDIT, _INSTALL, _TF1 = "edit", "install", "tf1"  # what a line can need
_VERDICTS = {
    _EDIT: "It needs edits, at the lines marked edit.",
    _INSTALL: "It needs packages, at the lines marked install.",
    _TF1: "It needs TF1 mode. Run the script as: python -m baselines.tf1 SCRIPT ARGS",
}


class Use(NamedTuple):
    """A name such as `tensorflow.layers.dense`, however the file spells it."""

    line: int
    name: str
    is_import: bool = False
    is_optional: bool = False  # an import whose failure the file catches
    keywords: tuple[str | None, ...] | None = None  # of the call, if it is called


class Uses(ast.NodeVisitor):
    """Imports count for the whole file, wherever they stand."""

    def __init__(self, tree: ast.Module) -> None:
        self.names: list[Use] = []
        self.attributes: list[tuple[int, str]] = []  # read from any object
        self._aliases: dict[str, str] = {}
        optional = {
            node
            for block in ast.walk(tree)
            if isinstance(block, ast.Try) and any(map(_catches_a_missing_module, block.handlers))
            for statement in block.body
            for node in ast.walk(statement)
        }
        for node in ast.walk(tree):
            if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
                self._add_import(node, node in optional)
        self.visit(tree)

    def _add_import(self, node: ast.Import | ast.ImportFrom, is_optional: bool) -> None:
        for alias in node.names:
            name = f"{node.module}.{alias.name}".removesuffix(".*") if isinstance(node, ast.ImportFrom) else alias.name
            self.names.append(Use(alias.lineno, name, True, is_optional))
            if alias.asname or isinstance(node, ast.ImportFrom):
                self._aliases[alias.asname or alias.name] = name
            else:
                self._aliases[name.partition(".")[0]] = name.partition(".")[0]

    def _full_name(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Attribute):
            return (owner := self._full_name(node.value)) and f"{owner}.{node.attr}"
        return self._aliases.get(node.id) if isinstance(node, ast.Name) else None

    def visit_Call(self, node: ast.Call) -> None:
        if name := self._full_name(node.func):
            self.names.append(Use(node.lineno, name, keywords=tuple(keyword.arg for keyword in node.keywords)))
        self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if isinstance(node.ctx, ast.Load) and (name := self._full_name(node)):
            self.names.append(Use(node.lineno, name))
            return
        of_a_shape = isinstance(node.value, ast.Subscript) and "shape" in ast.unparse(node.value.value)
        self.attributes.append((node.lineno, f"shape[].{node.attr}" if of_a_shape else node.attr))
        self.generic_visit(node)


def _catches_a_missing_module(handler: ast.ExceptHandler) -> bool:
    caught = [] if handler.type is None else [node.id for node in ast.walk(handler.type) if isinstance(node, ast.Name)]
    return handler.type is None or not _CATCHES_A_MISSING_MODULE.isdisjoint(caught)


Finding = tuple[int, str, str]  # a line, what it needs, and why


class Project(NamedTuple):
    """What the rules for one file must know of the others."""

    own_modules: set[str]
    packages: set[str]  # that it imports
    calls_seed: bool


def findings(uses: Uses, project: Project) -> Iterator[Finding]:
    """All that one file needs."""
    calls = [use.name for use in uses.names if use.keywords is not None]
    learns = any(name.startswith("baselines.") and name.endswith(".learn") for name in calls)
    for use in uses.names:
        if not use.is_optional and (found := _of_a_name(use, project, learns)):
            yield use.line, *found
    has_workers = any(use.name.startswith("baselines.") and use.name.endswith("SubprocVecEnv") for use in uses.names)
    for line, name in uses.attributes:
        if name == "remotes" and has_workers:
            yield line, _EDIT, "Reach a worker's environment with env_method, get_attr or set_attr."
        if name == "shape[].value" and "tensorflow" in project.packages:
            yield line, _TF1, "Only in TensorFlow 1 does an axis of a shape have a value."


def _of_a_name(use: Use, project: Project, learns: bool) -> tuple[str, str] | None:
    package, last = use.name.partition(".")[0], use.name.rpartition(".")[2]
    if package in ("baselines", "tensorflow") and last in _SAVERS and learns and use.keywords is not None:
        return _EDIT, f"{last} does not reach the model of learn. {old_names.OWN_VARIABLES}"
    if package == "baselines":
        return _of_ours(use, project)
    if package == "tensorflow":
        return _of_tensorflow(use.name)
    if package in project.own_modules:
        return None
    if package in _REMOVED_NAMES:
        missing = _first_missing(".".join(use.name.split(".")[:2]))
        return (_EDIT, f"{missing} no longer exists. {_REMOVED_NAMES[package]}") if missing else None
    if use.is_import and package == "gym" and importlib.util.find_spec("gym"):
        missing = _first_missing(use.name)
        return (_EDIT, f"The installed gym has no {missing}.") if missing else None
    if use.is_import and package not in sys.modules and not importlib.util.find_spec(package):
        return _INSTALL, f"{package} is not installed. {_REQUIREMENTS.get(package, 'Install it.')}"
    return None


def _of_ours(use: Use, project: Project) -> tuple[str, str] | None:
    last = use.name.rpartition(".")[2]
    for name, advice in (_LEFT_OUT_MODULES | old_names.LEFT_OUT_NAMES).items():
        if f"{use.name}.".startswith(f"{name}."):
            return _EDIT, old_names.not_provided(name, advice)
    if missing := _first_missing(use.name):
        owner, _, name = missing.rpartition(".")
        hint = suggestion(name, dir(pkgutil.resolve_name(owner)))
        return _EDIT, f"{missing} is not provided.{hint or ' Copy it into the project.'}"
    if last in ("Model", "Runner") and "nsteps" in (use.keywords or ()):
        return _EDIT, old_names.not_provided(f"constructor of {last}", old_names.OWN_CONSTRUCTORS)
    if use.is_import and use.name.startswith(_GRAPH_MODULES):
        return _TF1, f"{use.name} works on TensorFlow 1's default graph."
    if use.is_import and last in _MAKERS and "gym" in project.packages and not project.calls_seed:
        return _TF1, f"{last} gives gym's four values only in TF1 mode, or after env.seed()."
    return None


def _of_tensorflow(name: str) -> tuple[str, str] | None:
    if name.split(".")[1:2] in (["keras"], ["compat"], ["python"], ["core"]):
        return None
    if name.startswith("tensorflow.contrib"):  # whose names come from other packages
        shown = ".".join(name.split(".")[:3])
    elif missing := _first_missing(name, tf.compat.v2):
        shown = missing
    else:
        return None
    version_1 = importlib.import_module("baselines.tf1._tensorflow")
    try:
        missing = _first_missing(name, version_1, passing=ImportError)
    except ImportError as error:
        return _INSTALL if "pip install" in str(error) else _EDIT, str(error)
    if missing:
        return _EDIT, f"{missing} is gone from TensorFlow, even in TF1 mode."
    return _TF1, f"{shown.replace('tensorflow', 'tf', 1)} is TensorFlow 1's."


def _first_missing(name: str, root: object = None, passing: type[Exception] | tuple[()] = ()) -> str | None:
    """The first part of a dotted name that does not exist, for as long as it leads through modules."""
    path, *parts = name.split(".")
    root = root or importlib.import_module(path)
    for part in parts:
        if part.startswith("__") or not (inspect.ismodule(root) or path == "tensorflow.contrib"):
            break
        path = f"{path}.{part}"
        try:
            root = _member(root, part)
        except passing:
            raise
        except (AttributeError, ImportError):
            return path
    return None


def _member(module: object, name: str) -> object:
    own_name = getattr(module, "__name__", "")
    if own_name.startswith(("baselines.", "gym")) and hasattr(module, "__path__") and not hasattr(module, name):
        return importlib.import_module(f"{own_name}.{name}")
    return getattr(module, name)


def scan(name: str) -> int:
    """Print the findings. The exit code is 1 if an edit or a package is needed, and otherwise 0."""
    root = expanded_path(name, "scan")
    paths = list(_python_files(root))
    if not paths:
        raise UsageError(f"There are no Python files in {name!r}.")
    read = {path: _read(path) for path in paths}
    own_modules = {part for path in paths for part in (path.stem, *path.relative_to(root).parts[:-1])}
    packages = {use.name.partition(".")[0] for uses, _ in read.values() for use in uses.names}
    calls_seed = any(name == "seed" for uses, _ in read.values() for _, name in uses.attributes)
    project = Project(own_modules | {root.resolve().name}, packages, calls_seed)
    needs = set()
    for path, (uses, faults) in read.items():
        lines = collections.defaultdict(list)
        for line, need, text in sorted({*faults, *findings(uses, project)}):
            lines[need, text].append(line)
        for (need, text), (first, *others) in lines.items():
            more = f" (also line{'s' * (len(others) > 1)} {', '.join(map(str, others))})" if others else ""
            print(f"{path}:{first}: {need}: {text}{more}")
            needs.add(need)
    if (root / "baselines" / "__init__.py").exists():
        print(f"{root / 'baselines'} would hide this library. Remove or rename it.")
    verdicts = [verdict for need, verdict in _VERDICTS.items() if need in needs]
    verdicts += [] if _TF1 in needs else ["It does not need TF1 mode."]
    print(f"Read {len(paths)} file{'s' * (len(paths) > 1)}.", *verdicts)
    return int(bool(needs - {_TF1}))


def _python_files(root: Path) -> Iterator[Path]:
    """Leaves out hidden folders and the environments of venv and conda."""
    if root.is_file():
        yield root
    for parent, folders, files in os.walk(root):
        if parent != str(root) and ("pyvenv.cfg" in files or "conda-meta" in folders):
            folders.clear()
            continue
        folders[:] = sorted(folder for folder in folders if not folder.startswith("."))
        yield from (path for file in sorted(files) if (path := Path(parent, file)).suffix == ".py" and path.is_file())


def _read(path: Path) -> tuple[Uses, list[Finding]]:
    faults = []
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it has more than {_MOST_BYTES:,} bytes")
        source = path.read_bytes()
        try:
            tree = ast.parse(source)
        except SyntaxError as error:
            tree = ast.parse(_ASYNC_AS_A_NAME.sub(b"async_", source))
            faults.append((error.lineno or 1, _EDIT, "async is a keyword now. Rename it throughout."))
        return Uses(tree), faults
    except (SyntaxError, ValueError, OSError, RecursionError, MemoryError) as error:
        text = f"This file cannot be parsed, and was not scanned: {getattr(error, 'msg', error)}."
        return Uses(ast.parse("")), [(getattr(error, "lineno", None) or 1, _EDIT, text)]
