"""Continuous ACKTR's update: the critic's fit, one policy step, and the step size for the next."""

from baselines.acktr_cont._policy import GaussianPolicy
from baselines.acktr_cont._value_function import NeuralNetValueFunction
from baselines.acktr_cont.defaults import LARGEST_RATE, SMALLEST_RATE, Config
from baselines.acktr_cont.runner import Batch
from baselines.common.advantages import standardized
from baselines.common.graph.descent import weighted_means
from baselines.common.graph.tensorflow import Tensor
from baselines.common.kfac import Fisher, KfacOptimizer, KfacSettings, policy_blocks, policy_fisher
from baselines.common.policies import Inputs, Policy
from baselines.common.policy_model import PolicyModel
from baselines.common.protocols import Progress
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces

_RATE_FACTOR = 1.5


class _AdaptiveRate:
    def __init__(self, value: float, desired_kl: float) -> None:
        self.value, self._desired_kl = value, desired_kl

    def adapt(self, kl: float) -> None:
        if kl > 2 * self._desired_kl:
            self.value = max(self.value / _RATE_FACTOR, SMALLEST_RATE)
        elif kl < self._desired_kl / 2:
            self.value = min(self.value * _RATE_FACTOR, LARGEST_RATE)

    def state(self) -> float:
        return self.value

    def restore(self, state: float) -> None:
        self.value = state


class Model(PolicyModel[Config]):
    """A Gaussian policy and a critic, each with a K-FAC optimiser of its own."""

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self._scope = layout = self.layout.within("pi")
        settings = KfacSettings(
            clip=config.kfac_clip, period=2, is_async=config.is_async, cold_steps=1, cold_rate_share=0.1
        )
        self._optimizer = self.parts["optimizer"] = KfacOptimizer(
            self.engine, self.ranks, self._objective, layout, policy_blocks(self.policy, layout), settings, xla=self.xla
        )
        self._rate = self.parts["stepsize"] = _AdaptiveRate(config.lr, config.desired_kl)
        self._change = self.engine.function(self._build_change)
        self.value_function = NeuralNetValueFunction(self)
        self.parts["value_optimizer"] = self.value_function.optimizer

    def make_policy(self) -> Policy:
        return GaussianPolicy(self.spaces, self.config)

    def update(self, batch: Batch, progress: Progress) -> dict[str, float]:
        """Fit the critic, step the policy, and adapt the step size. Returns the columns to log."""
        samples = batch.weights.sum()
        columns = self.value_function.fit(batch.inputs, batch.returns, batch.weights)

        batch = batch._replace(advantages=standardized(batch.advantages, self.ranks, batch.weights))
        before, rate = self.theta, self._rate.value
        policy_theta, _ = self._optimizer.step(self._scope.part_of(before), (batch, before), batch.weights, rate)
        self.theta = self._scope.replaced(before, policy_theta)

        change = self.ranks.mean(self._change(before, self.theta, batch.inputs, batch.weights), samples)
        self._rate.adapt(float(change["KL"]))
        curvatures = self._optimizer.curvature, self.value_function.optimizer.curvature
        return columns | {
            **{name: float(mean) for name, mean in change.items()},
            "stepsize": rate,
            "kfac_retries": sum(curvature.retries for curvature in curvatures),
            "kfac_failures": sum(curvature.failures for curvature in curvatures),
        }

    def finish_training(self) -> None:
        try:
            self._optimizer.stop()
        finally:
            self.value_function.optimizer.stop()

    def _objective(self, policy_theta: Tensor, rows: tuple[Batch, Tensor]) -> tuple[dict[str, Tensor], Fisher]:
        batch, theta = rows
        distribution = self.forward(self._scope.replaced(theta, policy_theta), batch.inputs).distribution
        fisher = policy_fisher(distribution, batch.actions)
        return {"loss": batch.advantages * fisher.loss}, fisher

    def _build_change(self, before: Tensor, after: Tensor, inputs: Inputs, weights: Tensor) -> dict[str, Tensor]:
        old, new = (self.forward(theta, inputs).distribution for theta in (before, after))
        return weighted_means({"KL": old.kl(new), "policy_entropy": new.entropy()}, weights)
