"""The base of Models that give a value to each of a few actions."""

import abc

import numpy as np
from gymnasium.spaces import Box, Discrete

from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import Tensor
from baselines.common.math_util import Tree
from baselines.common.off_policy._model import ReplayConfigType, ReplayModel
from baselines.common.off_policy._replay import Batch
from baselines.common.off_policy._updater import Objective
from baselines.common.policies import Inputs
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces


class DiscreteModel(ReplayModel[ReplayConfigType]):
    """A subclass gives `make_policy`, whose outputs have the extra "q", and one `loss` over all of θ."""

    def __init__(self, spaces: Spaces, config: ReplayConfigType, ranks: Ranks | None = None) -> None:
        if not (spaces.agents or isinstance(spaces.action, Discrete)):
            others = f"ppo2, {'sac, td3, ' * isinstance(spaces.action, Box)}ppo1, trpo_mpi, a2c or acktr"
            raise UsageError(f"This algorithm needs Discrete actions, not {spaces.action}. Use {others}.")
        super().__init__(spaces, config, ranks)
        self._q = self.row_function(lambda inputs: self.forward_now(inputs).extras["q"])

    @abc.abstractmethod
    def loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tree) -> dict[str, Tensor]:
        """Terms with one value for each sample. "loss" is minimised, and |"td_error"| is the new priority."""

    def objectives(self) -> list[Objective]:
        return [Objective("loss", self.loss)]

    def q_values(self, observation: Tree) -> np.ndarray:
        """[rows, actions], for one observation or a batch."""
        return self._q(Inputs(self.spaces.as_batch(observation)[0]))
