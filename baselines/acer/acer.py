"""ACER's replay of segments, its Runner and its training loop."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import optree

from baselines.acer.defaults import Config
from baselines.acer.model import Batch, Model
from baselines.common._random_streams import RandomStream
from baselines.common.environments import EnvLike
from baselines.common.math_util import Tree, take_rows
from baselines.common.models import NetworkLike
from baselines.common.off_policy import Column, Replay, ReplayCollector, stack_depth
from baselines.common.policies import Inputs
from baselines.common.stepper import Stepper
from baselines.common.training import Progress, Tally, Training, fit_settings, fit_variant, loop_for

__all__ = ["fit", "learn"]

_WINDOW = 40  # episodes in the original's means


class SegmentReplay(Replay):
    """A segment is the numbers of T stepped slots of one environment, in the order of time."""

    def newest_segments(self, steps: int, reach: int) -> np.ndarray:
        """[T, N]: one from each environment. `reach` is the most slots that a segment can span."""
        return np.stack([self._segment(head, 0, steps, reach) for head in self._heads], axis=1)

    def random_segments(self, steps: int, reach: int, random: np.random.Generator) -> np.ndarray:
        """The same, but each ends anywhere."""
        segments: list[np.ndarray] = []
        while len(segments) < self._num_envs:
            head, age = self._heads[len(segments)], int(random.random() * -(-self._used // self._num_envs))
            found = self._segment(head, age, steps, reach)
            if len(found) == steps and self._stepped[head - age * self._num_envs]:
                segments.append(found)
        return np.stack(segments, axis=1)

    def inputs_at(self, slots: np.ndarray) -> Inputs:
        """What the policy read there, with the recurrent state that it then had."""
        inputs = self._inputs(slots)
        if not self["states"].shape[1]:
            return inputs
        return inputs._replace(states=self["states"][slots], episode_starts=self["episode_starts"][slots])

    def batch(
        self, segments: np.ndarray, gamma: float, scaled: Callable[..., np.ndarray], value: Callable[..., np.ndarray]
    ) -> Batch:
        """`segments` are [T, N]. `scaled` normalises rewards, and `value` gives V of `Inputs`."""
        after, ended = (segments + self._num_envs) % self.size, self["terminated"][segments]
        goes_on = ~ended & (after == np.roll(segments, -1, axis=0))
        goes_on[-1] = False
        rewards = scaled(self["rewards"][segments]).astype(np.float32)
        if (cut := ~goes_on & ~ended).any():  # by a time limit, a resume, or the segment's end
            following = self._inputs(after[cut])
            if self["states"].shape[1]:
                following = following._replace(states=self["next_states"][segments[cut]], episode_starts=ended[cut])
            rewards[cut] += gamma * value(following)
        rows = self.inputs_at(segments.ravel())
        inputs = optree.tree_map(lambda part: part.reshape(*segments.shape, *part.shape[1:]), rows)  # type: ignore[arg-type]
        actions, behaviour = take_rows((self["actions"], self["behaviour"]), segments)
        return Batch(inputs, actions, rewards, np.float32(gamma) * goes_on, behaviour)  # type: ignore[arg-type]

    def _segment(self, head: int, age: int, steps: int, reach: int) -> np.ndarray:
        """Up to `steps` stepped slots, of which none is less than `age` slots before the `head`."""
        slots = (head - np.arange(age, min(age + reach, self.size // self._num_envs)) * self._num_envs) % self.size
        return slots[self._stepped[slots]][:steps][::-1]


class Runner(ReplayCollector):
    """Stores every step in the replay. A fresh batch is each environment's newest segment."""

    model: Model
    replay: SegmentReplay

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model, model.config.nsteps)
        self._replay_counts = RandomStream(model.seed, "replays", 0)
        # A time-out takes a slot for the last observation, and one for each frame of the next.
        self._reach = (self.config.nsteps + 4) * (stack_depth(stepper.venv) + 1)

    def steps_before_drawing(self) -> float:
        return self.config.replay_start * self._mean_envs if self.config.replay_ratio else math.inf

    def make_replay(self) -> SegmentReplay:
        config, model = self.config, self.model
        columns = {"actions": Column((), np.int32), "rewards": Column((), np.float32)}
        columns["states"] = columns["next_states"] = Column((model.state_size,), np.float32)
        columns["episode_starts"] = Column((), bool)
        columns["behaviour"] = Column((model.policy.pdtype.size,), np.float32)
        slots = max(config.buffer_size if config.replay_ratio else 0, self._reach)
        return self.new_replay(SegmentReplay, slots * self.stepper.num_envs, columns)

    def run(self, progress: Progress) -> Iterator[Batch]:
        """Act for `nsteps`, and yield batches. Each is valued as it comes, so use it at once."""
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
        for _ in range(0 if None in counts else counts[0] or 0):  # all ranks take rank 0's count
            yield self._batch(replay.random_segments(config.nsteps, self._reach, self.actor.generator))

    def state(self) -> dict[str, Tree]:
        return super().state() | {"replay_counts": self._replay_counts.state()}

    def restore(self, state: dict[str, Tree]) -> None:
        steps = state["replay_counts"] * self.config.nsteps * self._mean_envs  # which earlier releases did not store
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


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train ACER. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """A step on fresh experience, then a Poisson number on replayed (the paper's algorithm 1)."""
    for progress in run.updates(model, runner, columns):
        batches = runner.run(progress)
        run.record(model.update(next(batches), progress))
        for batch in batches:
            model.update(batch, progress, explain=False)


def learn(
    network: NetworkLike,
    env: EnvLike,
    seed: int | None = None,
    nsteps: int = 20,
    total_timesteps: int = 80_000_000,
    q_coef: float = 0.5,
    ent_coef: float = 0.01,
    max_grad_norm: float | None = 10,
    lr: float = 7e-4,
    lrschedule: str = "linear",
    rprop_epsilon: float = 1e-5,
    rprop_alpha: float = 0.99,
    gamma: float = 0.99,
    log_interval: int = 100,
    buffer_size: int = 50_000,
    replay_ratio: float = 4,
    replay_start: int = 10_000,
    c: float = 10.0,
    trust_region: bool = True,
    alpha: float = 0.99,
    delta: float = 1,
    load_path: str | None = None,
    **network_kwargs: Any,
) -> Model:
    """`fit`, called as the original was."""
    return fit(network, env, **fit_settings(Config, network, locals()))


def columns(tally: Tally) -> dict[str, float]:
    """The original's names for a run's counters."""
    return {
        "total_timesteps": round(tally.budget_steps),
        "mean_episode_length": tally.mean_length(_WINDOW),
        "mean_episode_reward": tally.mean_score(_WINDOW),
    }
