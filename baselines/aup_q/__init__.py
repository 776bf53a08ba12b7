"""AUP's second stage: the action values of an auxiliary reward, learned by PPO."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete

from baselines import ppo2
from baselines.common.distributions import CategoricalPd
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.graph.layers import chosen, fc
from baselines.common.graph.tensorflow import Tensor
from baselines.common.math_util import Tree
from baselines.common.models import NetworkLike
from baselines.common.policies import ActorCritic, Inputs, Outputs, Policy
from baselines.common.policy_model import load_for
from baselines.common.ranks import Ranks, checksum
from baselines.common.runners import as_rows, as_steps
from baselines.common.settings.fields import UNUSED, Needs, setting
from baselines.common.spaces import Spaces
from baselines.common.stepper import Stepper
from baselines.common.training import fit_variant

__all__ = ["Config", "Model", "Runner", "fit"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ppo2.Config):
    """PPO2's settings, with the encoder whose latent is the reward."""

    encoder_path: str | None = setting(None, "A run or checkpoint of aup_encoder.", may_change=True)
    latent_index: int = setting(0, "The dimension of its latent that is the reward.", minimum=0)
    clip_vf: bool = False

    needs: ClassVar[Needs] = {"reward_scale clip_rewards": UNUSED}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder_path is None:
            raise UsageError("aup_q needs encoder_path. Train one with --alg=aup_encoder, or let --alg=aup do both.")
        if self.clip_vf:
            raise UsageError("clip_vf would hold Q(s, a) near the old V(s). Drop it.")


class _WithActionValues(ActorCritic):
    def heads(self, latent: Tensor, value_latent: Tensor, inputs: Inputs) -> Outputs:
        logits, q = fc(latent, "pi", self.pdtype.size, init_scale=0.01), fc(value_latent, "vf", self.pdtype.size)
        distribution = CategoricalPd(self.pdtype.from_outputs(logits, inputs.action_masks).flatparam())
        return Outputs(distribution, distribution.expectation(q), extras={"q": q, "latent": latent})


class Model(ppo2.Model):
    """PPO2's Model, with a value for each action."""

    config: Config
    supports_recurrence = False

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        if not isinstance(spaces.action, Discrete):
            raise UsageError(f"AUP needs Discrete actions, not {spaces.action}. Use ppo2.")
        super().__init__(spaces, config, ranks)
        self._q = self.row_function(lambda inputs: self.forward_now(inputs).extras["q"])

    def make_policy(self) -> Policy:
        config = self.config
        return _WithActionValues(self.spaces, config.network, config.network_kwargs, config.value_network)

    def q_values(self, observation: Tree) -> np.ndarray:
        """[rows, actions], for one observation or a batch."""
        return self._q(Inputs(self.spaces.as_batch(observation)[0]))

    def loss(self, outputs: Outputs, batch: ppo2.Batch, settings: dict[str, Tensor]) -> dict[str, Tensor]:
        # AUP reads the differences between actions, which fitting V alone would leave untrained.
        return super().loss(outputs._replace(values=chosen(outputs.extras["q"], batch.actions)), batch, settings)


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


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """`settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)
