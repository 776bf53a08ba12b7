"""The random agent's loop."""

from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import Training, fit_variant, loop_for
from baselines.random_agent.defaults import Config
from baselines.random_agent.model import Model
from baselines.random_agent.runner import Runner

__all__ = ["fit"]


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Act at random. `settings` are the fields of `Config`; the network is not used."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Act, and learn nothing."""
    for progress in run.updates(model, runner, lambda tally: {"episodes": tally.episodes}):
        runner.run(progress)
