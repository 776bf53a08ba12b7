"""Training DQN, which can also keep the model with the best training score."""

import math
import sys
from pathlib import Path
from typing import Any

from baselines.common import logger, off_policy
from baselines.common._checkpoints import write_checkpoint
from baselines.common._files import require_writable
from baselines.common._old_names import with_older_form
from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.policy_model import load as load_act
from baselines.common.stepper import Transition
from baselines.common.training import Best, LocalsCallback, Tally, Training, fit_settings, fit_variant, loop_for
from baselines.deepq.defaults import Config
from baselines.deepq.model import Model
from baselines.deepq.runner import Runner

__all__ = ["fit", "learn", "load_act"]

_EPISODES = 100  # a mean of fewer would be a lucky one


class BestByTraining:
    """Keeps the model with the best mean score of the last 100 training episodes."""

    def __init__(self, run: Training[Config]) -> None:
        self._run, config = run, run.config
        self._path = Path(config.checkpoint_path, "model").expanduser() if config.checkpoint_path else None
        if self._path is None and config.restore_best and config.log_path:  # for a resumed run
            self._path = Path(config.log_path, "checkpoints", "best_in_training").expanduser()
        self._steps_seen: float | None = None
        self._period, self._restores, wanted = run.ranks.broadcast(
            (config.checkpoint_freq, config.restore_best, self._path is not None)
        )
        self._is_on = wanted or self._restores
        run.ranks.from_first(lambda: require_writable(str(self._path), "checkpoint_path") if self._path else None)
        self._best = Best(self._path if run.ranks.rank == 0 else None, still_counts=lambda earlier: config.resume)

    def consider(self) -> None:
        """Keep the present model, if a check is due and it is the best. Every rank must call it."""
        run, config, tally = self._run, self._run.config, self._run.tally
        before, self._steps_seen, period = self._steps_seen, tally.budget_steps, self._period
        if not self._is_on or period is None or before is None:
            return
        if tally.budget_steps // period == before // period or before < config.learning_starts:
            return
        if tally.episodes >= _EPISODES:
            run.ranks.from_first(lambda: self._best.offer(run.model.state(), tally.mean_score()))

    def finish(self) -> None:
        """With `restore_best`, make that model the run's result."""
        run, path = self._run, self._run.config.save_path
        if self._restores and (best := run.ranks.broadcast(self._best.state)):
            run.model.restore(best)
            run.ranks.from_first(lambda: write_checkpoint(path, run.model.state()) if path else None)
            logger.get_current().log(f"Returning the model whose mean training score was {best['score']:.4g}.")


class BeforeEachStep:
    """Calls the original's callback until it asks to stop.

    Its `episode_rewards` are the first environment's raw scores, with the running episode's last.
    """

    def __init__(self, callback: LocalsCallback) -> None:
        self._callback, self._episode_rewards, self._stopped = callback, [0.0], False

    def on_start(self, run: Training[Config]) -> bool:
        """Call it before the first step."""
        self._steps = round(run.tally.budget_steps)
        return self._ask(run)

    def on_step(self, run: Training[Config], transition: Transition) -> bool:
        """Count this step, and call it before the next."""
        self._steps += len(transition.dones)
        stepper, counter = run.stepper, run.stepper.episodes
        recent = counter.finished[-stepper.num_envs :]
        ended = [each for each in recent if (each.env_index, each.step) == (0, stepper.steps)]
        self._episode_rewards[-1:] = [each.score for each in (*ended, counter.running[0])]
        return self._ask(run)

    def _ask(self, run: Training[Config]) -> bool:
        budget = run.config.total_timesteps
        if not self._stopped and (budget is None or self._steps < budget):
            names = {"t": self._steps, "episode_rewards": self._episode_rewards, "act": run.model, "run": run}
            self._stopped = bool(self._callback(names, {}))
        return self._stopped


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train DQN. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Deep Q-learning with experience replay (Mnih et al. 2015, algorithm 1)."""
    best = BestByTraining(run)
    off_policy.train(model, runner, run, _columns, before_block=best.consider)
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
    """`fit`, called as the original was. It loads `checkpoint_path`, and returns the best model."""
    if checkpoint_path and (earlier := Path(checkpoint_path, "model").expanduser()).exists():
        load_path = str(earlier)
    # Blocks that divide the budget, so that it is met to the step.
    defaults = {"block_steps": math.gcd(int(total_timesteps), 100), "restore_best": True}
    defaults["log_interval"] = sys.maxsize
    settings = fit_settings(Config, network, locals(), callback and BeforeEachStep(callback))
    return fit(network, env, **defaults | settings)


def _columns(tally: Tally) -> dict[str, float]:
    return {
        "steps": round(tally.budget_steps),
        "episodes": tally.episodes,
        "mean 100 episode reward": round(tally.mean_score(), 1),
    }
