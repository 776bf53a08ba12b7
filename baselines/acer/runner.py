"""A fresh batch, and then some from the replay."""

import math
from collections.abc import Iterator

import numpy as np

from baselines.acer.model import Model
from baselines.acer.replay import Batch, SegmentReplay
from baselines.common._system.random_streams import RandomStream
from baselines.common.math_util import Tree
from baselines.common.off_policy import Column, ReplayCollector, stack_depth
from baselines.common.protocols import Progress
from baselines.common.stepper import Stepper

__all__ = ["Runner"]


class Runner(ReplayCollector):
    """Every step goes into the replay, and a fresh batch is the newest segment of each environment."""

    model: Model
    replay: SegmentReplay

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model, model.config.nsteps)
        self._replay_counts = RandomStream(model.seed, "replays", 0)
        # A step that meets a time limit takes a slot for the last observation, and one for each frame of the next.
        self._reach = (self.config.nsteps + 4) * (stack_depth(stepper.venv) + 1)

    def steps_before_drawing(self) -> float:
        return self.config.replay_start * self._stride if self.config.replay_ratio else math.inf

    def make_replay(self) -> SegmentReplay:
        config, model = self.config, self.model
        columns = {
            "actions": Column((), np.int32),
            "rewards": Column((), np.float32),
            "episode_starts": Column((), bool),
        }
        columns |= dict.fromkeys(("states", "next_states"), Column((model.state_size,), np.float32))
        columns["behaviour"] = Column((model.policy.pdtype.size,), np.float32)
        slots = max(config.buffer_size if config.replay_ratio else 0, self._reach)
        return self.new_replay(SegmentReplay, slots * self.stepper.num_envs, columns)

    def run(self, progress: Progress) -> Iterator[Batch]:
        """Act for `nsteps` in each environment. Each batch is valued when it is taken, so learn from it at once."""
        config, model, replay = self.config, self.model, self.replay
        self._act()
        fresh = replay.newest_segments(config.nsteps, self._reach)
        inputs = replay.inputs_at(fresh.ravel())
        replay["behaviour"][fresh.ravel()] = model.probabilities(inputs)
        if model.observation_normalizer is not None:
            model.observation_normalizer.observe(inputs.observations)
        yield self._batch(fresh)

        count = int(self._replay_counts.next().poisson(config.replay_ratio))
        counts = model.ranks.gather(count if self.steps >= self._learning_starts else None)
        for _ in range(0 if None in counts else counts[0] or 0):  # ranks step together, whatever their seeds
            yield self._batch(replay.random_segments(config.nsteps, self._reach, self.actor.generator))

    def state(self) -> dict[str, Tree]:
        return super().state() | {"replay_counts": self._replay_counts.state()}

    def restore(self, state: dict[str, Tree]) -> None:
        steps = state["replay_counts"] * self.config.nsteps * self._stride  # which earlier releases did not store
        super().restore({"steps": steps, "learning_starts": self._learning_starts} | state)
        self._replay_counts.restore(state["replay_counts"])

    def _act(self) -> None:
        before = self.actor.inputs()
        for transition in self.play():
            step, now = {"actions": transition.actions}, self.actor.inputs()
            if self.model.recurrent:
                step |= {"states": before.states, "episode_starts": before.episode_starts, "next_states": now.states}
            self.add(transition, step)
            before = now

    def _batch(self, segments: np.ndarray) -> Batch:
        return self.replay.batch(segments, self.config.gamma, self.scaled, lambda rows: self.model.evaluate(rows)[0])
