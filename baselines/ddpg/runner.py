"""DDPG's Runner, which also gathers what the original's columns report."""

import math

import numpy as np
import optree

from baselines.common._system.random_streams import generator
from baselines.common.math_util import Tree, joined
from baselines.common.off_policy import Batch, ContinuousRunner
from baselines.common.policies import Inputs
from baselines.common.stepper import Counts, Stepper, Transition
from baselines.ddpg.model import Model


class Runner(ContinuousRunner):
    """Explores as the shared Runner does."""

    model: Model
    keeps_observations = True

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model)
        self.take_counts = self._take_counts
        self.evaluations: list[float] = []  # the latest scores, for eval/return_history
        self._reference: list[np.ndarray] = []  # the first batch's actions, and the parts of its observations
        self._episodes: list[tuple[float, int]] = []  # since the last row, as are the next two
        self._actions: list[np.ndarray] = []
        self._values: list[np.ndarray] = []

    def store(self, transition: Transition, actions: np.ndarray) -> None:
        super().store(transition, actions)
        self._actions.append(actions)

    def adapt_noise(self, batch: Batch) -> None:
        super().adapt_noise(batch)
        if not self._reference:
            ranks, own = self.model.ranks, [batch.actions, *optree.tree_leaves(batch.inputs.observations)]
            batches = [rows for weight, rows in ranks.gather((ranks.weight, own)) if weight]
            self._reference = joined(np.concatenate, batches)

    def take_columns(self) -> dict[str, float]:
        """The original's `rollout/` and `reference_` columns, over all ranks. Every rank must call it."""
        episodes = np.reshape(self._episodes, (-1, 2))
        columns = self._spread("rollout/actions", np.concatenate(self._actions))
        columns["rollout/Q_mean"] = self._spread("Q", np.concatenate(self._values))["Q_mean"]
        scores, lengths = (self._spread("", column) for column in episodes.T)
        columns |= {"rollout/return": scores["_mean"], "rollout/return_std": scores["_std"]}
        columns["rollout/episode_steps"] = lengths["_mean"]
        columns["rollout/episodes"] = int(self.model.ranks.sum(np.array(len(episodes) * (self.model.ranks.weight > 0))))
        self._episodes, self._actions, self._values = [], [], []
        return columns | (self._reference_columns() if self._reference else {})

    def state(self) -> dict[str, Tree]:
        return super().state() | {"reference": self._reference, "evaluations": self.evaluations}

    def restore(self, state: dict[str, Tree]) -> None:
        super().restore(state)
        self._reference, self.evaluations = state["reference"], state["evaluations"]

    def _take_counts(self) -> Counts:
        counts = self.stepper.take_counts()
        self._episodes += [(each.score, each.length) for each in counts.episodes if not any(each.labels.values())]
        self._values.append(self.model.evaluate(Inputs(joined(np.concatenate, self.seen)))[0])
        return counts

    def _spread(self, name: str, values: np.ndarray) -> dict[str, float]:
        mean, variance, count = self.model.ranks.moments(values.ravel())
        return {
            f"{name}_mean": float(mean) if count else math.nan,
            f"{name}_std": math.sqrt(variance) if count else math.nan,
        }

    def _reference_columns(self) -> dict[str, float]:
        model, (taken, *parts) = self.model, self._reference
        inputs = Inputs(optree.tree_structure(model.spaces.observation_parts).unflatten(parts))
        zeros = np.zeros_like(taken)
        found = {
            "Q": model.q_values(inputs.observations, self.for_the_environment(taken)),
            "actor_Q": model.evaluate(inputs)[0],
            "action": model.act(inputs, zeros),
        }
        if self.parameter_noise is not None:
            # A stream of its own, so that logging more often changes no training.
            perturbed = self.parameter_noise.perturbed(generator(model.seed, "reference", model.gradient_steps))
            found["perturbed_action"] = model.act_with(perturbed, inputs, zeros)
        return {
            name: value
            for each, values in found.items()
            for name, value in self._spread(f"reference_{each}", values).items()
        }
