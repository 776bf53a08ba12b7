"""Collecting rollouts, for every on-policy algorithm."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeAlias, cast

import numpy as np
import optree

from baselines.common._machine import require_memory
from baselines.common._old_names import old_names, refuse_old_constructor
from baselines.common._random_streams import RandomStream
from baselines.common.errors import NotFiniteError, UsageError
from baselines.common.math_util import Tree, all_finite, joined, library_of, take_rows
from baselines.common.policies import Inputs
from baselines.common.policy_model import DiscountedReturns, PolicyModel
from baselines.common.protocols import Model
from baselines.common.spaces import Spaces
from baselines.common.stepper import Counts, Stepper, Transition
from baselines.common.wrappers import Info

__all__ = ["Experience", "Rollout", "RolloutRunner", "as_rows"]

# (inputs, noise) -> actions, and the next recurrent states
Chooser: TypeAlias = Callable[[Inputs, np.ndarray], tuple[Tree, np.ndarray | None]]
__getattr__ = old_names(__name__)


class Steps(NamedTuple):
    """What happened in T steps of N environments. Every array leads with [T, N]."""

    inputs: Inputs
    actions: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    valid: np.ndarray
    timeouts: dict[tuple[int, int], Inputs]  # by step and environment, the true last inputs of a cut episode
    following: Inputs  # [N], after the last step
    evaluations: Sequence[tuple[np.ndarray, np.ndarray]] = ()  # each step's values and −log π, if acting gave them


class Rollout(NamedTuple):
    """T steps in each of N environments. Every array leads with [T, N]."""

    inputs: Inputs  # what the policy read, with observations as the environment gave them
    actions: np.ndarray  # as sampled, not clipped
    neglogpacs: np.ndarray  # −log π(action)
    rewards: np.ndarray  # normalised, if the model does that
    dones: np.ndarray  # the episode ended at this step, for whatever reason
    terminated: np.ndarray  # it ended with no future to value
    values: np.ndarray
    next_values: np.ndarray  # of the true next observation, also where a time limit cut the episode
    valid: np.ndarray  # false for steps that must not be learned from


def as_rows(tree: Tree) -> Tree:
    """[T, N, …] to [N·T, …], with each environment's steps together."""

    def rows(array: np.ndarray) -> np.ndarray:
        xp = library_of(array)
        return xp.reshape(xp.swap_first_axes(array), (-1, *array.shape[2:]))

    return optree.tree_map(rows, tree)


def as_steps(rows: Tree, num_envs: int) -> Tree:
    """The inverse of `as_rows`."""
    return optree.tree_map(lambda array: array.reshape(num_envs, -1, *array.shape[1:]).swapaxes(0, 1), rows)


class RolloutAssembler:
    """Computes all values and log-probabilities at once, and lets the valid steps into the model's statistics."""

    def __init__(self, model: PolicyModel[Any], num_envs: int) -> None:
        self._model, self.returns = model, DiscountedReturns(num_envs, model.config.gamma)

    def assemble(self, steps: Steps, learning_rewards: Callable[..., np.ndarray] | None = None) -> Rollout:
        """`learning_rewards` takes the place of `normalized_rewards`, and may call it."""
        inputs, actions, rewards, dones, valid, timeouts, following, evaluations = steps
        model = self._model
        if evaluations:
            values, neglogpacs = np.swapaxes(evaluations, 0, 1)
        else:
            values, neglogpacs = as_steps(model.evaluate(*as_rows((inputs, actions))), dones.shape[1])

        last_values, _ = model.evaluate(following)
        next_values, terminated = np.concatenate([values[1:], last_values[None]]), dones.copy()
        if timeouts:
            where = tuple(np.transpose(list(timeouts)))
            next_values[where], terminated[where] = model.evaluate(joined(np.stack, timeouts.values()))[0], False
        rollout = Rollout(inputs, actions, neglogpacs, rewards, dones, terminated, values, next_values, valid)
        return self.finished(rollout, learning_rewards)

    def finished(self, rollout: Rollout, learning_rewards: Callable[..., np.ndarray] | None = None) -> Rollout:
        """Let the statistics see a rollout with raw rewards, and give it those to learn from."""
        self._valid = slice(None) if rollout.valid.all() else rollout.valid
        if (normalizer := self._model.observation_normalizer) is not None:
            seen = as_rows(rollout.inputs.observations)
            normalizer.observe(seen if rollout.valid.all() else take_rows(seen, as_rows(rollout.valid)))
        rewards = learning_rewards or self.normalized_rewards
        return rollout._replace(rewards=rewards(rollout.inputs, rollout.actions, rollout.rewards, rollout.dones))

    def normalized_rewards(
        self, inputs: Inputs, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray
    ) -> np.ndarray:
        """Divided by the running deviation of the discounted return, if the model does that."""
        if self._model.reward_normalizer is None:
            return rewards
        return self._model.reward_normalizer(rewards, self.returns(rewards, dones)[self._valid], self._model.ranks)


class Experience(NamedTuple):
    """One row for each step, with each environment's steps together."""

    inputs: Inputs  # observations alone
    actions: np.ndarray  # [rows, …], as the environment took them, flat and counted from zero
    rewards: np.ndarray  # [rows], the environment's, not yet normalised
    next_inputs: Inputs  # at an ending, the episode's last observation
    terminated: np.ndarray  # [rows], the episode ended with no future to value
    dones: np.ndarray  # [rows], it ended for whatever reason
    valid: np.ndarray  # [rows], false for rows that must not be learned from

    @classmethod
    def blank(cls, spaces: Spaces) -> Self:
        """One row of zeros, as the example for a `Learner`."""
        inputs, flags = Inputs(spaces.blank_observations(1)), np.zeros(1, bool)
        actions = spaces.flat_actions(np.zeros((1, *(spaces.action.shape or ())))) * 0
        return cls(inputs, actions, np.zeros(1, np.float32), inputs, flags, flags, flags)


def experience_of(steps: Steps, last_observations: dict[tuple[int, int], Tree], spaces: Spaces) -> Experience:
    """`last_observations` are those of all endings, by step and environment."""
    seen, terminated = steps.inputs.observations, steps.dones.copy()
    following = optree.tree_map(lambda all, last: np.concatenate([all[1:], last[None]]), seen, steps.following[0])
    if last_observations:
        where, lasts = tuple(np.transpose(list(last_observations))), joined(np.stack, last_observations.values())
        for part, last in zip(*map(optree.tree_leaves, (following, lasts)), strict=True):
            part[where] = last
    for place in steps.timeouts:
        terminated[place] = False
    rewards = steps.rewards.astype(np.float32)
    rows = as_rows(
        Experience(Inputs(seen), steps.actions, rewards, Inputs(following), terminated, steps.dones, steps.valid)
    )
    return rows._replace(actions=spaces.flat_actions(spaces.valid_actions(rows.actions)))


def episode_numbers(rollout: Rollout) -> np.ndarray:
    """[T, N]: 0, 1, … for the steps of each valid episode, in the order of `as_rows`, and −1 for other steps."""
    starts = np.concatenate([np.ones_like(rollout.dones[:1]), rollout.dones[:-1]]) & rollout.valid
    return np.where(rollout.valid, as_steps(np.cumsum(as_rows(starts)) - 1, starts.shape[1]), -1)


def valid_rows(rows: Tree, valid: np.ndarray) -> tuple[Tree, np.ndarray]:
    """The valid rows followed by padding, and weights that are 1 for the first and 0 for the second.

    Graphs are traced for each shape, so the count is rounded up to 4, 5, 6 or 7 times a power of two.
    """
    chosen = np.flatnonzero(valid)
    unit = 1 << max(0, len(chosen).bit_length() - 3)
    padded = np.resize(chosen, max(1, -(-len(chosen) // unit)) * unit)
    weights = (np.arange(len(padded)) < len(chosen)).astype(np.float32)
    return take_rows(rows, padded), weights


class EpisodeQuota:
    """Admits episodes as they start and waits for each to end. Taking the first to end would favour short ones."""

    def __init__(self, starting: np.ndarray, min_steps: int, min_episodes: int) -> None:
        self._steps_wanted, self._episodes_wanted = min_steps, max(1, min_episodes)
        self._admitted = [False] * len(starting)
        self.valid: list[list[bool]] = []
        self.met = False
        self._admit(starting)

    def add(self, dones: np.ndarray) -> bool:
        """Count a step, and say whether the quota is now met."""
        self.valid.append(self._admitted.copy())
        self._steps_wanted -= sum(self._admitted)
        if dones.any():
            self._admit(dones)
            self.met = not any(self._admitted)
        return self.met

    def _admit(self, starting: np.ndarray) -> None:
        for index in np.flatnonzero(starting):
            self._admitted[index] = self._steps_wanted > 0 or self._episodes_wanted > 0
            self._episodes_wanted -= 1


class Actor:
    """A model at play in a stepper's environments, with its recurrent state and its random stream."""

    generator: np.random.Generator  # of the latest `play`, for a Runner that needs more than its noise

    def __init__(self, stepper: Stepper, model: Model) -> None:
        self.stepper, self._model = stepper, model
        self.random = RandomStream(model.seed, "actions", model.ranks.rank)
        self._states: np.ndarray | None = None
        self._episode_starts: np.ndarray | None = None
        if model.state_size:
            self._states = np.zeros((stepper.num_envs, model.state_size), np.float32)
            self._episode_starts = np.ones(stepper.num_envs, bool)

    def inputs(self) -> Inputs:
        """What the policy will read at the next step. The environment may reuse these arrays."""
        return Inputs(self.stepper.observations, self._states, self._episode_starts, self.stepper.action_masks)

    def play(self, count: int, choose: Chooser | None = None) -> Iterator[Transition]:
        """Take up to `count` steps, with their noise drawn in bulk. By default the model chooses the actions."""
        self.generator = self.random.next()
        for noise in self._model.noise(self.generator, count, self.stepper.num_envs):
            yield self.step(noise, choose)

    def step(self, noise: np.ndarray, choose: Chooser | None = None) -> Transition:
        """One step in every environment."""
        actions, self._states = (choose or self._model.sample_actions)(self.inputs(), noise)
        transition = self.stepper.step(actions)
        if self._states is not None:
            self._episode_starts = transition.dones.copy()
        return transition

    def inputs_at_timeout(self, index: int, transition: Transition) -> Inputs:
        """What the policy would have read in one environment, had the time limit not just cut its episode."""
        inputs = Inputs(transition.timeouts[index], action_masks=self.stepper.last_mask(transition.infos[index]))
        return inputs if self._states is None else inputs._replace(states=self._states[index], episode_starts=np.False_)


class RolloutRunner:
    """The base of on-policy Runners, whose `run` turns `collect()` into the algorithm's own Batch."""

    def __new__(cls, *arguments: object, **options: object) -> Self:
        refuse_old_constructor(cls, options)
        return super().__new__(cls)

    def __init__(self, stepper: Stepper, model: PolicyModel[Any], nsteps: int) -> None:
        self.stepper, self.model, self.nsteps = stepper, model, nsteps
        self.actor, self._assembler = Actor(stepper, model), RolloutAssembler(model, stepper.num_envs)
        rows = nsteps * stepper.num_envs
        self.steps_per_update: int | None = rows  # a Runner that collects whole episodes sets None
        self._between_episodes = np.ones(stepper.num_envs, bool)
        # 100 bytes a step cover actions, rewards, values and the rest.
        step_bytes = 100 + sum(part.nbytes for part in optree.tree_leaves(stepper.spaces.blank_observations()))
        mend = "Collect fewer steps for each update."
        require_memory(2 * step_bytes * rows, f"a batch of {rows:,} steps", mend, model.ranks.host.ranks)

    def collect(self) -> Rollout:
        """Act for `nsteps`."""
        return self._assembler.assemble(self.record_steps(None), self.learning_rewards)

    def collect_episodes(self, min_steps: int = 0, min_episodes: int = 0) -> Rollout:
        """Act until whole episodes meet both minimums, or for `nsteps`, where running episodes are cut.

        Environments step together, so with several of them some steps fall outside those episodes and are not `valid`.
        """
        quota = EpisodeQuota(self._between_episodes, min_steps, min_episodes)
        steps = self.record_steps(quota)
        # What follows a cut counts as a new episode, or an endless one would never be learned from.
        self._between_episodes = steps.dones[-1] | (not quota.met)
        return self._assembler.assemble(steps, self.learning_rewards)

    def experience_rewards(self, experience: Experience, infos: list[Info]) -> np.ndarray:
        """Override it to give each row another reward, from its whole transition and its `info`.

        The result is normalised as the environment's rewards would have been. Logged scores stay raw.
        """
        return experience.rewards

    def learning_rewards(
        self, inputs: Inputs, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray
    ) -> np.ndarray:
        """The rewards to learn from, [T, N]. Override it to replace or shape them; logged scores stay raw."""
        return self._assembler.normalized_rewards(inputs, actions, rewards, dones)

    def record_steps(self, quota: EpisodeQuota | None) -> Steps:
        """Act for `nsteps`, or until the quota is met, and keep what happened."""
        model, actor, shape = self.model, self.actor, (self.nsteps, self.stepper.num_envs)
        first, structure = optree.tree_flatten(cast(Tree, actor.inputs()))
        # Stored by environment and viewed by step, so that `as_rows` copies no pixels.
        stores = [np.empty((*shape[::-1], *part.shape[1:]), part.dtype).swapaxes(0, 1) for part in first]
        actions: list[np.ndarray] = []
        rewards, dones, timeouts, evaluations = np.empty(shape), np.empty(shape, bool), {}, []

        def keep_and_choose(inputs: Tree, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
            step = len(actions)
            if len(stores) == 1 and type(inputs.observations) is np.ndarray:  # as is usual, and far quicker
                stores[0][step] = inputs.observations
            else:
                for store, part in zip(stores, optree.tree_leaves(inputs), strict=True):
                    store[step] = part
            if not model.evaluates_as_it_acts:
                return model.sample_actions(inputs, noise)
            chosen, values, states, neglogpacs = model.sample_and_evaluate(inputs, noise)
            evaluations.append((values, neglogpacs))
            return chosen, states

        # Whole transitions cost time and memory, so they are kept only for a subclass that reads them.
        shapes_rewards, infos, lasts = type(self).experience_rewards is not RolloutRunner.experience_rewards, [], {}
        for step, transition in enumerate(actor.play(self.nsteps, keep_and_choose)):
            if shapes_rewards:
                infos.append([*map(dict, transition.infos)])
                for index in np.flatnonzero(transition.dones).tolist():
                    lasts[step, index] = self.stepper.last_observation(index, transition.infos)
            rewards[step], dones[step] = transition.rewards, transition.dones
            actions.append(transition.actions)
            for index in transition.timeouts:
                timeouts[step, index] = actor.inputs_at_timeout(index, transition)
            if quota is not None and quota.add(dones[step]):
                break

        inputs, rewards, dones = take_rows((structure.unflatten(stores), rewards, dones), slice(len(actions)))
        valid = np.ones(shape, bool) if quota is None else np.array(quota.valid)
        steps = Steps(inputs, np.array(actions), rewards, dones, valid, timeouts, actor.inputs(), evaluations)
        return self._with_other_rewards(steps, lasts, infos) if shapes_rewards else steps

    def _with_other_rewards(self, steps: Steps, lasts: dict[tuple[int, int], Tree], infos: list[list[Info]]) -> Steps:
        by_row = [info for own in zip(*infos, strict=True) for info in own]
        rewards = np.asarray(
            self.experience_rewards(experience_of(steps, lasts, self.stepper.spaces), by_row), np.float64
        )
        if rewards.shape != (len(by_row),):
            raise UsageError(
                f"experience_rewards must give one reward for each of {len(by_row)} rows, not {rewards.shape}."
            )
        if not all_finite(rewards):
            raise NotFiniteError("experience_rewards gave a NaN or an infinity.")
        return steps._replace(rewards=as_steps(rewards, self.stepper.num_envs))

    def take_counts(self) -> Counts:
        """The steps and episodes since the last call."""
        return self.stepper.take_counts()

    def state(self) -> dict[str, Tree]:
        """What a checkpoint keeps of it."""
        return {"random": self.actor.random.state()}

    def restore(self, state: dict[str, Tree]) -> None:
        """Take back what `state` gave."""
        self.actor.random.restore(state["random"])
