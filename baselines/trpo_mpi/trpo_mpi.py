"""TRPO's training loop."""

from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import (
    EachIteration,
    LocalsCallback,
    Training,
    episode_columns,
    fit_settings,
    require_one_limit,
)
from baselines.trpo_mpi._asynchronous import train_asynchronously
from baselines.trpo_mpi._prioritized import make_runner
from baselines.trpo_mpi.defaults import Config
from baselines.trpo_mpi.model import Model

_WINDOW = 40  # episodes in the original's means


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train TRPO. `settings` are the fields of `Config` and the options of the network."""
    with Training(Config, network, env, settings, episode_columns(_WINDOW)) as run:
        model = Model(run.spaces, run.config, run.ranks)
        if run.config.async_workers:
            train_asynchronously(run, model)
            return model
        runner = make_runner(run.stepper, model)
        for progress in run.updates(model, runner):
            batch = runner.run(progress.remaining)
            run.record(model.update(batch))
    return model


def learn(
    *,
    network: NetworkLike,
    env: EnvLike,
    total_timesteps: int,
    timesteps_per_batch: int = 1024,
    max_kl: float = 0.001,
    cg_iters: int = 10,
    gamma: float = 0.99,
    lam: float = 1.0,
    seed: int | None = None,
    ent_coef: float = 0.0,
    cg_damping: float = 1e-2,
    vf_stepsize: float = 3e-4,
    vf_iters: int = 3,
    max_episodes: int = 0,
    max_iters: int = 0,
    callback: LocalsCallback | None = None,
    load_path: str | None = None,
    **network_kwargs: Any,
) -> Model:
    """`fit`, called as the original was."""
    require_one_limit(total_timesteps=total_timesteps, max_episodes=max_episodes, max_iters=max_iters)
    return fit(network, env, **fit_settings(Config, network, locals(), callback and EachIteration(callback, _WINDOW)))
