"""Training an auxiliary Q function."""

from typing import Any

from baselines.aup_q.defaults import Config
from baselines.aup_q.model import Model
from baselines.aup_q.runner import Runner
from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import fit_variant


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """`settings` are the fields of `Config` and the options of the network. Logged scores stay the environment's."""
    return fit_variant(Config, Model, Runner, network, env, settings)
