"""DQN's training loop."""

from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.networks import NetworkLike
from baselines.common.training import Tally, Training
from baselines.deepq.best import BestByTraining
from baselines.deepq.defaults import Config
from baselines.deepq.model import Model
from baselines.deepq.runner import Runner


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train DQN. `settings` are the fields of `Config` and the options of the network."""
    with Training(Config, network, env, settings, _columns) as run:
        model = Model(run.spaces, run.config, run.ranks)
        runner, best = Runner(run.stepper, model), BestByTraining(run)
        for progress in run.updates(model, runner):
            best.look()
            for batch in runner.run(progress):
                runner.prioritize(model.update(batch, runner.rates))
            run.record(model.take_statistics() | runner.statistics())
        best.finish()
    return model


def _columns(tally: Tally) -> dict[str, float]:
    return {
        "steps": round(tally.budget_steps),
        "episodes": tally.episodes,
        "mean 100 episode reward": round(tally.mean_score(), 1),
    }
