"""The base of Models that learn action values against a target network."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
from gymnasium.spaces import Discrete

from baselines.common.off_policy._config import ReplayConfig
from baselines.common.off_policy._replay import Batch
from baselines.common.errors import UsageError
from baselines.common.graph import Layout
from baselines.common.graph.engine import Tree
from baselines.common.graph.optimizers import Adam, Slots, clip_by_norm
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.protocols import Progress
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces

ReplayConfigType = TypeVar("ReplayConfigType", bound=ReplayConfig)


class Target:
    """The weights of a target network. They are θ itself until the first step, since θ may yet be loaded."""

    def __init__(self, present_theta: Callable[[], np.ndarray], polyak: float | None) -> None:
        self._present_theta, self._polyak = present_theta, polyak
        self._theta: np.ndarray | None = None

    def copy(self) -> None:
        """target ← θ."""
        self._theta = self._present_theta()

    def follow(self, new_theta: np.ndarray) -> None:
        """target ← ρ·target + (1 − ρ)·θ, or stay without `polyak`. Call it before the model takes the new θ."""
        old, polyak = self.state(), self._polyak
        self._theta = old if polyak is None else polyak * old + (1 - polyak) * new_theta

    def state(self) -> np.ndarray:
        """The weights."""
        return self._present_theta() if self._theta is None else self._theta

    def restore(self, state: np.ndarray | None) -> None:
        """None starts again from θ."""
        self._theta = state


@dataclasses.dataclass(frozen=True)
class _AdamByVariable:
    """Clips each variable's gradient apart, and steps it at the rate that is named for it."""

    layout: Layout
    max_norm: float | None
    rate_names: Mapping[str, str]

    def initial_slots(self, size: int) -> Slots:
        return Adam().initial_slots(size)

    def step(self, theta: Tensor, gradient: Tensor, slots: Slots, rate: Tree) -> tuple[Tensor, Slots]:
        pieces = {name: tf.reshape(piece, [-1]) for name, piece in self.layout.tensors(gradient).items()}
        clipped = tf.concat([clip_by_norm(piece, self.max_norm) for piece in pieces.values()], 0)
        rates = tf.concat([tf.fill(piece.shape, rate[self.rate_names[name]]) for name, piece in pieces.items()], 0)
        return Adam().step(theta, clipped, slots, rates)


class ReplayModel(PolicyModel[ReplayConfigType]):
    """A subclass gives `make_policy`, whose outputs have the extra "q", and `loss`."""

    supports_recurrence = False

    def __init__(self, spaces: Spaces, config: ReplayConfigType, ranks: Ranks | None = None) -> None:
        if not (spaces.agents or isinstance(spaces.action, Discrete)):
            others = "ppo2, ppo1, trpo_mpi, a2c or acktr"
            raise UsageError(f"Action values need Discrete actions, not {spaces.action}. Use {others}.")
        super().__init__(spaces, config, ranks)
        rate_names = {name: self.rate_name(name) for name in self.layout.shapes}
        optimizer = _AdamByVariable(self.layout, config.grad_norm_clipping, rate_names)
        self._descent = self.make_descent("optimizer", self._terms, optimizer, by_sample="td_error")
        self.target = self.parts["target"] = Target(lambda: self._theta, config.polyak)
        self._rate_names = sorted(set(rate_names.values()))
        self._totals: Tree = 0.0
        self._steps_in_totals = 0
        self._act_at = self.engine.function(self._build_act_at, any_rows=True)
        self._q = self.row_function(lambda inputs: self.forward_now(inputs).extras["q"])

    @abc.abstractmethod
    def loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tree) -> dict[str, Tensor]:
        """Terms with one value for each sample. "loss" is minimised, and |"td_error"| is the new priority."""

    def noise_for_loss(self, rows: int) -> Tree:
        """Random arrays that `loss` reads, drawn for each gradient step."""
        return None

    def rate_name(self, variable: str) -> str:
        """The setting that is this variable's learning rate."""
        return "lr"

    @property
    def target_theta(self) -> np.ndarray:
        """The target network's weights, laid out like θ."""
        return self.target.state()

    def copy_to_target(self) -> None:
        """target ← θ."""
        self.target.copy()

    def sample_actions(self, inputs: Inputs, noise: np.ndarray) -> tuple[np.ndarray, None]:
        # θ changes at nearly every step, so feeding it is cheaper than keeping the session's copy fresh.
        return self._act_at(self._theta, inputs, noise), None

    def q_values(self, observation: Tree) -> np.ndarray:
        """[rows, actions], for one observation or a batch."""
        return self._q(Inputs(self.spaces.as_batch(observation)[0]))

    def update(self, batch: Batch, rates: Progress | Mapping[str, float]) -> np.ndarray:
        """One gradient step on the samples of all ranks. Returns this rank's |TD errors|.

        `rates` are the learning rates by name, or the progress, at which their schedules are read.
        """
        scheduled, rows = self.rates_at(rates) if isinstance(rates, Progress) else rates, len(batch.actions)
        data = self.target.state(), batch, self.noise_for_loss(rows)
        used = {name: np.float32(scheduled[name]) for name in self._rate_names}
        theta, means, errors = self._descent.step(self._theta, data, rows, used)
        self.target.follow(theta)
        self.theta = theta
        self._totals += means
        self._steps_in_totals += 1
        return errors

    def take_statistics(self) -> dict[str, float]:
        """The loss's terms, as means over the gradient steps since the last call."""
        totals, steps, self._totals, self._steps_in_totals = self._totals, self._steps_in_totals, 0.0, 0
        names = (name if name == "loss" else f"loss/{name}" for name in self._descent.terms)
        return dict(zip(names, (totals / steps).tolist(), strict=True)) if steps else {}

    def restore_weights(self, state: dict[str, Tree]) -> None:
        super().restore_weights(state)
        self.target.restore(None)

    def _build_act_at(self, theta: Tensor, inputs: Inputs, noise: Tensor) -> Tensor:
        return self.forward(theta, inputs).distribution.sample(noise)

    def _terms(self, theta: Tensor, data: Tree, settings: Tree) -> dict[str, Tensor]:
        terms = self.loss(theta, *data)
        return terms | {"td_error": tf.abs(terms["td_error"])}
