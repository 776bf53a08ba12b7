"""TRPO's objective and update."""

from collections.abc import Mapping

import numpy as np
import optree

from baselines.common import logger
from baselines.common.errors import UsageError
from baselines.common.graph.descent import GradientDescent, flat_gradient, weighted_means
from baselines.common.graph.engine import Tree
from baselines.common.graph.optimizers import Adam
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import explained_variance
from baselines.common.minibatches import shuffled_minibatches
from baselines.common.policies import ActorCritic, Inputs, Policy
from baselines.common.policy_model import PolicyModel
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces
from baselines.trpo_mpi.defaults import Config
from baselines.trpo_mpi.runner import Batch
from baselines.trpo_mpi.trust_region import NoStepError, line_search, natural_step

_FISHER_STRIDE = 5  # every fifth row is enough for the curvature
_VALUE_MINIBATCH = 64


class Model(PolicyModel[Config]):
    """θ is the policy's weights followed by the value network's. Each half has its own update."""

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        if self.recurrent:
            raise UsageError("trpo_mpi does not support recurrent networks. Use ppo2 or a2c, or frame_stack.")
        self._policy_size = self.layout.size_of("pi")
        self._value_size = self.layout.size - self._policy_size
        self._gradient = self.engine.function(self._build_gradient, xla=self.xla)
        self._losses = self.engine.function(self._build_losses, xla=self.xla)
        self._fisher_product = self.engine.function(self._build_fisher_product, xla=self.xla)
        self._value_descent = self.parts["value_optimizer"] = GradientDescent(
            self.engine, self.ranks, self._value_loss, Adam(), self._value_size, xla=self.xla
        )

    def make_policy(self) -> Policy:
        return ActorCritic(self.spaces, self.config.network, self.config.network_kwargs, self.config.value_network)

    def update(self, batch: Batch) -> dict[str, float]:
        """One trust-region step, then a fit of the values. Returns the columns to log."""
        policy_theta, value_theta = np.split(self.theta, [self._policy_size])
        policy_theta, columns = self._step_policy(policy_theta, batch)
        self.theta = np.concatenate([policy_theta, self._fit_values(value_theta, batch)])
        return columns | {"ev_tdlam_before": explained_variance(batch.values, batch.returns, self.ranks, batch.weights)}

    def _step_policy(self, theta: np.ndarray, batch: Batch) -> tuple[np.ndarray, dict[str, float]]:
        config, samples = self.config, batch.weights.sum()
        local, old_parameters = self._gradient(theta, batch)
        gradient, before = self.ranks.mean(local, samples)
        fisher_inputs, fisher_weights = self._fisher_rows(batch)

        def fisher_product(vector: np.ndarray) -> np.ndarray:
            product = self._fisher_product(theta, fisher_inputs, fisher_weights, vector)
            return self.ranks.mean(product, fisher_weights.sum()) + config.cg_damping * vector

        def losses_at(fraction: float) -> Mapping[str, float]:
            return self.ranks.mean(self._losses(theta + fraction * step, batch, old_parameters), samples)

        try:
            step = natural_step(gradient, fisher_product, config.max_kl, config.cg_iters)
            fraction, after = line_search(losses_at, before, config.max_kl)
            theta = theta + fraction * step
        except NoStepError as reason:
            logger.get_current().log(f"The policy stays as it was: {reason}.")
            fraction, after = 0.0, before
        return theta, {name: float(value) for name, value in after.items()} | {"step_fraction": fraction}

    def _fisher_rows(self, batch: Batch) -> tuple[Inputs, np.ndarray]:
        """This rank's part of every fifth row of the ranks' joined batch."""
        rows = len(batch.weights)
        earlier = sum(self.ranks.gather(rows if self.ranks.weight else 0)[: self.ranks.rank])
        chosen = np.arange(-earlier % _FISHER_STRIDE, rows, _FISHER_STRIDE)
        # A rank with none of those rows still takes part, with one row of no weight.
        weights = batch.weights[chosen] if len(chosen) else np.zeros(1, np.float32)
        inputs: Tree = batch.inputs
        return optree.tree_map(lambda array: array[chosen if len(chosen) else [0]], inputs), weights  # type: ignore[return-value]

    def _fit_values(self, theta: np.ndarray, batch: Batch) -> np.ndarray:
        if not self.config.vf_iters:
            return theta
        count = max(1, int(self.ranks.mean(np.float64(len(batch.weights))) + 0.5) // _VALUE_MINIBATCH)
        minibatches = shuffled_minibatches(batch.weights[None] > 0, count, self.config.vf_iters, self.random.next())
        return self._value_descent.run(theta, (batch.inputs, batch.returns), minibatches, self.config.vf_stepsize)[0]

    # The graphs. Each pads its half of θ with zeros that nothing it computes depends on.

    def _distribution(self, theta: Tensor, inputs: Inputs) -> Tree:
        return self.forward(tf.pad(theta, [[0, self._value_size]]), inputs).distribution

    def _value_loss(self, theta: Tensor, batch: tuple[Inputs, Tensor], settings: Tree) -> dict[str, Tensor]:
        inputs, returns = batch
        return {"loss": tf.square(self.forward(tf.pad(theta, [[self._policy_size, 0]]), inputs).values - returns)}

    def _objective(self, distribution: Tree, batch: Batch, old_parameters: Tensor) -> dict[str, Tensor]:
        surrogate = tf.exp(batch.neglogpacs - distribution.neglogp(batch.actions)) * batch.advantages
        entropy = distribution.entropy()
        terms = {
            "optimgain": surrogate + self.config.ent_coef * entropy,
            "meankl": self.policy.pdtype.pdfromflat(old_parameters).kl(distribution),
            "entloss": self.config.ent_coef * entropy,
            "surrgain": surrogate,
            "entropy": entropy,
        }
        return weighted_means(terms, batch.weights)

    def _build_losses(self, theta: Tensor, batch: Batch, old_parameters: Tensor) -> dict[str, Tensor]:
        return self._objective(self._distribution(theta, batch.inputs), batch, old_parameters)

    def _build_gradient(self, theta: Tensor, batch: Batch) -> Tree:
        distribution = self._distribution(theta, batch.inputs)
        parameters = distribution.flatparam()
        losses = self._objective(distribution, batch, parameters)
        return (flat_gradient(losses["optimgain"], theta), losses), parameters

    def _build_fisher_product(self, theta: Tensor, inputs: Inputs, weights: Tensor, vector: Tensor) -> Tensor:
        """Fv, where F is the Hessian of the mean KL from the present policy."""
        distribution = self._distribution(theta, inputs)
        present = self.policy.pdtype.pdfromflat(tf.stop_gradient(distribution.flatparam()))
        kl = weighted_means({"kl": present.kl(distribution)}, weights)["kl"]
        return flat_gradient(tf.reduce_sum(flat_gradient(kl, theta) * vector), theta)
