"""Fitting the critic by K-FAC."""

from typing import TYPE_CHECKING

import numpy as np

from baselines.acktr_cont._policy import critic
from baselines.common.errors import UsageError
from baselines.common.graph import using_weights
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.kfac import Fisher, KfacOptimizer, KfacSettings, policy_blocks, value_fisher_loss
from baselines.common.math_util import explained_variance
from baselines.common.policies import Inputs

if TYPE_CHECKING:
    from baselines.acktr_cont.model import Model


class NeuralNetValueFunction:
    """A model's critic, whose weights are the end of its θ. `paths` are the rows of episodes, as in `Batch.inputs`."""

    def __init__(self, model: "Model") -> None:
        self._model, self._layout = model, model.layout.within("vf")
        settings = KfacSettings(
            clip=0.3,
            damping=0.1,
            decay=0.95,
            weight_decay=3e-4,
            period=2,
            is_async=model.config.is_async,
            cold_steps=50,
            cold_rate_share=0.1,
            cold_max_grad_norm=1000.0,  # plain momentum diverges on returns in the hundreds, such as Pendulum's
        )
        blocks = policy_blocks(model.policy, self._layout)
        self.optimizer = KfacOptimizer(
            model.engine, model.ranks, self._objective, self._layout, blocks, settings, xla=model.xla
        )
        self._features = model.engine.function(lambda *arguments: model.forward(*arguments).extras["critic_features"])

    def predict(self, paths: Inputs) -> np.ndarray:
        """The value of each row."""
        return self._model.evaluate(paths)[0]

    def fit(self, paths: Inputs, targets: np.ndarray, weights: np.ndarray | None = None) -> dict[str, float]:
        """Regress on `targets`, on all ranks together. Returns the explained variance before and after."""
        model, before, targets = self._model, self.predict(paths), np.asarray(targets, np.float32)
        if targets.shape != before.shape:
            raise UsageError(f"The paths have {len(before)} steps and the targets {targets.shape}. Give one for each.")
        weights = np.ones(len(targets)) if weights is None else weights
        rows = self._features(model.theta, paths), targets
        theta = self._layout.part_of(model.theta)
        for _ in range(model.config.vf_iters):
            theta, _ = self.optimizer.step(theta, rows, weights, model.config.vf_stepsize)
        model.theta = self._layout.replaced(model.theta, theta)
        return {
            "EVBefore": explained_variance(before, targets, model.ranks, weights),
            "EVAfter": explained_variance(self.predict(paths), targets, model.ranks, weights),
        }

    def _objective(self, theta: Tensor, rows: tuple[Tensor, Tensor]) -> tuple[dict[str, Tensor], Fisher]:
        features, targets = rows
        with using_weights(self._layout.tensors(theta)):
            values = critic(features)
        # With one output the noise enters the factors only as its square, so 1 gives their exact expectation.
        return {"loss": tf.square(values - targets)}, Fisher(value_fisher_loss(values, 1.0))
