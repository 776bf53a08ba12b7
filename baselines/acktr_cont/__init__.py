"""ACKTR for continuous control (Wu et al. 2017), with whole episodes and an adaptive step size."""

import dataclasses
import math
import statistics
from typing import Any, ClassVar, NamedTuple

import numpy as np
import optree
from gymnasium.spaces import Box, flatdim

from baselines.common import kfac
from baselines.common.advantages import generalized_advantages, lambda_returns, standardized
from baselines.common.distributions import LOGSTD, DiagGaussianPd
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.graph import using_weights
from baselines.common.graph.descent import weighted_means
from baselines.common.graph.initializers import column_normalized, constant
from baselines.common.graph.layers import fc, variable
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.input import encoded
from baselines.common.math_util import explained_variance
from baselines.common.models import NetworkLike, build_network, flat_features
from baselines.common.policies import Inputs, Outputs, Policy
from baselines.common.policy_model import Attribute, PolicyModel
from baselines.common.ranks import Ranks
from baselines.common.runners import RolloutRunner, as_rows, valid_rows
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import setting
from baselines.common.spaces import Spaces, center_and_radius, is_image
from baselines.common.stepper import Stepper
from baselines.common.training import Progress, Tally, Training, fit_variant, loop_for

__all__ = ["Batch", "Config", "Model", "NeuralNetValueFunction", "Runner", "fit"]

SMALLEST_RATE, LARGEST_RATE = 1e-8, 1.0
_CRITIC_UNITS = (64, 64)
_STEPS_PER_CLOCK_UNIT = 10
_RATE_FACTOR = 1.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """The settings of continuous ACKTR, besides those that every algorithm has."""

    timesteps_per_batch: int = setting(2500, "A rank's fewest steps, in whole episodes.", minimum=1)
    max_batch_steps: int = setting(10_000, "A batch's most steps in each environment.", minimum=1)
    lam: float = setting(0.97, "The λ of GAE.", minimum=0, maximum=1)
    desired_kl: float = setting(0.002, "The KL that the step size adapts to.", above=0)
    lr: float = setting(0.03, "The policy's first step size.", minimum=SMALLEST_RATE, maximum=LARGEST_RATE)
    kfac_clip: float = setting(0.01, "The trust region: a step's largest ΔθᵀFΔθ.", above=0)
    vf_stepsize: float = setting(0.001, "The critic's step size.", minimum=0)
    vf_iters: int = setting(25, "The critic's K-FAC steps on each batch.", minimum=0)
    is_async: bool = setting(True, "Decompose on a thread, and use the result two steps later.")
    normalize_observations: bool = True
    rescale_actions: bool = True
    bootstrap_timeouts: bool = False  # the critic sees the step's number

    search_space: ClassVar[SearchSpace] = {
        "desired_kl": "log:5e-4..0.02",
        "timesteps_per_batch": "1000,2500,5000",
        "vf_stepsize": "log:2e-4..5e-3",
        "gamma": "0.95,0.98,0.99,0.995,0.999",
        "lam": "0.8,0.9,0.95,0.98,1.0",
    }
    presets: ClassVar[Presets] = {
        "mujoco": {"network": "mlp"},
        "general": {"timesteps_per_batch": 1000, "desired_kl": 0.01, "initial_deviation": 0.6},
        "classic_control": {"network": "mlp"},
    }
    column_help: ClassVar[ColumnHelp] = {
        **kfac.KFAC_COLUMNS,
        "EpRewMean, EpRewSEM": "The mean score of this batch's last 100 episodes, and its standard error.",
        "EpLenMean": "Their mean length.",
        "EVBefore, EVAfter": "The critic's explained variance, before and after its fit.",
        "KL, stepsize": "KL(old ‖ new) of the policy's step, and the size that it used.",
        "policy_entropy": "The entropy after that step.",
    }


def critic(features: Tensor) -> Tensor:
    """Values [rows], from the policy's extra output "critic_features"."""
    with tf.compat.v1.variable_scope("vf"):
        for number, units in enumerate(_CRITIC_UNITS, start=1):
            features = tf.nn.elu(fc(features, f"h{number}", units, initializer=column_normalized()))
        return fc(features, "hfinal", 1, initializer=column_normalized())[:, 0]


class GaussianPolicy(Policy):
    """Its state is the previous observation and the step's number, which no weight affects."""

    def __init__(self, spaces: Spaces, config: Config) -> None:
        super().__init__(spaces)
        parts = optree.tree_leaves(spaces.observation_parts)
        if not spaces.is_continuous:
            raise UsageError(f"acktr_cont needs Box actions, not {spaces.action}. Use acktr.")
        if any(map(is_image, parts)):
            raise UsageError(f"acktr_cont reads vectors, and {spaces.observation} holds an image. Use acktr.")
        self.network = build_network(config.network, config.network_kwargs)
        if self.network.state_size:
            raise UsageError("acktr_cont does not support recurrent networks. Use ppo2, for example.")
        self.state_size = sum(map(flatdim, parts)) + 1
        self._initial_logstd = constant(np.log(config.initial_deviation))
        bounds = spaces.action_box if config.rescale_actions else Box(-1, 1, (spaces.action_size,))
        self._center, self._radius = map(np.ravel, center_and_radius(bounds))

    def build(self, inputs: Inputs) -> Outputs:
        with encoded(self.spaces, inputs.observations) as x:
            current = flat_features(x)
        states = tf.where(inputs.episode_starts[:, None], 0.0, inputs.states)
        both, time = tf.concat([current, states[:, :-1]], axis=1), states[:, -1:]
        with tf.compat.v1.variable_scope("pi"):
            latent = self.network(both)
        mean = fc(latent, "pi", self.pdtype.size, initializer=column_normalized(0.1))
        logstd = variable(LOGSTD, (1, self.pdtype.size), self._initial_logstd)

        deviation = tf.exp(logstd) + tf.zeros_like(mean)
        features = tf.concat([both, mean, deviation, time / _STEPS_PER_CLOCK_UNIT, tf.ones_like(time)], axis=1)
        return Outputs(
            DiagGaussianPd(self._center + self._radius * mean, logstd + np.log(self._radius)),
            critic(features),
            tf.concat([current, time + 1], axis=1),
            {"critic_features": features},
        )


class NeuralNetValueFunction:
    """A model's critic. `paths` are the rows of episodes, as in `Batch.inputs`."""

    def __init__(self, model: "Model") -> None:
        self._model, self._layout = model, model.layout.within("vf")
        settings = kfac.KfacSettings(
            clip=0.3,
            damping=0.1,
            decay=0.95,
            weight_decay=3e-4,
            period=2,
            is_async=model.config.is_async,
            cold_steps=50,
            cold_rate_share=0.1,
            cold_max_grad_norm=1000.0,  # plain momentum diverges on returns in the hundreds
        )
        blocks = kfac.policy_blocks(model.policy, self._layout)
        self.optimizer = kfac.KfacOptimizer(
            model.engine, model.ranks, self._objective, self._layout, blocks, settings, xla=model.xla
        )
        self._features = model.engine.function(lambda *arguments: model.forward(*arguments).extras["critic_features"])

    def predict(self, paths: Inputs) -> np.ndarray:
        """The value of each row."""
        return self._model.evaluate(paths)[0]

    def fit(self, paths: Inputs, targets: np.ndarray, weights: np.ndarray | None = None) -> dict[str, float]:
        """Regress on `targets`, on all ranks. Returns the explained variance before and after."""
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

    def _objective(self, theta: Tensor, rows: tuple[Tensor, Tensor]) -> tuple[dict[str, Tensor], kfac.Fisher]:
        features, targets = rows
        with using_weights(self._layout.tensors(theta)):
            values = critic(features)
        # With one output, the factors hold only the noise's square, so 1 is its exact expectation.
        return {"loss": tf.square(values - targets)}, kfac.Fisher(kfac.value_fisher_loss(values, 1.0))


class Batch(NamedTuple):
    """One row for each step of a whole episode, then padding."""

    inputs: Inputs
    actions: np.ndarray  # [rows, size], as sampled
    advantages: np.ndarray  # [rows], by GAE and not yet standardised
    returns: np.ndarray  # [rows], discounted sums of the rewards to come
    weights: np.ndarray  # [rows], 0 for padding


class Runner(RolloutRunner):
    """Batches of whole episodes."""

    def __init__(self, stepper: Stepper, model: "Model") -> None:
        config = model.config
        super().__init__(stepper, model, config.max_batch_steps)
        self.steps_per_update = None
        if config.timesteps_per_batch > config.max_batch_steps * stepper.num_envs:
            raise UsageError(
                f"timesteps_per_batch={config.timesteps_per_batch} does not fit in "
                f"max_batch_steps={config.max_batch_steps} × num_env={stepper.num_envs}. Raise max_batch_steps."
            )

    def run(self, progress: Progress) -> Batch:
        """Act until whole episodes make up `timesteps_per_batch`."""
        rollout = self.collect_episodes(min_steps=self.config.timesteps_per_batch)
        advantages = generalized_advantages(rollout, self.config.gamma, self.config.lam)
        returns = lambda_returns(rollout, self.config.gamma, lam=1.0)
        rows, weights = valid_rows(*as_rows(((rollout.inputs, rollout.actions, advantages, returns), rollout.valid)))
        return Batch._make((*rows, weights))


class Model(PolicyModel[Config]):
    """A Gaussian policy and a critic, each with a K-FAC optimiser of its own."""

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self._scope = layout = self.layout.within("pi")
        settings = kfac.KfacSettings(
            clip=config.kfac_clip, period=2, is_async=config.is_async, cold_steps=1, cold_rate_share=0.1
        )
        blocks = kfac.policy_blocks(self.policy, layout)
        self._optimizer = self.parts["optimizer"] = kfac.KfacOptimizer(
            self.engine, self.ranks, self._objective, layout, blocks, settings, xla=self.xla
        )
        self._rate, self.parts["stepsize"] = config.lr, Attribute(self, "_rate")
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
        before, rate = self.theta, self._rate
        policy_theta, _ = self._optimizer.step(self._scope.part_of(before), (batch, before), batch.weights, rate)
        self.theta = self._scope.replaced(before, policy_theta)

        change = self.ranks.mean(self._change(before, self.theta, batch.inputs, batch.weights), samples)
        if (kl := float(change["KL"])) > 2 * self.config.desired_kl:
            self._rate = max(rate / _RATE_FACTOR, SMALLEST_RATE)
        elif kl < self.config.desired_kl / 2:
            self._rate = min(rate * _RATE_FACTOR, LARGEST_RATE)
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

    def _objective(self, policy_theta: Tensor, rows: tuple[Batch, Tensor]) -> tuple[dict[str, Tensor], kfac.Fisher]:
        batch, theta = rows
        distribution = self.forward(self._scope.replaced(theta, policy_theta), batch.inputs).distribution
        fisher = kfac.policy_fisher(distribution, batch.actions)
        return {"loss": batch.advantages * fisher.loss}, fisher

    def _build_change(self, before: Tensor, after: Tensor, inputs: Inputs, weights: Tensor) -> dict[str, Tensor]:
        old, new = (self.forward(theta, inputs).distribution for theta in (before, after))
        return weighted_means({"KL": old.kl(new), "policy_entropy": new.entropy()}, weights)


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train continuous ACKTR. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Collect whole episodes, then fit the critic and take one natural-gradient step."""
    for progress in run.updates(model, runner, _columns):
        batch = runner.run(progress)
        run.record(model.update(batch, progress))


def _columns(tally: Tally) -> dict[str, float]:
    """Over the episodes of the latest batch, or its last 100."""
    latest = list(tally.recent)[-tally.new_episodes :] if tally.new_episodes else []
    scores = [score for score, _, _ in latest]
    if not scores:
        return dict.fromkeys(("EpRewMean", "EpRewSEM", "EpLenMean"), math.nan)
    return {
        "EpRewMean": tally.mean_score(len(scores)),
        "EpRewSEM": statistics.pstdev(scores) / math.sqrt(len(scores)),
        "EpLenMean": tally.mean_length(len(scores)),
    }
