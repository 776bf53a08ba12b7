"""Run a project whose own code is TensorFlow 1, or list what it needs.

usage: python -m baselines.tf1 SCRIPT [ARGS ...]
       python -m baselines.tf1 -m MODULE [ARGS ...]
       python -m baselines.tf1 --scan FOLDER

Your own modules get TensorFlow 1 when they import tensorflow. So do the installed packages that the variable
BASELINES_TF1_PACKAGES lists, with commas between. --scan reads the project and runs none of it.
"""

import importlib.util
import os
import runpy
import sys
from pathlib import Path

from baselines.common.errors import UsageError, exit_code
from baselines.tf1._scan import scan
from baselines.tf1._switch import PACKAGES

__all__: list[str] = []


def _module(name: str) -> str:
    package = name.partition(".")[0]
    if not (package.isidentifier() and importlib.util.find_spec(package)):
        raise UsageError(f"There is no module {name!r}. Install it, or run from the folder that holds it.")
    if package != "baselines":
        os.environ[PACKAGES] = ",".join(filter(None, [os.environ.get(PACKAGES), package]))
    return name


def _script(name: str) -> str:
    if not Path(name).is_file():
        raise UsageError(f"There is no script {name!r}. --help shows the forms of this command.")
    sys.path[: 0 if sys.flags.safe_path else 1] = [str(Path(name).resolve().parent)]  # as Python would have it
    return str(Path(name).absolute())


def _main(words: list[str]) -> None:
    module = script = ""
    try:
        match words:
            case ["-h" | "--help"]:
                return print(__doc__, end="")
            case ["--scan", folder]:
                sys.exit(scan(folder))
            case [flag] if flag.startswith("--scan="):
                sys.exit(scan(flag.partition("=")[2]))
            case ["-m", name, *_]:
                module, sys.argv[:] = _module(name), words[1:]
            case [name, *_] if not name.startswith("-"):
                script, sys.argv[:] = _script(name), words
            case _:
                raise UsageError("Give SCRIPT, -m MODULE or --scan FOLDER. --help explains them.")
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(exit_code(error))
    if module:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(script, run_name="__main__")
    return None


if __name__ == "__main__":
    _main(sys.argv[1:])
