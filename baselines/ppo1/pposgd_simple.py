"""PPO1's training loop."""

from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.networks import NetworkLike
from baselines.common.training import Training
from baselines.common.training.reporting import episode_columns
from baselines.ppo1.defaults import Config
from baselines.ppo1.model import Model
from baselines.ppo1.runner import Runner


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train PPO1. `settings` are the fields of `Config` and the options of the network."""
    with Training(Config, network, env, settings, episode_columns(window=100)) as run:
        model = Model(run.spaces, run.config, run.ranks)
        runner = Runner(run.stepper, model)
        for progress in run.updates(model, runner):
            batch = runner.run()
            run.record(model.update(batch, progress))
    return model
