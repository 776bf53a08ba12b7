"""Environments that step in parallel, in worker processes."""

import os
import subprocess
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from typing import IO, Any, NoReturn

import cloudpickle
import numpy as np

from baselines.common._system.old_names import OWN_COMMANDS, not_provided
from baselines.common.errors import RunError, UsageError
from baselines.common.math_util import Tree
from baselines.common.vec_env import _batches
from baselines.common.vec_env._attributes import Visitor
from baselines.common.vec_env._group import Factory, checked_factories, common_spaces
from baselines.common.vec_env._workers import SharedStep, WorkerProcess, export_registry, start_guardian, stop_workers
from baselines.common.vec_env.vec_env import (
    AlreadySteppingError,
    CloudpickleWrapper,
    NotSteppingError,
    StepResult,
    VecEnv,
)

__all__ = ["CloudpickleWrapper", "SubprocVecEnv", "VecEnv"]

_CONTEXTS = ("spawn", "forkserver", "fork")


class SubprocVecEnv(VecEnv):
    """Gives the same results as DummyVecEnv, with `in_series` environments in each worker.

    With context "spawn" (or "forkserver", which means the same here) a worker is a fresh interpreter that gets the
    factories and Gymnasium's registered ids, and never runs the main script. "fork" starts sooner and pickles no
    factory, but is unsafe once TensorFlow or MPI has started. `spaces` is accepted and not needed: the workers
    report theirs. A worker's failure in a reset, a step or a rendering closes the whole VecEnv.
    """

    def __init__(
        self, env_fns: Iterable[Factory], spaces: object = None, context: str = "spawn", in_series: int = 1
    ) -> None:
        factories = checked_factories(env_fns)
        if context not in _CONTEXTS:
            raise UsageError(f"context is one of {', '.join(_CONTEXTS)}, not {context!r}.")
        if not isinstance(in_series, int | np.integer) or in_series < 1:
            raise UsageError(f"in_series is the number of environments in a worker, 1 or more, not {in_series!r}.")
        self.in_series = in_series
        self.waiting = False
        self._workers: list[WorkerProcess] = []
        self._helpers: list[subprocess.Popen[bytes]] = []
        self._stop = weakref.finalize(self, stop_workers, self._workers, self._helpers, os.getpid())
        try:
            with _nameless_file() as memory:
                self._start(factories, memory.fileno(), fork=context == "fork")
        except BaseException:
            self.close()
            raise
        self.remotes = [_NoChannel() for _ in self._workers]

    def _start(self, factories: list[Factory], memory: int, fork: bool) -> None:
        count = len(factories)
        for index, start in enumerate(range(0, count, self.in_series)):
            rows = range(start, min(start + self.in_series, count))
            self._workers.append(WorkerProcess(index, rows, memory, factories[start : rows.stop] if fork else None))
        self._helpers.append(start_guardian(self._workers))
        registry = [] if fork else export_registry()
        for worker in self._workers:
            worker.send("build", worker.rows.start, None if fork else _pickled(factories[worker.rows]), registry)
        space, action_space, self.reports_episodes, self.spec = common_spaces(self._gather())
        super().__init__(count, space, action_space)
        self._shared = SharedStep(memory, space, count)
        self._ask("attach", space, count)

    def reset(self) -> Tree:
        if self.waiting:
            self.step_wait()
        self.reset_infos[:] = self._ask("reset", self._take_seed())
        return _batches.copy(self.observation_space, self._shared.observations)

    def step_async(self, actions: Tree) -> None:
        self._check_ready()
        actions = _batches.split_actions(self.action_space, actions, self.num_envs)
        self.waiting = True
        for worker in self._workers:
            worker.send("step", actions[worker.rows])

    def step_wait(self) -> StepResult:
        if not self.waiting:
            raise NotSteppingError
        self.waiting = False
        infos = []
        for index, (info, reset_info) in enumerate(self._gather()):
            infos.append(info)
            if reset_info is not None:
                self.reset_infos[index] = reset_info
        observations = _batches.copy(self.observation_space, self._shared.observations)
        return observations, self._shared.rewards.copy(), self._shared.dones.copy(), infos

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
            raise RunError("This SubprocVecEnv is closed, by close() or by a worker's failure. Make a new one.")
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


class _NoChannel:
    """An entry of `remotes`. A worker would answer the original's commands with something else than they expect."""

    def send(self, *message: object) -> NoReturn:
        raise UsageError(not_provided("channel to each worker", OWN_COMMANDS))

    recv = send


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("baselines-observations"), "r+b")
    return tempfile.TemporaryFile()


def _pickled(factories: Sequence[Factory]) -> bytes:
    try:
        return cloudpickle.dumps(factories)
    except Exception as error:
        raise UsageError(
            f"An environment factory cannot be sent to a worker: {error}. "
            "Create that object inside the factory, or use DummyVecEnv."
        ) from error
