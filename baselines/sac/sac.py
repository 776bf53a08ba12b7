"""Training SAC, by the loop of every agent with a replay."""

from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import fit_variant
from baselines.sac.defaults import Config
from baselines.sac.model import Model
from baselines.sac.runner import Runner

__all__ = ["fit"]


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train SAC. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)
