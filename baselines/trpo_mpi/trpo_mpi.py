"""TRPO's training loop."""

from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.networks import NetworkLike
from baselines.common.training import Training
from baselines.common.training.reporting import episode_columns
from baselines.trpo_mpi.asynchronous import train_asynchronously
from baselines.trpo_mpi.defaults import Config
from baselines.trpo_mpi.model import Model
from baselines.trpo_mpi.prioritized import make_runner


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train TRPO. `settings` are the fields of `Config` and the options of the network."""
    with Training(Config, network, env, settings, episode_columns(window=40)) as run:
        model = Model(run.spaces, run.config, run.ranks)
        if run.config.async_workers:
            train_asynchronously(run, model)
            return model
        runner = make_runner(run.stepper, model)
        for progress in run.updates(model, runner):
            batch = runner.run(progress.remaining)
            run.record(model.update(batch))
    return model
