"""Multi-agent PPO (Yu et al. 2022), which is `ippo` with a central critic."""

import dataclasses
from typing import Any

from baselines import ippo
from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import fit_variant
from baselines.ippo import Runner

__all__ = ["Config", "Model", "Runner", "fit"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ippo.Config):
    """IPPO's settings, with `central_critic` on."""

    central_critic: bool = True


class Model(ippo.Model):
    """The same, under this algorithm's name in checkpoints."""


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train a team. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)
