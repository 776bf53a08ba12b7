"""Acting: the loop that every Runner and every evaluation drives, and the rollouts that it collects."""

from collections.abc import Callable, Iterator
from typing import Any, Self, TypeAlias, cast

import numpy as np
import optree

from baselines.common._system.old_names import refuse_old_constructor
from baselines.common._system.random_streams import RandomStream
from baselines.common._system.resources import require_memory
from baselines.common.errors import NotFiniteError, UsageError
from baselines.common.math_util import Tree, all_finite, take_rows
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.protocols import Model
from baselines.common.runners._experience import Experience, experience_of
from baselines.common.runners._rollout import Rollout, RolloutAssembler, Steps, as_steps
from baselines.common.runners._whole_episodes import EpisodeQuota
from baselines.common.stepper import Counts, Stepper, Transition
from baselines.common.wrappers import Info

# (inputs, noise) -> actions, and the next recurrent states
Chooser: TypeAlias = Callable[[Inputs, np.ndarray], tuple[Tree, np.ndarray | None]]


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
