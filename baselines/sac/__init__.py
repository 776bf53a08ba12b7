"""Soft actor-critic (Haarnoja et al. 2018)."""

from typing import Any

import numpy as np

from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.off_policy import Batch, ContinuousRunner
from baselines.common.policies import Inputs
from baselines.common.stepper import Stepper
from baselines.common.training import fit_variant
from baselines.sac.defaults import Config
from baselines.sac.model import SDE_LOGSTD, Model

__all__ = ["Batch", "Config", "Model", "Runner", "fit"]


class Runner(ContinuousRunner):
    """Samples from the policy. With gSDE, each environment keeps its noise for several steps."""

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model)
        self._weights = np.zeros((stepper.num_envs, *model.layout.shapes.get(SDE_LOGSTD, ())), np.float32)
        self._ages = np.zeros(stepper.num_envs, int)

    def explore(self, inputs: Inputs, noise: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if self.config.use_sde:
            for index in np.flatnonzero(self._ages % self.config.sde_sample_freq == 0):
                self._weights[index] = random.standard_normal(self._weights.shape[1:])
            self._ages += 1
            inputs = inputs._replace(extras=self._weights)
        return super().explore(inputs, noise, random)

    def episodes_ended(self, dones: np.ndarray) -> None:
        super().episodes_ended(dones)
        self._ages[dones] = 0


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train SAC. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)
