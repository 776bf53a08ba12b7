"""PPO with an action-value head."""

import numpy as np
from gymnasium.spaces import Discrete

from baselines import ppo2
from baselines.aup_q.defaults import Config
from baselines.common.distributions import CategoricalPd
from baselines.common.errors import UsageError
from baselines.common.graph.layers import chosen, fc
from baselines.common.graph.tensorflow import Tensor
from baselines.common.math_util import Tree
from baselines.common.policies import ActorCritic, Inputs, Outputs, Policy
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces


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
        # Regressing V alone would leave the differences between actions unfitted, and those are all that AUP reads.
        return super().loss(outputs._replace(values=chosen(outputs.extras["q"], batch.actions)), batch, settings)
