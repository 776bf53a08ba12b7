"""Collecting rollouts, for every on-policy algorithm."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import optree

from baselines.common._system.memory import require_memory
from baselines.common._system.random_streams import RandomStream
from baselines.common.graph.engine import Tree
from baselines.common.policies import Inputs
from baselines.common.policy_model import BaseModel, PolicyModel
from baselines.common.runners._rollout import EpisodeQuota, Rollout, RolloutAssembler
from baselines.common.stepper import Stepper, Transition


class Actor:
    """A model at play in a stepper's environments, with its recurrent state."""

    def __init__(self, stepper: Stepper, model: BaseModel[Any]) -> None:
        self._stepper, self._model = stepper, model
        self._states = self._episode_starts = self._extras = None
        if model.recurrent:
            self._states = np.zeros((stepper.num_envs, model.state_size), np.float32)
            self._episode_starts = np.ones(stepper.num_envs, bool)

    def inputs(self) -> Inputs:
        """What the policy will read at the next step."""
        stepper = self._stepper
        return Inputs(stepper.observations, self._states, self._episode_starts, stepper.action_masks, self._extras)

    def plan_extras(self, extras: Iterable[Tree]) -> None:
        """Give the policy's `extras` for each of the next steps. After those it has none."""
        self._planned = iter(extras)
        self._extras = next(self._planned)

    def step(self, noise: np.ndarray) -> Transition:
        return self.take(*self._model.sample_actions(self.inputs(), noise))

    def take(self, actions: Tree, states: np.ndarray | None) -> Transition:
        """Step with what the model made of `inputs()`."""
        self._states = states
        transition = self._stepper.step(actions)
        if self._states is not None:
            self._episode_starts = transition.dones.copy()
        if self._extras is not None:
            self._extras = next(self._planned, None)
        return transition

    def inputs_at_timeout(self, index: int, transition: Transition) -> Inputs:
        """What the policy would have read in one environment, had the time limit not just cut its episode."""
        inputs = Inputs(transition.timeouts[index], action_masks=self._stepper.last_mask(transition.infos[index]))
        return inputs if self._states is None else inputs._replace(states=self._states[index], episode_starts=np.False_)


class RolloutRunner(RolloutAssembler):
    """The base of on-policy Runners, whose `run` turns `collect()` into the algorithm's own Batch."""

    def __init__(self, stepper: Stepper, model: PolicyModel[Any], nsteps: int) -> None:
        super().__init__(model, stepper.num_envs)
        self.stepper, self.nsteps = stepper, nsteps
        rows = nsteps * stepper.num_envs
        self.steps_per_update: int | None = rows  # a Runner that collects whole episodes sets None
        self._between_episodes = np.ones(stepper.num_envs, bool)
        self._random = RandomStream(model.seed, "actions", model.ranks.rank)
        self.training_envs = np.ones(stepper.num_envs, bool)  # steps in the others are not `valid`
        self.actor = Actor(stepper, model)
        # 100 bytes a step cover actions, rewards, values and the rest.
        step_bytes = 100 + sum(part.nbytes for part in optree.tree_leaves(stepper.spaces.blank_observations()))
        require_memory(2 * step_bytes * rows, f"a batch of {rows:,} steps", "Collect fewer steps for each update.")

    def collect(self) -> Rollout:
        """Act for `nsteps`."""
        return self._collect(None)

    def collect_episodes(self, min_steps: int = 0, min_episodes: int = 0) -> Rollout:
        """Act until whole episodes meet both minimums, or for `nsteps`, where running episodes are cut.

        Environments step together, so with several of them some steps fall outside those episodes and are not `valid`.
        """
        quota = EpisodeQuota(self._between_episodes, min_steps, min_episodes)
        rollout = self._collect(quota)
        # What follows a cut counts as a new episode, or an endless one would never be learned from.
        self._between_episodes = rollout.dones[-1] | (not quota.met)
        return rollout

    def _collect(self, quota: EpisodeQuota | None) -> Rollout:
        model, shape = self.model, (self.nsteps, self.stepper.num_envs)
        noise = model.policy.pdtype.noise(self._random.next(), *shape)
        first, structure = optree.tree_flatten(self.actor.inputs())  # type: ignore[arg-type, var-annotated]
        # Stored by environment and viewed by step, so that `as_rows` copies no pixels.
        stores = [np.empty((*shape[::-1], *part.shape[1:]), part.dtype).swapaxes(0, 1) for part in first]
        actions, rewards, dones = [], np.empty(shape), np.empty(shape, bool)
        timeouts: dict[tuple[int, int], Inputs] = {}
        evaluations = []

        for step in range(self.nsteps):
            inputs: Any = self.actor.inputs()
            for store, part in zip(stores, optree.tree_leaves(inputs), strict=True):
                store[step] = part
            if model.evaluates_as_it_acts:
                chosen, values, states, neglogpacs = model.sample_and_evaluate(inputs, noise[step])
                evaluations.append((values, neglogpacs))
            else:
                chosen, states = model.sample_actions(inputs, noise[step])
            transition = self.actor.take(chosen, states)
            rewards[step], dones[step] = transition.rewards, transition.dones
            actions.append(transition.actions)
            for index in transition.timeouts:
                timeouts[step, index] = self.actor.inputs_at_timeout(index, transition)
            if quota is not None and quota.add(dones[step]):
                break

        count = len(actions)
        inputs = structure.unflatten([store[:count] for store in stores])
        valid = np.tile(self.training_envs, (count, 1)) & (True if quota is None else np.array(quota.valid))
        steps = inputs, np.array(actions), rewards[:count], dones[:count], valid
        return self.assemble(*steps, timeouts, self.actor.inputs(), evaluations)

    def state(self) -> dict[str, Any]:
        return {"random": self._random.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self._random.restore(state["random"])
