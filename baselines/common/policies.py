"""Policies: pure functions from weights and observations to action distributions and values."""

import abc
import math
from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np
import optree
from gymnasium.spaces import Box

from baselines.common._old_names import old_names
from baselines.common.distributions import LOGSTD, JointPd, Pd, PdType, UniformPd, make_pdtype
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.graph import Blueprint, discover, using_weights
from baselines.common.graph.engine import Tree
from baselines.common.graph.initializers import constant
from baselines.common.graph.layers import conv_to_fc, fc, fold_time, matrix_product, unfold_time, variable
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.input import encoded
from baselines.common.models import BranchedNetwork, Network, NetworkLike, build_network
from baselines.common.spaces import Spaces

__all__ = ["ActorCritic", "Inputs", "Outputs", "Policy"]
__getattr__ = old_names(__name__)

VALUE_NETWORK_HELP = "shared or None: the policy's features. copy: a second network like it. Or any network."


class Inputs(NamedTuple):
    """What a policy reads. Fields lead with [rows], or with [T, N] for recurrent training."""

    observations: Tree
    states: Tensor = None  # [..., state_size], before each step; of [T, N], only the first is read
    episode_starts: Tensor = None  # [...], true where the state is cleared first
    action_masks: Tensor = None  # [..., actions], true where allowed
    extras: Tree = None  # whatever else a policy of your own reads, such as noise


class Outputs(NamedTuple):
    """What a policy gives. Fields lead with the same axes as its `Inputs`."""

    distribution: Pd
    values: Tensor  # [...]
    states: Tensor = None  # [rows, state_size] after the step, or [N, state_size] after the last
    extras: Mapping[str, Tensor] = {}  # whatever else a loss needs, such as "latent"


class Policy(abc.ABC):
    """Subclasses define `build` with `get_variable`; calling the policy supplies those variables."""

    state_size = 0
    shares_features = False  # between actions and values, which makes values almost free
    # For a batch of one, oneDNN can fall back to a convolution that is a hundred times slower.
    doubles_single_rows = False
    scales_images = False  # by their bounds
    estimates_costs = False  # with one more output of its critics, under cost_limit
    usual_pdtype: PdType | None = None  # the action space's, even if a subclass replaces `pdtype`

    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces
        self.pdtype = self.usual_pdtype = make_pdtype(spaces.action)

    @abc.abstractmethod
    def build(self, inputs: Inputs) -> Outputs:
        """Add the policy to the graph, for these inputs."""

    def __call__(self, weights: Mapping[str, Tensor], inputs: Inputs) -> Outputs:
        with using_weights(weights):
            return self.build(inputs)

    def blueprint(self) -> Blueprint:
        """The names, shapes and initializers of the variables that `build` asks for."""

        def build_on_blanks() -> None:
            inputs = Inputs(self.spaces.blank_observations(1))
            if self.state_size:
                inputs = inputs._replace(states=tf.zeros((1, self.state_size)), episode_starts=tf.zeros(1, tf.bool))
            self.build(tf.nest.map_structure(lambda x: x if x is None else tf.convert_to_tensor(x), inputs))

        blueprint = discover(build_on_blanks)
        if isinstance(network := getattr(self, "network", None), BranchedNetwork) and network.unread:
            raise UsageError(f"{min(network.unread)} has no effect in this algorithm, on these actions. Drop it.")
        return blueprint

    def features(self, network: Network, scope: str, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Run a network in a variable scope. Return features [T·N or rows, F] and the new state."""
        first = optree.tree_leaves(inputs.observations)[0]
        if not (self.doubles_single_rows and first.shape[0] is None):
            return self._features(network, scope, inputs)
        rows, read = tf.shape(first)[0], cast(Tree, Inputs(*inputs[:3]))
        copies = tf.where(tf.equal(rows, 1), 2, 1)  # tiling once copies nothing
        doubled = optree.tree_map(lambda part: _repeated(part, copies), read)
        latent, states = self._features(network, scope, cast(Inputs, doubled))
        return latent[:rows], None if states is None else states[:rows]

    def _features(self, network: Network, scope: str, inputs: Inputs) -> tuple[Tensor, Tensor]:
        starts = inputs.episode_starts
        through_time = starts is not None and len(starts.shape) == 2
        observations = optree.tree_map(fold_time, inputs.observations) if through_time else inputs.observations
        with tf.compat.v1.variable_scope(scope), encoded(self.spaces, observations, self.scales_images) as x:
            if not network.state_size:
                return _checked_features(network(x)), None
            states, starts = (inputs.states[0], starts) if through_time else (inputs.states, starts[None])
            latent, states = network(optree.tree_map(lambda part: unfold_time(part, starts), x), states, starts)
            return _checked_features(fold_time(latent)), states


def _repeated(rows: Tensor, copies: Tensor) -> Tensor:
    return tf.ensure_shape(tf.tile(rows, [copies, *[1] * (len(rows.shape) - 1)]), [None, *rows.shape[1:]])


def _checked_features(latent: Tensor) -> Tensor:
    if not tf.is_tensor(latent) or len(latent.shape) < 2:
        raise UsageTypeError(f"A network must return one tensor shaped [rows, features], not {latent!r}.")
    return conv_to_fc(latent)


class ActorCritic(Policy):
    """A distribution head in the scope `pi` and a value head in `vf`, on one network or two."""

    def __init__(
        self, spaces: Spaces, network: NetworkLike, options: Mapping[str, object], value_network: NetworkLike = None
    ) -> None:
        super().__init__(spaces)
        self.network = build_network(network, options)
        self.value_network: Network | None = None
        if value_network not in (None, "shared"):
            self.value_network = self.network if value_network == "copy" else build_network(value_network, {})
        self.shares_features = self.value_network is None
        self.state_size = self.network.state_size + (self.value_network.state_size if self.value_network else 0)

    def build(self, inputs: Inputs) -> Outputs:
        if isinstance(self.network, BranchedNetwork) and self.value_network in (None, self.network):
            return self._build_branches(self.network, inputs)
        if self.value_network is None:
            latent, states = self.features(self.network, "pi", inputs)
            return self.heads(latent, latent, inputs)._replace(states=states)
        policy_inputs = value_inputs = inputs
        if self.state_size:  # the two networks' states lie side by side
            policy_inputs = inputs._replace(states=inputs.states[..., : self.network.state_size])
            value_inputs = inputs._replace(states=inputs.states[..., self.network.state_size :])
        latent, policy_states = self.features(self.network, "pi", policy_inputs)
        value_latent, value_states = self.features(self.value_network, "vf", value_inputs)
        both = [states for states in (policy_states, value_states) if states is not None]
        return self.heads(latent, value_latent, inputs)._replace(states=tf.concat(both, axis=1) if both else None)

    def _build_branches(self, network: BranchedNetwork, inputs: Inputs) -> Outputs:
        features = self.features(network.trunk, "pi", inputs)[0]
        value_features = features if self.shares_features else self.features(network.trunk, "vf", inputs)[0]
        with tf.compat.v1.variable_scope("pi"):
            latent = network.actor(features)
        with tf.compat.v1.variable_scope("vf"):
            value_latent = network.twin(value_features)
        return self.heads(latent, value_latent, inputs)

    def heads(self, latent: Tensor, value_latent: Tensor, inputs: Inputs) -> Outputs:
        """The output layers, on features shaped [rows, F]."""
        logits = unfold_time(fc(latent, "pi", self.pdtype.size, init_scale=0.01), inputs.episode_starts)
        values = unfold_time(tf.squeeze(fc(value_latent, "vf", 1), axis=1), inputs.episode_starts)
        extras = {"latent": unfold_time(latent, inputs.episode_starts)}
        if self.estimates_costs:
            costs = fc(value_latent, "vf/cost", 1, init_scale=0.01)[:, 0]
            extras["cost_values"] = unfold_time(costs, inputs.episode_starts)
        if not (isinstance(self.network, BranchedNetwork) and self.network.sde and self.pdtype.is_gaussian):
            return Outputs(self.pdtype.from_outputs(logits, inputs.action_masks), values, extras=extras)
        self.network.unread.discard("sde")
        # gSDE (Raffin et al. 2022) puts noise on the mean's weights. Drawn at each step, it gives this Gaussian.
        first = constant(math.log(self.pdtype.initial_deviation))
        variances = tf.exp(2 * variable(LOGSTD, (latent.shape[1], self.pdtype.size), first))
        logstd = 0.5 * tf.math.log(matrix_product(tf.square(tf.stop_gradient(latent)), variances) + 1e-6)
        return Outputs(self.pdtype.gaussian(logits, logstd), values, extras=extras)


class UniformPolicy(Policy):
    """Uniformly random actions and zero values, with no weights."""

    def build(self, inputs: Inputs) -> Outputs:
        rows = tf.shape(optree.tree_leaves(inputs.observations)[0])[0]
        parts, kinds, box = list[Pd](), self.pdtype.kinds, self.spaces.action_box
        boxes = [leaf for leaf in self.spaces.action_leaves.values() if isinstance(leaf, Box)]
        is_whole = np.array([leaf.dtype.kind != "f" for leaf in boxes for _ in leaf.low.flat])
        for kind in kinds or [self.pdtype]:
            zeros, masks = tf.zeros((rows, kind.size)), inputs.action_masks if kind.takes_masks else None
            parts.append(UniformPd(zeros, box, is_whole) if kind.is_gaussian else kind.from_outputs(zeros, masks))
        return Outputs(JointPd(parts, kinds) if kinds else parts[0], tf.zeros(rows))
