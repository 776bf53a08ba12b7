"""ACER's training loop."""

from typing import Any

from baselines.acer.defaults import Config
from baselines.acer.model import Model
from baselines.acer.runner import Runner
from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import Tally, Training, fit_settings, fit_variant, loop_for

__all__ = ["fit", "learn"]

_WINDOW = 40  # episodes in the original's means


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train ACER. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Take a step on fresh experience, and a Poisson number on replayed (Wang et al. 2017, algorithm 1)."""
    for progress in run.updates(model, runner, columns):
        batches = runner.run(progress)
        run.record(model.update(next(batches), progress))
        for batch in batches:
            model.update(batch, progress, explain=False)


def learn(
    network: NetworkLike,
    env: EnvLike,
    seed: int | None = None,
    nsteps: int = 20,
    total_timesteps: int = 80_000_000,
    q_coef: float = 0.5,
    ent_coef: float = 0.01,
    max_grad_norm: float | None = 10,
    lr: float = 7e-4,
    lrschedule: str = "linear",
    rprop_epsilon: float = 1e-5,
    rprop_alpha: float = 0.99,
    gamma: float = 0.99,
    log_interval: int = 100,
    buffer_size: int = 50_000,
    replay_ratio: float = 4,
    replay_start: int = 10_000,
    c: float = 10.0,
    trust_region: bool = True,
    alpha: float = 0.99,
    delta: float = 1,
    load_path: str | None = None,
    **network_kwargs: Any,
) -> Model:
    """`fit`, called as the original was."""
    return fit(network, env, **fit_settings(Config, network, locals()))


def columns(tally: Tally) -> dict[str, float]:
    """The original's names for a run's counters."""
    return {
        "total_timesteps": round(tally.budget_steps),
        "mean_episode_length": tally.mean_length(_WINDOW),
        "mean_episode_reward": tally.mean_score(_WINDOW),
    }
