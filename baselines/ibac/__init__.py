"""PPO through an information bottleneck (Igl et al. 2019)."""

import dataclasses
import json
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from baselines import ppo2
from baselines.common import logger
from baselines.common._files import replacing
from baselines.common._random_streams import generator
from baselines.common.distributions import DiagGaussianPd, make_pdtype, standard_normal_kl
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.evaluation import level_evaluator, require_levels
from baselines.common.graph.layers import fc
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import joined
from baselines.common.models import NetworkLike
from baselines.common.policies import ActorCritic, Inputs, Outputs, Policy
from baselines.common.runners import Actor, Chooser, as_rows
from baselines.common.settings.config import ColumnHelp, Presets, SearchSpace
from baselines.common.settings.fields import Need, Needs, setting
from baselines.common.spaces import Spaces
from baselines.common.stepper import Stepper, Transition
from baselines.common.training import Progress, Training, fit_variant, loop_for

__all__ = ["Config", "Model", "Runner", "fit", "fit_variant"]

_PAIRS = {"halves": ("train_a", "train_b"), "train_val": ("train", "val"), "train_test": ("train", "test")}
_POINTS = 1500  # of each set in the picture


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ppo2.Config):
    """PPO2's settings, with those of the bottleneck and its analysis."""

    latent_size: int = setting(256, "The width of the bottleneck after the network.", minimum=1)
    vib_coef: float = setting(1e-4, "The weight of the bottleneck's KL from N(0, I).", minimum=0)
    sni: bool = setting(False, "Selective noise injection: act at the bottleneck's mean.")
    sni_coef: float = setting(0.5, "The mean's share of the loss.", minimum=0, maximum=1)
    analyse_rep: bool = setting(False, "Finally compare sets of levels' latents.", may_change=True)
    plot_pca: bool = setting(False, "Finally plot a PCA of the latents.", may_change=True)
    analysis_levels: int = setting(50, "Levels of each set to analyse.", minimum=1, may_change=True)

    model_settings: ClassVar[tuple[str, ...]] = (*ppo2.Config.model_settings, "latent_size")
    needs: ClassVar[Needs] = {
        "sni_coef": "sni",
        "analysis_levels": Need(
            "without analyse_rep or plot_pca. Drop it", lambda config, _: config.analyse_rep or config.plot_pca
        ),
    }
    search_space: ClassVar[SearchSpace] = {**ppo2.Config.search_space, "vib_coef": "log:1e-7..1e-3"}
    presets: ClassVar[Presets] = {
        "procgen": {**ppo2.Config.presets["procgen"], "emb_size": None},  # the bottleneck replaces it
        "atari": ppo2.Config.presets["atari"],
        "general": {**ppo2.Config.presets["general"], "value_network": None, "latent_size": 64},
    }
    column_help: ClassVar[ColumnHelp] = {
        **ppo2.Config.column_help,
        "loss/bottleneck_kl": "The KL of the latent from N(0, I), summed over its entries.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value_network not in (None, "shared"):
            raise UsageError("Both heads read the bottleneck, so there is no value_network. Drop it.")
        if self.analyse_rep and len(self.level_splits()["train"]) < 2:
            raise UsageError("analyse_rep compares two halves of the training levels. Raise num_levels.")


class BottleneckPolicy(ActorCritic):
    """The heads read z = μ + σε, where ε is `inputs.extras`. Without that they read μ."""

    def __init__(self, spaces: Spaces, config: Config) -> None:
        super().__init__(spaces, config.network, config.network_kwargs)
        self._latent_size = config.latent_size

    def build(self, inputs: Inputs) -> Outputs:
        features, _ = self.features(self.network, "pi", inputs)
        mean, raw_deviation = tf.split(fc(features, "pi/bottleneck", 2 * self._latent_size), 2, axis=1)
        bottleneck = DiagGaussianPd(mean, tf.math.log(tf.nn.softplus(raw_deviation - 5) + 1e-20))
        at_mean = self.heads(mean, mean, inputs)
        if inputs.extras is None:
            return at_mean._replace(extras={"latent": mean, "bottleneck": bottleneck})
        latent = bottleneck.sample(inputs.extras)
        extras = {"latent": latent, "bottleneck": bottleneck, "at_mean": at_mean}
        return self.heads(latent, latent, inputs)._replace(extras=extras)


def fitted_gaussians(latents: Tensor, members: Tensor) -> DiagGaussianPd:
    """A diagonal Gaussian for each group. `members` is [rows, groups], and 1 where a row belongs."""
    counts = tf.reduce_sum(members, axis=0)[:, None]
    means = tf.matmul(members, latents, transpose_a=True) / tf.maximum(counts, 1)
    squares = tf.reduce_sum(members[:, :, None] * tf.square(latents[:, None] - means), axis=0)
    deviations = tf.sqrt(squares / tf.maximum(counts - 1, 1) + 1e-12)  # the root has no gradient at 0
    return DiagGaussianPd(means, tf.math.log(deviations + 1e-3))


class Model(ppo2.Model):
    """PPO2's Model, whose heads read a Gaussian latent that is drawn towards N(0, I)."""

    config: Config
    supports_recurrence = False

    def make_policy(self) -> Policy:
        return BottleneckPolicy(self.spaces, self.config)

    def outputs_for_loss(self, theta: Tensor, batch: ppo2.Batch, settings: dict[str, Tensor]) -> Outputs:
        noise = tf.gather(batch.extras["noise"], tf.cast(settings["epoch"], tf.int32), axis=1)
        return self.forward(theta, batch.inputs._replace(extras=noise))

    def loss(self, outputs: Outputs, batch: ppo2.Batch, settings: dict[str, Tensor]) -> dict[str, Tensor]:
        config, at_mean = self.config, outputs.extras["at_mean"]
        terms = super().loss(outputs._replace(values=at_mean.values) if config.sni else outputs, batch, settings)
        if config.sni:
            share, without_noise = config.sni_coef, super().loss(at_mean, batch, settings)
            terms = {name: share * without_noise[name] + (1 - share) * term for name, term in terms.items()}
        kl = standard_normal_kl(outputs.extras["bottleneck"])
        return terms | {"loss": terms["loss"] + config.vib_coef * kl, "bottleneck_kl": kl}


class _NoisyActor(Actor):
    """Gives the policy the next of its `planned` noise at each step, and none after those."""

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model)
        self.planned: deque[np.ndarray] = deque()

    def inputs(self) -> Inputs:
        return super().inputs()._replace(extras=self.planned[0] if self.planned else None)

    def step(self, noise: np.ndarray, choose: Chooser | None = None) -> Transition:
        transition = super().step(noise, choose)
        if self.planned:
            self.planned.popleft()
        return transition


class Runner(ppo2.Runner):
    """Acts through a sample of the bottleneck, or with `sni`, through its mean."""

    config: Config
    actor: _NoisyActor

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model)
        self.actor = _NoisyActor(stepper, model)

    def run(self, progress: Progress) -> ppo2.Batch:
        """PPO2's batch, with the noise for each epoch as `extras["noise"]`."""
        config = self.config
        # One draw for each epoch of learning, and one for acting.
        shape = config.nsteps, self.stepper.num_envs, config.noptepochs + 1, config.latent_size
        gaussian = make_pdtype(Box(-np.inf, np.inf, shape[2:]))
        noise = gaussian.noise(self.model.random.next(), *shape[:2]).reshape(shape)
        if not config.sni:
            self.actor.planned = deque(noise[:, :, -1])
        return super().run(progress)._replace(extras={"noise": as_rows(noise[:, :, :-1])})


class Steps(NamedTuple):
    """One row for each step of some episodes."""

    latents: np.ndarray  # samples of z
    prior_kls: np.ndarray
    actions: np.ndarray
    completed: np.ndarray  # whether its episode completed the level


def analyse(model: Model, env: str, folder: Path | None) -> None:
    """Play each level of each set once, and write representation.json and pca.png if asked."""
    config, splits = model.config, model.config.level_splits()
    train = splits.pop("train")
    splits |= {"train_a": train[: len(train) // 2], "train_b": train[len(train) // 2 :]}
    sets = _play(model, env, {name: levels[: config.analysis_levels] for name, levels in splits.items() if levels})
    sets["train"] = joined(np.concatenate, [sets[half] for half in ("train_a", "train_b") if half in sets])
    if config.analyse_rep:
        report = divergences(model, sets)
        logger.get_current().log(f"KL to the prior: {_listed(report['prior'])}. Between: {_listed(report['overall'])}.")
        if folder:
            with replacing(folder / "representation.json") as file:
                file.write(json.dumps(report, indent=1).encode())
    if config.plot_pca and folder:
        _plot({name: sets[name] for name in ("train", "test")}, folder / "pca.png")


def divergences(model: Model, sets: Mapping[str, Steps]) -> dict[str, Any]:
    """KLs between Gaussians fitted to two sets: to all their steps, and to each action's."""

    def build(latents: tuple[Tensor, Tensor], members: tuple[Tensor, Tensor]) -> Tensor:
        first, second = map(fitted_gaussians, latents, members)
        return first.kl(second)

    def membership(steps: Steps) -> np.ndarray:
        return np.array([np.ones(len(steps.actions)), *(steps.actions == np.arange(actions)[:, None])], np.float32).T

    kl, actions = model.engine.function(build, any_rows=True), model.policy.pdtype.size
    report: dict[str, Any] = {"prior": {name: float(steps.prior_kls.mean()) for name, steps in sets.items()}}
    report |= {"overall": {}, "by_action": {}}
    for name, (first, second) in _PAIRS.items():
        if first in sets and second in sets:
            members = membership(sets[first]), membership(sets[second])
            enough = np.minimum(*(each.sum(axis=0) for each in members)) >= 2
            values = kl((sets[first].latents, sets[second].latents), members).tolist()
            fitted = [value if fits else None for value, fits in zip(values, enough, strict=True)]
            report["overall"][name], report["by_action"][name] = values[0], fitted[1:]
    return report


def principal_components(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points along their first two components, and each one's share of the variance."""
    centred = np.pad(points - points.mean(axis=0), ((0, 0), (0, max(0, 2 - points.shape[1]))))
    _, lengths, axes = np.linalg.svd(centred, full_matrices=False)
    return centred @ axes[:2].T, lengths[:2] ** 2 / np.sum(lengths**2)


def _play(model: Model, env: str, splits: Mapping[str, range]) -> dict[str, Steps]:
    def build(inputs: Inputs, noise: Tensor) -> tuple[Tensor, Tensor]:
        bottleneck: DiagGaussianPd = model.forward_now(inputs).extras["bottleneck"]
        return bottleneck.sample(noise), standard_normal_kl(bottleneck)

    encode, random = model.row_function(build), generator(model.seed, "analysis")

    def episode(level: int) -> Steps:
        step, stepper, frames, actions = evaluator.start(level, deterministic=False), evaluator.stepper, [], []
        while not (ended := stepper.episodes.take()):
            frames.append(stepper.observations[0].copy())
            actions.append(step().actions[0])
        noise = random.standard_normal((len(frames), model.config.latent_size), np.float32)
        completed = np.full(len(frames), ended[0].extras["is_success"] > 0)
        latents, kls = encode(Inputs(np.array(frames)), noise)
        return Steps(latents, kls, np.array(actions), completed)

    with level_evaluator(model, env) as evaluator:
        return {name: joined(np.concatenate, [episode(level) for level in levels]) for name, levels in splits.items()}


def _listed(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in values.items())


def _plot(sets: Mapping[str, Steps], path: Path) -> None:
    from matplotlib.figure import Figure

    from baselines.common._curves import COLORS, styled

    thinned = [Steps._make(field[:: -(-len(field) // _POINTS)] for field in steps) for steps in sets.values()]
    steps, names = joined(np.concatenate, thinned), np.repeat(list(sets), [len(each.actions) for each in thinned])
    points, shares = principal_components(steps.latents)
    with styled(), replacing(path) as file:
        figure = Figure(figsize=(6.8, 3), layout="constrained")
        panels = figure.subplots(1, len(sets), sharex=True, sharey=True)
        for axes, name in zip(panels, sets, strict=True):
            for color, completed, label in ((COLORS[1], False, "failed"), (COLORS[0], True, "completed")):
                chosen = points[(names == name) & (steps.completed == completed)]
                axes.scatter(*chosen.T, s=4, alpha=0.5, linewidths=0, color=color, label=label)
            axes.set(title=f"{name} levels", xlabel=f"First component ({shares[0]:.0%})")
        panels[0].set_ylabel(f"Second component ({shares[1]:.0%})")
        panels[-1].legend(markerscale=3)
        figure.savefig(file, format="png", dpi=200)


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train IBAC. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """PPO2's loop, and then the analysis that the settings ask for."""
    asked = [name for name in ("analyse_rep", "plot_pca") if getattr(run.config, name)]
    for name in asked:
        require_levels(run.source, name)
    trained, test = run.config.training_levels(), run.config.level_splits()["test"]
    if asked and trained.start < test.stop and test.start < trained.stop:
        raise UsageError("The analysis needs test levels that are unseen. Change num_levels or test_start_level.")
    ppo2.train(model, runner, run)
    if asked:
        run.ranks.from_first(lambda: analyse(model, run.source.given, run.folder))
