"""TRPO's training loop."""

from typing import Any

from baselines.common._old_names import with_older_form
from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import (
    EachIteration,
    LocalsCallback,
    Training,
    episode_columns,
    fit_settings,
    fit_variant,
    loop_for,
    require_one_limit,
)
from baselines.trpo_mpi._asynchronous import Workers
from baselines.trpo_mpi.defaults import Config
from baselines.trpo_mpi.model import Model
from baselines.trpo_mpi.runner import Runner

__all__ = ["fit", "learn"]

_WINDOW = 40  # episodes in the original's means


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train TRPO. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Collect a batch, step the policy within its trust region, and fit the values."""
    if run.config.async_workers:
        with Workers(model, type(runner), run) as workers:
            for progress in run.updates(model, workers, episode_columns(_WINDOW)):
                run.record(workers.apply(workers.run(progress), progress))
        return
    for progress in run.updates(model, runner, episode_columns(_WINDOW)):
        batch = runner.run(progress)
        run.record(model.update(batch, progress))


@with_older_form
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
