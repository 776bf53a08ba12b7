"""Small programs that end the children of a process that was killed.

Each runs in a bare interpreter, so this file imports only the standard library.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time

_POLL_SECONDS = 0.25
_SECONDS_TO_CLOSE = 2.0


def start(program: str, *numbers: int) -> subprocess.Popen[bytes]:
    """Run one of the functions below, with this process as its `parent`."""
    command = [sys.executable, "-I", "-S", __file__, program, *map(str, (os.getpid(), *numbers))]
    nowhere = subprocess.DEVNULL  # or it would hold a dead parent's pipes open
    return subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True)


def outlive_parent(parent: int, *workers: int) -> None:
    """Once the parent is dead, give its workers a moment to close, and then kill them with all that they started."""
    _wait_for_death(parent)
    time.sleep(_SECONDS_TO_CLOSE)
    for worker in workers:
        with contextlib.suppress(OSError):
            os.killpg(worker, signal.SIGKILL)


def stop_orphan(parent: int, run: int) -> None:
    """Once the parent is dead, have its run save and end. The second signal is for one that is stuck."""
    _wait_for_death(parent)
    for _ in range(2):
        os.kill(run, signal.SIGTERM)
        time.sleep(_SECONDS_TO_CLOSE)


def _wait_for_death(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):  # a scheduler signals every process
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(ProcessLookupError):
        globals()[sys.argv[1]](*map(int, sys.argv[2:]))
