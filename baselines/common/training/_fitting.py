"""The one way from an algorithm's three parts to a trained model."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.protocols import Model, Runner
from baselines.common.settings.config import RunConfig
from baselines.common.stepper import Stepper
from baselines.common.training._training import Training

_Model = TypeVar("_Model", bound=Model)


def fit_variant(
    config_class: type[RunConfig],
    model_class: Callable[..., _Model],
    runner_class: Callable[[Stepper, _Model], Any],
    network: NetworkLike,
    env: EnvLike,
    settings: Mapping[str, Any],
) -> _Model:
    """Train with any algorithm's parts, or with your own subclasses of them. The Model's class chooses the loop."""
    with Training(config_class, network, env, settings) as run:
        model = model_class(run.spaces, run.config, run.ranks)
        _train(model, runner_class(run.stepper, model), run)
    return model


@functools.singledispatch
def _train(model: Model, runner: Runner, run: Training[RunConfig]) -> None:
    for progress in run.updates(model, runner):
        run.record(model.update(runner.run(progress), progress))


def loop_for(model_class: type[Model]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Make the decorated `train(model, runner, run)` the loop of this Model and of its subclasses.

    A Model without one collects a batch and updates on it in turn.
    """
    return _train.register(model_class)
