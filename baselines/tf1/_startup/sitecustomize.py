"""Python runs this as it starts, in each child of a process that runs under baselines.tf1."""

import contextlib
import importlib
import sys
from pathlib import Path

if __name__ == "sitecustomize":
    sys.path[:] = [folder for folder in sys.path if folder != str(Path(__file__).parent)]
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)  # the installation's own, which this one hid
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = this
    with contextlib.suppress(ModuleNotFoundError):  # the child may be a Python without us
        importlib.import_module("baselines.tf1")
