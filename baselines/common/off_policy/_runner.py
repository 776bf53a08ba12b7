"""Acting into a replay, and saying when to learn from it."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optree

from baselines.common._system.resources import require_memory
from baselines.common.demonstrations import demonstrations_for
from baselines.common.environments import ATARI_FAMILIES, EnvSource
from baselines.common.errors import NotFiniteError, UsageError
from baselines.common.math_util import Tree, joined
from baselines.common.off_policy._demonstrated import fill_replay
from baselines.common.off_policy._model import ReplayModel
from baselines.common.off_policy._replay import Batch, Column, Replay
from baselines.common.off_policy._replay_files import ReplayFile
from baselines.common.policies import Inputs
from baselines.common.policy_model import DiscountedReturns
from baselines.common.runners import Actor
from baselines.common.stepper import Stepper, Transition
from baselines.common.training import Progress
from baselines.common.vec_env import VecEnv, VecFrameStack
from baselines.common.wrappers import FrameStack, layers


class Due(NamedTuple):
    """What the settings ask for after a step."""

    gradient_steps: int
    target_copy: bool


class ReplayRunner:
    """Explores by sampling from the policy. A subclass may override `explore`, `make_replay` and `draw`."""

    replay: Replay  # from `begin` on
    keeps_observations = False  # of the present block, in `seen`, even if no statistics need them

    def __init__(self, stepper: Stepper, model: ReplayModel[Any]) -> None:
        self.stepper, self.model, self.config = stepper, model, model.config
        self.actor, self.take_counts = Actor(stepper, model), stepper.take_counts
        self.steps_per_update = self.config.block_steps * stepper.num_envs
        self.rates: dict[str, float] = {}  # of the present block
        self._returns = DiscountedReturns(stepper.num_envs, self.config.gamma)
        # Every rank counts the mean rank's steps, so that all take their gradient steps together.
        self._stride = float(model.ranks.mean(np.float64(stepper.num_envs)))
        for name in ("block_steps", "train_freq", "gradient_steps", "learning_starts"):
            if len(set(values := model.ranks.gather(getattr(self.config, name)))) > 1:
                raise UsageError(f"Ranks learn in step, and {name} differs among them: {values}. Give one value.")
        self.steps, self._file = 0.0, ReplayFile(stepper, model)
        self._learning_starts = float(self.config.learning_starts)
        self._episodes_since_warm_up, self._all_are_ready = 0, False
        self._exploits = [False] * stepper.num_envs  # whether each environment's present episode is greedy
        self.summary_lines: list[str] = []
        if self.config.polyak is not None:
            self._report_if_set("target_network_update_freq", "with polyak. For hard copies, set polyak=None")

    def _report_if_set(self, unused: str, reason: str) -> None:
        """Not an error, since a preset may have set it."""
        if getattr(self.config, unused) != getattr(type(self.config), unused):
            self.summary_lines.append(f"{unused} has no effect {reason}.")

    @property
    def warming_up(self) -> bool:
        """Whether actions are still uniformly random."""
        return self.steps < self.config.learning_starts

    def explore(self, inputs: Inputs, noise: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Actions after the warm-up, for Gumbel `noise` shaped [N, actions]."""
        return self.model.sample_actions(inputs, noise)[0]

    def uniform_actions(self, inputs: Inputs, noise: np.ndarray) -> np.ndarray:
        """Those of the warm-up."""
        return self.model.policy.pdtype.uniform_choices(noise, inputs.action_masks)

    def greedy_actions(self, inputs: Inputs, zeros: np.ndarray) -> np.ndarray:
        """Those of an episode without exploration."""
        return self.model.sample_actions(inputs, zeros)[0]

    def for_the_environment(self, actions: np.ndarray) -> np.ndarray:
        """From actions as the replay holds them."""
        return actions

    def for_the_replay(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `for_the_environment`."""
        return actions

    def rates_at(self, progress: Progress) -> dict[str, float]:
        """The settings that follow a schedule."""
        return self.model.rates_at(progress)

    def replay_columns(self) -> dict[str, Column]:
        """What the replay keeps of each step, besides observations."""
        return {"actions": Column((), np.int32), "rewards": Column((), np.float32)}

    def make_replay(self) -> Replay:
        """An empty replay. The environments are reset by now, so their action masks are known."""
        return self.replay_of(Replay)

    def replay_of(self, kind: Callable[..., Replay]) -> Replay:
        """An empty replay of this class, as the settings ask for it."""
        config, stepper = self.config, self.stepper
        return kind(
            stepper.spaces,
            config.buffer_size,
            stepper.num_envs,
            self.replay_columns(),
            stack=stack_depth(stepper.venv),
            masks=0 if stepper.action_masks is None else stepper.action_masks.shape[1],
            alpha=config.prioritized_replay_alpha if config.prioritized_replay else None,
            host_ranks=self.model.ranks.host.ranks,
        )

    def store(self, transition: Transition, actions: np.ndarray) -> None:
        """Add a step to the replay."""
        timeouts = {index: self.actor.inputs_at_timeout(index, transition) for index in transition.timeouts}
        self.replay.add(
            {"actions": actions, "rewards": transition.rewards}, transition.dones, timeouts, self.actor.inputs()
        )

    def observations_to_normalize(self, seen: Tree) -> list[Tree]:
        """The batches that the statistics learn from, given a block's observations."""
        return [seen]

    def act(self, progress: Progress) -> Iterator[Due]:
        """Take a block of steps into the replay. Once the warm-up is over, yield after each."""
        config, model = self.config, self.model
        self._progress, self.seen, outcomes = progress, list[Tree](), []
        self.rates = {name: float(np.float32(rate)) for name, rate in self.rates_at(progress).items()}
        for transition in self.actor.play(config.block_steps, self._choose):
            self.store(transition, self._chosen)
            if config.exploit_freq:
                self._label_ended_episodes()
            if True in transition.dones.tolist():
                self.episodes_ended(transition.dones)
            outcomes.append(transition[:2])
            before, self.steps = self.steps, self.steps + self._stride
            if self.steps > self._learning_starts and self._can_all_draw():
                rounds = int(self.steps // config.train_freq - before // config.train_freq)
                period = config.target_network_update_freq
                copies = config.polyak is None and self.steps // period > before // period
                yield Due(rounds * config.gradient_steps, copies)
        if model.observation_normalizer is not None:
            for observations in self.observations_to_normalize(joined(np.concatenate, self.seen)):
                model.observation_normalizer.observe(observations)
        if model.reward_normalizer is not None:
            model.reward_normalizer.observe(self._returns(*map(np.array, zip(*outcomes, strict=True))), model.ranks)

    def draw(self) -> tuple[Batch, np.ndarray]:
        """A batch from the replay, and the slots that it starts from."""
        return self.draw_from(self.replay, self.config.batch_size)

    def draw_from(self, replay: Replay, rows: int) -> tuple[Batch, np.ndarray]:
        """The same from any replay."""
        config, normalizer = self.config, self.model.reward_normalizer
        rise = config.prioritized_replay_beta_iters
        share = 1 - self._progress.remaining if rise is None else min(1.0, self.steps / rise)
        beta = config.prioritized_replay_beta0 * (1 - share) + share
        slots, weights = replay.draw(rows, beta, self.actor.generator)
        scaled = np.asarray if normalizer is None else normalizer.scaled
        return replay.windows(slots, weights, config.n_step, config.gamma, scaled, self.actor.generator), slots

    def draws(self, count: int) -> Iterator[tuple[list[Batch], np.ndarray]]:
        """`count` batches, in lists that one call can learn from, each with the slots of its last batch."""
        if count == 1:  # as it mostly is, where these few microseconds show
            batch, slots = self.draw()
            yield [batch], slots
            return
        while count:
            drawn = [self.draw() for _ in range(min(count, self.steps_without_reaction()))]
            count -= len(drawn)
            yield [batch for batch, _ in drawn], drawn[-1][1]

    def steps_without_reaction(self) -> int:
        """How many gradient steps may follow in one call, before a result changes what comes next."""
        return 1 if self.config.prioritized_replay else self.model.steps_in_a_call

    def adapt_noise(self, batch: Batch) -> None:
        """Called after learning from a list of batches, with the last."""

    def statistics(self) -> dict[str, float]:
        """The columns on exploration."""
        return {}

    def prioritize(self, errors: np.ndarray, slots: np.ndarray | None = None) -> None:
        """Take the |TD errors| of these slots, by default those of the batch that `run` last gave."""
        if self.replay.priorities is not None:
            if not np.isfinite(errors).all():
                raise NotFiniteError("A TD error is NaN or infinite. Lower the learning rate, or scale the rewards.")
            slots = self._slots if slots is None else slots
            self.replay.priorities.update(slots, errors + self.config.prioritized_replay_eps)

    def run(self, progress: Progress) -> Iterator[Batch]:
        """`act` and `draw` in one, for a loop that only updates on each batch."""
        for due in self.act(progress):
            for _ in range(due.gradient_steps):
                batch, self._slots = self.draw()
                yield batch
                self.adapt_noise(batch)
            if due.target_copy:
                self.model.copy_to_target()

    def episodes_ended(self, dones: np.ndarray) -> None:
        """Called after a step in which any did."""

    # For the run.

    def state(self) -> dict[str, Tree]:
        """What a checkpoint keeps of it. The replay has a file of its own."""
        counts = {"steps": self.steps, "episodes": self._episodes_since_warm_up}
        return counts | {"random": self.actor.random.state(), "learning_starts": self._learning_starts}

    def restore(self, state: dict[str, Tree]) -> None:
        """Take back what `state` gave."""
        self.actor.random.restore(state["random"])
        self.steps, self._episodes_since_warm_up = state["steps"], state["episodes"]
        self._learning_starts = state["learning_starts"]

    def begin(self, folder: Path | None) -> list[str]:
        """Make the replay, from `folder` if the run is resumed. Returns lines for the summary."""
        config, replay = self.config, self.make_replay()
        self.replay = replay
        row_bytes = 100 + 2 * sum(part.nbytes for part in optree.tree_leaves(self.model.spaces.blank_observations()))
        # In a network, bytes become floats.
        for size, what, name in (
            (4 * row_bytes * config.batch_size, f"a batch of {config.batch_size:,} rows", "batch_size"),
            (row_bytes * self.steps_per_update, f"a block of {self.steps_per_update:,} steps", "block_steps"),
        ):
            require_memory(size, what, f"Lower {name}.", self.model.ranks.host.ranks)
        if config.exploit_freq:
            self._exploits = [self._exploits_next() for _ in self._exploits]
        lines = [f"Replay: {config.buffer_size:,} transitions, {replay.nbytes / 1e6:,.1f} MB on each rank"]
        if folder is not None and self.steps:
            lines.append(f"  {self._restore_replay(folder)}")
        if config.demonstrations is not None and not len(replay):
            lines.append(self._add_demonstrations())
        replay.start(self.actor.inputs())
        return lines

    def save_files(self, folder: Path) -> None:
        """Write this rank's replay."""
        self._file.write(self.replay, folder, self.steps)

    def mark_files(self) -> None:
        """If the run is cut short before the next call, its replay is saved as it is now, like its checkpoint."""
        self._file.mark(self.replay, self.steps, self.config.block_steps)

    def _add_demonstrations(self) -> str:
        config, env, shown = self.config, self.model.env_record, demonstrations_for(self.config, self.stepper)
        is_atari = (
            isinstance(env, str) and EnvSource.of(env, config.env_type, config.env_kwargs).family in ATARI_FAMILIES
        )
        clip = np.sign if is_atari and config.clip_rewards is not False else np.asarray
        fill_replay(self.replay, shown, self.for_the_replay(shown.actions), lambda raw: config.reward_scale * clip(raw))
        return shown.describe()

    def _restore_replay(self, folder: Path) -> str:
        config, ranks, found = self.config, self.model.ranks, self._file.read(self.replay, folder)
        reason, missing = (found, 0.0) if isinstance(found, str) else (None, self.steps - found)
        if reason is None and len(self.replay) < min(self.steps, config.learning_starts, config.buffer_size) / 4:
            reason = f"{self._file.name} holds only {len(self.replay):,} transitions"
        if reason := next(filter(None, ranks.gather(reason)), None):
            refill = max(config.learning_starts, config.batch_size)
            self._learning_starts = self.steps + refill
            return f"it refills for {refill:,} steps before learning goes on, because {reason}"
        gap = f", without the last {missing:,.0f} steps, which came after it was written" if missing > 0 else ""
        surplus = f", which include {-missing:,.0f} steps from after this checkpoint" if missing < 0 else ""
        return f"restored with {len(self.replay):,} transitions{gap}{surplus}"

    def _choose(self, inputs: Inputs, noise: np.ndarray) -> tuple[np.ndarray, None]:
        if self.keeps_observations or self.model.observation_normalizer is not None:
            self.seen.append(optree.tree_map(np.array, inputs.observations))
        self._episodes_known = len(self.stepper.episodes.finished)
        random = self.actor.generator
        actions = self.uniform_actions(inputs, noise) if self.warming_up else self.explore(inputs, noise, random)
        if True in self._exploits:
            exploits = np.reshape(self._exploits, (-1, *[1] * (actions.ndim - 1)))
            actions = np.where(exploits, self.greedy_actions(inputs, np.zeros_like(noise)), actions)
        self._chosen = actions
        return self.for_the_environment(actions), None

    def _can_all_draw(self) -> bool:
        self._all_are_ready = self._all_are_ready or all(self.model.ranks.gather(self.replay.is_ready))
        return self._all_are_ready

    def _label_ended_episodes(self) -> None:
        finished = self.stepper.episodes.finished
        for position, episode in enumerate(finished[self._episodes_known :], self._episodes_known):
            finished[position] = dataclasses.replace(episode, labels={"exploit": self._exploits[episode.env_index]})
            self._exploits[episode.env_index] = self._exploits_next()

    def _exploits_next(self) -> bool:
        if self.warming_up:
            return False
        self._episodes_since_warm_up += 1
        return self._episodes_since_warm_up % self.config.exploit_freq == 0


def stack_depth(venv: VecEnv) -> int:
    """How many frames an observation seems to stack. The replay checks it, since a later wrapper may change them."""
    for layer in (*layers(venv), *layers(getattr(venv.unwrapped, "envs", [None])[0])):
        if isinstance(layer, VecFrameStack | FrameStack):
            return layer.nstack if isinstance(layer, VecFrameStack) else layer.k
    return 1
