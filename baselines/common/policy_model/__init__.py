"""The base of Models with one policy: it acts, estimates values, and holds the weights."""

import dataclasses
import functools
import types
from collections.abc import Callable
from random import seed as seed_python
from typing import Any, ClassVar, Generic, NamedTuple

import numpy as np
import optree
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from baselines.common._checkpoints import parameters_for
from baselines.common._random_streams import RandomStream, generator, global_streams_kept
from baselines.common._resolution import ConfigType, algorithm_name, with_default_network
from baselines.common.distributions import make_pdtype
from baselines.common.errors import NotFiniteError, UsageError
from baselines.common.graph import Blueprint, Layout
from baselines.common.graph.descent import GradientDescent, Loss
from baselines.common.graph.engine import Engine, Resident, as_read_only, choose_gpu
from baselines.common.graph.layers import is_wide
from baselines.common.graph.optimizers import Optimizer
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree, all_finite, joined, take_rows
from baselines.common.models import build_network
from baselines.common.policies import ActorCritic, Inputs, Outputs, Policy
from baselines.common.policy_model._base import ModelBase, load, load_for
from baselines.common.policy_model._cost_limit import MOST_MULTIPLIER, CostLimit
from baselines.common.policy_model._normalization import (
    DiscountedReturns,
    Normalizers,
    ObservationNormalizer,
    RewardCenter,
    RewardNormalizer,
    scaled_and_clipped,
    wrapper_function,
)
from baselines.common.protocols import Progress, SecondNetwork, Stateful
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces, is_image, is_stack
from baselines.common.stepper import BAD_ACTION_ADVICE, obeys_observed_masks
from baselines.common.vec_env.vec_env import VecEnv

__all__ = ["PolicyModel"]

_BYTES_PER_CALL = 1 << 24  # of observations; a network's activations are many times that
_WORK_FOR_THREADS = 16_000_000  # parameters times rows; with less, handing work over costs more than it saves


class Parts(dict[str, Stateful]):
    """The named objects that a checkpoint saves, such as optimisers and random streams."""

    def state(self) -> dict[str, Tree]:
        return {name: part.state() for name, part in self.items()}

    def restore(self, state: dict[str, Tree]) -> None:
        for name, part in self.items():
            part.restore(state[name])


class Attribute(NamedTuple):
    """An object's attribute, as one of the `Parts` that a checkpoint keeps."""

    owner: object
    name: str

    def state(self) -> Tree:
        return getattr(self.owner, self.name)

    def restore(self, state: Tree) -> None:
        setattr(self.owner, self.name, state)


def in_pieces(function: Callable[..., Tree], *whole: Tree) -> Tree:
    """Call it on a few rows at a time, so that a large batch of images fits in memory."""
    arrays = optree.tree_leaves(whole[0].observations if isinstance(whole[0], Inputs) else whole[0])
    rows = max(1, _BYTES_PER_CALL // sum(part[:1].nbytes for part in arrays))
    if len(arrays[0]) <= rows:
        return function(*whole)
    pieces = [function(*take_rows(whole, slice(start, start + rows))) for start in range(0, len(arrays[0]), rows)]
    return joined(np.concatenate, pieces)


def checked_theta(theta: np.ndarray, layout: Layout, owner: str = "") -> np.ndarray:
    """As read-only float32. Raises for a NaN or an infinity, naming `owner` and the variable."""
    theta = as_read_only(np.asarray(theta, np.float32))
    if not all_finite(theta):
        name = next(name for name, array in layout.arrays(theta).items() if not all_finite(array))
        raise NotFiniteError(f"The update made {owner}{name} NaN or infinite. {BAD_ACTION_ADVICE}")
    return theta


def checked_inputs(
    policy: Policy, observation: Tree, state: ArrayLike | None, starts: ArrayLike | None, masks: Tree
) -> tuple[Inputs, int, bool]:
    """A user's observation or batch as `Inputs`, the number of rows, and whether it was single."""
    observations, single = policy.spaces.as_batch(observation)
    rows = len(optree.tree_leaves(observations)[0])
    inputs = Inputs(observations, action_masks=None if masks is None else policy.spaces.checked_masks(masks, rows))
    if policy.state_size:
        shape = (rows, policy.state_size)
        states = np.zeros(shape, np.float32) if state is None else np.asarray(state, np.float32)
        flags = np.asarray(False if starts is None else starts, bool)
        if states.shape != shape or flags.size not in (1, rows):
            raise UsageError(
                f"{rows} observations need a state shaped {shape} and as many episode starts, "
                f"not {states.shape} and {flags.size}. Pass None for a fresh state."
            )
        inputs = inputs._replace(states=states, episode_starts=np.broadcast_to(flags.ravel(), rows))
    return inputs, rows, single


class PolicyModel(ModelBase, Generic[ConfigType]):
    """The base of each algorithm's Model. It owns a graph and a session, and holds θ in NumPy.

    A subclass builds its `update` on `forward`, with optimisers from `make_descent`.
    """

    config: ConfigType
    supports_recurrence: ClassVar[bool] = True
    policy_class: ClassVar[type[ActorCritic]] = ActorCritic  # what `make_policy` builds
    _stream_suffix: ClassVar[str] = ""  # of the names that seed the weights and the updates

    def __init__(self, spaces: Spaces, config: ConfigType, ranks: Ranks | None = None) -> None:
        if spaces.agents:
            advice = "if they compete, self-play with opponent=self"
            raise UsageError(
                f"This environment has several agents, and {algorithm_name(self)} is for one. Use ippo, or {advice}."
            )
        config = with_default_network(config, spaces)
        parts = optree.tree_leaves(spaces.observation_parts)
        if any(map(is_stack, parts)) and not any(map(is_image, parts)):
            network = build_network(config.network, config.network_kwargs)
            spaces = dataclasses.replace(spaces, folds_stacks=network.reads_images)
        if spaces.flattens_images != config.flatten_images:
            spaces = dataclasses.replace(spaces, flattens_images=config.flatten_images)
        super().__init__(spaces, config, ranks)

        with global_streams_kept():
            seed_python(self.seed)  # from which Keras seeds the weights of a layer of the user's own
            self.policy = self.make_policy()
            self.policy.scales_images = config.scale_images
            self.policy.estimates_costs = config.limit_on_costs is not None
            if spaces.action_box is not None and (config.rescale_actions or config.initial_deviation != 1):
                self._scale_gaussian()
            self.state_size = self.policy.state_size
            self.recurrent = self.state_size > 0
            if self.recurrent and not self.supports_recurrence:
                raise UsageError(f"{algorithm_name(self)} does not support recurrent networks. Use ppo2, for example.")
            blueprint, host = self.policy.blueprint(), self.ranks.host
        self.layout: Layout = blueprint.layout
        has_wide_layers = blueprint.has_convolutions or any(map(is_wide, self.layout.shapes.values()))
        if getattr(config, "bfloat16", False) and not has_wide_layers:
            raise UsageError("bfloat16 has no effect without convolutions or a layer of at least 64 × 64. Drop it.")
        has_tokens = any(isinstance(part, Box) and part.dtype.kind in "iu" for part in parts)
        if config.normalize_observations and has_tokens and any("Embedding_" in name for name in self.layout.shapes):
            raise UsageError("An Embedding layer needs whole numbers as they are. Set normalize_observations=False.")
        gpu = choose_gpu(config.device, blueprint.has_convolutions, host.local_rank, host.ranks)
        is_small = not blueprint.has_convolutions and self.layout.size * self._rows_in_a_step() < _WORK_FOR_THREADS
        self.engine = Engine(threads=1 if is_small else host.cores, gpu=gpu, seed=self.seed)
        self.policy.doubles_single_rows = gpu is None and blueprint.has_convolutions
        self.xla = self.compiles(blueprint)
        # Only with convolutions is fetching values at every step cheaper than a second pass.
        self.evaluates_as_it_acts = blueprint.has_convolutions and self.policy.shares_features

        self.random = RandomStream(self.seed, f"updates{self._stream_suffix}", self.ranks.rank)
        # Apart from training's streams, so that using a model cannot change how it learns.
        self._prediction_random = generator(self.seed, "predictions", self.ranks.rank)
        self.parts = Parts(random=self.random)
        self.second_networks: dict[str, SecondNetwork] = {}  # each `Learner` adds itself
        self.observation_normalizer = self.make_normalizer() if config.normalize_observations else None
        self.reward_normalizer = RewardNormalizer() if config.normalize_rewards else None
        self.cost_limit: CostLimit | None = None
        if (limit := config.limit_on_costs) is not None:
            if not any(name.endswith("/cost/w") for name in self.layout.shapes):
                raise UsageError("This policy has no critic of costs, so it cannot hold a cost_limit.")
            self.cost_limit = self.parts["cost_limit"] = CostLimit(limit)
        self._rates: tuple[ConfigType, Progress, dict[str, float]] | None = None

        initial = blueprint.initial_theta(generator(self.seed, f"weights{self._stream_suffix}"))
        self._theta = checked_theta(initial, self.layout)
        self._theta_in_session = Resident(self.engine, self._theta)  # so that acting need not feed it
        self._act = self.engine.function(self._build_act, any_rows=True, numpy=True)
        self._step = self.engine.function(self._build_step, any_rows=True, numpy=True)
        self._act_as = self.engine.function(self._build_act_as, any_rows=True)
        self._evaluate = self.row_function(self._build_evaluate, numpy=True)
        self.cost_values = self.row_function(lambda inputs: self.forward_now(inputs).extras["cost_values"], numpy=True)

    # For algorithms.

    def make_policy(self) -> Policy:
        """The pure function from weights and observations to actions and values."""
        config, value_network = self.config, getattr(self.config, "value_network", None)
        return self.policy_class(self.spaces, config.network, config.network_kwargs, value_network)

    def make_normalizer(self) -> ObservationNormalizer:
        """The one that `normalize_observations` turns on."""
        return ObservationNormalizer(self.engine, self.spaces, scales_images=self.config.scale_images)

    def update(self, batch: Tree, progress: Progress) -> Tree:
        """Learn from a batch."""
        raise NotImplementedError(f"{type(self).__name__} defines no update(batch, progress).")

    @property
    def normalizers(self) -> Normalizers:
        return Normalizers(self.observation_normalizer, self.reward_normalizer)

    @property
    def theta(self) -> np.ndarray:
        """All weights as one read-only vector (see `layout`). Assign a new one to change them."""
        if (latest := self._theta_in_session.state()) is not self._theta:  # a step in the session has changed it
            self._theta = checked_theta(latest, self.layout)
        return self._theta

    @theta.setter
    def theta(self, theta: np.ndarray) -> None:
        self._assign_theta(theta)

    def _assign_theta(self, theta: np.ndarray) -> None:
        self._theta = checked_theta(theta, self.layout)
        self._theta_in_session.restore(self._theta)

    def compiles(self, blueprint: Blueprint) -> bool:
        """Whether such a network's updates go through XLA."""
        suits_xla = not blueprint.has_side_effects and (self.engine.gpu is not None or not blueprint.has_convolutions)
        return suits_xla if self.config.xla is None else self.config.xla

    def rates_at(self, progress: Progress) -> dict[str, float]:
        """The settings that follow a schedule. A user's schedule is asked once for each update."""
        if self._rates is None or self._rates[0] is not self.config or self._rates[1] != progress:
            self._rates = self.config, progress, self.config.rates(progress.remaining)
        return self._rates[2]

    def make_descent(self, name: str, loss: Loss, optimizer: Optimizer, **options: Any) -> GradientDescent:
        """A `GradientDescent` on θ with these `options`, which checkpoints keep under `name`."""
        descent = GradientDescent(self.engine, self.ranks, loss, optimizer, self.layout.size, xla=self.xla, **options)
        self.parts[name] = descent
        return descent

    def forward(self, theta: Tensor, inputs: Inputs) -> Outputs:
        """Build the policy at any θ, on raw observations."""
        return self.policy(self.layout.tensors(theta), self.normalizers.in_graph(inputs))

    def forward_now(self, inputs: Inputs) -> Outputs:
        """Build the policy at the current θ, for use inside `row_function`."""
        return self.forward(self._present_theta(), inputs)

    def row_function(self, build: Callable[..., Tree], numpy: bool = False) -> Callable[..., Tree]:
        """Turn `build`, which calls `forward_now`, into a function of any number of rows."""
        return functools.partial(in_pieces, self.engine.function(build, any_rows=True, numpy=numpy))

    # For Runners and the run. `protocols.Model` describes these.

    def noise(self, random: np.random.Generator | None, *leading: int) -> np.ndarray:
        return self.policy.pdtype.noise(random, *leading)

    def sample_actions(self, inputs: Inputs, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        return self._act(inputs, noise)

    def sample_and_evaluate(self, inputs: Inputs, noise: np.ndarray) -> tuple[np.ndarray, ...]:
        """Actions, values, next states and negative log-probabilities."""
        return self._step(inputs, noise)

    def evaluate(self, inputs: Inputs, actions: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """Values and, given actions, their negative log-probabilities, for any number of rows."""
        return self._evaluate(inputs, actions)

    def snapshot(self) -> list[Tree]:
        """All that `acting_as` needs to act as the model does now: θ, and the observations' statistics."""
        normalizer = self.observation_normalizer
        return [self.theta, {str(at): [*own] for at, own in normalizer.coefficients().items()} if normalizer else {}]

    def acting_as(self, snapshot: Tree) -> Callable[..., Tree]:
        """`sample_actions` at a snapshot."""
        return functools.partial(self._act_as, optree.tree_map(lambda part: part[None], snapshot))

    def start_training(self, venv: VecEnv) -> None:
        self.normalizers.refuse_doubles(self.wrapping)
        for learner in self.second_networks.values():
            learner.theta = self.ranks.broadcast(learner.theta)

    def finish_update(self) -> None:
        if self.observation_normalizer is not None:
            self.observation_normalizer.merge(self.ranks)

    def finish_training(self) -> None:
        """Override it to stop any threads that training started."""

    # For users.

    @property
    def initial_state(self) -> np.ndarray | None:
        """Zeros for each training environment, or None for a network without memory."""
        return np.zeros((self.config.num_env or 1, self.state_size), np.float32) if self.recurrent else None

    @property
    def needs_action_mask(self) -> bool:
        """Whether training used masks that are not in the observation, so `predict` needs them."""
        return self.had_action_masks and self.config.action_masks and not obeys_observed_masks(self.spaces, self.config)

    def predict(
        self,
        observation: Tree,
        state: np.ndarray | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
        action_mask: Tree = None,
        *,
        normalized: bool = False,
    ) -> tuple[Tree, np.ndarray | None]:
        """Valid actions for a raw observation or a batch, and the state to pass to the next call.

        `normalized=True` takes observations that have passed training's VecNormalize already.
        """
        inputs, rows, single = checked_inputs(self.policy, observation, state, episode_start, action_mask)
        inputs = self._with_masks(inputs, rows)
        if not normalized and (normalize := wrapper_function(self.wrapping, self.spaces)):
            inputs = inputs._replace(observations=normalize(inputs.observations))
        noise = self.noise(None if deterministic else self._prediction_random, rows)
        actions, state = self.sample_actions(inputs, noise)
        actions = self.spaces.valid_actions(actions)
        return take_rows(actions, 0) if single else actions, state

    def step(
        self,
        observation: Tree,
        S: ArrayLike | None = None,
        M: ArrayLike | None = None,
        action_mask: Tree = None,
    ) -> tuple[Tree, ...]:
        """A batch of sampled actions, not clipped, with values, next states and −log π.

        `S` is the recurrent state, and `M` marks the environments whose episode has just started.
        """
        inputs, rows, _ = checked_inputs(self.policy, observation, S, M, action_mask)
        inputs = inputs if self.config.as_original else self._with_masks(inputs, rows)
        actions, *rest = self.sample_and_evaluate(inputs, self.noise(self._prediction_random, rows))
        return self.spaces.shaped_actions(actions), *rest

    def value(self, observation: Tree, S: ArrayLike | None = None, M: ArrayLike | None = None) -> np.ndarray:
        """A batch of values, for observations as the training environment emitted them."""
        return self.evaluate(checked_inputs(self.policy, observation, S, M, None)[0])[0]

    def close(self) -> None:
        """Free the session."""
        self.finish_training()
        self.engine.close()

    # For checkpoints.

    def state(self) -> dict[str, Tree]:
        statistics = self.normalizers.state(self.wrapping)
        model = {"parameters": self.layout.arrays(self.theta), **statistics, "parts": self.parts.state()}
        return super().state() | {"model": model}

    def restore(self, state: dict[str, Tree]) -> None:
        self.restore_weights(state)
        if state["model"]["parts"]:  # Stable-Baselines3's optimisers are not read
            self.parts.restore(state["model"]["parts"])

    def restore_weights(self, state: dict[str, Tree]) -> None:
        parameters = parameters_for(state, self.layout.arrays(self.theta), self.spaces, self.config)
        self.normalizers.restore(state, self.wrapping)
        parts = state.get("model", {}).get("parts", {})
        for name in self.second_networks.keys() & parts.keys():
            self.second_networks[name].restore_weights(parts[name])
        if self.cost_limit is not None:  # or the policy would break the limit while λ rose again
            self.cost_limit.restore(parts.get("cost_limit", {}))
        self.theta = self.layout.flatten(parameters)
        super().restore_weights(state)

    def _present_theta(self) -> Tensor:
        return tf.stop_gradient(self._theta_in_session.read())

    def _rows_in_a_step(self) -> int:
        """About how many rows a gradient step has."""
        return 256

    def _with_masks(self, inputs: Inputs, rows: int) -> Inputs:
        if inputs.action_masks is None and self.needs_action_mask:
            raise UsageError(
                "This model learned with action masks, and would choose forbidden actions without one. "
                "Pass action_mask=, which may allow everything."
            )
        if inputs.action_masks is None and obeys_observed_masks(self.spaces, self.config):
            masks = self.spaces.checked_masks(self.spaces.masks_in(inputs.observations), rows)
            return inputs._replace(action_masks=masks)
        return inputs

    def _scale_gaussian(self) -> None:
        """Apply `rescale_actions` and `initial_deviation` to the policy's distribution."""
        config, policy = self.config, self.policy
        if policy.pdtype is policy.usual_pdtype:
            rescale, deviation = config.rescale_actions, config.initial_deviation
            policy.pdtype = make_pdtype(self.spaces.action, rescale=rescale, initial_deviation=deviation)
        elif config.preset == "general":  # the default preset must not break a custom distribution
            plain: dict[str, Any] = {"rescale_actions": False, "initial_deviation": 1.0}
            self.config = dataclasses.replace(config, **plain)
            self.identity["settings"] |= plain
        else:
            raise UsageError("This policy has its own distribution. Drop rescale_actions and initial_deviation.")

    def _build_act(self, inputs: Inputs, noise: Tensor) -> tuple[Tensor, Tensor]:
        actions, _, states, _ = self._build_step(inputs, noise)
        return actions, states  # the session runs only what these need

    def _build_act_as(self, snapshot: Tree, inputs: Inputs, noise: Tensor) -> tuple[Tensor, Tensor]:
        theta, statistics = optree.tree_map(lambda part: tf.squeeze(part, 0), snapshot)
        normalizer: Any = self.observation_normalizer or types.SimpleNamespace()
        normalizer.stand_in = {int(at): own for at, own in statistics.items()}
        outputs, normalizer.stand_in = self.forward(theta, inputs), None
        return outputs.distribution.sample(noise), outputs.states

    def _build_step(self, inputs: Inputs, noise: Tensor) -> tuple[Tensor, ...]:
        outputs = self.forward_now(inputs)
        actions = outputs.distribution.sample(noise)
        return actions, outputs.values, outputs.states, outputs.distribution.neglogp(actions)

    def _build_evaluate(self, inputs: Inputs, actions: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.forward_now(inputs)
        return outputs.values, None if actions is None else outputs.distribution.neglogp(actions)
