"""ACKTR's training loop."""

from typing import Any

from baselines.a2c.a2c import columns
from baselines.a2c.runner import Runner
from baselines.acktr.defaults import Config
from baselines.acktr.model import Model
from baselines.common._old_names import with_older_form
from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import Training, fit_settings, fit_variant, loop_for

__all__ = ["fit", "learn"]


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train ACKTR. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Collect `nsteps` in each environment, then take one natural-gradient step on them."""
    for progress in run.updates(model, runner, columns):
        batch = runner.run(progress)
        run.record(model.update(batch, progress))


@with_older_form
def learn(
    network: NetworkLike,
    env: EnvLike,
    seed: int | None,
    total_timesteps: int = 40_000_000,
    gamma: float = 0.99,
    log_interval: int = 100,
    nprocs: int = 32,
    nsteps: int = 20,
    ent_coef: float = 0.01,
    vf_coef: float = 0.5,
    vf_fisher_coef: float = 1.0,
    lr: float = 0.25,
    max_grad_norm: float | None = 0.5,
    kfac_clip: float = 0.001,
    save_interval: int | None = None,
    lrschedule: str = "linear",
    load_path: str | None = None,
    is_async: bool = True,
    **network_kwargs: Any,
) -> Model:
    """`fit`, called as the original was. `nprocs` is not used: threads follow the cores."""
    if network == "cnn":  # at kfac_period=1, every update would wait seconds for a decomposition
        for name in ("one_dim_bias", "kfac_period", "kfac_convolution_rows"):
            network_kwargs.setdefault(name, Config.presets["atari"][name])
    return fit(network, env, **fit_settings(Config, network, locals()))
