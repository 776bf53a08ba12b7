"""TRPO's objective and update."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from baselines.common import logger
from baselines.common._random_streams import RandomStream
from baselines.common.cg import cg
from baselines.common.distributions import Pd
from baselines.common.errors import UsageError
from baselines.common.graph.descent import flat_gradient, weighted_means
from baselines.common.graph.optimizers import Adam
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree, explained_variance, take_rows
from baselines.common.minibatches import minibatch_count, shuffled_minibatches
from baselines.common.policies import Inputs
from baselines.common.policy_model import MOST_MULTIPLIER, PolicyModel
from baselines.common.protocols import Progress
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces
from baselines.trpo_mpi.defaults import Config
from baselines.trpo_mpi.runner import Batch

_KL_TOLERANCE = 1.5
_FISHER_STRIDE = 5  # every fifth row is enough for the curvature
_VALUE_MINIBATCH = 64


class NoStepError(Exception):
    """This batch gives no step to take, for the reason in the message."""


def natural_step(
    gradient: np.ndarray, fisher_product: Callable[[np.ndarray], np.ndarray], max_kl: float, cg_iters: int
) -> np.ndarray:
    """The step along s = F⁻¹g whose KL, estimated as ½sᵀFs, is `max_kl`."""
    if not np.isfinite(gradient).all():
        raise NoStepError("the gradient is not finite")
    if np.allclose(gradient, 0):
        raise NoStepError("the gradient is zero")
    direction = cg(fisher_product, gradient, cg_iters)
    curvature = float(direction @ fisher_product(direction))
    if not 0 < curvature < np.inf:
        raise NoStepError("the Fisher matrix has no positive curvature along the gradient")
    return direction * (2 * max_kl / curvature) ** 0.5


def constrained_step(
    free: np.ndarray, gradient: np.ndarray, of_costs: np.ndarray, costly: np.ndarray, excess: float
) -> tuple[np.ndarray, float]:
    """CPO's step x and its multiplier: the most g·x in the trust region, with excess + b·x ≤ 0 (Achiam et al. 2017).

    `free` and `costly` are the natural steps along g, the `gradient`, and along b, the gradient `of_costs`.
    """
    gain, reach, drift = gradient @ free, of_costs @ costly, of_costs @ free
    if excess + drift <= 0:
        return free, 0.0
    if excess >= reach:  # no step meets the constraint, so this one only lowers the cost
        return -costly, MOST_MULTIPLIER
    # In the Fisher's metric both steps have length 1. Go along `costly` to the boundary, and the rest across it.
    along, cosine = -excess / reach, drift / reach
    across = math.sqrt(max(0, 1 - along**2) / max(1 - cosine**2, 1e-8))
    multiplier = min(float((cosine - along / (across or 1)) * gain / reach), MOST_MULTIPLIER)
    return along * costly + across * (free - cosine * costly), multiplier


Losses: TypeAlias = Mapping[str, float]


def line_search(
    losses_at: Callable[[Sequence[float]], Sequence[Losses]], before: Losses, config: Config, excess: float = -math.inf
) -> tuple[float, Losses]:
    """The largest step fraction 1, r, r², … that improves within the trust region, and its losses.

    Each call of `losses_at` is one call of the graph and one Allreduce, however many fractions.
    With an `excess` of cost above 0, an improvement is a lower cost. Otherwise the cost may rise by the slack.
    """
    if config.line_search == "none":
        (after,) = losses_at([1.0])
        if not _finite(after):
            raise NoStepError("the full step's losses are not finite")
        return 1.0, after
    fractions = [config.backtrack_ratio**power for power in range(config.max_backtracks)]
    lazily = (losses_at([fraction])[0] for fraction in fractions)
    candidates = losses_at(fractions) if config.line_search == "parallel" else lazily
    for fraction, after in zip(fractions, candidates, strict=True):
        near = after["meankl"] <= _KL_TOLERANCE * config.max_kl
        is_cheap = after.get("costgain", 0) - before.get("costgain", 0) <= max(-excess, 0)
        if _finite(after) and near and is_cheap and (excess > 0 or after["optimgain"] >= before["optimgain"]):
            return fraction, after
    raise NoStepError("the line search found no improvement inside the trust region")


def _finite(losses: Losses) -> bool:
    return bool(np.isfinite(list(losses.values())).all())


def step_batches(batch: Batch, subsample_factor: float, ranks: Ranks, random: RandomStream) -> tuple[Batch, Batch]:
    """The rows for the gradient and the search, and those for the Fisher products."""
    if subsample_factor == 1:
        return batch, _every_fifth(batch, ranks)
    rows = len(batch.weights)
    # Padding has no weight and comes last, so that even a tiny share has something to learn from.
    order = np.lexsort((random.next().permutation(rows), batch.weights == 0))
    share = take_rows(batch, order[: math.ceil(subsample_factor * rows)])
    wanted = np.arange(len(share.weights)) < subsample_factor * np.count_nonzero(batch.weights)
    share = share._replace(weights=share.weights * wanted)
    return share, share


def _every_fifth(batch: Batch, ranks: Ranks) -> Batch:
    """This rank's part of every fifth row of the ranks' joined batch."""
    rows = len(batch.weights)
    earlier = sum(ranks.gather(rows if ranks.weight else 0)[: ranks.rank])
    chosen = np.arange(-earlier % _FISHER_STRIDE, rows, _FISHER_STRIDE)
    if len(chosen):
        return take_rows(batch, chosen)
    # A rank with none of those rows still takes part, with one row of no weight.
    return take_rows(batch, np.zeros(1, int))._replace(weights=np.zeros(1, np.float32))


class Model(PolicyModel[Config]):
    """θ is the policy's weights followed by the value network's. Each half has its own update."""

    supports_recurrence = False

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self._policy_scope = self.layout.within("pi")
        self._gradient = self.engine.function(self._build_gradient, xla=self.xla)
        self._losses = self.engine.function(self._build_losses, xla=self.xla)
        self._fisher_product = self.engine.function(self._build_fisher_product, xla=self.xla)
        self._kl = self.engine.function(self._build_kl, any_rows=True)
        values = self.layout.within("vf")
        self._value_descent = self.make_descent("value_optimizer", self._value_loss, Adam(), scope=values)

    def update(self, batch: Batch, progress: Progress) -> dict[str, float]:
        """Step the policy, then fit the values. Returns the columns to log."""
        return self.update_policy(batch, logger.get_current().log) | self.update_values(batch)

    def update_policy(self, batch: Batch, log: Callable[[str], object]) -> dict[str, float]:
        """`log` is told why, whenever the policy stays as it was."""
        start = self.theta
        if self.cost_limit is not None:
            if batch.costs is None:
                raise UsageError("This Runner's batches have no costs, so it cannot hold a cost_limit.")
            # Only centred, since the constraint compares them with the excess.
            centred = batch.costs.advantages - np.float32(self.ranks.moments(batch.costs.advantages).mean)
            batch = batch._replace(costs=batch.costs._replace(advantages=centred))
        for _ in range(self.config.steps_per_batch):
            columns = self._step_policy(batch, log)
        return columns | ({"realized_kl": self.kl_from(start, batch)} if self.config.steps_per_batch > 1 else {})

    def update_values(self, batch: Batch) -> dict[str, float]:
        """Regress the value network on the returns."""
        config = self.config
        if config.vf_iters:
            count = minibatch_count(len(batch.weights), _VALUE_MINIBATCH, self.ranks)
            minibatches = shuffled_minibatches(batch.weights[None] > 0, count, config.vf_iters, self.random.next())
            minibatches = minibatches._replace(weights=minibatches.weights * batch.weights[minibatches.rows])
            rows = batch.inputs, batch.returns, batch.costs
            self.theta, _ = self._value_descent.run(self.theta, rows, minibatches, config.vf_stepsize)
        return {"ev_tdlam_before": explained_variance(batch.values, batch.returns, self.ranks, batch.weights)}

    def kl_from(self, earlier_theta: np.ndarray, batch: Batch) -> float:
        """The mean KL from an earlier policy to the current one."""
        thetas = np.stack([earlier_theta, self.theta])
        return float(self.ranks.mean(self._kl(thetas, batch.inputs, batch.weights), batch.weights.sum()))

    def _step_policy(self, batch: Batch, log: Callable[[str], object]) -> dict[str, float]:
        """One trust-region step. The KL is from the current policy; ratios are to the old one."""
        config, ranks, theta = self.config, self.ranks, self.theta
        batch, fisher_batch = step_batches(batch, config.subsample_factor, ranks, self.random)
        samples = batch.weights.sum()
        local, old_parameters = self._gradient(theta, batch)
        (gradient, *of_costs), before = ranks.mean(local, samples)
        excess = -math.inf if self.cost_limit is None else self.cost_limit.excess_per_step()
        columns = {"cost_multiplier": 0.0} if of_costs else {}

        def fisher_product(vector: np.ndarray) -> np.ndarray:
            product = self._fisher_product(theta, fisher_batch.inputs, fisher_batch.weights, vector)
            return ranks.mean(product, fisher_batch.weights.sum()) + config.cg_damping * vector

        def theta_at(fraction: float) -> np.ndarray:
            return self._policy_scope.replaced(theta, self._policy_scope.part_of(theta) + fraction * step)

        def losses_at(fractions: Sequence[float]) -> list[Losses]:
            return ranks.mean(self._losses(list(map(theta_at, fractions)), batch, old_parameters), samples)

        try:
            step = natural_step(gradient, fisher_product, config.max_kl, config.cg_iters)
            if excess > -math.inf:
                costly = natural_step(of_costs[0], fisher_product, config.max_kl, config.cg_iters)
                step, columns["cost_multiplier"] = constrained_step(step, gradient, of_costs[0], costly, excess)
            fraction, after = line_search(losses_at, before, config, excess)
            self.theta = theta_at(fraction)
        except NoStepError as reason:
            log(f"The policy stays as it was: {reason}.")
            fraction, after = 0.0, before
        return {name: float(value) for name, value in after.items()} | columns | {"step_fraction": fraction}

    # The graphs.

    def _distribution(self, theta: Tensor, inputs: Inputs) -> Pd:
        return self.forward(theta, inputs).distribution

    def _policy_gradient(self, objective: Tensor, theta: Tensor) -> Tensor:
        return self._policy_scope.part_of(flat_gradient(objective, theta))

    def _value_loss(self, theta: Tensor, batch: Tree, settings: Tree) -> dict[str, Tensor]:
        inputs, returns, costs = batch
        outputs = self.forward(theta, inputs)
        loss = tf.square(outputs.values - returns)
        return {"loss": loss if costs is None else loss + tf.square(outputs.extras["cost_values"] - costs.returns)}

    def _objective(self, distribution: Pd, batch: Batch, old_parameters: Tensor) -> dict[str, Tensor]:
        ratio = tf.exp(batch.neglogpacs - distribution.neglogp(batch.actions))
        surrogate, entropy = ratio * batch.advantages, distribution.entropy()
        terms = {
            "optimgain": surrogate + self.config.ent_coef * entropy,
            "meankl": self.policy.pdtype.pdfromflat(old_parameters).kl(distribution),
            "entloss": self.config.ent_coef * entropy,
            "surrgain": surrogate,
            "entropy": entropy,
        }
        terms |= {} if batch.costs is None else {"costgain": ratio * batch.costs.advantages}
        return weighted_means(terms, batch.weights)

    def _build_losses(self, thetas: list[Tensor], batch: Batch, old_parameters: Tensor) -> list[dict[str, Tensor]]:
        return [self._objective(self._distribution(theta, batch.inputs), batch, old_parameters) for theta in thetas]

    def _build_kl(self, thetas: Tensor, inputs: Inputs, weights: Tensor) -> Tensor:
        earlier, current = (self._distribution(theta, inputs) for theta in tf.unstack(thetas, 2))
        return weighted_means({"kl": earlier.kl(current)}, weights)["kl"]

    def _build_gradient(self, theta: Tensor, batch: Batch) -> Tree:
        distribution = self._distribution(theta, batch.inputs)
        parameters = distribution.flatparam()
        losses = self._objective(distribution, batch, parameters)
        gradients = [self._policy_gradient(losses[name], theta) for name in ("optimgain", "costgain") if name in losses]
        return (gradients, losses), parameters

    def _build_fisher_product(self, theta: Tensor, inputs: Inputs, weights: Tensor, vector: Tensor) -> Tensor:
        """Fv = JᵀMJv, where F is the Hessian of the mean KL (Schulman et al. 2015, C.1).

        J is the Jacobian of the distribution's parameters in θ, and M the KL's Hessian in those.
        """
        parameters, from_flat = self._distribution(theta, inputs).flatparam(), self.policy.pdtype.pdfromflat
        # Jᵀu is linear in u, so the gradient of v·Jᵀu in u is Jv.
        u = tf.zeros_like(parameters)
        jv = flat_gradient(tf.reduce_sum(self._policy_gradient(tf.reduce_sum(parameters * u), theta) * vector), u)
        kl = weighted_means({"kl": from_flat(tf.stop_gradient(parameters)).kl(from_flat(parameters))}, weights)["kl"]
        mjv = flat_gradient(tf.reduce_sum(flat_gradient(kl, parameters) * jv), parameters)
        return self._policy_gradient(tf.reduce_sum(parameters * tf.stop_gradient(mjv)), theta)
