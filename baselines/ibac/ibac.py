"""IBAC's training: PPO2's loop, and the analysis after it."""

from pathlib import Path
from typing import Any

from baselines import ppo2
from baselines.common import logger
from baselines.common.environments import EnvLike
from baselines.common.evaluation import require_levels
from baselines.common.models import NetworkLike
from baselines.ibac._analysis import analyse
from baselines.ibac.defaults import Config
from baselines.ibac.model import Model
from baselines.ibac.runner import Runner


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train IBAC. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


def fit_variant(
    config_class: type[Config],
    model_class: type[Model],
    runner_class: type[Runner],
    network: NetworkLike,
    env: Any,
    settings: dict[str, Any],
) -> Any:
    asked = [name for name in ("analyse_rep", "plot_pca") if settings.get(name)]
    for name in asked:
        require_levels(env, name)
    model: Any = ppo2.fit_variant(config_class, model_class, runner_class, network, env, settings)
    if asked:
        folder = model.config.log_path or logger.get_current().get_dir()
        model.ranks.from_first(lambda: analyse(model, env, Path(folder).expanduser() if folder else None))
    return model
