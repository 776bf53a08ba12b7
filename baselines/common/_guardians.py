"""Small programs that end a process where no Python of ours can: it is stuck in C, or its parent was killed.

Each runs in a bare interpreter, so this file imports only the standard library.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time

SECONDS_TO_ANSWER = 5.0
ANSWER = b"\0"  # which is no signal's number
_POLL_SECONDS = 0.25
_SECONDS_TO_CLOSE = 2.0


def start(program: str, *numbers: int, stdin: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
    """Run one of the functions below, with this process as its `parent`."""
    command = [sys.executable, "-I", "-S", __file__, program, *map(str, (os.getpid(), *numbers))]
    errors = subprocess.DEVNULL if stdin == subprocess.DEVNULL else None  # or it would hold a dead parent's pipe open
    return subprocess.Popen(command, stdin=stdin, stdout=subprocess.DEVNULL, stderr=errors, start_new_session=True)


def relay_signals(parent: int, *watched: int) -> None:
    """Echo the numbers that the parent's signal handler writes, and kill it if Python never takes up a repeated one."""
    count, deadline = 0, None
    while os.getppid() == parent:
        if select.select([0], [], [], _POLL_SECONDS)[0]:
            if not (byte := os.read(0, 1)):
                return
            if byte == ANSWER:
                deadline = None
            elif byte[0] in watched:
                os.write(0, byte)
                count += 1
                if count > 1 and deadline is None:
                    deadline = time.monotonic() + SECONDS_TO_ANSWER
        elif deadline is not None and time.monotonic() > deadline:
            with contextlib.suppress(OSError):  # the terminal may be gone
                os.write(2, b"A repeated signal found the process stuck outside Python, so it is killed.\n")
            os.kill(parent, signal.SIGKILL)
            return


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
    with contextlib.suppress(ConnectionError, ProcessLookupError):
        globals()[sys.argv[1]](*map(int, sys.argv[2:]))
