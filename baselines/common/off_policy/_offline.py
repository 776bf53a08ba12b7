"""Learning from a log alone: its transitions, and a policy with critics for any kind of action."""

import dataclasses
import math
from typing import Any, ClassVar, TypeVar

import numpy as np
import optree

from baselines.common._machine import require_memory
from baselines.common.demonstrations import Demonstrations
from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import Tensor
from baselines.common.input import encoded_actions
from baselines.common.math_util import joined, take_rows
from baselines.common.models import NetworkLike
from baselines.common.off_policy._config import CriticSettings, UpdateConfig
from baselines.common.off_policy._continuous import Critics
from baselines.common.off_policy._model import ReplayModel
from baselines.common.policies import ActorCritic, Inputs, Outputs
from baselines.common.runners import observation_bytes
from baselines.common.settings.config import Presets
from baselines.common.settings.fields import setting
from baselines.common.spaces import Spaces

_BYTES_AT_ONCE = 1 << 23  # of observations


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineConfig(CriticSettings, UpdateConfig):
    """The settings of a policy and critics that learn from a log."""

    batch_size: int = 256
    grad_norm_clipping: float | None = None
    value_network: NetworkLike = setting("copy", "The network of V, as for ppo2.")
    normalize_observations: bool = True
    rescale_actions: bool = True

    needs_environment: ClassVar[bool] = False
    network_defaults: ClassVar[Presets] = {"mlp": {"num_hidden": 128, "activation": "relu"}}


class Transitions:
    """A log in memory, with each observation held once. Rows from `len(data)` on are those that episodes ended on."""

    def __init__(self, data: Demonstrations, host_ranks: int = 1) -> None:
        if data.rewards is None:
            raise UsageError(f"{data.name} has no rewards, and a policy's value needs them. Add them, or use bc.")
        size, steps, ends = observation_bytes(data.spaces), len(data), data.starts[1:] - 1
        require_memory(2 * steps * size, f"a log of {steps:,} steps", "Lower demonstrated_episodes.", host_ranks)
        self.pieces = np.array_split(np.arange(steps), min(steps, math.ceil(steps * size / _BYTES_AT_ONCE)))
        inputs, (lasts, has_last) = [*map(data.inputs, self.pieces)], data.last_observations()
        for last in lasts:
            rows, masks = len(optree.tree_leaves(last)[0]), inputs[0].action_masks
            inputs.append(Inputs(last, action_masks=None if masks is None else np.ones((rows, masks.shape[1]), bool)))
        self._inputs = joined(np.concatenate, inputs)
        self.following = np.arange(1, steps + 1)  # a step whose outcome the log lacks follows itself
        self.following[ends] = np.where(has_last, steps + np.cumsum(has_last) - 1, ends)

    def inputs(self, rows: np.ndarray) -> Inputs:
        """What a policy reads at these rows."""
        return take_rows(self._inputs, rows)


class PolicyWithCritics(ActorCritic, Critics):
    """PPO2's policy and values, so that PPO2 can go on from them, and critics in a scope that it leaves behind."""

    scope = "critics"

    def __init__(self, spaces: Spaces, config: Any) -> None:
        ActorCritic.__init__(self, spaces, config.network, config.network_kwargs, config.value_network)
        self.config = config

    def build(self, inputs: Inputs) -> Outputs:
        outputs = super().build(inputs)
        self.critics(inputs, encoded_actions(self.spaces, outputs.distribution.mode()))  # to declare their variables
        return outputs


_Config = TypeVar("_Config", bound=OfflineConfig)


class OfflineModel(ReplayModel[_Config]):
    """A subclass defines `loss`, which it builds from `forward` and `critics`."""

    policy: PolicyWithCritics

    def make_policy(self) -> PolicyWithCritics:
        return PolicyWithCritics(self.spaces, self.config)

    def critics(self, theta: Tensor, inputs: Inputs, actions: Tensor) -> Tensor:
        """[rows, critics, outputs], for flat actions in their own units."""
        return self._at(theta, self.policy.critics, inputs, encoded_actions(self.spaces, actions))
