"""PPO1's loss and update."""

import dataclasses

import numpy as np

from baselines.common.graph import Blueprint
from baselines.common.graph.descent import weighted_means
from baselines.common.graph.initializers import column_normalized
from baselines.common.graph.optimizers import Adam
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.losses import clipped_surrogate_loss
from baselines.common.math_util import Tree, explained_variance, take_rows
from baselines.common.minibatches import minibatch_count, shuffled_minibatches
from baselines.common.policies import ActorCritic, Inputs
from baselines.common.policy_model import ObservationNormalizer, PolicyModel
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces
from baselines.common.training import Progress
from baselines.ppo1.defaults import Config
from baselines.ppo1.runner import Batch


class _ColumnNormalized(ActorCritic):
    """Initialises the built-in networks' dense layers as the original's PPO1 did."""

    def blueprint(self) -> Blueprint:
        blueprint = super().blueprint()
        if self.network.name not in ("mlp", "cnn", "cnn_small", "cnn_medium"):
            return blueprint
        dense = [name for name, shape in blueprint.layout.shapes.items() if name.endswith("/w") and len(shape) == 2]
        initializers = {name: column_normalized(0.01 if name == "pi/w" else 1.0) for name in dense}
        return dataclasses.replace(blueprint, initializers=blueprint.initializers | initializers)


class Model(PolicyModel[Config]):
    """An actor-critic that takes Adam steps on the clipped surrogate."""

    supports_recurrence = False
    policy_class = _ColumnNormalized

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self._descent = self.make_descent("optimizer", self._loss, Adam(epsilon=config.adam_epsilon))
        self._distribution_parameters = self.engine.function(
            lambda theta, inputs: self.forward(theta, inputs).distribution.flatparam()
        )
        self._mean_losses = self.engine.function(
            lambda theta, rows, weights, settings: weighted_means(self._loss(theta, rows, settings), weights)
        )

    def make_normalizer(self) -> ObservationNormalizer:
        return ObservationNormalizer(
            self.engine, self.spaces, clip=5.0, variance_floor=0.01, scales_images=self.config.scale_images
        )

    def act(self, stochastic: bool, ob: Tree) -> tuple[Tree, float]:
        """The original's `act`: an action and a value for one observation."""
        noise = self.noise(self._prediction_random if stochastic else None, 1)
        actions, values, *_ = self.sample_and_evaluate(Inputs(self.spaces.as_batch(ob)[0]), noise)
        return take_rows(self.spaces.valid_actions(actions), 0), float(values[0])

    def update(self, batch: Batch, progress: Progress) -> dict[str, float]:
        """Several epochs of minibatch steps. Returns the columns to log, as measured afterwards."""
        config, rates = self.config, self.rates_at(progress)
        settings = {"clip_param": np.asarray(rates["clip_param"], np.float32)}
        rows = batch, self._distribution_parameters(self.theta, batch.inputs)
        count = minibatch_count(len(batch.valid), config.optim_batchsize, self.ranks) if config.optim_batchsize else 1
        minibatches = shuffled_minibatches(batch.valid[None], count, config.optim_epochs, self.random.next())
        self.theta, _ = self._descent.run(self.theta, rows, minibatches, rates["optim_stepsize"], **settings)

        weights = batch.valid.astype(np.float32)
        losses = self.ranks.mean(self._mean_losses(self.theta, rows, weights, settings), weights.sum())
        columns = {f"loss_{name}": float(value) for name, value in losses.items() if name != "loss"}
        return columns | {"ev_tdlam_before": explained_variance(batch.values, batch.returns, self.ranks, weights)}

    def _loss(self, theta: Tensor, rows: tuple[Batch, Tensor], settings: dict[str, Tensor]) -> dict[str, Tensor]:
        batch, old_parameters = rows
        distribution, values, *_ = self.forward(theta, batch.inputs)
        old = self.policy.pdtype.pdfromflat(old_parameters)
        ratio = tf.exp(distribution.logp(batch.actions) - old.logp(batch.actions))
        entropy = distribution.entropy()
        terms = {
            "pol_surr": clipped_surrogate_loss(ratio, batch.advantages, settings["clip_param"]),
            "pol_entpen": -self.config.ent_coef * entropy,
            "vf_loss": tf.square(values - batch.returns),
        }
        return terms | {"loss": sum(terms.values()), "kl": old.kl(distribution), "ent": entropy}
