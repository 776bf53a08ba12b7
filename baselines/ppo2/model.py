"""PPO2's loss and update."""

import numpy as np
from numpy.typing import ArrayLike

from baselines.common.advantages import EPSILON
from baselines.common.errors import UsageError
from baselines.common.graph.optimizers import SGD, Adam, Optimizer, RMSProp
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.losses import clipped_squared_error, clipped_surrogate_loss
from baselines.common.math_util import Tree, explained_variance
from baselines.common.minibatches import UpdatePlan, shuffled_minibatches
from baselines.common.policies import Inputs, Outputs
from baselines.common.policy_model import PolicyModel
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces
from baselines.common.training import Progress
from baselines.ppo2.defaults import Config
from baselines.ppo2.runner import Batch

_OPTIMIZERS: dict[str, Optimizer] = {"adam": Adam(epsilon=1e-5), "rmsprop": RMSProp(), "sgd": SGD()}


class Model(PolicyModel[Config]):
    """To change the objective, override `loss`; to give it a schedule, `loss_settings`."""

    # The original's names for what `train` returns.
    loss_names = ["policy_loss", "value_loss", "policy_entropy", "approxkl", "clipfrac"]  # noqa: RUF012

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self._descent = self.make_descent(
            "optimizer",
            self._whole_loss,
            _OPTIMIZERS[config.optimizer],
            max_grad_norm=config.max_grad_norm,
            stop_above=None if config.target_kl is None else ("kl", config.target_kl),
            bfloat16=config.bfloat16,
        )

    def update(self, batch: Batch, progress: Progress) -> dict[str, float]:
        """Several epochs of minibatch steps on one batch. Returns the columns to log."""
        plan = self.plan_update(batch.valid, progress)
        self.theta, columns = self.optimize(self.theta, batch, plan)
        return columns

    def plan_update(self, valid: np.ndarray, progress: Progress) -> UpdatePlan:
        """Shuffle the minibatches and read the schedules."""
        config = self.config
        valid = valid.reshape(config.num_env or 1, -1)
        minibatches = shuffled_minibatches(
            valid, config.nminibatches, config.noptepochs, self.random.next(), recurrent=self.recurrent
        )
        epochs = np.arange(config.noptepochs).repeat(config.nminibatches)
        settings = {**self.loss_settings(progress), "epoch": epochs}
        return UpdatePlan(minibatches, self.rates_at(progress)["lr"], settings)

    def optimize(self, theta: Tensor, batch: Batch, plan: UpdatePlan) -> tuple[Tensor, dict[str, float]]:
        """The new θ and the columns to log. It takes arrays, or tensors in a compiled loop."""
        if self.cost_limit is not None:
            if batch.costs is None:
                raise UsageError("This Runner's batches have no costs, so it cannot hold a cost_limit.")
            # The usual division by 1 + λ is lost in standardising.
            batch = batch._replace(advantages=batch.advantages - self.cost_limit.multiplier * batch.costs.advantages)
        mean, deviation = plan.minibatches.moments(batch.advantages, self.ranks)
        settings = {"advantage_mean": mean, "advantage_deviation": deviation + EPSILON} | plan.settings
        theta, means = self._descent.run(theta, batch, plan.minibatches, plan.rate, **settings)

        columns = {f"loss/{name}": value for name, value in means.items() if name != "loss"}
        columns["misc/explained_variance"] = explained_variance(batch.values, batch.returns, self.ranks, batch.valid)
        if self.config.target_kl is not None:
            columns["misc/gradient_steps"] = self.gradient_steps
        if self.config.entropy_decay_time is not None:
            columns["misc/ent_coef"] = settings["ent_coef"]
        return theta, columns

    def outputs_for_loss(self, theta: Tensor, batch: Batch, settings: dict[str, Tensor]) -> Outputs:
        """The forward pass that `loss` reads."""
        return self.forward(theta, batch.inputs)

    def loss(self, outputs: Outputs, batch: Batch, settings: dict[str, Tensor]) -> dict[str, Tensor]:
        """Terms with a value for each sample. The mean of "loss" is minimised; others are logged."""
        cliprange = settings["cliprange"]
        advantages = (batch.advantages - settings["advantage_mean"]) / settings["advantage_deviation"]
        log_ratio = batch.neglogpacs - outputs.distribution.neglogp(batch.actions)
        ratio = tf.exp(log_ratio)
        policy_loss = clipped_surrogate_loss(ratio, advantages, cliprange)

        if self.config.clip_vf:
            value_loss = 0.5 * clipped_squared_error(outputs.values, batch.values, batch.returns, cliprange)
        else:
            value_loss = 0.5 * tf.square(outputs.values - batch.returns)

        entropy = outputs.distribution.entropy()
        terms = {
            "loss": policy_loss - settings["ent_coef"] * entropy + self.config.vf_coef * value_loss,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "policy_entropy": entropy,
            "approxkl": 0.5 * tf.square(log_ratio),
            "clipfrac": tf.cast(tf.abs(ratio - 1) > cliprange, tf.float32),
        }
        return terms if self.config.target_kl is None else terms | {"kl": -log_ratio}

    def loss_settings(self, progress: Progress) -> dict[str, float]:
        """Numbers that reach `loss` as tensors, so they can change without a new compilation."""
        config, ent_coef = self.config, self.config.ent_coef
        if config.entropy_decay_time is not None:
            decay = 0.1 ** ((progress.update - 1) / config.entropy_decay_time)
            ent_coef = max(ent_coef * decay, config.min_entropy)
        return {"cliprange": self.rates_at(progress)["cliprange"], "ent_coef": ent_coef}

    @property
    def gradient_steps(self) -> int:
        """How many the latest update took."""
        return self._descent.steps_applied

    def train(
        self,
        lr: float,
        cliprange: float,
        obs: Tree,
        returns: np.ndarray,
        masks: ArrayLike,
        actions: np.ndarray,
        values: np.ndarray,
        neglogpacs: np.ndarray,
        states: Tree = None,
    ) -> list[float]:
        """The original's single gradient step on the given rows. Returns `loss_names`."""
        inputs, rows = Inputs(self.spaces.as_batch(obs)[0]), len(returns)
        if self.recurrent:
            each_row = np.asarray(states, np.float32).repeat(rows // len(states), 0)
            inputs = inputs._replace(states=each_row, episode_starts=np.asarray(masks, bool))
        neglogpacs, values, returns = np.asarray([neglogpacs, values, returns], np.float32)
        batch = Batch(inputs, self.spaces.flat_actions(actions), neglogpacs, values, returns, np.ones(rows, bool))
        valid = batch.valid.reshape(len(states) if self.recurrent else 1, -1)
        whole = shuffled_minibatches(valid, 1, 1, self.random.next(), recurrent=self.recurrent)
        settings = self.loss_settings(Progress(1, 1.0, 0)) | {"cliprange": cliprange, "epoch": 0}
        self.theta, columns = self.optimize(self.theta, batch, UpdatePlan(whole, lr, settings))
        return [columns[f"loss/{name}"] for name in self.loss_names]

    def _whole_loss(self, theta: Tensor, batch: Batch, settings: dict[str, Tensor]) -> dict[str, Tensor]:
        """`loss`, however it is overridden, and the critic of costs."""
        outputs = self.outputs_for_loss(theta, batch, settings)
        terms = self.loss(outputs, batch, settings)
        if batch.costs is None:
            return terms
        error = 0.5 * tf.square(outputs.extras["cost_values"] - batch.costs.returns)
        return terms | {"loss": terms["loss"] + self.config.vf_coef * error, "cost_value_loss": error}

    def _rows_in_a_step(self) -> int:
        return self.config.nsteps * (self.config.num_env or 1) // self.config.nminibatches
