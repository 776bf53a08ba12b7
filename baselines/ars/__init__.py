"""Augmented random search (Mania et al. 2018)."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import numpy as np
import optree

from baselines.common._random_streams import generator
from baselines.common.distributions import ModePd
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.graph.initializers import constant
from baselines.common.graph.layers import fc
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree, joined
from baselines.common.models import NetworkLike
from baselines.common.policies import ActorCritic, Inputs, Outputs
from baselines.common.policy_model import PolicyModel
from baselines.common.runners import Actor
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import UNUSED, Needs, setting
from baselines.common.settings.formulas import Schedule
from baselines.common.stepper import Stepper
from baselines.common.training import Progress, fit_variant

__all__ = ["Batch", "Config", "Model", "Runner", "fit"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """The settings of ARS, besides those that every algorithm has."""

    lr: Schedule = setting(0.02, "α, the size of a step.", minimum=0)
    delta_std: float = setting(0.05, "ν, the size of the change to the weights in a trial.", above=0)
    num_directions: int = setting(8, "Directions in each update, over all ranks. Each takes two trials.", minimum=1)
    top_directions: int = setting(4, "The most that are kept, by the better of their two returns.", minimum=1)
    alive_bonus: float = setting(0.0, "Taken from each reward for learning, so that standing still does not pay.")
    nsteps: int = setting(10_000, "A trial is one episode, or this many steps of it.", minimum=1)
    log_interval: int = 10

    budget_is_shared: ClassVar[bool] = True
    network_defaults: ClassVar[Presets] = {"mlp": {"num_layers": 0}}
    needs: ClassVar[Needs] = {"gamma normalize_rewards initial_deviation bootstrap_timeouts sticky_noise_steps": UNUSED}
    search_space: ClassVar[SearchSpace] = {
        "lr": "log:5e-3..0.1",
        "delta_std": "log:0.01..0.3",
        "top_directions": "2..8",
    }
    presets: ClassVar[Presets] = {"general": {"normalize_rewards": False}}
    task_presets: ClassVar[Presets] = {
        "Swimmer-v5": {"delta_std": 0.01, "num_directions": 1, "normalize_observations": False},
        "Hopper-v5": {"lr": 0.01, "delta_std": 0.025, "alive_bonus": 1},
    }
    column_help: ClassVar[ColumnHelp] = {"return_deviation": "σ, the deviation of the returns that were kept."}


class Batch(NamedTuple):
    """The trials of all ranks."""

    directions: np.ndarray  # [N, size of θ]
    returns: np.ndarray  # [N, 2], at θ + νδ and at θ − νδ


class DeterministicPolicy(ActorCritic):
    """Its last layer starts at zero. It has no critic, so its values are 0."""

    def heads(self, latent: Tensor, value_latent: Tensor, inputs: Inputs) -> Outputs:
        outputs = fc(latent, "pi", self.pdtype.size, initializer=constant(0.0))
        if self.pdtype.is_gaussian:  # which then needs no variable for its σ
            return Outputs(ModePd(self.pdtype.gaussian(outputs, np.float32(0))), tf.zeros_like(outputs[:, 0]))
        return Outputs(ModePd(self.pdtype.from_outputs(outputs, inputs.action_masks)), tf.zeros_like(outputs[:, 0]))


class Model(PolicyModel[Config]):
    """By default a linear policy."""

    policy_class = DeterministicPolicy

    def update(self, batch: Batch, progress: Progress) -> dict[str, float]:
        """θ += α/(bσ)·Σ (R⁺ − R⁻)·δ, over the b best directions."""
        kept = np.argsort(-batch.returns.max(axis=1), kind="stable")[: self.config.top_directions]
        (plus, minus), deviation = batch.returns[kept].T, batch.returns[kept].std()
        if np.ptp(batch.returns[kept]):  # equal returns point nowhere, and their σ is 0 or rounding
            step = np.mean((plus - minus)[:, None] * batch.directions[kept], axis=0) / deviation
            self.theta = self.theta + self.rates_at(progress)["lr"] * step
        return {"return_deviation": float(deviation)}


class Runner:
    """The ranks share the trials out. Each is seeded by its direction, so their number changes nothing."""

    steps_per_update = None

    def __init__(self, stepper: Stepper, model: Model) -> None:
        if stepper.num_envs > 1:
            raise UsageError("ars plays one episode at a time. Give it one environment, and use mpirun for more.")
        if model.config.opponent == "self":  # each rank would draw other opponents, and the two trials differ by that
            raise UsageError("ars cannot learn by self-play. Give it a fixed opponent, or use ppo2.")
        self._stepper, self._model, self.take_counts, ranks = stepper, model, stepper.take_counts, model.ranks
        self._seed = ranks.broadcast(model.seed)
        self._players = [rank for rank, weight in enumerate(ranks.gather(ranks.weight)) if weight]

    def run(self, progress: Progress) -> Batch:
        """Try each direction both ways."""
        model, theta, count = self._model, self._model.theta, self._model.config.num_directions
        random = generator(self._seed, "directions", progress.update)
        directions, seeds = random.standard_normal((count, len(theta)), np.float32), random.integers(2**30, size=count)
        own = {}
        try:
            for trial in range(2 * count):
                if self._players[trial % len(self._players)] == model.ranks.rank:
                    model.theta = theta + (-1) ** trial * model.config.delta_std * directions[trial // 2]
                    own[trial] = self._play(int(seeds[trial // 2]))
        finally:
            model.theta = theta
        trials = sorted(item for each in model.ranks.gather(own) for item in each.items())
        for _, (_, moments) in trials if model.observation_normalizer else ():
            model.observation_normalizer.add_moments(moments)  # type: ignore[union-attr]
        return Batch(directions, np.reshape([score for _, (score, _) in trials], (count, 2)))

    def state(self) -> None:
        """The update's number is all that it needs."""

    def restore(self, state: None) -> None: ...

    def _play(self, seed: int) -> tuple[float, Tree]:
        """A trial's return, and the moments of its observations."""
        stepper, model, score, seen = self._stepper, self._model, 0.0, []
        stepper.reset_with_seed(seed)
        actor, noise, normalizer = Actor(stepper, model), model.noise(None, 1), model.observation_normalizer
        for _ in range(model.config.nsteps):
            if normalizer:
                now = stepper.observations
                seen.append(now.copy() if type(now) is np.ndarray else optree.tree_map(np.array, now))
            transition = actor.step(noise)
            score += transition.rewards.item() - model.config.alive_bonus
            if transition.dones.item():
                break
        return score, normalizer and normalizer.moments_of(joined(np.concatenate, seen))


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train ARS. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)
