"""GAIL's training loop."""

from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import Tally, Training, episode_columns, fit_variant, loop_for
from baselines.gail.adversary import WINDOW
from baselines.gail.defaults import Config
from baselines.gail.model import Model
from baselines.gail.runner import Runner

__all__ = ["fit"]


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Imitate `demonstrations`. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Collect a batch, let the discriminator reward it and learn from it, and take TRPO's step."""

    def columns(tally: Tally) -> dict[str, float]:
        scores = dict.fromkeys(("EpRewMean", "learned_eprewmean"), runner.learned_score())
        return {**episode_columns(WINDOW)(tally), **scores, "EpTrueRewMean": tally.mean_score(WINDOW)}

    for progress in run.updates(model, runner, columns):
        run.record(model.update(runner.run(progress), progress))
