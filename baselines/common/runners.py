"""Collecting rollouts, for every on-policy algorithm."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeAlias, cast

import numpy as np
import optree

from baselines.common._machine import require_memory
from baselines.common._old_names import old_names
from baselines.common._random_streams import RandomStream
from baselines.common.errors import NotFiniteError, UsageError
from baselines.common.math_util import Tree, all_finite, joined, library_of, take_rows
from baselines.common.policies import Inputs
from baselines.common.policy_model import DiscountedReturns, Parts, PolicyModel, RewardCenter, RewardNormalizer
from baselines.common.protocols import Model, Progress
from baselines.common.spaces import Spaces
from baselines.common.stepper import Counts, Stepper, Transition
from baselines.common.vec_env.vec_env import map_leaves
from baselines.common.wrappers import Info

__all__ = ["Experience", "Rollout", "RolloutRunner", "as_rows"]
__getattr__ = old_names(__name__)

# (inputs, noise) -> actions, and the next recurrent states
Chooser: TypeAlias = Callable[[Inputs, np.ndarray], tuple[Tree, np.ndarray | None]]
_STICKINESS = 0.9  # the chance that a draw of noise is kept for another step


class Steps(NamedTuple):
    """What happened in T steps of N environments. Every array leads with [T, N]."""

    inputs: Inputs
    actions: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    valid: np.ndarray
    timeouts: dict[tuple[int, int], Inputs]  # last inputs of truncated episodes, by (step, env)
    following: Inputs  # [N], after the last step
    evaluations: Sequence[tuple[np.ndarray, np.ndarray]] = ()  # V and −log π, if acting gave them
    costs: np.ndarray | None = None  # under cost_limit


class Rollout(NamedTuple):
    """T steps in each of N environments. Every array leads with [T, N]."""

    inputs: Inputs  # what the policy read, with observations as the environment gave them
    actions: np.ndarray  # as sampled, not clipped
    neglogpacs: np.ndarray  # −log π(action)
    rewards: np.ndarray  # normalised, if the model does that
    dones: np.ndarray  # terminated or truncated
    terminated: np.ndarray  # the episode ended, and is not bootstrapped
    values: np.ndarray
    next_values: np.ndarray  # of the true next observation, also at a time limit
    valid: np.ndarray  # false for steps that must not be learned from
    costs: Tree = None  # under cost_limit, a Rollout whose rewards and values are of costs


class Experience(NamedTuple):
    """One row for each step, with each environment's steps together."""

    inputs: Inputs  # observations alone
    actions: np.ndarray  # [rows, …], as the environment took them, flat and counted from zero
    rewards: np.ndarray  # [rows], the environment's, not yet normalised
    next_inputs: Inputs  # at the end of an episode, its last observation
    terminated: np.ndarray  # [rows], the episode ended, and is not bootstrapped
    dones: np.ndarray  # [rows], terminated or truncated
    valid: np.ndarray  # [rows], false for rows that must not be learned from

    @classmethod
    def blank(cls, spaces: Spaces) -> Self:
        """One row of zeros, as the example for a `Learner`."""
        inputs, flags = Inputs(spaces.blank_observations(1)), np.zeros(1, bool)
        actions = spaces.flat_actions(map_leaves(lambda leaf: np.zeros((1, *leaf.shape)), spaces.action)) * 0
        return cls(inputs, actions, np.zeros(1, np.float32), inputs, flags, flags, flags)


class Actor:
    """Runs a model in a stepper's environments, and keeps its recurrent state and random stream."""

    generator: np.random.Generator  # of the latest `play`, for a Runner that draws more than noise

    def __init__(self, stepper: Stepper, model: Model) -> None:
        self.stepper, self._model = stepper, model
        self.random = RandomStream(model.seed, "actions", model.ranks.rank)
        self.draw = model.noise  # a Runner may explore by other noise than its model's
        self._states: np.ndarray | None = None
        self._episode_starts: np.ndarray | None = None
        if model.state_size:
            self._states = np.zeros((stepper.num_envs, model.state_size), np.float32)
            self._episode_starts = np.ones(stepper.num_envs, bool)

    def inputs(self) -> Inputs:
        """What the policy will read at the next step. The environment may reuse these arrays."""
        return Inputs(self.stepper.observations, self._states, self._episode_starts, self.stepper.action_masks)

    def play(self, count: int, choose: Chooser | None = None) -> Iterator[Transition]:
        """Take up to `count` steps. `choose` replaces the model's `sample_actions`."""
        for noise in self.noise(count):
            yield self.step(noise, choose)

    def noise(self, count: int) -> np.ndarray:
        """For the next `count` steps, shaped [count, N, size]."""
        is_sticky = self.random.state() * count < self._model.config.sticky_noise_steps
        self.generator = self.random.next()
        noise = self.draw(self.generator, count, self.stepper.num_envs)
        if not is_sticky:
            return noise
        # Independent draws cancel out, and seldom lead far enough to find a first reward.
        is_new = self.generator.random((*noise.shape[:2], 1)) > _STICKINESS
        return np.take_along_axis(noise, np.maximum.accumulate(is_new * np.arange(count)[:, None, None]), axis=0)

    def step(self, noise: np.ndarray, choose: Chooser | None = None) -> Transition:
        """One step in every environment."""
        actions, self._states = (choose or self._model.sample_actions)(self.inputs(), noise)
        transition = self.stepper.step(actions)
        if self._states is not None:
            self._episode_starts = transition.dones.copy()
        return transition

    def inputs_at_timeout(self, index: int, transition: Transition) -> Inputs:
        """What the policy would have read next in an environment that was just truncated."""
        mask = self.stepper.last_mask(transition.infos[index])
        if self._states is None:
            return Inputs(transition.timeouts[index], action_masks=mask)
        return Inputs(transition.timeouts[index], self._states[index], np.False_, mask)


class RolloutRunner:
    """The base of on-policy Runners. Their `run` turns `collect()` into the algorithm's Batch."""

    summary_lines: Sequence[str] = ()  # printed as the run starts

    def __init__(self, stepper: Stepper, model: PolicyModel[Any], nsteps: int) -> None:
        self.stepper, self.model, self.config, self.nsteps = stepper, model, model.config, nsteps
        self.actor, self.normalizer = Actor(stepper, model), RolloutNormalizer(model, stepper.num_envs)
        self.parts = Parts()  # whatever else a checkpoint should keep, by name
        rows = nsteps * stepper.num_envs
        self.steps_per_update: int | None = rows  # a Runner that collects whole episodes sets None
        self._between_episodes = np.ones(stepper.num_envs, bool)
        # 100 bytes a step cover actions, rewards, values and the rest.
        size = 2 * rows * (100 + observation_bytes(stepper.spaces))
        advice = "Collect fewer steps for each update."
        require_memory(size, f"a batch of {rows:,} steps", advice, model.ranks.host.ranks)

    def before_rollout(self, progress: Progress) -> None:
        """For exploration that follows a schedule. A compiled loop calls it before it draws a rollout's noise."""

    def collect(self) -> Rollout:
        """Act for `nsteps`."""
        return self._rollout(self.record_steps(None))

    def collect_episodes(self, min_steps: int = 0, min_episodes: int = 0) -> Rollout:
        """Act until whole episodes meet both minimums, but for at most `nsteps`.

        Environments step together, so some steps fall outside those episodes and are not `valid`.
        """
        quota = EpisodeQuota(self._between_episodes, min_steps, min_episodes)
        steps = self.record_steps(quota)
        # Running episodes count as new after `nsteps`, or an endless one would never be used.
        self._between_episodes = steps.dones[-1] | (not quota.met)
        return self._rollout(steps)

    def record_steps(self, quota: "EpisodeQuota | None") -> Steps:
        """Act for `nsteps`, or until the quota is met, and keep what happened."""
        model, actor, shape = self.model, self.actor, (self.nsteps, self.stepper.num_envs)
        first, structure = optree.tree_flatten(cast(Tree, actor.inputs()))
        # Stored by environment and viewed by step, so that `as_rows` copies no pixels.
        stores = [np.empty((*shape[::-1], *part.shape[1:]), part.dtype).swapaxes(0, 1) for part in first]
        actions: list[np.ndarray] = []
        rewards, dones, timeouts, evaluations = np.empty(shape), np.empty(shape, bool), {}, []

        def store_and_act(inputs: Tree, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
            step = len(actions)
            if len(stores) == 1 and type(inputs.observations) is np.ndarray:  # the fast path
                stores[0][step] = inputs.observations
            else:
                for store, part in zip(stores, optree.tree_leaves(inputs), strict=True):
                    store[step] = part
            if not model.evaluates_as_it_acts:
                return model.sample_actions(inputs, noise)
            chosen, values, states, neglogpacs = model.sample_and_evaluate(inputs, noise)
            evaluations.append((values, neglogpacs))
            return chosen, states

        # Whole transitions cost time and memory, so only a subclass that reads them keeps them.
        shapes_rewards = type(self).experience_rewards is not RolloutRunner.experience_rewards
        infos, lasts, costs = [], {}, []
        for step, transition in enumerate(actor.play(self.nsteps, store_and_act)):
            if shapes_rewards:
                infos.append([*map(dict, transition.infos)])
                for index in np.flatnonzero(transition.dones).tolist():
                    lasts[step, index] = self.stepper.last_observation(index, transition.infos)
            rewards[step], dones[step] = transition.rewards, transition.dones
            actions.append(transition.actions)
            costs.append(self.stepper.costs)
            for index in transition.timeouts:
                timeouts[step, index] = actor.inputs_at_timeout(index, transition)
            if quota is not None and quota.add(dones[step]):
                break

        inputs, rewards, dones = take_rows((structure.unflatten(stores), rewards, dones), slice(len(actions)))
        valid = np.ones(shape, bool) if quota is None else np.array(quota.valid)
        steps = Steps(inputs, np.array(actions), rewards, dones, valid, timeouts, actor.inputs(), evaluations)
        steps = steps._replace(costs=None if model.cost_limit is None else np.array(costs))
        return self._with_experience_rewards(steps, lasts, infos) if shapes_rewards else steps

    def experience_rewards(self, experience: Experience, infos: list[Info]) -> np.ndarray:
        """Override it to give each row another reward, from its whole transition and its `info`.

        The result is normalised as the environment's rewards would be. Logged scores stay raw.
        """
        return experience.rewards

    def learning_rewards(
        self, inputs: Inputs, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray
    ) -> np.ndarray:
        """The rewards to learn from, [T, N]. Override it to shape them; logged scores stay raw."""
        return self.normalizer.rewards(rewards, dones)

    def take_counts(self) -> Counts:
        """The steps and episodes since the last call."""
        return self.stepper.take_counts()

    def state(self) -> dict[str, Tree]:
        return {"random": self.actor.random.state()} | self.normalizer.state() | self.parts.state()

    def restore(self, state: dict[str, Tree]) -> None:
        self.actor.random.restore(state["random"])
        self.normalizer.restore(state)
        self.parts.restore(state)

    def _rollout(self, steps: Steps) -> Rollout:
        rollout = with_values(steps, self.model)
        self.normalizer.observe(rollout)
        rewards = self.learning_rewards(steps.inputs, steps.actions, steps.rewards, steps.dones)
        if (limit := self.model.cost_limit) is not None and steps.costs is not None:
            limit.observe(steps.costs, self.stepper.episodes.finished, self.model.ranks)
            values = as_steps(self.model.cost_values(as_rows(steps.inputs)), self.stepper.num_envs)
            following = _next_values(values, steps, self.model.cost_values)
            costs = rollout._replace(rewards=limit.scaled(steps.costs), values=values, next_values=following)
            rollout = rollout._replace(costs=costs)
        return rollout._replace(rewards=rewards)

    def _with_experience_rewards(self, steps: Steps, lasts: Tree, infos: list[list[Info]]) -> Steps:
        """`lasts` has the last observation of each episode that ended, by (step, env)."""
        spaces, seen, terminated = self.stepper.spaces, steps.inputs.observations, steps.dones.copy()
        following = optree.tree_map(lambda all, last: np.concatenate([all[1:], last[None]]), seen, steps.following[0])
        for place, last in lasts.items():
            terminated[place] = place not in steps.timeouts
            for part, value in zip(*map(optree.tree_leaves, (following, last)), strict=True):
                part[place] = value
        raw = steps.rewards.astype(np.float32)
        rows = as_rows(
            Experience(Inputs(seen), steps.actions, raw, Inputs(following), terminated, steps.dones, steps.valid)
        )
        rows = rows._replace(actions=spaces.flat_actions(spaces.valid_actions(rows.actions)))

        by_row = [info for own in zip(*infos, strict=True) for info in own]
        rewards = np.asarray(self.experience_rewards(rows, by_row), np.float64)
        if rewards.shape != (len(by_row),):
            raise UsageError(f"experience_rewards must give {len(by_row)} rewards, not {rewards.shape}.")
        if not all_finite(rewards):
            raise NotFiniteError("experience_rewards gave a NaN or an infinity.")
        return steps._replace(rewards=as_steps(rewards, self.stepper.num_envs))


def with_values(steps: Steps, model: PolicyModel[Any]) -> Rollout:
    """Add all values and log-probabilities, in one pass of the network. Rewards stay raw."""
    inputs, actions, rewards, dones, valid = steps[:5]
    if steps.evaluations:
        values, neglogpacs = np.swapaxes(steps.evaluations, 0, 1)
    else:
        values, neglogpacs = as_steps(model.evaluate(*as_rows((inputs, actions))), dones.shape[1])
    next_values, terminated = _next_values(values, steps, lambda inputs: model.evaluate(inputs)[0]), dones.copy()
    for place in steps.timeouts:
        terminated[place] = False
    return Rollout(inputs, actions, neglogpacs, rewards, dones, terminated, values, next_values, valid)


def _next_values(values: np.ndarray, steps: Steps, evaluate: Callable[[Inputs], np.ndarray]) -> np.ndarray:
    following = np.concatenate([values[1:], evaluate(steps.following)[None]])
    if steps.timeouts:
        following[tuple(np.transpose(list(steps.timeouts)))] = evaluate(joined(np.stack, steps.timeouts.values()))
    return following


class RolloutNormalizer:
    """Updates a model's running statistics with the valid steps of each rollout."""

    def __init__(self, model: PolicyModel[Any], num_envs: int) -> None:
        self._model, self.center = model, RewardCenter(num_envs, model.ranks)
        self.returns = DiscountedReturns(num_envs, model.config.gamma, model.ranks)
        self._valid: np.ndarray | slice = slice(None)

    def __call__(self, rollout: Rollout) -> Rollout:
        self.observe(rollout)
        return rollout._replace(rewards=self.rewards(rollout.rewards, rollout.dones))

    def observe(self, rollout: Rollout) -> None:
        self._valid, self._terminated = slice(None) if rollout.valid.all() else rollout.valid, rollout.terminated
        if (normalizer := self._model.observation_normalizer) is not None:
            seen = as_rows(rollout.inputs.observations)
            normalizer.observe(seen if rollout.valid.all() else take_rows(seen, as_rows(rollout.valid)))

    def rewards(self, rewards: np.ndarray, dones: np.ndarray) -> np.ndarray:
        """Normalise the rewards of the rollout that was last observed, if the model does that."""
        self.observe_rewards(rewards, dones, self._terminated)
        return self.scaled(rewards)

    def observe_rewards(self, rewards: np.ndarray, dones: np.ndarray, terminated: np.ndarray) -> None:
        """Add the next [T, N] steps to the rewards' statistics."""
        model, was_centered = self._model, self.center.mean is not None
        if (normalizer := model.reward_normalizer) is None:
            return
        if model.config.center_rewards:
            self.center.observe(rewards, dones, terminated)
        if was_centered != (self.center.mean is not None):  # so the returns so far were of another size
            normalizer.restore(RewardNormalizer().state())
            self.returns = DiscountedReturns(dones.shape[1], model.config.gamma, model.ranks)
        normalizer.observe(self.returns(self.center(rewards), dones)[self._valid], model.ranks)

    def scaled(self, rewards: np.ndarray) -> np.ndarray:
        """Raw rewards, normalised by the present statistics."""
        normalizer = self._model.reward_normalizer
        return rewards if normalizer is None else normalizer.scaled(self.center(rewards))

    def state(self) -> dict[str, Tree]:
        return {"largest_rewards": self.returns.state(), "reward_center": self.center.state()}

    def restore(self, state: dict[str, Tree]) -> None:
        self.returns.restore(state.get("largest_rewards"))
        self.center.restore(state.get("reward_center", self.center.state()))  # older checkpoints have neither


class EpisodeQuota:
    """Picks episodes as they start, and waits for each. The first to end would be the shortest."""

    def __init__(self, starting: np.ndarray, min_steps: int, min_episodes: int) -> None:
        self._steps_wanted, self._episodes_wanted = min_steps, max(1, min_episodes)
        self._picked = [False] * len(starting)
        self.valid: list[list[bool]] = []
        self.met = False
        self._pick(starting)

    def add(self, dones: np.ndarray) -> bool:
        """Count a step, and say whether the quota is now met."""
        self.valid.append(self._picked.copy())
        self._steps_wanted -= sum(self._picked)
        if dones.any():
            self._pick(dones)
            self.met = not any(self._picked)
        return self.met

    def _pick(self, starting: np.ndarray) -> None:
        for index in np.flatnonzero(starting):
            self._picked[index] = self._steps_wanted > 0 or self._episodes_wanted > 0
            self._episodes_wanted -= 1


def as_rows(tree: Tree) -> Tree:
    """[T, N, …] to [N·T, …], with each environment's steps together."""

    def rows(array: np.ndarray) -> np.ndarray:
        xp = library_of(array)
        return xp.reshape(xp.swap_first_axes(array), (-1, *array.shape[2:]))

    return optree.tree_map(rows, tree)


def as_steps(rows: Tree, num_envs: int) -> Tree:
    """The inverse of `as_rows`."""
    return optree.tree_map(lambda x: x.reshape(num_envs, -1, *x.shape[1:]).swapaxes(0, 1), rows)


def valid_rows(rows: Tree, valid: np.ndarray) -> tuple[Tree, np.ndarray]:
    """The valid rows followed by padding, and weights that are 0 for the padding.

    Each shape needs its own graph, so the count is rounded up to 4 to 7 times a power of two.
    """
    chosen = np.flatnonzero(valid)
    unit = 1 << max(0, len(chosen).bit_length() - 3)
    padded = np.resize(chosen, max(1, -(-len(chosen) // unit)) * unit)
    weights = (np.arange(len(padded)) < len(chosen)).astype(np.float32)
    return take_rows(rows, padded), weights


def observation_bytes(spaces: Spaces) -> int:
    return sum(part.nbytes for part in optree.tree_leaves(spaces.blank_observations()))
