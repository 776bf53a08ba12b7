"""IBAC with selective noise injection (Igl et al. 2019)."""

import dataclasses
from typing import Any

from baselines import ibac
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.models import NetworkLike
from baselines.common.training import fit_variant
from baselines.ibac import Runner

__all__ = ["Config", "Model", "Runner", "fit"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ibac.Config):
    """IBAC's settings, with `sni` on."""

    sni: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.sni:
            raise UsageError("ibac_sni without sni is ibac. Drop sni=False, or use --alg=ibac.")


class Model(ibac.Model):
    """The same, under this algorithm's name in checkpoints."""


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train IBAC-SNI. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)
