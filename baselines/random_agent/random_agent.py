"""The random agent's loop."""

from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import Training
from baselines.random_agent.defaults import Config
from baselines.random_agent.model import Model
from baselines.random_agent.runner import Runner


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Act at random. `settings` are the fields of `Config`; the network is not used."""
    with Training(Config, network, env, settings, lambda tally: {"episodes": tally.episodes}) as run:
        model = Model(run.spaces, run.config, run.ranks)
        runner = Runner(run.stepper, model)
        for _ in run.updates(model, runner):
            runner.run()
    return model
