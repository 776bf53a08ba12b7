"""A2C's training loop."""

from typing import Any

from baselines.a2c.defaults import Config
from baselines.a2c.model import Model
from baselines.a2c.runner import Runner, make_batch
from baselines.common._old_names import with_older_form
from baselines.common.compiled_loop import train_compiled
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.models import NetworkLike
from baselines.common.training import Tally, Training, fit_settings, fit_variant, loop_for

__all__ = ["fit", "learn"]


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train A2C. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Collect `nsteps` in each environment, then take one step on them."""
    if run.config.nminibatches > (rows := runner.nsteps * run.stepper.num_envs):
        raise UsageError(f"nminibatches={run.config.nminibatches} is more than a batch's {rows} steps.")
    if train_compiled(model, runner, run, columns, make_batch, stock=(Model, Runner)):
        return  # on a TensorEnv, the same loop ran as one compiled program
    for progress in run.updates(model, runner, columns):
        batch = runner.run(progress)
        run.record(model.update(batch, progress))


@with_older_form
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
    """The original's names for a run's counters."""
    return {"nupdates": tally.updates, "total_timesteps": round(tally.budget_steps)}
