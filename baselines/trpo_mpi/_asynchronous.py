"""Threads that each take TRPO steps in their own environments, and add them to one policy."""

import dataclasses
import queue
import threading
from typing import NamedTuple, Self

import numpy as np

from baselines.common import logger
from baselines.common._random_streams import generator
from baselines.common._signals import is_out_of_patience
from baselines.common.errors import UsageError
from baselines.common.graph.engine import Tree
from baselines.common.policy_model import RewardNormalizer
from baselines.common.ranks import Ranks
from baselines.common.stepper import Counts, Stepper
from baselines.common.training import Progress, Training
from baselines.trpo_mpi.defaults import Config
from baselines.trpo_mpi.model import Model
from baselines.trpo_mpi.runner import Batch, Runner


class _RewardRelay(RewardNormalizer):
    """Keeps what a worker saw for the master, which alone gathers statistics."""

    def observe(self, discounted_returns: np.ndarray, ranks: Ranks) -> None:
        self.seen = discounted_returns
        super().observe(discounted_returns, ranks)


class _Step(NamedTuple):
    worker: "_Worker"
    difference: np.ndarray  # in θ
    batch: Batch
    columns: dict[str, float]
    messages: list[str]
    pulled_at: int  # the update that was next when the worker took the master's θ


class _Worker:
    """A model and environments of its own. The run numbers its environments from `first_env`."""

    def __init__(self, model: Model, runner_class: type[Runner], stepper: Stepper, first_env: int) -> None:
        self._rewards = model.reward_normalizer = _RewardRelay() if model.reward_normalizer else None
        self.model, self.runner, self.first_env = model, runner_class(stepper, model), first_env

    def step(self, master_state: dict[str, Tree], progress: Progress) -> _Step:
        self.model.restore_weights(master_state | {"wrapping": {}})  # its environments keep their own
        pulled, batch = self.model.theta, self.runner.run(progress)
        messages: list[str] = []
        columns = self.model.update_policy(batch, log=messages.append)
        return _Step(self, self.model.theta - pulled, batch, columns, messages, progress.update)

    def relay_statistics(self, master: Model) -> None:
        if self.model.observation_normalizer and master.observation_normalizer:
            self.model.observation_normalizer.pass_on(master.observation_normalizer)
        if self._rewards and master.reward_normalizer:
            master.reward_normalizer.update(self._rewards.seen.ravel())


class Workers:
    """A Runner that holds the threads, as a context. Only the caller's thread ever touches the master."""

    def __init__(self, master: Model, runner_class: type[Runner], run: Training[Config]) -> None:
        config, self._master = run.config, master
        _require_threads_possible(run)
        self._workers: list[_Worker] = []
        self._finished: queue.SimpleQueue[_Step | BaseException] = queue.SimpleQueue()
        self._threads: dict[_Worker, threading.Thread] = {}
        steppers = [run.stepper, *(_own_stepper(run) for _ in range(config.async_workers - 1))]
        seeds = generator(master.seed, "workers").integers(2**30, size=len(steppers))
        for index, (stepper, seed) in enumerate(zip(steppers, seeds, strict=True)):
            model = type(master)(master.spaces, dataclasses.replace(config, seed=int(seed)))
            run.resources.callback(model.close)
            self._workers.append(_Worker(model, runner_class, stepper, index * stepper.num_envs))
        self._idle = list(self._workers)
        self.steps_per_update = self._workers[0].runner.steps_per_update

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        for thread in self._threads.values():  # the batches under way, unless one is stuck
            while thread.is_alive() and not is_out_of_patience():
                thread.join(0.1)
        while kind is None and not self._finished.empty():
            self._next_finished()  # their steps come too late, but their errors do not

    def run(self, progress: Progress) -> _Step:
        """The first step that any worker finishes. That worker waits until the next call."""
        while self._idle:
            worker = self._idle.pop()
            arguments = worker, self._master.state(), progress
            thread = threading.Thread(target=self._work, args=arguments, name="trpo-worker", daemon=True)
            self._threads[worker] = thread
            thread.start()
        step = self._next_finished()
        self._idle.append(step.worker)
        return step

    def apply(self, step: _Step, progress: Progress) -> dict[str, float]:
        """Add a worker's step to the master. Returns the columns to log."""
        master = self._master
        for message in step.messages:
            logger.get_current().log(message)
        step.worker.relay_statistics(master)
        before = master.theta
        master.theta = before + step.difference
        columns = {"staleness": progress.update - step.pulled_at, "realized_kl": master.kl_from(before, step.batch)}
        # The master fits the values: several workers' corrections of one error would overshoot.
        return step.columns | columns | master.update_values(step.batch)

    def take_counts(self) -> Counts:
        """The waiting worker's. The others' steps count when they arrive."""
        (worker,) = self._idle
        counts = worker.runner.take_counts()
        episodes = [dataclasses.replace(each, env_index=worker.first_env + each.env_index) for each in counts.episodes]
        return counts._replace(episodes=episodes)

    def state(self) -> list[dict[str, Tree]]:
        return [{"runner": each.runner.state(), "random": each.model.random.state()} for each in self._workers]

    def restore(self, state: list[dict[str, Tree]]) -> None:
        for worker, saved in zip(self._workers, state, strict=False):
            worker.runner.restore(saved["runner"])
            worker.model.random.restore(saved["random"])

    def _work(self, worker: _Worker, master_state: dict[str, Tree], progress: Progress) -> None:
        try:
            self._finished.put(worker.step(master_state, progress))
        except BaseException as error:
            self._finished.put(error)

    def _next_finished(self) -> _Step:
        if isinstance(outcome := self._finished.get(), BaseException):
            raise outcome
        return outcome


def _require_threads_possible(run: Training[Config]) -> None:
    if run.ranks.size > 1:
        raise UsageError(f"async_workers runs on one rank, not {run.ranks.size}. Drop it, or drop mpirun.")
    envs = getattr(run.stepper.venv.unwrapped, "envs", ())
    if run.config.films_training and any(hasattr(env.unwrapped, "mujoco_renderer") for env in envs):
        raise UsageError(
            "MuJoCo cannot render in the threads of async_workers. Use save_video_checkpoints, or num_workers=1."
        )


def _own_stepper(run: Training[Config]) -> Stepper:
    if not run.source.is_ready_made:
        stepper = run.open_stepper()
        if not any(map(stepper.shares_environments_with, run.steppers[:-1])):
            return stepper
    raise UsageError("Each worker needs its own environment. Pass an id, or a factory of new ones.")
