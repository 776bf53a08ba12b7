"""PPO2's training loop."""

from collections.abc import Callable
from typing import Any, TypeVar

from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.models import NetworkLike
from baselines.common.settings.formulas import Schedule
from baselines.common.stepper import Stepper
from baselines.common.training import Tally, Training, fit_settings
from baselines.ppo2.defaults import Config
from baselines.ppo2.model import Model
from baselines.ppo2.runner import Runner

__all__ = ["fit", "fit_variant", "learn"]

ModelType = TypeVar("ModelType", bound=Model)


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train PPO2. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


def fit_variant(
    config_class: type[Config],
    model_class: type[ModelType],
    runner_class: Callable[[Stepper, Any], Runner],
    network: NetworkLike,
    env: EnvLike,
    settings: dict[str, Any],
) -> ModelType:
    """The same loop, with your own subclasses of any of its three parts."""
    with Training(config_class, network, env, settings, _columns) as run:
        model = model_class(run.spaces, run.config, run.ranks)
        runner = runner_class(run.stepper, model)
        for progress in run.updates(model, runner):
            batch = runner.run(progress)
            run.record(model.update(batch, progress))
    return model


def learn(
    *,
    network: NetworkLike,
    env: EnvLike,
    total_timesteps: int,
    eval_env: Any = None,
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


def _columns(tally: Tally) -> dict[str, float]:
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

    def on_start(self, run: Any) -> None:
        if self._init_fn is not None:
            self._init_fn()

    def on_update(self, run: Any) -> None:
        if self._update_fn is not None:
            self._update_fn(run.tally.updates)
