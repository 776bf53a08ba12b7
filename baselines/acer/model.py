"""ACER's losses and its update. The equations are numbered as in Wang et al. (2017)."""

from typing import NamedTuple

import numpy as np
import optree
from gymnasium.spaces import Discrete

from baselines.acer.defaults import Config
from baselines.common.errors import UsageError
from baselines.common.graph.descent import DescentState, flat_gradient
from baselines.common.graph.engine import read_only
from baselines.common.graph.layers import chosen, fc, fold_time, unfold_time
from baselines.common.graph.optimizers import RMSProp
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree, explained_variance
from baselines.common.policies import ActorCritic, Inputs, Outputs
from baselines.common.policy_model import Attribute, PolicyModel
from baselines.common.protocols import Progress
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces

__all__ = ["Model"]

_EPSILON = 1e-6  # added to a probability before it divides, or has its logarithm taken


class Batch(NamedTuple):
    """T steps in each of N environments. Every array leads with [T, N]."""

    inputs: Inputs
    actions: np.ndarray
    rewards: np.ndarray  # where a trace ends before its episode does, with γ·V(s′) added
    discounts: np.ndarray  # γ where the next row is the next step of the same episode, and else 0
    behaviour: np.ndarray  # [T, N, actions], the probabilities of the policy that acted


def retrace(batch: Batch, q_taken: Tensor, values: Tensor, ratios: Tensor) -> Tensor:
    """Equation 5, shaped [T, N]: Qʳᵉᵗ = r + γ·(min(1, ρ′)·(Qʳᵉᵗ′ − Q′) + V′), with ′ for t + 1."""

    def step_back(later: Tree, now: Tree) -> tuple[Tensor, Tensor]:
        reward, discount, q, value, trace = now
        target = reward + discount * later[1]
        return target, trace * (target - q) + value

    steps = batch.rewards, batch.discounts, *map(tf.stop_gradient, (q_taken, values, tf.minimum(ratios, 1.0)))
    return tf.stop_gradient(tf.scan(step_back, steps, (tf.zeros_like(values[0]),) * 2, reverse=True)[0])


def excess(gradient: Tensor, kl_gradient: Tensor, delta: float) -> Tensor:
    """Equation 12: g − excess·k is the vector nearest to g whose product with k is at most δ."""
    product, square = (tf.reduce_sum(kl_gradient * each, axis=-1) for each in (gradient, kl_gradient))
    return tf.maximum(0.0, (product - delta) / (square + _EPSILON))


def _ratios_and_targets(batch: Batch, pi: Tensor, q: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """ρ of every action, and Q and Qʳᵉᵗ of the one taken."""
    ratios, q_taken = pi / (batch.behaviour + _EPSILON), chosen(q, batch.actions)
    return ratios, q_taken, retrace(batch, q_taken, values, chosen(ratios, batch.actions))


class _PolicyAndActionValues(ActorCritic):
    def heads(self, latent: Tensor, value_latent: Tensor, inputs: Inputs) -> Outputs:
        logits = unfold_time(fc(latent, "pi", self.pdtype.size, init_scale=0.01), inputs.episode_starts)
        q = unfold_time(fc(value_latent, "q", self.pdtype.size), inputs.episode_starts)
        distribution = self.pdtype.from_outputs(logits, inputs.action_masks)
        probabilities = tf.nn.softmax(distribution.flatparam())
        return Outputs(distribution, tf.reduce_sum(probabilities * q, axis=-1), extras={"q": q, "pi": probabilities})


class Model(PolicyModel[Config]):
    """A policy and its action values. V is Σ π·Q."""

    policy_class = _PolicyAndActionValues

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        if not (spaces.agents or isinstance(spaces.action, Discrete)):
            raise UsageError(f"acer needs Discrete actions, not {spaces.action}. Use ppo2, or for a Box, sac.")
        super().__init__(spaces, config, ranks)
        # The weights of the average policy. Until the first step, the policy's own stand in.
        self._average: np.ndarray | None = None
        self.parts["average"] = Attribute(self, "_average")
        self._descent = self.make_descent(
            "optimizer",
            lambda theta, data, settings: self.loss(theta, *data),
            RMSProp(config.rprop_alpha, config.rprop_epsilon),
            max_grad_norm=config.max_grad_norm,
        )
        self.probabilities = self.row_function(lambda inputs: self.forward_now(inputs).extras["pi"])
        self._gradient = self.engine.function(lambda theta, data: self._descent.gradient(theta, data)[:2], xla=self.xla)
        self._apply = self.engine.function(self._build_apply, xla=self.xla)
        self._of_the_critic = self.engine.function(self._build_critic, xla=self.xla)

    def loss(self, theta: Tensor, average_theta: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Terms shaped [T, N]. The gradient of "loss" has the trust region inside it."""
        config = self.config
        pi, q, values = self._through_time(theta, batch.inputs)
        ratios, q_taken, targets = _ratios_and_targets(batch, pi, q, values)
        ratio = chosen(ratios, batch.actions)

        # Equation 9: the action taken, with its weight truncated at c, and the bias correction.
        log_pi = tf.math.log(pi + _EPSILON)
        taken = tf.stop_gradient(tf.minimum(ratio, config.c) * (targets - values)) * chosen(log_pi, batch.actions)
        left_out = tf.nn.relu(1 - config.c / (ratios + _EPSILON)) * pi * (q - values[..., None])
        correction = tf.reduce_sum(tf.stop_gradient(left_out) * log_pi, axis=-1)
        entropy = -tf.reduce_sum(pi * log_pi, axis=-1)
        gain, q_loss = taken + correction + config.ent_coef * entropy, 0.5 * tf.square(targets - q_taken)
        terms = {"loss_f": -taken, "loss_bc": -correction, "loss_policy": -taken - correction}
        terms |= {"loss_q": q_loss, "entropy": entropy}

        if config.trust_region:
            (g,) = tf.gradients(gain, pi)
            k = -self._through_time(average_theta, batch.inputs)[0] / (pi + _EPSILON)  # of KL(average ‖ π), by π
            amount = excess(g, k, config.delta)
            direction = tf.stop_gradient(g - amount[..., None] * k)
            gain = tf.stop_gradient(gain) + tf.reduce_sum(direction * (pi - tf.stop_gradient(pi)), axis=-1)
            norms = {"g": g, "k": k, "grads_f": direction, "adj": amount[..., None]}
            norms["k_dot_g"] = tf.reduce_sum(k * g, axis=-1, keepdims=True)
            terms |= {f"avg_norm_{name}": tf.norm(vector, axis=-1) for name, vector in norms.items()}
        return terms | {"loss": config.q_coef * q_loss - gain}

    def update(self, batch: Batch, progress: Progress, explain: bool = True) -> dict[str, float]:
        """One step. Returns the columns to log, of which `explain` adds the costly ones."""
        ranks, theta, rows = self.ranks, self.theta, batch.actions.size
        average = theta if self._average is None else self._average
        gradient, means = ranks.mean(self._gradient(theta, (average, batch)), rows)
        columns = dict(zip(self._descent.terms, means.tolist(), strict=True))
        if explain:
            of_q, q_taken, targets = self._of_the_critic(theta, batch)
            of_q = ranks.mean(of_q, rows)
            for name, part in {"": gradient, "_q": of_q, "_policy": gradient - of_q}.items():
                columns[f"norm_grads{name}"] = float(np.linalg.norm(part))
            columns["explained_variance"] = explained_variance(q_taken.ravel(), targets.ravel(), ranks)
        rate = np.float32(self.rates_at(progress)["lr"])
        (theta, slots), average = self._apply(DescentState(theta, self._descent.state()), gradient, rate, average)
        self.theta, self._average = read_only(theta), average
        self._descent.restore(slots)
        return columns

    def restore_weights(self, state: dict[str, Tree]) -> None:
        super().restore_weights(state)
        self._average = None

    def _through_time(self, theta: Tensor, inputs: Inputs) -> tuple[Tensor, ...]:
        leading = optree.tree_leaves(inputs.observations)[0].shape[:2]
        outputs = self.forward(theta, inputs if self.recurrent else optree.tree_map(fold_time, inputs))  # type: ignore[arg-type]
        pi, q = (tf.reshape(outputs.extras[name], [*leading, -1]) for name in ("pi", "q"))
        return pi, q, tf.reshape(outputs.values, leading)

    def _build_apply(self, state: DescentState, gradient: Tensor, rate: Tensor, average: Tensor) -> Tree:
        after = self._descent.apply_gradient(state, gradient, rate)
        return after, self.config.alpha * average + (1 - self.config.alpha) * after.theta

    def _build_critic(self, theta: Tensor, batch: Batch) -> tuple[Tensor, ...]:
        _, q_taken, targets = _ratios_and_targets(batch, *self._through_time(theta, batch.inputs))
        q_loss = self.loss(theta, theta, batch)["loss_q"]
        return flat_gradient(self.config.q_coef * tf.reduce_mean(q_loss), theta), q_taken, targets
