"""SAC-discrete's training loop."""

from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import Training
from baselines.sac_discrete.defaults import Config
from baselines.sac_discrete.model import Model
from baselines.sac_discrete.runner import Runner


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train SAC-discrete. `settings` are the fields of `Config` and the options of the network."""
    with Training(Config, network, env, settings, lambda tally: {"episodes": tally.episodes}) as run:
        model = Model(run.spaces, run.config, run.ranks)
        runner = Runner(run.stepper, model)
        for progress in run.updates(model, runner):
            for batch in runner.run(progress):
                runner.prioritize(model.update(batch, runner.rates))
            run.record(model.take_statistics())
    return model
