"""Frames of random play."""

import math

import optree

from baselines.aup_encoder.model import Model
from baselines.common._system.memory import require_memory
from baselines.common._system.random_streams import RandomStream
from baselines.common.graph.engine import Tree
from baselines.common.runners import Actor
from baselines.common.stepper import Stepper


class Runner:
    """Frames keep the environment's dtype. They are not checkpointed, so a resumed run plays for new ones."""

    def __init__(self, stepper: Stepper, model: Model) -> None:
        self._stepper, self._actor, self._pdtype = stepper, Actor(stepper, model), model.policy.pdtype
        self._steps = math.ceil(model.config.frames / stepper.num_envs)
        rows, blanks = self._steps * stepper.num_envs, optree.tree_leaves(stepper.spaces.blank_observations())
        require_memory(rows * sum(blank.nbytes for blank in blanks), f"{rows:,} frames", "Lower frames.")
        self.frames: Tree = stepper.spaces.blank_observations(rows)
        self._random = RandomStream(model.seed, "actions", model.ranks.rank)
        self.state, self.restore = self._random.state, self._random.restore

    def run(self) -> Tree:
        """Fill the store. Later calls renew one step of it, since a run's rows are ordered by their `env_steps`."""
        stepper, size = self._stepper, self._stepper.num_envs
        for noise in self._pdtype.noise(self._random.next(), 1 if stepper.steps else self._steps, size):
            start = stepper.steps % self._steps * size
            for store, part in zip(*map(optree.tree_leaves, (self.frames, stepper.observations)), strict=True):
                store[start : start + size] = part
            self._actor.step(noise)
        return self.frames
