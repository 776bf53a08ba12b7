"""Who reads this process's output: a person at a terminal or in a notebook, or a file or program."""

import contextlib
import os
import stat
import sys

import psutil

from baselines.common._system.launcher import launcher_size

_LAUNCHERS = ("mpirun", "mpiexec", "orterun", "prterun")


def in_notebook() -> bool:
    """Whether this is a Jupyter kernel."""
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def watched_columns() -> int | None:
    """The width of the terminal or notebook that shows stdout, or None if that goes elsewhere."""
    if in_notebook():
        return 110
    with contextlib.suppress(OSError, ValueError, AttributeError, psutil.Error):
        descriptor = sys.stdout.fileno()
        if launcher_size() is None:
            return _columns(descriptor)
        # A launcher hands its ranks a pipe or a terminal of its own, whatever it writes to itself.
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            launchers = [each for each in psutil.Process().parents() if each.name().startswith(_LAUNCHERS)]
            if launchers and (target := os.readlink(f"/proc/{launchers[-1].pid}/fd/1")).startswith("/dev/"):  # noqa: PTH115
                with os.fdopen(os.open(target, os.O_WRONLY | os.O_NOCTTY), "wb") as terminal:
                    return _columns(terminal.fileno())
    return None


def _columns(descriptor: int) -> int | None:
    return (os.get_terminal_size(descriptor).columns or 80) if os.isatty(descriptor) else None
