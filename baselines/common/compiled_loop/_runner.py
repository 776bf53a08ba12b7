"""The environments of a compiled run, as the run sees them: their noise, their episodes and their saved state."""

import time
from typing import Any, cast

import numpy as np
import optree

from baselines.common.compiled_loop._paths import time_limit
from baselines.common.compiled_loop._rollout import Noise, RolloutGraph, Trace, World
from baselines.common.errors import NotFiniteError, RunError
from baselines.common.math_util import Tree, all_finite, joined
from baselines.common.runners import Rollout, RolloutAssembler, RolloutRunner
from baselines.common.stepper import BAD_ACTION_ADVICE, Counts, Transition
from baselines.common.wrappers import Episode, StepTotals


class CompiledRunner:
    """Stands in for a Runner, and takes over its environments once they are reset."""

    def __init__(self, runner: RolloutRunner, summary: str) -> None:
        self._runner, self._model, self._stepper = runner, runner.model, runner.stepper
        envs = self._stepper.venv.envs  # type: ignore[attr-defined]
        self._envs: list[Any] = [env.unwrapped for env in envs]
        self.rollout = RolloutGraph(self._model, self._envs[0].dynamics, time_limit(envs[0]))
        self.assembler = RolloutAssembler(self._model, len(envs))
        self.steps_per_update, self.summary_lines = runner.steps_per_update, [summary]
        self._world: World | None = None
        self._saved: list[Tree] = []  # each rank's environments, after the last call
        self._counts = Counts(0, len(envs), [], StepTotals(0, 0.0, 0.0, False))

    @property
    def continues_episodes(self) -> bool:
        """Whether a resumed run has its environments' state, which takes as many ranks as before."""
        return bool(self._saved)

    def world(self) -> World:
        """Where the next rollout starts."""
        if self._world is None:
            count, size = len(self._envs), self._model.state_size
            state = joined(np.concatenate, [env.state for env in self._envs])
            memory = np.zeros((count, size), np.float32) if size else None
            self._world = World(state, np.zeros(count), np.zeros(count, np.int32), memory)
            if self._saved:
                self._go_on_from(self._saved[self._model.ranks.rank], self._world)
        return self._world

    def noise(self, rollouts: int) -> Noise:
        """For that many rollouts, stacked, from the streams that the ordinary path would draw it from."""
        steps, count, stream = self._runner.nsteps, len(self._envs), self._runner.actor.random
        actions = np.stack([self._model.noise(stream.next(), steps, count) for _ in range(rollouts)])
        own = np.stack([env.dynamics.noise(env.np_random, rollouts * steps) for env in self._envs], axis=2)
        return Noise(actions, own.reshape(rollouts, steps, *own.shape[1:]))

    def finished(self, rollout: Rollout) -> Rollout:
        """The graph's rollout, or that with arrays, as the Runner's `collect` would have given it."""
        return self.assembler.finished(rollout._replace(valid=np.ones(rollout.dones.shape, bool)))

    def account_for(self, world: World, trace: Trace) -> None:
        """Check and count the steps of one call. The trace leads with [steps, N]."""
        stepper, (steps, count) = self._stepper, trace.dones.shape
        self._require_valid(trace)
        ends, now = np.nonzero(trace.dones), time.time()
        ended = zip(*(each.tolist() for each in (trace.scores[ends], trace.lengths[ends], *ends)), strict=True)
        episodes = [
            Episode(score, length, env, stepper.steps + step + 1, now, {}) for score, length, step, env in ended
        ]
        self._counts = Counts(steps, count, episodes, StepTotals(steps * count, float(trace.rewards.sum()), 0.0, False))
        self._world, stepper.steps = world, stepper.steps + steps
        if stepper.on_step is not None:  # only the library's own, which counts clipped actions
            stepper.on_step(Transition(trace.rewards, trace.dones, {}, [], trace.actions))

    def take_counts(self) -> Counts:
        """Those of the last call. Every rank must call it, since rank 0 saves the environments of all."""
        own = {
            "world": optree.tree_leaves(self.world()),  # type: ignore[arg-type]
            "returns": self.assembler.returns.carried,
            "largest_rewards": self.assembler.returns.largest,
            "random": [env.np_random.bit_generator.state for env in self._envs],
        }
        self._saved = self._model.ranks.gather(own)
        return self._counts

    def state(self) -> dict[str, Tree]:
        """The Runner's, with every rank's environments."""
        return self._runner.state() | {"environments": self._saved}

    def restore(self, state: dict[str, Tree]) -> None:
        """Take back what `state` gave, or what the ordinary path did."""
        self._runner.restore(state)
        saved = state.get("environments", [])
        self._saved = saved if len(saved) == self._model.ranks.size else []

    def _go_on_from(self, saved: Tree, fresh: Tree) -> None:
        arrays, structure = optree.tree_flatten(fresh)
        if [(each.shape, each.dtype) for each in arrays] != [(each.shape, each.dtype) for each in saved["world"]]:
            raise RunError("Cannot resume: the environment's state has another form now. Start anew with load_path.")
        self._world, self.assembler.returns.carried = cast(World, structure.unflatten(saved["world"])), saved["returns"]
        self.assembler.returns.largest = saved.get("largest_rewards", self.assembler.returns.largest)
        for env, random in zip(self._envs, saved["random"], strict=True):
            env.np_random.bit_generator.state = random

    def _require_valid(self, trace: Trace) -> None:
        if all_finite(trace.actions) and all_finite(trace.rewards) and not trace.is_faulty.any():
            return
        # One fault brings on others, so the first in time is the cause.
        actions = trace.actions.reshape(*trace.dones.shape, -1).sum(axis=2)
        step, env = np.argwhere(trace.is_faulty | ~np.isfinite(actions + trace.rewards))[0]
        where = f"environment {env} holds {{:g}} at its step {self._stepper.steps + step + 1}."
        starts_badly = trace.is_faulty[step, env] and trace.lengths[step, env] == 1
        if not (np.isfinite(actions[step, env]) or starts_badly):
            raise NotFiniteError(f"The policy's action for {where.format(actions[step, env])} {BAD_ACTION_ADVICE}")
        if not trace.is_faulty[step, env]:
            raise NotFiniteError(f"The reward from {where.format(trace.rewards[step, env])} Mend the environment.")
        if np.isfinite(value := trace.faults[step, env]):
            raise RunError(
                f"The observation from {where.format(value)} {self._model.spaces.observation} has no such value."
            )
        raise NotFiniteError(f"The observation from {where.format(value)} Mend the environment.")
