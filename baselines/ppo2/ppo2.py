"""PPO2's training loop."""

from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.networks import NetworkLike
from baselines.common.training import Tally, Training
from baselines.ppo2.defaults import Config
from baselines.ppo2.model import Model
from baselines.ppo2.runner import Runner


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train PPO2. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


def fit_variant(
    config_class: type[Config],
    model_class: type[Model],
    runner_class: type[Runner],
    network: NetworkLike,
    env: EnvLike,
    settings: dict[str, Any],
) -> Model:
    """The same loop, with your own subclasses of any of its three parts."""
    with Training(config_class, network, env, settings, _columns) as run:
        model = model_class(run.spaces, run.config, run.ranks)
        runner = runner_class(run.stepper, model)
        for progress in run.updates(model, runner):
            batch = runner.run()
            run.record(model.update(batch, progress))
    return model


def _columns(tally: Tally) -> dict[str, float]:
    return {
        "misc/nupdates": tally.updates,
        "misc/serial_timesteps": tally.serial_steps,
        "misc/total_timesteps": round(tally.budget_steps),
        "misc/time_elapsed": tally.seconds,
    }
