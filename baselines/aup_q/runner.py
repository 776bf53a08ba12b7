"""Experience with the encoder's reward in place of the environment's."""

import numpy as np

from baselines import ppo2
from baselines.aup_q.model import Model
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.policies import Inputs
from baselines.common.policy_model import load_for
from baselines.common.ranks import checksum
from baselines.common.runners import as_rows, as_steps
from baselines.common.stepper import Stepper


class Runner(ppo2.Runner):
    """Rewards each step with one entry of its observation's latent."""

    def __init__(self, stepper: Stepper, model: Model) -> None:
        super().__init__(stepper, model)
        self._encoder = load_for(model, stepper.venv, str(model.config.encoder_path), "aup_encoder")
        self._checksum = checksum(self._encoder.theta)
        self._index = model.config.latent_index
        if self._index >= (size := self._encoder.config.latent_size):
            raise UsageError(f"latent_index={self._index} is outside the encoder's latent of size {size}.")

    def state(self) -> dict[str, Tree]:
        return super().state() | {"encoder": self._checksum}

    def restore(self, state: dict[str, Tree]) -> None:
        super().restore(state)
        if state["encoder"] != self._checksum:  # by its weights, since its folder may have moved
            raise UsageError("Cannot resume: the encoder is not the one that this run began with.")

    def learning_rewards(
        self, inputs: Inputs, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray
    ) -> np.ndarray:
        means = self._encoder.encode(as_rows(inputs.observations))[:, self._index]
        return super().learning_rewards(inputs, actions, as_steps(means, rewards.shape[1]), dones)
