"""Frames of random play."""

import math

import numpy as np
import optree

from baselines.aup_encoder.model import Model
from baselines.common._system.resources import require_memory
from baselines.common.graph.engine import Tree
from baselines.common.policies import Inputs
from baselines.common.protocols import Progress
from baselines.common.runners import Actor
from baselines.common.stepper import Stepper


class Runner:
    """Frames keep the environment's dtype. They are not checkpointed, so a resumed run plays for new ones."""

    steps_per_update = None

    def __init__(self, stepper: Stepper, model: Model) -> None:
        self._actor, self._model, self.take_counts = Actor(stepper, model), model, stepper.take_counts
        self._steps = math.ceil(model.config.frames / stepper.num_envs)
        rows, blanks = self._steps * stepper.num_envs, optree.tree_leaves(stepper.spaces.blank_observations())
        require_memory(rows * sum(blank.nbytes for blank in blanks), f"{rows:,} frames", "Lower frames.")
        self.frames: Tree = stepper.spaces.blank_observations(rows)
        self.state, self.restore = self._actor.random.state, self._actor.random.restore

    def run(self, progress: Progress) -> Tree:
        """Fill the store. Later calls renew one step of it, since a run's rows are ordered by their `env_steps`."""
        for _ in self._actor.play(1 if self._actor.stepper.steps else self._steps, self._keep_and_choose):
            pass
        return self.frames

    def _keep_and_choose(self, inputs: Inputs, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        start = self._actor.stepper.steps % self._steps * len(noise)
        for store, part in zip(*map(optree.tree_leaves, (self.frames, inputs.observations)), strict=True):
            store[start : start + len(noise)] = part
        return self._model.sample_actions(inputs, noise)
