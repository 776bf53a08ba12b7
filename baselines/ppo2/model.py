"""PPO2's loss and update."""

import numpy as np
from numpy.typing import ArrayLike

from baselines.common.advantages import EPSILON
from baselines.common.graph.optimizers import SGD, Adam, Optimizer, RMSProp
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.losses import clipped_squared_error, clipped_surrogate_loss
from baselines.common.math_util import Tree, explained_variance
from baselines.common.minibatches import Minibatches, Plan, shuffled_minibatches
from baselines.common.policies import ActorCritic, Inputs, Outputs, Policy
from baselines.common.policy_model import PolicyModel
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces
from baselines.common.training import Progress
from baselines.ppo2.defaults import Config
from baselines.ppo2.runner import Batch

_OPTIMIZERS: dict[str, Optimizer] = {"adam": Adam(epsilon=1e-5), "rmsprop": RMSProp(), "sgd": SGD()}


class Model(PolicyModel[Config]):
    """To change the objective, override `loss`; to give it a schedule, `loss_settings`."""

    loss_names = ["policy_loss", "value_loss", "policy_entropy", "approxkl", "clipfrac"]  # noqa: RUF012 (the original's)

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self._descent = self.make_descent(
            "optimizer",
            lambda theta, batch, settings: self.loss(self.outputs_for_loss(theta, batch, settings), batch, settings),
            _OPTIMIZERS[config.optimizer],
            max_grad_norm=config.max_grad_norm,
            stop_above=None if config.target_kl is None else ("kl", config.target_kl),
        )

    @property
    def gradient_steps(self) -> int:
        """In the latest update."""
        return self._descent.steps_applied

    def make_policy(self) -> Policy:
        return ActorCritic(self.spaces, self.config.network, self.config.network_kwargs, self.config.value_network)

    def outputs_for_loss(self, theta: Tensor, batch: Batch, settings: dict[str, Tensor]) -> Outputs:
        """The forward pass that `loss` reads."""
        return self.forward(theta, batch.inputs)

    def loss(self, outputs: Outputs, batch: Batch, settings: dict[str, Tensor]) -> dict[str, Tensor]:
        """Terms with one value for each sample. The mean of "loss" is minimised; the others are logged."""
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
        """Numbers that reach `loss` as tensors, and so can change between updates without a new compilation."""
        config, ent_coef = self.config, self.config.ent_coef
        if config.entropy_decay_time is not None:
            ent_coef = max(ent_coef * 0.1 ** ((progress.update - 1) / config.entropy_decay_time), config.min_entropy)
        return {"cliprange": self.rates_at(progress)["cliprange"], "ent_coef": ent_coef}

    def update(self, batch: Batch, progress: Progress) -> dict[str, float]:
        """Several epochs of minibatch steps on one batch. Returns the columns to log."""
        return self._follow(self._plan(batch.valid, progress), batch)

    def _plan(self, valid: np.ndarray, progress: Progress) -> Plan:
        config = self.config
        valid = valid.reshape(config.num_env or 1, -1)
        minibatches = shuffled_minibatches(
            valid, config.nminibatches, config.noptepochs, self.random.next(), recurrent=self.recurrent
        )
        settings: dict[str, Tree] = {**self.loss_settings(progress)}
        settings["epoch"] = np.arange(config.noptepochs).repeat(len(minibatches.rows) // config.noptepochs)
        return Plan(minibatches, self.rates_at(progress)["lr"], settings)

    def _follow(self, plan: Plan, batch: Batch) -> dict[str, float]:
        """On arrays, or on the tensors of a compiled loop."""
        config, means = self.config, self._descend(batch, *plan)
        columns = {f"loss/{name}": value for name, value in means.items() if name != "loss"}
        columns["misc/explained_variance"] = explained_variance(batch.values, batch.returns, self.ranks, batch.valid)
        if config.target_kl is not None:
            columns["misc/gradient_steps"] = self.gradient_steps
        if config.entropy_decay_time is not None:
            columns["misc/ent_coef"] = plan.settings["ent_coef"]
        return columns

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
        """The original's single step on the given rows, with each environment's together. Returns `loss_names`."""
        inputs, rows = Inputs(self.spaces.as_batch(obs)[0]), len(returns)
        if self.recurrent:
            states = np.asarray(states, np.float32)
            inputs = inputs._replace(
                states=states.repeat(rows // len(states), 0), episode_starts=np.asarray(masks, bool)
            )
        neglogpacs, values, returns = np.asarray([neglogpacs, values, returns], np.float32)
        batch = Batch(inputs, self.spaces.flat_actions(actions), neglogpacs, values, returns, np.ones(rows, bool))
        valid = batch.valid.reshape(len(states) if self.recurrent else 1, -1)
        whole = shuffled_minibatches(valid, 1, 1, self.random.next(), recurrent=self.recurrent)
        means = self._descend(
            batch, whole, lr, self.loss_settings(Progress(1, 1.0, 0)) | {"cliprange": cliprange, "epoch": 0}
        )
        return [means[name] for name in self.loss_names]

    def _descend(
        self, batch: Batch, minibatches: Minibatches, rate: float, settings: dict[str, Tree]
    ) -> dict[str, float]:
        mean, deviation = minibatches.moments(batch.advantages, self.ranks)
        self.theta, means = self._descent.run(
            self.theta,
            batch,
            minibatches,
            rate,
            advantage_mean=mean,
            advantage_deviation=deviation + EPSILON,
            **settings,
        )
        return means
