"""Generative adversarial imitation (Ho and Ermon 2016), over PPO2."""

import dataclasses
from typing import Any, ClassVar

from baselines import gail, ppo2
from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.settings.config import ColumnHelp, Presets, SearchSpace
from baselines.common.training import Training, fit_variant, loop_for

__all__ = ["Config", "Model", "Runner", "fit"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(gail.AdversarySettings, ppo2.Config):
    """PPO2's settings and the discriminator's."""

    normalize_observations: bool = True
    normalize_rewards: bool = True

    search_space: ClassVar[SearchSpace] = {**ppo2.Config.search_space, "d_stepsize": "log:5e-5..3e-3"}
    presets: ClassVar[Presets] = {
        **ppo2.Config.presets,
        "general": {**ppo2.Config.presets["general"], **gail.QUICK_ADVERSARY},
    }
    model_settings: ClassVar[tuple[str, ...]] = (*ppo2.Config.model_settings, "adversary_hidden_size")
    column_help: ClassVar[ColumnHelp] = {**ppo2.Config.column_help, **gail.AdversarySettings.column_help}


class Model(gail.AdversarialModel, ppo2.Model):  # type: ignore[misc]
    """PPO2's, with a discriminator."""


class Runner(gail.AdversarialRunner, ppo2.Runner):
    """PPO2's, with the discriminator's rewards."""


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Imitate `demonstrations`. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """PPO2's loop, which also logs the sum of the learned rewards."""
    for progress in run.updates(model, runner, ppo2.columns):
        run.record(model.update(runner.run(progress), progress) | {"learned_eprewmean": runner.learned_score()})
