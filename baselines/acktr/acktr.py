"""ACKTR's training loop."""

from typing import Any

from baselines.acktr.defaults import Config
from baselines.acktr.model import Model
from baselines.acktr.runner import Runner
from baselines.common.actor_critic import columns
from baselines.common.environments import EnvLike
from baselines.common.networks import NetworkLike
from baselines.common.training import Training


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train ACKTR. `settings` are the fields of `Config` and the options of the network."""
    with Training(Config, network, env, settings, columns) as run:
        model = Model(run.spaces, run.config, run.ranks)
        runner = Runner(run.stepper, model)
        for progress in run.updates(model, runner):
            batch = runner.run()
            run.record(model.update(batch, progress))
    return model
