"""Training with distribution matching."""

from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.evaluation import require_levels
from baselines.common.models import NetworkLike
from baselines.common.training import fit_variant
from baselines.dist_match.defaults import Config
from baselines.dist_match.model import Model
from baselines.dist_match.runner import Runner


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train on a Procgen id, or on copies of your own of which the last `num_val_envs` are the validation ones."""
    if isinstance(env, str):
        require_levels(env, "dist_match")
    return fit_variant(Config, Model, Runner, network, env, settings)
