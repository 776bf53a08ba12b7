"""Soft actor-critic for discrete actions (Christodoulou 2019)."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar

from baselines.common.environments import EnvLike
from baselines.common.graph.engine import Tree
from baselines.common.graph.initializers import constant
from baselines.common.graph.layers import chosen, fc, variable
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.losses import alpha_tuning, soft_value
from baselines.common.models import NetworkLike
from baselines.common.off_policy import Batch, DiscreteModel, NetworkPolicy, ReplayConfig, Terms, td_targets
from baselines.common.off_policy import ReplayRunner as Runner
from baselines.common.policies import Inputs, Outputs, Policy
from baselines.common.settings.config import ColumnHelp, Presets, SearchSpace
from baselines.common.settings.fields import Needs, setting
from baselines.common.settings.formulas import Schedule, linear
from baselines.common.training import fit_variant

__all__ = ["Batch", "Config", "Model", "Runner", "fit"]

_SMALL = {"lr": linear(1e-3), "policy_lr": linear(1e-3), "n_step": 5, "polyak": 0.98}
_SMALL |= {"batch_size": 128, "train_freq": 4, "buffer_size": 100_000}
# For tasks that pay −1 a step until a distant goal, which entropy at α = 1 would outweigh.
_SPARSE_REWARDS = {"num_env": 16, "train_freq": 8, "layer_norm": True, "tune_alpha": True}
_CRITICS = ("q1", "q2")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ReplayConfig):
    """The settings of SAC-discrete, besides those that every algorithm has."""

    lr: Schedule = 3e-4
    policy_lr: Schedule = setting(3e-4, "Adam's learning rate for the policy.", minimum=0)
    alpha: float = setting(0.2, "α, the weight of entropy, or its initial value if tuned.", above=0)
    tune_alpha: bool = setting(True, "Tune α so that the policy's entropy meets its target.")
    alpha_lr: Schedule = setting(3e-4, "Adam's learning rate for log α.", minimum=0)
    target_entropy_share: float = setting(
        0.5, "The target entropy, as a share of the largest: log of the allowed actions.", minimum=0, maximum=1
    )
    batch_size: int = 64
    polyak: float | None = 0.995

    model_settings: ClassVar[tuple[str, ...]] = (*ReplayConfig.model_settings, "alpha", "tune_alpha")
    initializes: ClassVar[Mapping[str, tuple[str, ...]]] = {"alpha": ("alpha/log",)}
    needs: ClassVar[Needs] = {"alpha_lr target_entropy_share": "tune_alpha"}
    search_space: ClassVar[SearchSpace] = {
        "lr": "log:1e-4..3e-3",
        "policy_lr": "log:1e-4..3e-3",
        "alpha": "log:0.005..1",
        "n_step": "1,3,5,10",
        "polyak": "0.98,0.99,0.995",
        "gamma": "0.95,0.98,0.99,0.995,0.999",
    }
    presets: ClassVar[Presets] = {
        "atari": {"network": "cnn", "buffer_size": 100_000, "learning_starts": 20_000, "train_freq": 4},
        "general": {**_SMALL, "alpha": 0.05, "target_entropy_share": 0.3},
        "classic_control": {
            **_SMALL,
            "network": "mlp",
            "activation": "relu",
            "normalize_observations": True,
            # A tuned α either grows until poles fall or shrinks until the policy is stuck.
            "tune_alpha": False,
            "alpha": 1.0,
        },
    }
    task_presets: ClassVar[Presets] = {
        "Acrobot-v1": {**_SPARSE_REWARDS, "alpha": 0.03, "alpha_lr": 3e-3, "target_entropy_share": 0.275},
        "MountainCar-v0": {**_SPARSE_REWARDS, "alpha": 0.003, "alpha_lr": 1e-2, "target_entropy_share": 0.12},
    }
    column_help: ClassVar[ColumnHelp] = {
        **ReplayConfig.column_help,
        "loss, loss/critic_loss, loss/actor_loss": "The mean losses in the latest block.",
        "loss/alpha, loss/policy_entropy": "α and the policy's entropy.",
    }

    def rate_name(self, variable: str) -> str:
        return {"pi": "policy_lr", "alpha": "alpha_lr"}.get(variable.partition("/")[0], "lr")


class _ActorAndCritics(NetworkPolicy):
    """Three networks of one kind."""

    def build(self, inputs: Inputs) -> Outputs:
        def head(scope: str, init_scale: float) -> Tensor:
            return fc(self.features(self.network, scope, inputs)[0], scope, self.pdtype.size, init_scale=init_scale)

        distribution = self.pdtype.from_outputs(head("pi", 0.01), inputs.action_masks)
        critics = {scope: head(scope, 1.0) for scope in _CRITICS}
        log_alpha = math.log(self.config.alpha)
        if self.config.tune_alpha:
            log_alpha = variable("alpha/log", (1,), constant(log_alpha))[0]
        q = tf.minimum(*critics.values())
        extras = critics | {"q": q, "log_alpha": log_alpha}
        return Outputs(distribution, soft_value(distribution, q, tf.exp(log_alpha)), extras=extras)


class Model(DiscreteModel[Config]):
    """The three losses touch separate variables, so one step on their sum is a step on each."""

    def make_policy(self) -> Policy:
        return _ActorAndCritics(self.spaces, self.config)

    def loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tree) -> Terms:
        distribution, values, _, extras = self.forward(theta, batch.inputs)
        alpha, entropy = tf.stop_gradient(tf.exp(extras["log_alpha"])), distribution.entropy()

        next_policy = self.forward(theta, batch.next_inputs).distribution
        next_values = soft_value(next_policy, self.forward(target, batch.next_inputs).extras["q"], alpha)
        targets = td_targets(batch, next_values)
        errors = [chosen(extras[scope], batch.actions) - targets for scope in _CRITICS]
        critic_loss = batch.weights * 0.5 * (tf.square(errors[0]) + tf.square(errors[1]))

        actor_loss = -soft_value(distribution, tf.stop_gradient(extras["q"]), alpha)
        loss = critic_loss + actor_loss
        if self.config.tune_alpha:
            uniform = self.policy.pdtype.from_outputs(tf.zeros_like(extras["q"]), batch.inputs.action_masks)
            loss += alpha_tuning(extras["log_alpha"], entropy, self.config.target_entropy_share * uniform.entropy())
        return {
            "loss": loss,
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "td_error": 0.5 * (tf.abs(errors[0]) + tf.abs(errors[1])),
            "value": values,
            "alpha": alpha,
            "policy_entropy": entropy,
        }


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train SAC-discrete. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)
