"""Collect, then update: on the ordinary path, with compiled rollouts, or with whole updates in one call."""

import math
import time
from typing import Any, NamedTuple

import numpy as np

from baselines.common.compiled_loop._paths import needs_python_to_learn, needs_python_to_step, steps_tensor_envs
from baselines.common.compiled_loop._rollout import Noise, Trace, World, scanned
from baselines.common.compiled_loop._runner import CompiledRunner
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree, joined, take_rows
from baselines.common.protocols import Progress
from baselines.common.training import Columns, Training

_MOST_STEPS_IN_A_CALL = 1 << 16  # whose noise and trace are all in memory at once
_SECONDS_OF_A_CALL = 0.5  # since a signal waits for its end


def train_compiled(model: Any, runner: Any, run: Training[Any], columns: Columns, stock: tuple[type, type]) -> bool:
    """Train with compiled rollouts, or return False if the run must take the ordinary path.

    `stock` is the algorithm's own Model and Runner. The first has `_plan` and `_follow`, and the second `_batch_of`.
    """
    if not steps_tensor_envs(run):
        return False
    if reason := next(needs_python_to_step(model, runner, run, stock), None):
        runner.summary_lines = [*getattr(runner, "summary_lines", ()), f"Loop: ordinary, because {reason}"]
        return False
    if reason := next(needs_python_to_learn(model, runner, stock), None):
        compiled = CompiledRunner(runner, f"Loop: compiled rollouts, with each update apart, because {reason}")
        play = model.engine.function(compiled.rollout, xla=True)
        for progress in run.updates(model, compiled, columns):
            world, rollout, trace = play(model.theta, compiled.world(), take_rows(compiled.noise(1), 0))
            compiled.account_for(world, trace)
            run.record(model.update(runner._batch_of(compiled.finished(rollout)), progress))
    else:
        compiled = CompiledRunner(runner, "Loop: compiled, with the environment and whole updates in one call")
        updates = _WholeUpdates(model, runner, compiled)
        for progress in run.updates(model, compiled, columns):
            run.record(updates.take(run._join_updates(progress, updates.most)))
    return True


class _Learned(NamedTuple):
    """All that an update changes, besides the world."""

    theta: Tensor
    slots: Tree
    statistics: Tree
    returns: Tree


class _WholeUpdates:
    """The Model's and the Runner's own code builds the graph. While it does, tensors stand in for their state."""

    def __init__(self, model: Any, runner: Any, compiled: CompiledRunner) -> None:
        self._model, self._runner, self._compiled = model, runner, compiled
        self._call = model.engine.function(self._build, xla=True)
        self._capacity = max(1, min(model.config.log_interval, _MOST_STEPS_IN_A_CALL // runner.steps_per_update))
        self._valid = np.ones(runner.steps_per_update, bool)
        self._columns: list[str] = []
        self.most = 1  # updates for the next call

    def take(self, updates: list[Progress]) -> dict[str, float]:
        """Take these updates, and return the columns of the last."""
        started, count, world = time.perf_counter(), len(updates), self._compiled.world()
        before = self._read()  # after the world, which brings a resumed run's returns back
        plans = joined(np.stack, [self._model._plan(self._valid, progress) for progress in updates])
        # Padded, so that any number of updates is one program.
        given = take_rows((self._compiled.noise(count), plans), np.minimum(np.arange(self._capacity), count - 1))
        try:
            (after, world), (traces, columns) = self._call(before, world, given, np.int32(count))
            self._compiled.account_for(world, Trace(*(np.concatenate(part[:count]) for part in traces)))
            self._write(after)
        except BaseException:
            self._write(before)
            raise
        in_time = math.floor(_SECONDS_OF_A_CALL * count / (time.perf_counter() - started))
        self.most = max(1, min(in_time, self._capacity))
        values = zip(self._columns, columns[count - 1].tolist(), strict=True)
        return {name: round(value) if name in self._whole else value for name, value in values}

    def _read(self) -> _Learned:
        model, returns = self._model, self._compiled.assembler.returns
        slots, moments = model.parts["optimizer"].state(), model.normalizers.moments()
        return _Learned(model.theta, slots, moments, (returns.carried, returns.largest))

    def _write(self, learned: _Learned) -> None:
        model, returns = self._model, self._compiled.assembler.returns
        model.theta, (returns.carried, returns.largest) = learned.theta, learned.returns
        model.parts["optimizer"].restore(learned.slots)
        model.normalizers.set_moments(learned.statistics)

    def _build(self, learned: _Learned, world: World, given: Tree, count: Tensor) -> Tree:
        trace = self._compiled.rollout.trace_types
        return scanned(self._build_update, (learned, world), given, (trace, tf.float64), count)

    def _build_update(
        self, carry: tuple[_Learned, World], given: tuple[Noise, Tree]
    ) -> tuple[Tree, tuple[Trace, Tensor]]:
        (learned, world), (noise, plan), model = carry, given, self._model
        self._write(learned)
        world, rollout, trace = self._compiled.rollout(model.theta, world, noise)
        columns = model._follow(plan, self._runner._batch_of(self._compiled.finished(rollout)))
        model.finish_update()
        self._columns, self._whole = list(columns), {name for name in columns if columns[name].dtype.is_integer}
        return (self._read(), world), (trace, tf.stack([tf.cast(value, tf.float64) for value in columns.values()]))
