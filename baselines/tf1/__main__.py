"""Run a project whose own code is TensorFlow 1, or list what it needs.

usage: python -m baselines.tf1 SCRIPT [ARGS ...]
       python -m baselines.tf1 -m MODULE [ARGS ...]
       python -m baselines.tf1 --scan FOLDER

In this TF1 mode, your own modules get TensorFlow 1 when they import tensorflow. So do the
installed packages that BASELINES_TF1_PACKAGES lists, with commas between. --scan reads the project
and runs none of it.
"""

import importlib.util
import os
import runpy
import sys
import warnings
from pathlib import Path
from typing import NoReturn

from baselines.tf1 import PACKAGES


def _refuse(message: object) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


def _run_module(name: str) -> None:
    package = name.partition(".")[0]
    if not (package.isidentifier() and importlib.util.find_spec(package)):
        _refuse(f"There is no module {name!r}. Install it, or run from its folder.")
    if package != "baselines":
        os.environ[PACKAGES] = ",".join(filter(None, [os.environ.get(PACKAGES), package]))
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _run_script(name: str) -> None:
    if not Path(name).is_file():
        _refuse(f"There is no script {name!r}. --help shows the forms of this command.")
    # The script's folder goes where Python would have put it.
    sys.path[: 0 if sys.flags.safe_path else 1] = [str(Path(name).resolve().parent)]
    runpy.run_path(str(Path(name).absolute()), run_name="__main__")


def _scan(folder: str) -> NoReturn:
    if not sys.flags.safe_path:  # or the project's files could be imported in place of a library's
        del sys.path[0]
    from baselines.common.errors import UsageError
    from baselines.tf1._scan import scan

    warnings.simplefilter("ignore")  # of escapes in the project's strings, and of deprecated names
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
