"""Environments that step in parallel, in worker processes."""

import contextlib
import math
import mmap
import multiprocessing
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import IO, Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from baselines.common import _guardians as guardians
from baselines.common._machine import clear_mpi_env_vars
from baselines.common._random_streams import seed_global_streams
from baselines.common._signals import leave_signals_to_the_parent
from baselines.common._validation import EnvironmentOutputError, Info, StepResult, copied
from baselines.common.errors import RunError, UsageError
from baselines.common.math_util import Tree
from baselines.common.vec_env.dummy_vec_env import DummyVecEnv, Factory, SpacesReport, common_spaces
from baselines.common.vec_env.vec_env import (
    AlreadySteppingError,
    CloudpickleWrapper,
    MissingAttributeError,
    NotSteppingError,
    VecEnv,
    Visitor,
    map_leaves,
    put_in_batch,
    split_actions,
)

__all__ = ["CloudpickleWrapper", "SubprocVecEnv", "VecEnv"]

_ALIGNMENT = 64  # bytes: a cache line, and enough for any dtype
_CLOSE_SECONDS = 5.0
_LIVENESS_MILLISECONDS = 500
# multiprocessing's spawn runs the main script again, which needs a __main__ guard and repeats its
# imports of TensorFlow and MPI. A plain interpreter does neither.
_BOOTSTRAP = """\
import sys
sys.path[:], sys.argv[:] = {path!r}, {argv!r}
from baselines.common.vec_env.subproc_vec_env import serve
serve(*{arguments!r})
"""


def _shared_batch(descriptor: int, space: gymnasium.Space, count: int) -> Tree:
    """The observations of all environments, in a nameless file that goes with its last user."""
    size = 0

    def append(leaf: Any) -> np.ndarray:
        nonlocal size
        offset = size
        size += (count * math.prod(leaf.shape) * leaf.dtype.itemsize // _ALIGNMENT + 1) * _ALIGNMENT
        if os.fstat(descriptor).st_size < size:
            os.ftruncate(descriptor, size)
        return np.ndarray((count, *leaf.shape), leaf.dtype, mmap.mmap(descriptor, size), offset)

    return map_leaves(append, space)


def _export_registry() -> list[bytes]:
    """Pickle Gymnasium's ids, since a worker would lack those that the main script registered."""
    specs = []
    for spec in gymnasium.registry.values():
        # If an id that cannot be pickled is the one in use, the worker reports it as unknown.
        with contextlib.suppress(Exception):
            if callable(spec.entry_point):
                # Unpickling a class imports its module, so that waits until the id is used.
                spec = replace(spec, entry_point=partial(_call_pickled, cloudpickle.dumps(spec.entry_point)))
            specs.append(cloudpickle.dumps(replace(spec, vector_entry_point=None)))
    return specs


def _call_pickled(function: bytes, /, **arguments: object) -> gymnasium.Env:
    return pickle.loads(function)(**arguments)


def _import_registry(specs: list[bytes]) -> None:
    # A package that registers its ids again when the worker imports it is doing nothing wrong.
    warnings.filterwarnings("ignore", message=".*Overriding environment")
    for pickled in specs:
        with contextlib.suppress(Exception):
            spec = pickle.loads(pickled)
            gymnasium.registry[spec.id] = spec


class _Worker:
    """The worker's side. A message (name, arguments) calls that method, and gets its result."""

    def __init__(self, memory: int, inherited: Sequence[Factory], resources: contextlib.ExitStack) -> None:
        self._memory, self._inherited, self._resources = memory, inherited, resources

    def build(self, rows: slice, factories: bytes | None, registry: list[bytes]) -> list[SpacesReport]:
        _import_registry(registry)
        venv = DummyVecEnv(self._inherited if factories is None else pickle.loads(factories))
        self._venv, self._rows = self._resources.enter_context(venv), rows
        # A spec's arguments may hold objects that cannot leave this process.
        spec = replace(venv.spec, kwargs={}, additional_wrappers=()) if isinstance(venv.spec, EnvSpec) else None
        return [SpacesReport.of(env)._replace(spec=spec) for env in venv.envs]

    def attach(self, space: gymnasium.Space, count: int) -> None:
        self._share = partial(put_in_batch, _shared_batch(self._memory, space, count), self._rows)

    def reset(self, seed: int | None) -> list[Info]:
        if seed is not None:
            seed_global_streams(seed + self._rows.start)
            self._venv.seed(seed + self._rows.start)
        self._share(self._venv.reset())
        return self._venv.reset_infos

    def step(self, actions: Tree) -> list[tuple[float, bool, Info, Info | None]]:
        observations, rewards, dones, infos = self._venv.step(actions)
        self._share(observations)
        results = zip(rewards.tolist(), dones.tolist(), infos, self._venv.reset_infos, strict=True)
        return [(reward, done, info, reset_info if done else None) for reward, done, info, reset_info in results]

    def visit(self, visitor: Visitor, index: int) -> list[object]:
        return [visitor(self._venv.envs[index - self._rows.start])]

    def render(self) -> list[np.ndarray | None]:
        return self._venv.get_images()


def serve(channel: int, memory: int, inherited: Sequence[Factory] = ()) -> None:
    """Answer the parent until it hangs up. Only a forked worker inherits its factories."""
    # The trainer decides how to stop, and needs its environments until then. A session of its own
    # also spares the worker the signals that terminals and launchers send to a process group.
    leave_signals_to_the_parent()
    with contextlib.suppress(PermissionError):  # it leads one already
        os.setsid()
    for descriptor in (channel, memory):
        os.set_inheritable(descriptor, False)
    with Connection(channel) as remote, contextlib.ExitStack() as resources, contextlib.suppress(EOFError, OSError):
        worker = _Worker(memory, inherited, resources)
        while True:
            remote.send_bytes(_answer(worker, remote.recv_bytes()))


def _answer(worker: _Worker, message: bytes) -> bytes:
    """A result, one of the library's errors, or any other error as text, which always pickles."""
    try:
        name, arguments = pickle.loads(message)
        return cloudpickle.dumps(getattr(worker, name)(*arguments))
    except (EnvironmentOutputError, MissingAttributeError) as error:
        return pickle.dumps(error)
    except UsageError as error:
        return pickle.dumps(UsageError(str(error)))
    except Exception:
        return pickle.dumps(traceback.format_exc().rstrip())


class _WorkerProcess:
    """The parent's handle on the worker that steps the environments in `rows`."""

    def __init__(self, index: int, rows: range, memory: int, inherited: Sequence[Factory] | None) -> None:
        """Fork a worker that inherits the given factories, or else start a fresh interpreter."""
        self.rows = slice(rows.start, rows.stop)
        held = f"environment {rows[0]}" if len(rows) == 1 else f"environments {rows[0]} to {rows[-1]}"
        self._name = f"Environment worker {index} ({held})"
        self.remote, far_end = multiprocessing.Pipe()
        self._process: Any
        with far_end, clear_mpi_env_vars():
            arguments = (far_end.fileno(), memory)
            if inherited is None:
                code = _BOOTSTRAP.format(path=list(map(str, sys.path)), argv=list(sys.argv), arguments=arguments)
                command = [sys.executable, "-c", code]
                self._process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, pass_fds=arguments, start_new_session=True
                )
            else:
                self._process = multiprocessing.get_context("fork").Process(
                    target=_serve_forked, args=(self.remote, *arguments, inherited), daemon=True
                )
                self._process.start()
        self.pid: int = self._process.pid  # which is also that of its process group
        self._poller = select.poll()
        self._poller.register(self.remote, select.POLLIN)

    def send(self, name: str, *arguments: object) -> None:
        """Have the worker call a method of its `_Worker`."""
        # Plain pickle is twice as fast on an array of actions, but cannot send a script's own classes.
        is_plain = name == "step" and type(arguments[0]) is np.ndarray and not arguments[0].dtype.hasobject
        message = (pickle.dumps if is_plain else cloudpickle.dumps)((name, arguments))
        with contextlib.suppress(OSError):  # receive() explains a dead worker
            self.remote.send_bytes(message)

    def receive(self) -> list[Any] | None:
        """Wait for the next reply. Raises the worker's error, or one that says how it died."""
        try:
            # A process that the environment forked may keep the channel open if the worker dies.
            while not self._poller.poll(_LIVENESS_MILLISECONDS):
                if self._exit_code(0) is not None:
                    raise EOFError
            reply = self.remote.recv()
        except (EOFError, OSError):
            code = self._exit_code(_CLOSE_SECONDS)
            fate = "stopped answering" if code is None else f"died with exit code {code}"
            cause = f" ({signal.strsignal(-code)})" if code and code < 0 else ""
            raise RunError(f"{self._name} {fate}{cause}.") from None
        if isinstance(reply, str):
            raise RunError(f"{self._name} failed:\n{reply}")
        if isinstance(reply, EnvironmentOutputError) and reply.index is not None:
            reply.index += self.rows.start
        if isinstance(reply, Exception):
            raise reply
        return reply

    def hang_up(self) -> None:
        # Closing is not enough, since forked processes hold copies of this end.
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(self.remote.fileno())) as channel:
            channel.shutdown(socket.SHUT_RDWR)
        self.remote.close()

    def reap(self, deadline: float) -> None:
        """Wait for the worker to exit, and kill it at `deadline`."""
        if self._exit_code(max(0.0, deadline - time.monotonic())) != 0:  # stuck, or crashed
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)  # with any simulator that it has started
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


def _stop_workers(workers: list[_WorkerProcess], helpers: list[subprocess.Popen[bytes]], owner: int) -> None:
    """Let the workers close their environments, kill those that hang, and end the `helpers`."""
    if os.getpid() != owner:  # a forked copy of the VecEnv is being collected
        return
    for worker in workers:
        worker.hang_up()
    deadline = time.monotonic() + _CLOSE_SECONDS
    for worker in workers:
        worker.reap(deadline)
    for helper in helpers:
        helper.kill()
        helper.wait()


def _serve_forked(parent_end: Connection, channel: int, memory: int, factories: Sequence[Factory]) -> None:
    parent_end.close()
    serve(os.dup(channel), memory, factories)


class SubprocVecEnv(VecEnv):
    """Gives the same results as DummyVecEnv, with `in_series` environments in each worker.

    With context "spawn" (or "forkserver", which means the same here) a worker is a fresh
    interpreter that gets the factories and Gymnasium's ids, and never runs the main script. "fork"
    starts sooner and pickles no factory, but is unsafe once TensorFlow or MPI has started.
    `spaces` is accepted and not needed. A worker's failure closes the whole VecEnv.
    """

    def __init__(
        self, env_fns: Iterable[Factory], spaces: object = None, context: str = "spawn", in_series: int = 1
    ) -> None:
        if context not in ("spawn", "forkserver", "fork"):
            raise UsageError(f"context is spawn, forkserver or fork, not {context!r}.")
        self.in_series = in_series
        self.waiting = False
        self._workers: list[_WorkerProcess] = []
        self._helpers: list[subprocess.Popen[bytes]] = []
        self._stop = weakref.finalize(self, _stop_workers, self._workers, self._helpers, os.getpid())
        try:
            with _nameless_file() as memory:
                self._start(list(env_fns), memory.fileno(), fork=context == "fork")
        except BaseException:
            self.close()
            raise
        self.remotes = [None] * len(self._workers)  # old programs count the workers by it

    def _start(self, factories: list[Factory], memory: int, fork: bool) -> None:
        count = len(factories)
        for index, start in enumerate(range(0, count, self.in_series)):
            rows = range(start, min(start + self.in_series, count))
            self._workers.append(_WorkerProcess(index, rows, memory, factories[start : rows.stop] if fork else None))
        # A stuck worker never sees its channel close, so another process ends it if this one dies.
        self._helpers.append(guardians.start("outlive_parent", *(worker.pid for worker in self._workers)))
        registry = [] if fork else _export_registry()
        for worker in self._workers:
            pickled = None if fork else cloudpickle.dumps(factories[worker.rows])
            worker.send("build", worker.rows, pickled, registry)
        space, action_space, self.reports_episodes, self.spec = common_spaces(self._gather())
        super().__init__(count, space, action_space)
        self._shared = _shared_batch(memory, space, count)
        self._ask("attach", space, count)

    def reset(self) -> Tree:
        if self.waiting:
            self.step_wait()
        self.reset_infos[:] = self._ask("reset", self._take_seed())
        return copied(self._shared)

    def step_async(self, actions: Tree) -> None:
        self._check_ready()
        actions = split_actions(self.action_space, actions, self.num_envs)
        self.waiting = True
        for worker in self._workers:
            worker.send("step", actions[worker.rows])

    def step_wait(self) -> StepResult:
        if not self.waiting:
            raise NotSteppingError
        self.waiting = False
        rewards, dones, infos, reset_infos = zip(*self._gather(), strict=True)
        for index, reset_info in enumerate(reset_infos):
            if reset_info is not None:
                self.reset_infos[index] = reset_info
        return copied(self._shared), np.array(rewards), np.array(dones), list(infos)

    def get_images(self) -> list[np.ndarray | None]:
        return self._ask("render")

    def close_extras(self) -> None:
        self.waiting = False
        self._stop()
        vars(self).pop("_shared", None)  # each mapping holds a descriptor

    def _visit(self, visitor: Visitor, index: int) -> Any:
        self._check_ready()
        worker = self._workers[index // self.in_series]
        worker.send("visit", visitor, index)
        try:
            return (worker.receive() or [None])[0]
        except BaseException as error:
            if not isinstance(error, UsageError | RunError):  # the reply is still unread
                self.close()
            raise

    def _check_ready(self) -> None:
        if self.closed:
            raise RunError("This SubprocVecEnv was closed, by close() or by a worker's failure.")
        if self.waiting:
            raise AlreadySteppingError

    def _ask(self, name: str, *arguments: object) -> list[Any]:
        self._check_ready()
        for worker in self._workers:
            worker.send(name, *arguments)
        return self._gather()

    def _gather(self) -> list[Any]:
        """Join the workers' replies, which have one entry for each environment."""
        try:
            return [entry for worker in self._workers for entry in worker.receive() or ()]
        except BaseException:
            # Unread replies would be taken for the answers to later commands.
            self.close()
            raise


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("baselines-observations"), "r+b")
    return tempfile.TemporaryFile()


class ShmemVecEnv(SubprocVecEnv):
    """Another name for SubprocVecEnv, which shares memory already."""
