"""DDPG: its settings, its Model and Runner, and training with the original's columns."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import optree

from baselines import td3
from baselines.common import off_policy
from baselines.common._random_streams import generator
from baselines.common.environments import EnvLike, wrapper_normalizes
from baselines.common.errors import UsageError
from baselines.common.graph.initializers import Initializer
from baselines.common.graph.layers import variable
from baselines.common.graph.optimizers import Slots
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree, joined
from baselines.common.models import NetworkLike
from baselines.common.off_policy import ActorAndCritics, Batch, ContinuousRunner, Objective, Terms
from baselines.common.policies import Inputs
from baselines.common.policy_model import Attribute, ObservationNormalizer
from baselines.common.settings.config import ColumnHelp, Presets
from baselines.common.settings.fields import Needs, setting
from baselines.common.settings.formulas import Schedule
from baselines.common.stepper import Counts, Stepper, Transition
from baselines.common.training import Tally, Training, fit_settings, fit_variant, loop_for

__all__ = ["fit", "learn"]

# As Fujimoto et al. (2018) retuned it: an update at each step, action noise, no weight decay.
_RETUNED = {
    "network": "mlp",
    "num_hidden": 256,
    "activation": "relu",
    "policy_lr": 1e-3,
    "batch_size": 256,
    "train_freq": 1,
    "gradient_steps": 1,
    "polyak": 0.995,
    "noise_type": "normal_0.1",
    "critic_l2_reg": 0.0,
    "normalize_observations": False,
}

# The original's settings, each with those of ours that it is turned into and recorded as.
_ORIGINAL_SETTINGS = {
    "tau": {"polyak"},
    "nb_train_steps": {"gradient_steps"},
    "nb_rollout_steps": {"block_steps", "train_freq"},
}
_MOMENTS = "returns/moments"  # the mean of the targets, and of their squares
_RENAMED = {
    "train/loss_actor": "loss/actor_loss",
    "train/loss_critic": "loss/critic_loss",
    "eval/return": "eval_eprewmean",
    "eval/Q": "eval_value",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(td3.Config):
    """The settings of DDPG, which is TD3 with one critic, no delay and no noise in its targets."""

    num_critics: int = 1
    policy_delay: int = 1
    target_noise: float = 0.0

    lr: Schedule = setting(1e-3, "Adam's learning rate for the critic.", minimum=0, aliases=["critic_lr"])
    policy_lr: Schedule = 1e-4
    batch_size: int = 64
    learning_starts: int = 0
    train_freq: int = 100
    nb_rollout_steps: int | None = setting(
        None, "The original's cycle, in steps of each environment. It sets block_steps and train_freq.", minimum=1
    )
    gradient_steps: int = 50
    nb_train_steps: int | None = setting(None, "The original's name for gradient_steps.", minimum=1)
    log_interval: int = setting(
        20, "Blocks in each row, or epoch.", minimum=1, aliases=["nb_epoch_cycles"], may_change=True
    )
    grad_norm_clipping: float | None = setting(
        None, "Each variable's gradient is clipped to this norm.", above=0, aliases=["clip_norm"]
    )
    polyak: float | None = 0.99
    tau: float | None = setting(None, "The original's setting. Given, it makes polyak 1 − τ.", minimum=0, maximum=1)
    noise_type: str = "adaptive-param_0.2"
    normalize_observations: bool = True
    critic_l2_reg: float = setting(1e-2, "The weight of ½‖w‖² over the critic's hidden kernels.", minimum=0)
    normalize_returns: bool = setting(False, "With popart: the critic learns standardised targets.")
    popart: bool = setting(False, "With normalize_returns: gather those statistics, and preserve Q as they move.")

    needs: ClassVar[Needs] = {"popart": "normalize_returns", "normalize_returns": "popart"}
    network_defaults: ClassVar[Presets] = {}
    model_settings: ClassVar[tuple[str, ...]] = (*td3.Config.model_settings, "normalize_returns", "popart")
    presets: ClassVar[Presets] = {
        **{name: {**_RETUNED, **preset} for name, preset in td3.Config.presets.items()},
        "general": {**_RETUNED, **td3.Config.presets["general"], "normalize_observations": True},
    }
    column_help: ClassVar[ColumnHelp] = {
        **td3.Config.column_help,
        "rollout/*": "This epoch's scores, lengths, actions and Q, and the last 100 scores.",
        "train/*, total/*, eval/*": "The original's names for losses, counters and evaluation.",
        "obs_rms_*, ret_rms_*": "The mean statistics of the observations, and those of the returns.",
        "reference_*": "Q and the actions, in [−1, 1], on the run's first batch.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tau is not None:
            vars(self).update(polyak=1 - self.tau, tau=None)
        if self.nb_train_steps is not None:
            vars(self).update(gradient_steps=self.nb_train_steps, nb_train_steps=None)

    @classmethod
    def _completed(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        older = {name for name in _ORIGINAL_SETTINGS if given.get(name) is not None}
        for name in older:
            for ours in given.keys() & _ORIGINAL_SETTINGS[name]:
                raise UsageError(f"{name} is the original's way to set {ours}. Give only one of them.")
        # With one of the two from a preset, it would learn 50 times too often or too seldom.
        cycle = {"train_freq": cls.train_freq, "gradient_steps": cls.gradient_steps} if older - {"tau"} else {}
        return cycle | dict(given)

    def for_environment(self, spec: Any, num_envs: float) -> Self:
        if (steps := self.nb_rollout_steps) is None:
            return self
        return dataclasses.replace(self, block_steps=steps, train_freq=round(steps * num_envs), nb_rollout_steps=None)


def _mean_and_deviation(moments: Tensor) -> tuple[Tensor, Tensor]:
    variance = moments[1] - moments[0] ** 2
    return moments[0], (np.maximum if isinstance(moments, np.ndarray) else tf.maximum)(variance, 1e-2) ** 0.5


class _ActorAndCritic(ActorAndCritics):
    config: Config
    head_initializer: ClassVar[Initializer] = Initializer(lambda shape, random: random.uniform(-3e-3, 3e-3, shape))

    def critics(self, inputs: Inputs, actions: Tensor) -> Tensor:
        values = super().critics(inputs, actions)
        if not self.config.popart:
            return values
        mean, deviation = _mean_and_deviation(variable(_MOMENTS, (2,), Initializer(lambda *_: np.array([0, 1]))))
        return mean + deviation * values


class _RunningMean:
    """Steps of 1/n on ½(m − x)² keep m at the mean of every x so far, on all ranks."""

    def initial_slots(self, size: int) -> Slots:
        return {"steps": np.zeros((), np.float32)}

    def step(self, theta: Tensor, gradient: Tensor, slots: Slots, rate: Tree) -> tuple[Tensor, Slots]:
        return theta - gradient / (slots["steps"] + 1), {"steps": slots["steps"] + 1}


class Model(td3.Model):
    """With Pop-Art (van Hasselt et al. 2016) the critic's last layer gives standardised values."""

    config: Config

    def make_policy(self) -> ActorAndCritics:
        return _ActorAndCritic(self.spaces, self.config)

    def make_normalizer(self) -> ObservationNormalizer:
        return ObservationNormalizer(
            self.engine, self.spaces, clip=5.0, variance_floor=1e-2, scales_images=self.config.scale_images
        )

    def objectives(self) -> list[Objective]:
        moments = Objective("moments", self._moments_loss, "returns", 1, _RunningMean(), self._preserve_values)
        return [*super().objectives(), *([moments] if self.config.popart else [])]

    def critic_loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> Terms:
        """(Q − y)², in units of the targets' deviation, plus `critic_l2_reg`·½‖hidden kernels‖²."""
        terms, weights = super().critic_loss(theta, target, batch, noise), self.layout.tensors(theta)
        if self.config.popart:
            terms["loss"] /= tf.square(_mean_and_deviation(weights[_MOMENTS])[1])
        if self.config.critic_l2_reg:
            hidden = (name for name in weights if name.startswith("q/") and "/value/" not in name)
            kernels = [weights[name] for name in hidden if name.endswith(("/w", "/weights", "/kernel"))]
            terms["loss"] += self.config.critic_l2_reg * sum(map(tf.nn.l2_loss, kernels))
        return terms

    def return_statistics(self) -> tuple[float, float]:
        """The mean and deviation by which the critic's outputs are scaled."""
        moments = self.layout.arrays(self.theta).get(_MOMENTS, np.array([0.0, 1.0]))
        mean, deviation = _mean_and_deviation(moments)
        return float(mean), float(deviation)

    def take_statistics(self) -> dict[str, float]:
        return {name: mean for name, mean in super().take_statistics().items() if name != "moments"}

    def _moments_loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> Terms:
        targets, moments = self.targets(target, batch, noise), self.layout.tensors(theta)[_MOMENTS]
        gaps = tf.stop_gradient(moments - tf.concat([targets, tf.square(targets)], axis=1))
        return {"loss": tf.reduce_sum(moments * gaps, axis=1)}  # whose gradient is that of ½ gap²

    def _preserve_values(self, old_theta: Tensor, theta: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        moments = self.layout.tensors(theta)[_MOMENTS]
        old_mean, old_deviation = _mean_and_deviation(self.layout.tensors(old_theta)[_MOMENTS])
        mean, deviation = _mean_and_deviation(moments)

        def rescaled(name: str, weight: Tensor) -> Tensor:
            if name.startswith("q/") and "/value/" in name:
                return (weight * old_deviation + (old_mean - mean if name.endswith("/b") else 0)) / deviation
            return moments if name == _MOMENTS else weight

        def each_rescaled(vector: Tensor) -> Tensor:
            return tf.concat([tf.reshape(rescaled(*each), [-1]) for each in self.layout.tensors(vector).items()], 0)

        return each_rescaled(theta), each_rescaled(target)


class Runner(ContinuousRunner):
    """Explores like TD3's, and gathers what the original's columns of the log need."""

    model: Model
    keeps_observations = True

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model)
        self.take_counts = self._take_counts
        self.evaluations: list[float] = []  # the latest scores, for eval/return_history
        self._reference: list[np.ndarray] = []  # the first batch's actions and observations
        self._episodes: list[tuple[float, int]] = []  # since the last row, as are the next two
        self._actions: list[np.ndarray] = []
        self._values: list[np.ndarray] = []
        self.parts.update(reference=Attribute(self, "_reference"), evaluations=Attribute(self, "evaluations"))

    def store(self, transition: Transition, actions: np.ndarray) -> None:
        super().store(transition, actions)
        self._actions.append(actions)

    def adapt_noise(self, batch: Batch) -> None:
        super().adapt_noise(batch)
        if not self._reference:
            ranks, own = self.model.ranks, [batch.actions, *optree.tree_leaves(batch.inputs.observations)]
            batches = [rows for weight, rows in ranks.gather((ranks.weight, own)) if weight]
            self._reference = joined(np.concatenate, batches)

    def take_columns(self) -> dict[str, float]:
        """The original's `rollout/` and `reference_` columns. Every rank must call it."""
        ranks, (scores, lengths) = self.model.ranks, np.reshape(self._episodes, (-1, 2)).T
        columns: Tree = {"rollout/episodes": int(ranks.sum(np.array(len(scores) * (ranks.weight > 0))))}
        columns["rollout/return"], columns["rollout/return_std"] = self._moments(scores)
        columns["rollout/episode_steps"] = self._moments(lengths)[0]
        columns["rollout/Q_mean"] = self._moments(np.concatenate(self._values))[0]
        arrays = {"rollout/actions": np.concatenate(self._actions), **self._references()}
        for name, values in arrays.items():
            columns[f"{name}_mean"], columns[f"{name}_std"] = self._moments(values)
        self._episodes, self._actions, self._values = [], [], []
        return columns

    def _take_counts(self) -> Counts:
        counts = self.stepper.take_counts()
        self._episodes += [(each.score, each.length) for each in counts.episodes if not any(each.labels.values())]
        self._values.append(self.model.evaluate(Inputs(joined(np.concatenate, self.seen)))[0])
        return counts

    def _moments(self, values: np.ndarray) -> tuple[float, float]:
        """The mean and deviation over all ranks."""
        mean, variance, count = self.model.ranks.moments(values.ravel())
        return (float(mean), math.sqrt(variance)) if count else (math.nan, math.nan)

    def _references(self) -> dict[str, np.ndarray]:
        if not self._reference:
            return {}
        model, (taken, *parts) = self.model, self._reference
        inputs = Inputs(optree.tree_structure(model.spaces.observation_parts).unflatten(parts))
        zeros = np.zeros_like(taken)
        found = {
            "Q": model.q_values(inputs.observations, model.spaces.shaped_actions(self.for_the_environment(taken))),
            "actor_Q": model.evaluate(inputs)[0],
            "action": model.act(inputs, zeros),
        }
        if self.parameter_noise is not None:
            # A stream of its own, so that logging more often changes no training.
            perturbed = self.parameter_noise.perturbed(generator(model.seed, "reference", model.gradient_steps))
            found["perturbed_action"] = model.act_with(perturbed, inputs, zeros)
        return {f"reference_{name}": values for name, values in found.items()}


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train DDPG. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """The off-policy loop, with the original's columns in the log."""

    def columns(tally: Tally) -> dict[str, float]:
        row = {name: run.statistics[ours] for name, ours in _RENAMED.items() if ours in run.statistics}
        if "eval/return" in row:
            runner.evaluations = [*runner.evaluations, row["eval/return"]][-math.ceil(100 / run.config.eval_episodes) :]
            row["eval/return_history"] = float(np.mean(runner.evaluations))
            row["eval/episodes"] = run.config.eval_episodes
        if tally.updates % run.config.log_interval and run.remaining:  # the first row is no epoch
            return row
        return row | runner.take_columns() | _counters(tally, run.config) | _statistics(model)

    off_policy.train(model, runner, run, columns)


def learn(
    network: NetworkLike,
    env: EnvLike,
    seed: int | None = None,
    total_timesteps: int | None = None,
    nb_epochs: int | None = None,
    nb_epoch_cycles: int = 20,
    nb_rollout_steps: int = 100,
    reward_scale: float = 1.0,
    render: bool = False,
    render_eval: bool = False,
    noise_type: str | None = "adaptive-param_0.2",
    normalize_returns: bool = False,
    normalize_observations: bool = True,
    critic_l2_reg: float = 1e-2,
    actor_lr: float = 1e-4,
    critic_lr: float = 1e-3,
    popart: bool = False,
    gamma: float = 0.99,
    clip_norm: float | None = None,
    nb_train_steps: int = 50,
    nb_eval_steps: int = 100,
    batch_size: int = 64,
    tau: float = 0.01,
    eval_env: EnvLike | None = None,
    param_noise_adaption_interval: int = 50,
    **network_kwargs: Any,
) -> Model:
    """`fit`, called as the original was: steps are per environment, and an epoch is a log row."""
    arguments = locals() | {"noise_type": noise_type or "none", "popart": popart and normalize_returns}
    if total_timesteps is not None and nb_epochs is not None:
        raise UsageError("Give only one of total_timesteps and nb_epochs.")
    if render_eval:
        raise UsageError('In place of render_eval, make eval_env with render_mode="human".')
    settings = fit_settings(Config, network, arguments, _Rendering if render else None)
    copies = getattr(env, "num_envs", None) or settings.get("num_env") or 1
    steps = (500 if nb_epochs is None else nb_epochs) * nb_epoch_cycles * nb_rollout_steps
    settings["total_timesteps"] = copies * (steps if total_timesteps is None else int(total_timesteps))
    if "observations" in wrapper_normalizes(env):
        settings["normalize_observations"] = False  # the original did it twice, and so failed
    settings |= {name: None for name, ours in _ORIGINAL_SETTINGS.items() if settings.keys() & ours}
    return fit(network, env, **{"eval_episodes": getattr(eval_env, "num_envs", 1)} | settings)


class _Rendering:
    def on_step(self, run: Training[Config], transition: object) -> None:
        run.stepper.venv.render("human")


def _counters(tally: Tally, config: Config) -> dict[str, float]:
    scores = [score for score, _, _ in tally.recent]
    return {
        "rollout/return_history": tally.mean_score(),
        "rollout/return_history_std": float(np.std(scores)) if scores else math.nan,
        "total/duration": tally.seconds,
        "total/steps_per_second": tally.serial_steps / tally.seconds,
        "total/episodes": tally.episodes,
        "total/epochs": math.ceil(tally.updates / config.log_interval),
        "total/steps": tally.serial_steps,
    }


def _statistics(model: Model) -> dict[str, float]:
    columns = {}
    if model.config.normalize_returns:
        columns["ret_rms_mean"], columns["ret_rms_std"] = model.return_statistics()
    if model.observation_normalizer is not None and (parts := model.observation_normalizer.moments()):
        means, deviations = (np.concatenate(each, axis=None) for each in zip(*parts.values(), strict=True))
        columns |= {"obs_rms_mean": float(means.mean()), "obs_rms_std": float(deviations.mean())}
    return columns
