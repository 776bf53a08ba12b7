"""IBAC, with each action's latents on training levels drawn towards those on held-out levels."""

import dataclasses
import math
from typing import Any, ClassVar

from gymnasium.spaces import Discrete

from baselines import ibac, ppo2
from baselines.common.distributions import DiagGaussianPd
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.evaluation import require_levels
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.models import NetworkLike
from baselines.common.policies import Outputs, Policy
from baselines.common.runners import EpisodeQuota, Steps
from baselines.common.settings.config import ColumnHelp, Presets
from baselines.common.settings.fields import setting
from baselines.common.stepper import Counts
from baselines.common.training import Progress, fit_variant
from baselines.ibac import fitted_gaussians

__all__ = ["Config", "Model", "Runner", "fit"]

_JSD_SAMPLES = 64  # from each Gaussian


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ibac.Config):
    """IBAC's settings, with those of the validation levels and the matching loss."""

    num_val_envs: int = setting(10, "How many of num_env, the last, only validate.", minimum=1)
    train_share: float = setting(0.8, "The share of levels to train on; the rest validate.", above=0)
    match_coef: float = setting(1e-3, "The matching loss's weight; 0 only logs it.", minimum=0)
    divergence: str = setting("kl", "KL, or a sampled Jensen-Shannon.", choices=["kl", "jsd"])

    presets: ClassVar[Presets] = {**ibac.Config.presets, "general": {**ibac.Config.presets["general"], "num_env": 16}}
    column_help: ClassVar[ColumnHelp] = {
        **ibac.Config.column_help,
        "loss/match": "The divergence of training from validation latents, before its weight.",
        "val_eprewmean, val_eplenmean": "The mean score and length in the validation environments.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sni:
            raise UsageError("dist_match is defined without sni. Drop it, or use --alg=ibac_sni.")
        if self.num_env is not None and self.num_val_envs >= self.num_env:
            raise UsageError(f"num_val_envs={self.num_val_envs} leaves none of num_env={self.num_env} to train in.")
        splits = self.level_splits()
        if self.train_share >= 1 or not (splits["train"] and splits["val"]):
            raise UsageError(
                f"train_share={self.train_share} of {len(self.training_levels()):,} levels must leave at least one "
                "level each for training and validation. Keep it below 1, and raise num_levels if need be."
            )

    def level_splits(self, test_levels: int | None = None) -> dict[str, range]:
        splits = super().level_splits(test_levels)
        count = round(self.train_share * len(splits["train"]))
        return {"train": splits["train"][:count], "val": splits["train"][count:], "test": splits["test"]}

    def levels_of_copy(self, index: int) -> range:
        if self.num_env is None:  # an evaluation's
            return super().levels_of_copy(index)
        return self.level_splits()["val" if index >= self.num_env - self.num_val_envs else "train"]


def jensen_shannon(first: DiagGaussianPd, second: DiagGaussianPd, noise: Tensor) -> Tensor:
    """½KL(p‖m) + ½KL(q‖m) with m = (p + q)/2, estimated from `noise` shaped [samples, …]."""

    def from_mixture(own: DiagGaussianPd, other: DiagGaussianPd) -> Tensor:
        samples = own.sample(noise)
        return math.log(2) - tf.reduce_mean(tf.nn.softplus(other.logp(samples) - own.logp(samples)), axis=0)

    return 0.5 * (from_mixture(first, second) + from_mixture(second, first))


class Model(ibac.Model):
    """IBAC's Model, with a loss between the latents of training and validation levels."""

    config: Config

    def make_policy(self) -> Policy:
        if not isinstance(self.spaces.action, Discrete):
            raise UsageError(f"dist_match compares latents by Discrete action, not {self.spaces.action}. Use ibac.")
        return super().make_policy()

    def loss_settings(self, progress: Progress) -> dict[str, float]:
        return super().loss_settings(progress) | {"update": progress.update}

    def loss(self, outputs: Outputs, batch: ppo2.Batch, settings: dict[str, Tensor]) -> dict[str, Tensor]:
        terms = super().loss(outputs, batch, settings)
        taken = tf.one_hot(batch.actions, self.policy.pdtype.size)
        # Validation rows have no weight, so every other term ignores them.
        members = [taken * tf.cast(rows, tf.float32)[:, None] for rows in (settings["weights"], ~batch.valid)]
        training, validation = (fitted_gaussians(outputs.extras["latent"], each) for each in members)
        if self.config.divergence == "kl":
            divergences = training.kl(validation)
        else:
            seed = tf.cast([settings["update"], settings["epoch"]], tf.int32)
            noise = tf.random.stateless_normal((_JSD_SAMPLES, *training.mean.shape), seed)
            divergences = jensen_shannon(training, validation, noise)
        counts = tf.reduce_sum(members, axis=1)
        shares = tf.reduce_sum(counts, axis=0) / tf.reduce_sum(counts)
        match = tf.reduce_sum(tf.where(tf.reduce_min(counts, axis=0) >= 2, shares * divergences, 0.0))
        loss = terms["loss"] + self.config.match_coef * match if self.config.match_coef else terms["loss"]
        return terms | {"loss": loss, "match": match}


class Runner(ibac.Runner):
    """The last `num_val_envs` environments are not learned from, and are logged as `val`."""

    config: Config

    def record_steps(self, quota: EpisodeQuota | None) -> Steps:
        steps = super().record_steps(quota)
        steps.valid[:, -self.config.num_val_envs :] = False
        return steps

    def take_counts(self) -> Counts:
        counts = super().take_counts()
        first = counts.num_envs - self.config.num_val_envs
        episodes = [
            dataclasses.replace(each, labels={**each.labels, "val": each.env_index >= first})
            for each in counts.episodes
        ]
        return counts._replace(episodes=episodes)


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train on a Procgen id, or on your own copies, of which the last `num_val_envs` validate."""
    if isinstance(env, str):
        require_levels(env, "dist_match")
    return fit_variant(Config, Model, Runner, network, env, settings)
