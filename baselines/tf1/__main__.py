"""Run a project whose own code is TensorFlow 1, or list what it needs.

usage: python -m baselines.tf1 SCRIPT [ARGS ...]
       python -m baselines.tf1 -m MODULE [ARGS ...]
       python -m baselines.tf1 --scan FOLDER

Your own modules get TensorFlow 1 when they import tensorflow. So do the installed packages that the variable
BASELINES_TF1_PACKAGES lists, with commas between. --scan reads the project and runs none of it.
"""

import ast
import collections
import enum
import importlib
import importlib.util
import inspect
import os
import re
import runpy
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from baselines.common import _old_names as old_names
from baselines.common._files import expanded_path
from baselines.common._old_names import ADVICE
from baselines.common.errors import UsageError, suggestion
from baselines.common.graph.tensorflow import tf
from baselines.tf1._switch import PACKAGES

__all__: list[str] = []

_CATCHES_A_MISSING_MODULE = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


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


_MOST_BYTES = 4 << 20
_ASYNC_AS_A_NAME = re.compile(rb"\basync\b(?!\s+(def|for|with)\b)")
_VERDICTS = {
    Need.EDIT: "It needs edits, at the lines marked edit.",
    Need.INSTALL: "It needs packages, at the lines marked install.",
    Need.SWITCH: f"It needs the switch. {ADVICE}",
}


def scan(name: str) -> int:
    """Print the findings. The exit code is 1 if an edit or a package is needed, and otherwise 0."""
    root = expanded_path(name, "scan")
    paths = list(_python_files(root))
    if not paths:
        raise UsageError(f"There are no Python files in {name!r}. Give --scan a project's folder.")
    read = {path: _read(path) for path in paths}
    own_modules = {part for path in paths for part in (path.stem, *path.relative_to(root).parts[:-1])}
    project = Project(own_modules | {root.resolve().name}, [uses for uses, _ in read.values()])
    needs = set()
    for path, (uses, faults) in read.items():
        lines = collections.defaultdict(list)
        for finding in sorted({*faults, *findings(uses, project)}):
            lines[finding.need, finding.text].append(finding.line)
        for (need, text), (first, *others) in lines.items():
            more = f" (also line{'s' * (len(others) > 1)} {', '.join(map(str, others))})" if others else ""
            print(f"{path}:{first}: {need}: {text}{more}")
            needs.add(need)
    if (root / "baselines" / "__init__.py").exists():
        print(f"{root / 'baselines'} would hide this library from the scripts beside it. Remove or rename it.")
    verdicts = [verdict for need, verdict in _VERDICTS.items() if need in needs]
    verdicts += [] if Need.SWITCH in needs else ["It does not need the switch."]
    print(f"Read {len(paths)} file{'s' * (len(paths) > 1)}.", *verdicts)
    return int(bool(needs - {Need.SWITCH}))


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
            tree = _parsed(source)
        except SyntaxError as error:
            tree = _parsed(_ASYNC_AS_A_NAME.sub(b"async_", source))
            faults.append(Finding(error.lineno or 1, Need.EDIT, "async is a keyword now. Rename it throughout."))
        return Uses(tree), faults
    except (SyntaxError, ValueError, OSError, RecursionError, MemoryError) as error:
        version = ".".join(map(str, sys.version_info[:2]))
        text = f"Python {version} cannot read this file, so it was not scanned: {getattr(error, 'msg', error)}."
        return Uses(ast.parse("")), [Finding(getattr(error, "lineno", None) or 1, Need.EDIT, text)]


def _parsed(source: bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # of escapes in strings, which stop nothing
        return ast.parse(source)


def _refuse(message: object) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


def _run_module(name: str) -> None:
    package = name.partition(".")[0]
    if not (package.isidentifier() and importlib.util.find_spec(package)):
        _refuse(f"There is no module {name!r}. Install it, or run from the folder that holds it.")
    if package != "baselines":
        os.environ[PACKAGES] = ",".join(filter(None, [os.environ.get(PACKAGES), package]))
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _run_script(name: str) -> None:
    if not Path(name).is_file():
        _refuse(f"There is no script {name!r}. --help shows the forms of this command.")
    sys.path[: 0 if sys.flags.safe_path else 1] = [str(Path(name).resolve().parent)]  # as Python would have it
    runpy.run_path(str(Path(name).absolute()), run_name="__main__")


def _scan(folder: str) -> NoReturn:
    if not sys.flags.safe_path:  # or a file in the working folder could be imported in place of a library's module
        del sys.path[0]
    from baselines.common.errors import UsageError
    from baselines.tf1.__main__ import scan

    try:
        sys.exit(scan(folder))
    except UsageError as error:
        _refuse(error)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["-h" | "--help"]:
            print(__doc__, end="")
        case ["--scan", folder]:
            _scan(folder)
        case [flag] if flag.startswith("--scan="):
            _scan(flag.partition("=")[2])
        case ["-m", module, *_]:
            del sys.argv[:2]
            _run_module(module)
        case [script, *_] if not script.startswith("-"):
            del sys.argv[0]
            _run_script(script)
        case _:
            _refuse("Give SCRIPT, -m MODULE or --scan FOLDER. --help explains them.")
