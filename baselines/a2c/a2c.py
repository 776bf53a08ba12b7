"""A2C's training loop."""

from typing import Any

from baselines.a2c.defaults import Config
from baselines.a2c.model import Model
from baselines.a2c.runner import Runner
from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import Tally, Training, fit_settings

__all__ = ["fit", "learn"]


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train A2C. `settings` are the fields of `Config` and the options of the network."""
    with Training(Config, network, env, settings, columns) as run:
        model = Model(run.spaces, run.config, run.ranks)
        runner = Runner(run.stepper, model)
        for progress in run.updates(model, runner):
            batch = runner.run()
            run.record(model.update(batch, progress))
    return model


def learn(
    network: NetworkLike,
    env: EnvLike,
    seed: int | None = None,
    nsteps: int = 5,
    total_timesteps: int = 80_000_000,
    vf_coef: float = 0.5,
    ent_coef: float = 0.01,
    max_grad_norm: float | None = 0.5,
    lr: float = 7e-4,
    lrschedule: str = "linear",
    epsilon: float = 1e-5,
    alpha: float = 0.99,
    gamma: float = 0.99,
    log_interval: int = 100,
    load_path: str | None = None,
    **network_kwargs: Any,
) -> Model:
    """`fit`, called as the original was."""
    return fit(network, env, **fit_settings(Config, network, locals()))


def columns(tally: Tally) -> dict[str, float]:
    return {"nupdates": tally.updates, "total_timesteps": round(tally.budget_steps)}
