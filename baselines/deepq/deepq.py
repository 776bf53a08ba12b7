"""DQN's training loop."""

import math
import os
import sys
from pathlib import Path
from typing import Any

from baselines.common._system.old_names import with_older_form
from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.policy_model import load
from baselines.common.training import LocalsCallback, Tally, Training, fit_settings, fit_variant, loop_for
from baselines.deepq._best import BestByTraining
from baselines.deepq._step_callback import BeforeEachStep
from baselines.deepq.defaults import Config
from baselines.deepq.model import Model
from baselines.deepq.runner import Runner

__all__ = ["fit", "learn", "load_act"]


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train DQN. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Deep Q-learning with experience replay (Mnih et al. 2015, algorithm 1)."""
    best = BestByTraining(run)
    for progress in run.updates(model, runner, _columns):
        best.consider()
        for due in runner.act(progress):  # take an ε-greedy action, and store the transition
            for batches, slots in runner.draws(due.gradient_steps):  # sample minibatches of transitions
                td_errors = model.update_on_each(batches, progress)  # descend on (r + γ·max Q̂(s′, ·) − Q(s, a))²
                runner.prioritize(td_errors, slots)
                runner.adapt_noise(batches[-1])
            if due.target_copy:
                model.copy_to_target()  # Q̂ ← Q
        run.record(model.take_statistics() | runner.statistics())
    best.finish()


@with_older_form
def learn(
    env: EnvLike,
    network: NetworkLike,
    seed: int | None = None,
    lr: float = 5e-4,
    total_timesteps: int = 100_000,
    buffer_size: int = 50_000,
    exploration_fraction: float = 0.1,
    exploration_final_eps: float = 0.02,
    train_freq: int = 1,
    batch_size: int = 32,
    print_freq: int | None = 100,
    checkpoint_freq: int | None = 10_000,
    checkpoint_path: str | None = None,
    learning_starts: int = 1000,
    gamma: float = 1.0,
    target_network_update_freq: int = 500,
    prioritized_replay: bool = False,
    prioritized_replay_alpha: float = 0.6,
    prioritized_replay_beta0: float = 0.4,
    prioritized_replay_beta_iters: int | None = None,
    prioritized_replay_eps: float = 1e-6,
    param_noise: bool = False,
    callback: LocalsCallback | None = None,
    load_path: str | None = None,
    **network_kwargs: Any,
) -> Model:
    """`fit`, called as the original was. It goes on from `checkpoint_path`, and returns its best model."""
    if checkpoint_path and (earlier := Path(checkpoint_path, "model").expanduser()).exists():
        load_path = str(earlier)
    # Blocks that divide the budget, so that it is met to the step.
    defaults = {"block_steps": math.gcd(int(total_timesteps), 100), "restore_best": True, "log_interval": sys.maxsize}
    return fit(
        network, env, **defaults | fit_settings(Config, network, locals(), callback and BeforeEachStep(callback))
    )


def load_act(path: str | os.PathLike[str], **settings: Any) -> Model:
    """Read what `save_act` wrote. It takes the arguments of `baselines.load`."""
    return load(path, **settings)


def _columns(tally: Tally) -> dict[str, float]:
    return {
        "steps": round(tally.budget_steps),
        "episodes": tally.episodes,
        "mean 100 episode reward": round(tally.mean_score(), 1),
    }
