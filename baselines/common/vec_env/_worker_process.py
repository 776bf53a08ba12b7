"""The parent's handle on one worker: starting it, talking to it, and ending it."""

import contextlib
import multiprocessing
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from baselines.common._system.launcher import clear_mpi_env_vars
from baselines.common.errors import RunError, UsageError
from baselines.common.vec_env._group import Factory
from baselines.common.vec_env._worker import Failure, serve

_CLOSE_SECONDS = 5.0
_LIVENESS_MILLISECONDS = 500

# multiprocessing's own spawn runs the main script again, which needs a __main__ guard and repeats its imports of
# TensorFlow and MPI. A plain interpreter does neither.
_BOOTSTRAP = """\
import sys
sys.path[:], sys.argv[:] = {path!r}, {argv!r}
from baselines.common.vec_env._worker import serve
serve(*{arguments!r})
"""


class WorkerProcess:
    def __init__(self, index: int, rows: range, memory: int, inherited: Sequence[Factory] | None) -> None:
        """Fork a worker that inherits the given factories, or else start a fresh interpreter."""
        self.rows = slice(rows.start, rows.stop)
        held = f"environment {rows[0]}" if len(rows) == 1 else f"environments {rows[0]} to {rows[-1]}"
        self._name = f"Environment worker {index} ({held})"
        self.remote, far_end = multiprocessing.Pipe()
        self._process: Any
        with far_end, clear_mpi_env_vars():
            arguments = (far_end.fileno(), memory, os.getpid())
            if inherited is None:
                code = _BOOTSTRAP.format(path=list(map(str, sys.path)), argv=list(sys.argv), arguments=arguments)
                self._process = subprocess.Popen(
                    [sys.executable, "-c", code],
                    stdin=subprocess.DEVNULL,
                    pass_fds=arguments[:2],
                    start_new_session=True,
                )
            else:
                self._process = multiprocessing.get_context("fork").Process(
                    target=_serve_forked, args=(self.remote, *arguments, inherited), daemon=True
                )
                self._process.start()
        self._poller = select.poll()
        self._poller.register(self.remote, select.POLLIN)

    def send(self, name: str, *arguments: Any) -> None:
        message = cloudpickle.dumps((name, arguments))
        with contextlib.suppress(OSError):  # receive() explains a dead worker
            self.remote.send_bytes(message)

    def receive(self) -> Any:
        try:
            # A process that the environment forked may keep the channel open after the worker's death.
            while not self._poller.poll(_LIVENESS_MILLISECONDS):
                if self._exit_code(0) is not None:
                    raise EOFError
            reply = self.remote.recv()
        except (EOFError, OSError):
            raise RunError(f"{self._name} {_describe_exit(self._exit_code(_CLOSE_SECONDS))}.") from None
        if not isinstance(reply, Failure):
            return reply
        raise UsageError(reply.text) if reply.is_usage else RunError(f"{self._name} failed:\n{reply.text}")

    def hang_up(self) -> None:
        # Closing is not enough, since forked processes hold copies of this end.
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(self.remote.fileno())) as channel:
            channel.shutdown(socket.SHUT_RDWR)
        self.remote.close()

    def reap(self, deadline: float) -> None:
        if self._exit_code(max(0.0, deadline - time.monotonic())) is None:
            self._process.kill()
            self._exit_code(None)
        if not isinstance(self._process, subprocess.Popen):
            self._process.close()

    def _exit_code(self, timeout: float | None) -> int | None:
        if isinstance(self._process, subprocess.Popen):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout)
            return self._process.returncode
        self._process.join(timeout)
        return self._process.exitcode


def stop(workers: list[WorkerProcess], owner: int) -> None:
    """Let the workers close their environments, and kill those that take too long."""
    if os.getpid() != owner:  # a forked copy of the VecEnv is being collected
        return
    for worker in workers:
        worker.hang_up()
    deadline = time.monotonic() + _CLOSE_SECONDS
    for worker in workers:
        worker.reap(deadline)


def _serve_forked(parent_end: Connection, channel: int, memory: int, parent: int, factories: Sequence[Factory]) -> None:
    parent_end.close()
    serve(os.dup(channel), memory, parent, factories)


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "stopped answering"
    if code >= 0:
        return f"died with exit code {code}"
    hint = ", which is what happens when memory runs out" if code == -signal.SIGKILL else ""
    return f"died with exit code {code} ({signal.strsignal(-code)}){hint}"
