"""TRPO's training loop."""

from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.networks import NetworkLike
from baselines.common.training import Training
from baselines.common.training.reporting import episode_columns
from baselines.trpo_mpi.defaults import Config
from baselines.trpo_mpi.model import Model
from baselines.trpo_mpi.runner import Runner


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train TRPO. `settings` are the fields of `Config` and the options of the network."""
    with Training(Config, network, env, settings, episode_columns(window=40)) as run:
        model = Model(run.spaces, run.config, run.ranks)
        runner = Runner(run.stepper, model)
        for _ in run.updates(model, runner):
            batch = runner.run()
            run.record(model.update(batch))
    return model
