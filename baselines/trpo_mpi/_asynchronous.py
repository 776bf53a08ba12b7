"""Threads that each take TRPO steps in their own environments, and add them to one master policy."""

import contextlib
import dataclasses
import queue
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np

from baselines.common import logger
from baselines.common._system.random_streams import generator
from baselines.common.errors import UsageError
from baselines.common.graph.engine import Tree
from baselines.common.policy_model import ObservationNormalizer, RewardNormalizer
from baselines.common.stepper import Stepper
from baselines.common.training import Progress, Training
from baselines.trpo_mpi._prioritized import make_runner
from baselines.trpo_mpi.defaults import Config
from baselines.trpo_mpi.model import Model
from baselines.trpo_mpi.runner import Batch


class _ObservationRelay(ObservationNormalizer):
    """Keeps what a worker saw for the master, which alone gathers statistics."""

    def observe(self, observations: Tree) -> None:
        self.seen = observations


class _RewardRelay(RewardNormalizer):
    def __call__(self, rewards: np.ndarray, discounted_returns: np.ndarray, *arguments: Any) -> np.ndarray:
        self.seen = discounted_returns
        return super().__call__(rewards, discounted_returns, *arguments)


class _WorkerModel(Model):
    def __init__(self, master: Model, seed: int) -> None:
        super().__init__(master.spaces, dataclasses.replace(master.config, seed=seed))
        if self.reward_normalizer is not None:
            self.reward_normalizer = _RewardRelay()

    def make_normalizer(self) -> ObservationNormalizer:
        return _ObservationRelay(self.engine, self.spaces)

    def relay_statistics(self, master: Model) -> None:
        if isinstance(self.observation_normalizer, _ObservationRelay) and master.observation_normalizer is not None:
            master.observation_normalizer.observe(self.observation_normalizer.seen)
        if isinstance(self.reward_normalizer, _RewardRelay) and master.reward_normalizer is not None:
            master.reward_normalizer.update(self.reward_normalizer.seen.ravel())


class _Step(NamedTuple):
    worker: "_Worker"
    difference: np.ndarray  # in θ
    batch: Batch
    columns: dict[str, float]
    messages: list[str]
    pulled_at: int  # the update that was next when the worker took the master's θ


class _Worker:
    def __init__(self, stepper: Stepper, model: _WorkerModel) -> None:
        self.stepper, self.model, self.runner = stepper, model, make_runner(stepper, model)

    def step(self, master_state: dict[str, Any], progress: Progress) -> _Step:
        self.model.restore_weights(master_state)
        pulled, batch = self.model.theta, self.runner.run(progress.remaining)
        messages: list[str] = []
        columns = self.model.update_policy(batch, log=messages.append)
        return _Step(self, self.model.theta - pulled, batch, columns, messages, progress.update)


class _Workers:
    """A context that holds the threads. Only the caller's thread ever touches the master, and only in `update`."""

    def __init__(self, run: Training[Config], master: Model) -> None:
        if run.ranks.size > 1:
            raise UsageError(f"async_workers runs on one rank, not {run.ranks.size}. Drop it, or drop mpirun.")
        self._run, self._master = run, master
        self._workers: list[_Worker] = []
        self._finished: queue.SimpleQueue[Future[_Step]] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        run, count = self._run, self._run.config.async_workers
        with contextlib.ExitStack() as resources:
            for index, seed in enumerate(generator(self._master.seed, "workers").integers(2**30, size=count)):
                stepper = run.open_stepper() if index else run.stepper
                self._workers.append(_Worker(stepper, resources.enter_context(_WorkerModel(self._master, int(seed)))))
            self._threads = resources.enter_context(ThreadPoolExecutor(count, "trpo-worker"))
            self._resources = resources.pop_all()
        self._idle = list(self._workers)
        self.steps_per_update = self._workers[0].runner.steps_per_update
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._resources.close()  # waits for the batches under way
        while kind is None and not self._finished.empty():
            self._finished.get().result()  # their steps come too late, but their errors do not

    def update(self, progress: Progress) -> dict[str, float]:
        """Add the first step that arrives to the master. Returns the columns to log."""
        master = self._master
        while self._idle:
            future = self._threads.submit(self._idle.pop().step, master.state(), progress)
            future.add_done_callback(self._finished.put)
        step = self._finished.get().result()
        # It rests until the next update, so that the run can count its steps and episodes.
        self._idle.append(step.worker)
        self._run.count_only(step.worker.stepper)
        for message in step.messages:
            logger.get_current().log(message)
        step.worker.model.relay_statistics(master)
        before = master.theta
        master.theta = before + step.difference
        columns = {"staleness": progress.update - step.pulled_at, "realized_kl": master.kl_from(before, step.batch)}
        # The master fits the values itself: several workers' corrections of the same error would add up and overshoot.
        return step.columns | columns | master.update_values(step.batch)

    def state(self) -> list[dict[str, Any]]:
        return [{"runner": each.runner.state(), "random": each.model.random.state()} for each in self._workers]

    def restore(self, state: list[dict[str, Any]]) -> None:
        for worker, saved in zip(self._workers, state, strict=False):
            worker.runner.restore(saved["runner"])
            worker.model.random.restore(saved["random"])


def train_asynchronously(run: Training[Config], master: Model) -> None:
    with _Workers(run, master) as workers:
        for progress in run.updates(master, workers):
            run.record(workers.update(progress))
