"""A fresh batch, and then some from the replay."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from baselines.acer.model import Model
from baselines.acer.replay import Batch, SegmentReplay, random_segments
from baselines.common._system.random_streams import RandomStream
from baselines.common.math_util import Tree
from baselines.common.off_policy import Column, ReplayFile, stack_depth
from baselines.common.policy_model import DiscountedReturns
from baselines.common.protocols import Progress
from baselines.common.runners import Actor
from baselines.common.stepper import Stepper

__all__ = ["Runner"]


class Runner:
    """Every step goes into the replay, and a fresh batch is the newest segment of each environment."""

    replay: SegmentReplay  # from `begin` on

    def __init__(self, stepper: Stepper, model: Model) -> None:
        self.stepper, self.model, self.config = stepper, model, model.config
        self.actor, self.take_counts = Actor(stepper, model), stepper.take_counts
        self.steps_per_update = self.config.nsteps * stepper.num_envs
        self._returns = DiscountedReturns(stepper.num_envs, self.config.gamma)
        self._replay_counts = RandomStream(model.seed, "replays", 0)
        self._steps = 0  # of each environment, since the replay was last empty
        self._file = ReplayFile(stepper, model)

    def run(self, progress: Progress) -> Iterator[Batch]:
        """Act for `nsteps` in each environment. Each batch is valued when it is taken, so learn from it at once."""
        config, model, replay = self.config, self.model, self.replay
        self._act()
        histories = replay.histories()
        fresh = np.stack([history[-config.nsteps :] for history in histories], axis=1)
        inputs = replay.inputs_at(fresh.ravel())
        replay["behaviour"][fresh.ravel()] = model.probabilities(inputs)
        if model.observation_normalizer is not None:
            model.observation_normalizer.observe(inputs.observations)
        yield self._batch(fresh)

        count = int(self._replay_counts.next().poisson(config.replay_ratio))
        counts = model.ranks.gather(count if self._steps >= config.replay_start else None)
        for _ in range(0 if None in counts else counts[0] or 0):  # ranks step together, whatever their seeds
            yield self._batch(random_segments(histories, config.nsteps, self.actor.generator))

    def _act(self) -> None:
        actor, model, outcomes = self.actor, self.model, []
        before = actor.inputs()
        for transition in actor.play(self.config.nsteps):
            step, now = {"actions": transition.actions, "rewards": transition.rewards}, actor.inputs()
            if model.recurrent:
                step |= {"states": before.states, "episode_starts": before.episode_starts, "next_states": now.states}
            timeouts = {index: actor.inputs_at_timeout(index, transition) for index in transition.timeouts}
            self.replay.add(step, transition.dones, timeouts, now)
            before = now
            outcomes.append((transition.rewards.copy(), transition.dones.copy()))
        self._steps += self.config.nsteps
        if model.reward_normalizer is not None:
            model.reward_normalizer.observe(self._returns(*map(np.array, zip(*outcomes, strict=True))), model.ranks)

    def _batch(self, segments: np.ndarray) -> Batch:
        model = self.model
        scaled = np.asarray if model.reward_normalizer is None else model.reward_normalizer.scaled
        return self.replay.batch(segments, self.config.gamma, scaled, lambda inputs: model.evaluate(inputs)[0])

    # For the run.

    def state(self) -> dict[str, Tree]:
        """What a checkpoint keeps of it. The replay has a file of its own."""
        return {"random": self.actor.random.state(), "replay_counts": self._replay_counts.state()}

    def restore(self, state: dict[str, Tree]) -> None:
        """Take back what `state` gave."""
        self.actor.random.restore(state["random"])
        self._replay_counts.restore(state["replay_counts"])

    def begin(self, folder: Path | None) -> list[str]:
        """Make the replay, from `folder` if the run is resumed. Returns lines for the summary."""
        config, model, stepper = self.config, self.model, self.stepper
        actions, state, stack = (
            model.policy.pdtype.size,
            Column((model.state_size,), np.float32),
            stack_depth(stepper.venv),
        )
        columns = {"actions": Column((), np.int32), "rewards": Column((), np.float32), "states": state}
        columns |= {
            "behaviour": Column((actions,), np.float32),
            "next_states": state,
            "episode_starts": Column((), bool),
        }
        # A step that meets a time limit takes a slot for the last observation, and one for each frame of the next.
        slots = max(config.buffer_size if config.replay_ratio else 0, (config.nsteps + 4) * (stack + 1))
        masks = 0 if stepper.action_masks is None else actions
        options = {"stack": stack, "masks": masks, "host_ranks": model.ranks.host.ranks}
        self.replay = SegmentReplay(stepper.spaces, slots * stepper.num_envs, stepper.num_envs, columns, **options)
        lines = [f"Replay: {slots:,} steps of each environment, {self.replay.nbytes / 1e6:,.1f} MB on each rank"]
        if folder is not None and self._replay_counts.state():
            found = self._file.read(self.replay, folder)
            self._steps = 0 if isinstance(found, str) else int(found)
            restored = f"restored with {len(self.replay):,} transitions"
            lines.append(f"  it starts empty, because {found}" if isinstance(found, str) else f"  {restored}")
        self.replay.start(self.actor.inputs())
        return lines

    def mark_files(self) -> None:
        """If the run is cut short before the next call, its replay is saved as it is now, like its checkpoint."""
        self._file.mark(self.replay, self._steps, self.config.nsteps)

    def save_files(self, folder: Path) -> None:
        """Write this rank's replay."""
        self._file.write(self.replay, folder)  # only as marked, since an unfinished batch has no probabilities yet
