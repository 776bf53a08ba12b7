"""Collecting transitions into a replay, and sampling minibatches from it."""

import abc
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import optree

from baselines.common._machine import require_memory
from baselines.common.environments import wrapper_normalizes
from baselines.common.errors import NotFiniteError, UsageError
from baselines.common.math_util import Tree, joined, take_rows
from baselines.common.off_policy._model import ReplayModel
from baselines.common.off_policy._replay import Batch, Column, Replay
from baselines.common.off_policy._replay_files import ReplayDemonstrations, ReplayFiles
from baselines.common.policies import Inputs
from baselines.common.policy_model import Attribute, Parts, PolicyModel
from baselines.common.runners import Actor, RolloutNormalizer, observation_bytes
from baselines.common.stepper import Stepper, Transition
from baselines.common.training import Progress
from baselines.common.vec_env import VecEnv, VecFrameStack
from baselines.common.wrappers import FrameStack, layers

_SCALE_STEP = 1.01
_STEPS_PER_MULTIPLIER = 200  # about what a policy needs to answer a new one
_Replay = TypeVar("_Replay", bound=Replay)


class ParameterNoise:
    """Perturbed weights for each episode. The scale adapts to how much the actions change."""

    def __init__(self, model: PolicyModel[Any], variables: Sequence[str], scale: float) -> None:
        self._model, self.scale = model, scale
        self._parts = [model.layout.slices[name] for name in variables]
        self._thetas: dict[int, np.ndarray] = {}  # θ, by environment

    def perturbed(self, random: np.random.Generator) -> np.ndarray:
        """The present θ, with fresh noise."""
        theta = self._model.theta.copy()
        for part in self._parts:
            theta[part] += self.scale * random.standard_normal(part.stop - part.start, np.float32)
        return theta

    def act(self, act_with: Callable[..., Tree], random: np.random.Generator, *rows: Tree) -> Tree:
        """`act_with(θ, inputs, noise, …)` for each environment, at its episode's θ."""
        actions = []
        for index in range(len(rows[1])):
            if index not in self._thetas:
                self._thetas[index] = self.perturbed(random)
            actions.append(act_with(self._thetas[index], *take_rows(rows, slice(index, index + 1))))
        return np.concatenate(actions)

    def forget(self, dones: np.ndarray) -> None:
        """Drop the weights of the episodes that have ended."""
        self._thetas = {index: theta for index, theta in self._thetas.items() if not dones[index]}

    def adapt(self, distance: float, wanted: float) -> None:
        """Move the scale a little, by how far a perturbed policy was from the plain one."""
        self.scale *= _SCALE_STEP if distance < wanted else 1 / _SCALE_STEP


class ReplayCollector(abc.ABC):
    """Fills a replay, and saves it. It counts the ranks' mean steps, so they learn in lockstep."""

    replay: Replay  # from `begin` on

    def __init__(self, stepper: Stepper, model: PolicyModel[Any], block_steps: int) -> None:
        self.stepper, self.model, self.config = stepper, model, model.config
        self.actor, self.take_counts = Actor(stepper, model), stepper.take_counts
        self._block_steps, self.steps_per_update = block_steps, block_steps * stepper.num_envs
        self._normalizer = RolloutNormalizer(model, stepper.num_envs)
        self.scaled = self._normalizer.scaled  # the replay holds raw rewards
        self._mean_envs = float(model.ranks.mean(np.float64(stepper.num_envs)))
        self._files = ReplayFiles(model, stepper.venv)
        self.steps = self._steps_at_mark = 0.0
        self._learning_starts = self.steps_before_drawing()
        self.is_pretrained = bool(self.config.load_path) and not self.config.as_original
        self.parts = Parts()  # whatever else a checkpoint should keep, by name
        self.older_states: dict[str, Tree] = {}  # of the parts that earlier releases did not store

    @abc.abstractmethod
    def make_replay(self) -> Replay:
        """An empty replay. The environments are reset by now, so their action masks are known."""

    @abc.abstractmethod
    def steps_before_drawing(self) -> float:
        """How many steps an empty replay takes in before it is drawn from."""

    def new_replay(
        self, kind: Callable[..., _Replay], size: int, columns: Mapping[str, Column], **more: Any
    ) -> _Replay:
        """An empty replay of this class for these environments."""
        stepper = self.stepper
        more["masks"] = 0 if stepper.action_masks is None else stepper.action_masks.shape[1]
        more |= {"stack": stack_depth(stepper.venv), "host_ranks": self.model.ranks.host.ranks}
        return kind(stepper.spaces, size, stepper.num_envs, columns, **more)

    def add(self, transition: Transition, columns: Mapping[str, np.ndarray]) -> None:
        """Put a step into the replay, with its reward and these `columns`."""
        timeouts = {index: self.actor.inputs_at_timeout(index, transition) for index in transition.timeouts}
        step = {"rewards": transition.rewards, **columns} | ({"costs": costs} if (costs := self.stepper.costs) else {})
        self.replay.add(step, transition.dones, timeouts, self.actor.inputs())

    def play(self, choose: Callable[..., Tree] | None = None) -> Iterator[Transition]:
        """Take a block of steps, and then update the reward normaliser."""
        rewards, costs = np.empty((self._block_steps, self.stepper.num_envs)), []
        dones, timed_out = np.zeros((2, *rewards.shape), bool)
        for step, transition in enumerate(self.actor.play(self._block_steps, choose)):
            rewards[step], dones[step] = transition.rewards, transition.dones
            costs.append(self.stepper.costs)
            for index in transition.timeouts:
                timed_out[step, index] = True
            self.steps += self._mean_envs
            yield transition
        self._normalizer.observe_rewards(rewards, dones, dones & ~timed_out)
        if (limit := self.model.cost_limit) is not None:
            limit.observe(np.array(costs), self.stepper.episodes.finished, self.model.ranks, _STEPS_PER_MULTIPLIER)

    def state(self) -> dict[str, Tree]:
        """What a checkpoint keeps of it. The replay has files of its own."""
        own = {"steps": self.steps, "learning_starts": self._learning_starts, "random": self.actor.random.state()}
        return own | self._normalizer.state() | self.parts.state()

    def restore(self, state: dict[str, Tree]) -> None:
        self.actor.random.restore(state["random"])
        self.steps, self._learning_starts = state["steps"], state["learning_starts"]
        self._normalizer.restore(state)
        self.parts.restore(self.older_states | state)

    def begin(self, folder: Path | None) -> list[str]:
        """Make the replay, or load a resumed run's or `load_path`'s. Returns summary lines."""
        config, trains = self.config, self.config.total_timesteps != 0
        if trains and not config.as_original and self.steps_before_drawing() < math.inf:
            _require_raw_steps(self.stepper.venv)
        if folder is not None and self.steps:
            lines = [self._resume(folder)]
        elif trains and self.is_pretrained:
            lines = [self._take_over(config.load_path)]
        else:
            self.replay, lines = self.make_replay(), []
        replay, added = self.replay, self._add_demonstrations()
        if not self.steps and any(self.model.ranks.gather(len(replay))):
            self._normalizer.center.stop()  # demonstrated or inherited episodes may have other lengths
        replay.start(self.actor.inputs())
        size = f"{replay.capacity:,} transitions, {replay.nbytes / 1e6:,.1f} MB"
        return [f"Replay: {size}{' on each rank' * (self.model.ranks.size > 1)}", *lines, *added]

    def mark_files(self) -> None:
        """Called with each snapshot of the model. `save_files` writes the replay as it is now."""
        if self.config.save_replay:
            self.replay.mark(self._block_steps)
            self._steps_at_mark = self.steps

    def save_files(self, folder: Path, whole: bool) -> None:
        """Write this rank's replay as it was marked."""
        if self.stepper.steps and self.replay.roll_back():
            self._files.write(self.replay, folder, self._steps_at_mark, whole)

    def _add_demonstrations(self) -> list[str]:
        return []

    def _resume(self, folder: Path) -> str:
        # Going on without a file that cannot be read would overwrite it.
        remedy = "To resume with an empty replay, move the replay's files away."
        held = self._read(folder, remedy, self.model.seed)
        if held > min(self.steps, self.steps_before_drawing(), self.replay.capacity) / 4:
            return f"  restored with {len(self.replay):,} transitions"
        self._learning_starts = self.steps + self.steps_before_drawing()
        return "  it was not saved, so the policy refills it before learning goes on"

    def _take_over(self, load_path: str) -> str:
        if reason := self.model.ranks.from_first(lambda: self._files.why_not_from(load_path)):
            self.replay = self.make_replay()
            return f"  it starts empty. {reason}"
        folder = Path(load_path).expanduser() / "checkpoints"
        remedy = f"For the weights alone, give load_path={folder / 'latest'}"
        self._learning_starts = max(0, self.steps_before_drawing() - self._read(folder, remedy))
        return f"  taken over from load_path, with {len(self.replay):,} transitions. {remedy}"

    def _read(self, folder: Path, remedy: str, seed: int | None = None) -> int:
        """Returns the fewest transitions that a rank now holds."""
        try:
            self.replay = self._files.read(folder, self.make_replay, seed)
        except UsageError as error:
            raise UsageError(f"{error} {remedy}") from error
        return min(self.model.ranks.gather(len(self.replay)))


def _require_raw_steps(venv: VecEnv) -> None:
    if kinds := sorted(wrapper_normalizes(venv)):
        raise UsageError(
            f"A wrapper normalises {' and '.join(kinds)} by running statistics, so a replay would mix steps of "
            f"different scales. Remove it, and set {' and '.join(f'normalize_{kind}=True' for kind in kinds)}."
        )


def stack_depth(venv: VecEnv) -> int:
    """How many frames an observation seems to stack. The replay verifies it at each step."""
    for layer in (*layers(venv), *layers(getattr(venv.unwrapped, "envs", [None])[0])):
        if isinstance(layer, VecFrameStack | FrameStack):
            return layer.nstack if isinstance(layer, VecFrameStack) else layer.k
    return 1


class ReplayRunner(ReplayCollector):
    """Explores by sampling from the policy. A subclass may override `explore` and `draw`."""

    model: ReplayModel[Any]
    parameter_noise: ParameterNoise | None = None
    keeps_observations = False  # of the present block, in `seen`, even if no statistics need them

    def __init__(self, stepper: Stepper, model: ReplayModel[Any]) -> None:
        super().__init__(stepper, model, model.config.block_steps)
        for name in ("block_steps", "train_freq", "gradient_steps", "learning_starts"):
            if len(set(values := model.ranks.gather(getattr(self.config, name)))) > 1:
                raise UsageError(f"{name} differs among the ranks: {values}. Give one value.")
        self._episodes_since_warm_up, self._all_are_ready = 0, False
        self._is_greedy = [False] * stepper.num_envs  # whether each running episode is greedy
        self._demonstrations = ReplayDemonstrations(self, self.config.demonstrations, self.config.demonstrated_episodes)
        self.parts.update(episodes=Attribute(self, "_episodes_since_warm_up"), demonstrations=self._demonstrations)
        self.older_states["demonstrations"] = None

    @property
    def warming_up(self) -> bool:
        """Whether actions are still uniformly random. A loaded policy acts from the first step."""
        return not self.is_pretrained and self.steps < min(self.config.learning_starts, self._learning_starts)

    def steps_before_drawing(self) -> float:
        return self.config.learning_starts

    def explore(self, inputs: Inputs, noise: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Actions after the warm-up. `noise` is [N, actions], Gumbel noise for sampling."""
        return self.model.sample_actions(inputs, noise)[0]

    def uniform_actions(self, inputs: Inputs, noise: np.ndarray) -> np.ndarray:
        """The actions of the warm-up."""
        return self.model.policy.pdtype.uniform_choices(noise, inputs.action_masks)

    def greedy_actions(self, inputs: Inputs, zeros: np.ndarray) -> np.ndarray:
        return self.model.sample_actions(inputs, zeros)[0]

    def for_the_environment(self, actions: np.ndarray) -> np.ndarray:
        """Convert actions from the form in which the replay holds them."""
        return actions

    def for_the_replay(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `for_the_environment`."""
        return actions

    def replay_columns(self) -> dict[str, Column]:
        """What the replay keeps of each step, besides observations."""
        numbers = ["rewards", *([] if self.model.cost_limit is None else ["costs"])]
        return {"actions": Column((), np.int32)} | dict.fromkeys(numbers, Column((), np.float32))

    def make_replay(self, kind: Callable[..., Replay] = Replay) -> Replay:
        alpha = self.config.prioritized_replay_alpha if self.config.prioritized_replay else None
        return self.new_replay(kind, self.config.buffer_size, self.replay_columns(), alpha=alpha)

    def store(self, transition: Transition, actions: np.ndarray) -> None:
        self.add(transition, {"actions": actions})

    def observations_to_normalize(self, seen: Tree) -> list[Tree]:
        """The batches that update the normaliser, given a block's observations."""
        return [seen]

    def collect(self, progress: Progress) -> Iterator[tuple[int, bool]]:
        """Take a block of steps. Yield, for each, the gradient steps and the target copy due."""
        config, model = self.config, self.model
        self._progress, self.seen, before = progress, list[Tree](), self.steps
        shortens_warm_up = (config.max_episodes or config.max_seconds) and not config.as_original
        if shortens_warm_up and progress.remaining <= 0.5:  # or the budget might end within it
            self._learning_starts = min(self._learning_starts, self.steps)
        for transition in self.play(self._choose):
            self.store(transition, self._chosen)
            if config.demonstrations is not None:
                self._demonstrations.require_unchanged_rewards(transition)
            if config.exploit_freq:
                self._label_ended_episodes()
            if True in transition.dones.tolist():
                self.episodes_ended(transition.dones)
            if self.steps > self._learning_starts and self._can_all_draw():
                rounds = int(self.steps // config.train_freq - before // config.train_freq)
                period = config.target_network_update_freq
                copies = config.polyak is None and self.steps // period > before // period
                yield rounds * config.gradient_steps, copies
            before = self.steps
        if model.observation_normalizer is not None:
            for observations in self.observations_to_normalize(joined(np.concatenate, self.seen)):
                model.observation_normalizer.observe(observations)

    def draw(self) -> tuple[Batch, np.ndarray]:
        """A batch from the replay, and the slots that it starts from."""
        return self.draw_from(self.replay, self.config.batch_size)

    def draw_from(self, replay: Replay, rows: int) -> tuple[Batch, np.ndarray]:
        """The same from any replay."""
        config = self.config
        anneal_steps = config.prioritized_replay_beta_iters
        share = 1 - self._progress.remaining if anneal_steps is None else min(1.0, self.steps / anneal_steps)
        beta = config.prioritized_replay_beta0 * (1 - share) + share
        slots, weights = replay.draw(rows, beta, self.actor.generator)
        batch = replay.windows(slots, weights, config.n_step, config.gamma, self.scaled, self.actor.generator)
        limit = self.model.cost_limit
        return batch if limit is None else batch._replace(costs=limit.scaled(batch.costs)), slots

    def minibatches(self, count: int) -> Iterator[tuple[list[Batch], np.ndarray]]:
        """`count` batches, in one list for each call of the model, with the last one's slots."""
        if count == 1:  # the usual case, in which the loop's few microseconds would show
            batch, slots = self.draw()
            yield [batch], slots
            return
        while count:
            drawn = [self.draw() for _ in range(min(count, self.max_steps_per_call()))]
            count -= len(drawn)
            yield [batch for batch, _ in drawn], drawn[-1][1]

    def max_steps_per_call(self) -> int:
        """How many gradient steps can be taken before their results are needed."""
        return 1 if self.config.prioritized_replay else self.model.max_steps_per_call

    def adapt_noise(self, batch: Batch) -> None:
        """Called after learning from a list of batches, with the last."""

    def statistics(self) -> dict[str, float]:
        """The log's columns on exploration."""
        return {}

    def update_priorities(self, errors: np.ndarray, slots: np.ndarray) -> None:
        """Set the priorities of these slots from their |TD errors|."""
        if self.replay.priorities is not None:
            if not np.isfinite(errors).all():
                raise NotFiniteError("A TD error is NaN or infinite. Lower the learning rate, or scale the rewards.")
            self.replay.priorities.update(slots, errors + self.config.prioritized_replay_eps)

    def episodes_ended(self, dones: np.ndarray) -> None:
        """Called after each step that ends an episode."""
        if self.parameter_noise is not None:
            self.parameter_noise.forget(dones)

    # For the run.

    def begin(self, folder: Path | None) -> list[str]:
        config = self.config
        row_bytes = 100 + 2 * observation_bytes(self.model.spaces)
        # In a network, bytes become floats.
        for size, what, name in (
            (4 * row_bytes * config.batch_size, f"a batch of {config.batch_size:,} rows", "batch_size"),
            (row_bytes * self.steps_per_update, f"a block of {self.steps_per_update:,} steps", "block_steps"),
        ):
            require_memory(size, what, f"Lower {name}.", self.model.ranks.host.ranks)
        if config.exploit_freq:
            self._is_greedy = [self._next_is_greedy() for _ in self._is_greedy]
        return super().begin(folder)

    def _add_demonstrations(self) -> list[str]:
        wanted = self.config.demonstrations is not None and not (self.steps and len(self.replay))
        return self._demonstrations.add_to(self.replay) if wanted else []

    def _choose(self, inputs: Inputs, noise: np.ndarray) -> tuple[np.ndarray, None]:
        if self.keeps_observations or self.model.observation_normalizer is not None:
            self.seen.append(optree.tree_map(np.array, inputs.observations))
        self._episodes_known = len(self.stepper.episodes.finished)
        random = self.actor.generator
        actions = self.uniform_actions(inputs, noise) if self.warming_up else self.explore(inputs, noise, random)
        if True in self._is_greedy:
            is_greedy = np.reshape(self._is_greedy, (-1, *[1] * (actions.ndim - 1)))
            actions = np.where(is_greedy, self.greedy_actions(inputs, np.zeros_like(noise)), actions)
        self._chosen = actions
        return self.for_the_environment(actions), None

    def _can_all_draw(self) -> bool:
        self._all_are_ready = self._all_are_ready or all(self.model.ranks.gather(self.replay.is_ready))
        return self._all_are_ready

    def _label_ended_episodes(self) -> None:
        finished = self.stepper.episodes.finished
        for position, episode in enumerate(finished[self._episodes_known :], self._episodes_known):
            labels = {**episode.labels, "exploit": self._is_greedy[episode.env_index]}
            finished[position] = dataclasses.replace(episode, labels=labels)
            self._is_greedy[episode.env_index] = self._next_is_greedy()

    def _next_is_greedy(self) -> bool:
        if self.warming_up:
            return False
        self._episodes_since_warm_up += 1
        return self._episodes_since_warm_up % self.config.exploit_freq == 0
