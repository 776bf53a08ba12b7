"""PPO2's training loop."""

from collections.abc import Callable
from typing import Any

from baselines.common._old_names import old_names, with_older_form
from baselines.common.compiled_loop import train_compiled
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.models import NetworkLike
from baselines.common.settings.formulas import Schedule
from baselines.common.training import RunState, Tally, Training, fit_settings, fit_variant, loop_for
from baselines.ppo2.defaults import Config
from baselines.ppo2.model import Model
from baselines.ppo2.runner import Runner, make_batch

__all__ = ["fit", "fit_variant", "learn"]
__getattr__ = old_names(__name__)


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train PPO2. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Collect a batch, then take several epochs on it (Schulman et al. 2017, algorithm 1)."""
    if train_compiled(model, runner, run, columns, make_batch, stock=(Model, Runner)):
        return  # on a TensorEnv, the same loop ran as one compiled program
    for progress in run.updates(model, runner, columns):
        batch = runner.run(progress)
        run.record(model.update(batch, progress))


@with_older_form
def learn(
    *,
    network: NetworkLike,
    env: EnvLike,
    total_timesteps: int,
    eval_env: EnvLike | None = None,
    seed: int | None = None,
    nsteps: int = 2048,
    ent_coef: float = 0.0,
    lr: Schedule = 3e-4,
    vf_coef: float = 0.5,
    max_grad_norm: float | None = 0.5,
    gamma: float = 0.99,
    lam: float = 0.95,
    log_interval: int = 10,
    nminibatches: int = 4,
    noptepochs: int = 4,
    cliprange: Schedule = 0.2,
    save_interval: int = 0,
    load_path: str | None = None,
    model_fn: None = None,
    update_fn: Callable[[int], object] | None = None,
    init_fn: Callable[[], object] | None = None,
    mpi_rank_weight: float = 1,
    comm: Any = None,
    **network_kwargs: Any,
) -> Model:
    """`fit`, called as the original was."""
    if model_fn is not None:
        raise UsageError("model_fn is not provided. Subclass ppo2.Model, and pass that to ppo2.fit_variant.")
    return fit(network, env, **fit_settings(Config, network, locals(), _Hooks(init_fn, update_fn)))


def columns(tally: Tally) -> dict[str, float]:
    """The original's names for a run's counters."""
    return {
        "misc/nupdates": tally.updates,
        "misc/serial_timesteps": tally.serial_steps,
        "misc/total_timesteps": round(tally.budget_steps),
        "misc/time_elapsed": tally.seconds,
    }


class _Hooks:
    """PPO2's `init_fn()` and `update_fn(update)`. What they return does not stop the run."""

    def __init__(self, init_fn: Callable[[], object] | None, update_fn: Callable[[int], object] | None) -> None:
        self._init_fn, self._update_fn = init_fn, update_fn

    def on_start(self, run: RunState[Config]) -> None:
        if self._init_fn is not None:
            self._init_fn()

    def on_update(self, run: RunState[Config]) -> None:
        if self._update_fn is not None:
            self._update_fn(run.tally.updates)
