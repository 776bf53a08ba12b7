"""config.json: what it takes to say how a run was made, and to make it again."""

import importlib.metadata
import platform
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import baselines
from baselines.common._resolution.algorithms import algorithm_name
from baselines.common._resolution.records import settings_record
from baselines.common._system.secrets import masked_command
from baselines.common.math_util import Tree
from baselines.common.protocols import Model

FORMAT_VERSION = 1
_PACKAGES = ("tensorflow", "numpy", "gymnasium", "mpi4py", "mujoco", "ale-py", "envpool", "gym", "pettingzoo", "mpe2")


def run_record(model: Model, undone: list[list[float]], given: Iterable[str]) -> dict[str, Tree]:
    return {
        "version": FORMAT_VERSION,
        "alg": algorithm_name(model),
        "env": model.env_record,
        "settings": settings_record(model.config),
        "given": sorted(given),
        "ranks": model.ranks.size,
        "undone": undone,
        "command": masked_command(sys.orig_argv, vars(model.config)),
        "versions": {"baselines": baselines.__version__, "python": platform.python_version(), **_package_versions()},
        "git": {"baselines": _git_state(Path(baselines.__file__).parent), "working_directory": _git_state(Path.cwd())},
    }


def _package_versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        try:
            versions[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions


def _git_state(folder: Path) -> dict[str, Tree] | None:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()

    try:
        # An installed copy may lie, untracked, inside somebody else's repository.
        git("ls-files", "--error-unmatch", ".")
        return {"commit": git("rev-parse", "HEAD"), "modified": bool(git("status", "--porcelain", "-uno"))}
    except (OSError, subprocess.SubprocessError):
        return None
