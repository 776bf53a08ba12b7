"""The acting loop, which every Runner and every evaluation drives."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from baselines.common._system.random_streams import RandomStream
from baselines.common.math_util import Tree
from baselines.common.policies import Inputs
from baselines.common.protocols import Model
from baselines.common.stepper import Stepper, Transition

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
