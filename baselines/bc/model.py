"""The likelihood of demonstrated actions, and the weights that give held-out ones the highest."""

import dataclasses
import math

import numpy as np

from baselines.bc._likelihood import clipped_neglogp
from baselines.bc.defaults import Config
from baselines.bc.runner import Lesson, Rows
from baselines.common.graph.optimizers import Adam
from baselines.common.graph.tensorflow import Tensor
from baselines.common.math_util import Tree
from baselines.common.policies import ActorCritic, Inputs, Policy
from baselines.common.policy_model import PolicyModel
from baselines.common.protocols import Progress
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces

__all__ = ["Model"]


@dataclasses.dataclass
class _Search:
    theta: np.ndarray | None = None  # where the descent stands; None before its first step
    best_loss: float = math.inf
    last_improvement: float = math.inf  # the loss at the latest fall that counted
    updates_since: int = 0

    def state(self) -> dict[str, Tree]:
        return dict(vars(self))

    def restore(self, state: dict[str, Tree]) -> None:
        vars(self).update(state)


class Model(PolicyModel[Config]):
    """θ is always the best so far on the held-out episodes, so any checkpoint has it. The descent goes on beside it."""

    supports_recurrence = False

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self._search = self.parts["search"] = _Search()
        self._descent = self.make_descent("optimizer", lambda theta, rows, settings: self.loss(theta, rows), Adam())
        self._neglogp = self.row_function(self._build_neglogp)

    def make_policy(self) -> Policy:
        return ActorCritic(self.spaces, self.config.network, self.config.network_kwargs, self.config.value_network)

    def loss(self, theta: Tensor, rows: Rows) -> dict[str, Tensor]:
        """−log π(a | s) − ent_coef·H for each row, with its terms."""
        distribution = self.forward(theta, rows.inputs).distribution
        neglogp, entropy = clipped_neglogp(distribution, rows.actions, self.spaces.action), distribution.entropy()
        return {"loss": neglogp - self.config.ent_coef * entropy, "neglogp": neglogp, "policy_entropy": entropy}

    @property
    def has_converged(self) -> bool:
        """Whether `patience` has run out."""
        return 0 < self.config.patience <= self._search.updates_since

    def update(self, lesson: Lesson, progress: Progress) -> dict[str, float]:
        """Descend, validate, and keep the new weights if they are the best. Returns the columns to log."""
        search, best, rate = self._search, self.theta, self.rates_at(progress)["lr"]
        theta, all_means, steps = best if search.theta is None else search.theta, [], []
        for rows, minibatches in lesson.training:
            theta, means = self._descent.run(theta, rows, minibatches, rate)
            all_means.append([means["neglogp"], means["policy_entropy"]])
            steps.append(len(minibatches.rows))
        try:
            self.theta = theta
            losses = [np.zeros(0), *(self._neglogp(*rows) for rows in lesson.validation)]
        finally:
            self.theta = best
        loss = float(self.ranks.moments(np.concatenate(losses)).mean)  # type: ignore[arg-type]

        search.theta, search.updates_since = theta, search.updates_since + 1
        if loss < search.best_loss:
            self.theta, search.best_loss = theta, loss
        if loss < search.last_improvement - self.config.min_improvement:
            search.last_improvement, search.updates_since = loss, 0
        neglogp, entropy = np.average(all_means, axis=0, weights=steps).tolist()
        columns = {"loss/neglogp": neglogp, "loss/policy_entropy": entropy}
        return columns | {"validation/loss": loss, "validation/best_loss": search.best_loss}

    def _build_neglogp(self, inputs: Inputs, actions: Tensor) -> Tensor:
        return clipped_neglogp(self.forward_now(inputs).distribution, actions, self.spaces.action)
