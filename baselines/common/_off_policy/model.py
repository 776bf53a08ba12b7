"""The base of Models that learn action values against a target network."""

import abc
from typing import Any, TypeVar

import numpy as np
from gymnasium.spaces import Discrete

from baselines.common._off_policy.config import ReplayConfig
from baselines.common._off_policy.replay import Batch
from baselines.common.errors import UsageError
from baselines.common.graph import LONG_THETA
from baselines.common.graph.descent import flat_gradient
from baselines.common.graph.engine import Tree, read_only
from baselines.common.graph.optimizers import Adam, Slots, clip_by_norm
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces

ReplayConfigType = TypeVar("ReplayConfigType", bound=ReplayConfig)


class ReplayModel(PolicyModel[ReplayConfigType]):
    """A subclass gives `make_policy`, whose outputs have the extra "q", and `loss`."""

    supports_recurrence = False

    def __init__(self, spaces: Spaces, config: ReplayConfigType, ranks: Ranks | None = None) -> None:
        if not (spaces.agents or isinstance(spaces.action, Discrete)):
            others = "ppo2, ppo1, trpo_mpi, a2c or acktr"
            raise UsageError(f"Action values need Discrete actions, not {spaces.action}. Use {others}.")
        super().__init__(spaces, config, ranks)
        self._optimizer = Adam()
        self._slots = self._optimizer.initial_slots(self.layout.size)
        self._target: np.ndarray | None = None  # θ itself until the first step, since θ may yet be loaded
        self._names: list[str] = []
        self._totals: Any = 0.0
        self._steps_in_totals = 0
        self._gradient = self.engine.function(self._build_gradient, xla=self.xla)
        self._descend = self.engine.function(self._build_descent, xla=self.xla or self.layout.size > LONG_THETA)
        self._both = self.engine.function(self._build_both, xla=True)
        self._act_at = self.engine.function(self._build_act_at, any_rows=True)
        self._q = self.row_function(lambda inputs: self.forward_now(inputs).extras["q"])

    @abc.abstractmethod
    def loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tree) -> dict[str, Tensor]:
        """Terms with one value for each sample. "loss" is minimised, and |"td_error"| is the new priority."""

    def noise_for_loss(self, rows: int) -> Tree:
        return None

    def rate_of(self, rates: dict[str, Tensor], name: str) -> Tensor:
        """Which of `config.rates` applies to a variable."""
        return rates["lr"]

    @property
    def target_theta(self) -> np.ndarray:
        return self.theta if self._target is None else self._target

    def sample_actions(self, inputs: Inputs, noise: np.ndarray) -> tuple[np.ndarray, None]:
        # θ changes at nearly every step, so feeding it is cheaper than keeping the session's copy fresh.
        return self._act_at(self._theta, inputs, noise), None

    def q_values(self, observation: Any) -> np.ndarray:
        """[rows, actions], for one observation or a batch."""
        return self._q(Inputs(self.spaces.as_batch(observation)[0]))

    def update(self, batch: Batch, rates: dict[str, np.float32]) -> np.ndarray:
        """One gradient step on the samples of all ranks. Returns this rank's |TD errors|."""
        target, noise = self.target_theta, self.noise_for_loss(len(batch.actions))
        if self.xla and self.ranks.size == 1:
            theta, slots, means, errors = self._both(self.theta, target, batch, noise, self._slots, rates)
        else:
            *local, errors = self._gradient(self.theta, target, batch, noise)
            gradient, means = self.ranks.mean(local, len(batch.actions))
            theta, slots = self._descend(self.theta, gradient, self._slots, rates)
        self.theta, self._slots = read_only(theta), slots
        polyak = self.config.polyak
        self._target = target if polyak is None else polyak * target + (1 - polyak) * theta
        self._totals += means
        self._steps_in_totals += 1
        return errors

    def copy_to_target(self) -> None:
        self._target = self.theta

    def take_statistics(self) -> dict[str, float]:
        """The loss's terms, as means over the gradient steps since the last call."""
        totals, steps, self._totals, self._steps_in_totals = self._totals, self._steps_in_totals, 0.0, 0
        return dict(zip(self._names, (totals / steps).tolist(), strict=True)) if steps else {}

    def state(self) -> dict[str, Any]:
        state = super().state()
        state["model"]["parts"] |= {"optimizer": self._slots, "target": self.target_theta}
        return state

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._slots, self._target = (state["model"]["parts"][name] for name in ("optimizer", "target"))

    def restore_weights(self, state: dict[str, Any]) -> None:
        super().restore_weights(state)
        self._target = None

    def _build_act_at(self, theta: Tensor, inputs: Inputs, noise: Tensor) -> Tensor:
        return self.forward(theta, inputs).distribution.sample(noise)

    def _build_gradient(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tree) -> tuple[Tensor, ...]:
        terms = self.loss(theta, target, batch, noise)
        errors = terms["td_error"] = tf.abs(terms["td_error"])
        self._names = [name if name == "loss" else f"loss/{name}" for name in terms]
        means = tf.stack([tf.reduce_mean(term) for term in terms.values()])  # one tensor is cheaper to fetch
        return flat_gradient(tf.reduce_mean(terms["loss"]), theta), means, errors

    def _build_descent(self, theta: Tensor, gradient: Tensor, slots: Slots, rates: Tree) -> tuple[Tensor, Slots]:
        pieces = {name: tf.reshape(piece, [-1]) for name, piece in self.layout.tensors(gradient).items()}
        clipped = tf.concat([clip_by_norm(piece, self.config.grad_norm_clipping) for piece in pieces.values()], 0)
        rate = tf.concat([tf.fill(piece.shape, self.rate_of(rates, name)) for name, piece in pieces.items()], 0)
        return self._optimizer.step(theta, clipped, slots, rate)

    def _build_both(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tree, slots: Slots, rates: Tree) -> Tree:
        gradient, means, errors = self._build_gradient(theta, target, batch, noise)
        return *self._build_descent(theta, gradient, slots, rates), means, errors
