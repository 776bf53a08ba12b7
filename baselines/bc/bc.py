"""The training loop of cloning."""

from typing import Any

from baselines.bc.defaults import Config
from baselines.bc.model import Model
from baselines.bc.runner import Runner
from baselines.common import logger
from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import Training, fit_variant, loop_for

__all__ = ["fit"]


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Clone `demonstrations`. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Take epochs until the likelihood of the held-out episodes has stopped rising."""
    for progress in run.updates(model, runner):
        run.record(model.update(runner.run(progress), progress))
        if model.has_converged:
            logger.get_current().log(
                f"validation/loss has not fallen in {run.config.patience} updates, so the run ends."
            )
            run.finish_early()
