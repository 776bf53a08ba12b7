"""What a Model of one policy does besides learning: act, value, and keep its state."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Protocol, cast

import numpy as np
import optree

from baselines.common._checkpoints.weights import parameters_for, statistics_of
from baselines.common._resolution.algorithms import algorithm_name
from baselines.common._resolution.settings import ConfigType, with_default_network
from baselines.common._system.random_streams import RandomStream, generator
from baselines.common.errors import NotFiniteError, UsageError
from baselines.common.graph.engine import Engine, as_read_only, choose_gpu
from baselines.common.graph.tensorflow import Tensor
from baselines.common.math_util import all_finite
from baselines.common.policies import Inputs, Outputs, Policy
from baselines.common.policy_model._base import BaseModel
from baselines.common.policy_model._normalization import (
    ObservationNormalizer,
    RewardNormalizer,
    WrapperNormalizer,
    find_vec_normalize,
)
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces

_BYTES_PER_CALL = 1 << 24  # of observations; a network's activations are many times that


class Stateful(Protocol):
    """Anything that a checkpoint can hold. Arrays in a state are never written to afterwards."""

    def state(self) -> Any: ...

    def restore(self, state: Any) -> None: ...


class PolicyModel(BaseModel[ConfigType]):
    """The base of each algorithm's Model. It owns a graph and a session, and holds θ as a NumPy vector.

    A subclass gives `make_policy`, builds its update on `forward`, and lists its optimisers in `parts`.
    """

    supports_recurrence: ClassVar[bool] = True

    def __init__(self, spaces: Spaces, config: ConfigType, ranks: Ranks | None = None) -> None:
        if spaces.agents:
            raise UsageError(f"This environment has several agents, and {algorithm_name(self)} is for one. Use ippo.")
        super().__init__(spaces, config := with_default_network(config, spaces), ranks)
        self.policy = self.make_policy()
        self.state_size = self.policy.state_size
        if self.recurrent and not self.supports_recurrence:
            raise UsageError(
                f"{algorithm_name(self)} does not support recurrent networks. Use ppo2 or a2c, or frame_stack."
            )
        blueprint = self.policy.blueprint()
        self.layout = blueprint.layout

        gpu = choose_gpu(config.device, blueprint.has_convolutions, self.ranks.host.local_rank)
        self.engine = Engine(threads=self.ranks.host.cores, gpu=gpu, seed=self.seed)
        self.policy.doubles_single_rows = gpu is None and blueprint.has_convolutions
        suits_xla = not blueprint.has_side_effects and (gpu is not None or not blueprint.has_convolutions)
        self.xla = suits_xla if config.xla is None else config.xla
        # A second pass over a rollout costs more than fetching values at every step only if there are convolutions.
        self.evaluates_as_it_acts = blueprint.has_convolutions and self.policy.shares_features

        self.random = RandomStream(self.seed, "updates", self.ranks.rank)
        self.parts: dict[str, Stateful] = {"random": self.random}  # checkpointed beside the weights
        self.observation_normalizer = self.make_normalizer() if config.normalize_observations else None
        self.reward_normalizer = RewardNormalizer() if config.normalize_rewards else None
        # Apart from training's streams, so that using a model cannot change how it learns.
        self._prediction_random = generator(self.seed, "predictions", self.ranks.rank)

        self.theta = self._resident_theta = blueprint.initial_theta(generator(self.seed, "weights"))
        # Acting reads a copy of the weights inside the session, which spares it feeding and splitting θ.
        self._resident_weights, self._set_resident_weights = self.engine.variables(self.layout.arrays(self.theta))
        self._act = self.engine.function(self._build_act, any_rows=True)
        self._step = self.engine.function(self._build_step, any_rows=True)
        self._evaluate = self.row_function(self._build_evaluate)

    @abc.abstractmethod
    def make_policy(self) -> Policy: ...

    def make_normalizer(self) -> ObservationNormalizer:
        return ObservationNormalizer(self.engine, self.spaces)

    # For algorithms.

    @property
    def theta(self) -> np.ndarray:
        """All weights as one read-only vector, laid out by `layout`. Assign a new one to change them."""
        return self._theta

    @theta.setter
    def theta(self, theta: np.ndarray) -> None:
        theta = as_read_only(np.asarray(theta, np.float32))
        if not all_finite(theta):
            name = next(name for name, array in self.layout.arrays(theta).items() if not all_finite(array))
            raise NotFiniteError(
                f"The update made {name} NaN or infinite. Lower the learning rate, or normalise the inputs."
            )
        self._theta = theta

    def forward(self, theta: Tensor, inputs: Inputs) -> Outputs:
        """Build the policy at any θ, on raw observations."""
        return self._forward(self.layout.tensors(theta), inputs)

    def forward_now(self, inputs: Inputs) -> Outputs:
        """Build the policy on the weights that stay in the session. Run it through `row_function`."""
        return self._forward(self._resident_weights, inputs)

    def row_function(self, build: Callable[..., Any]) -> Callable[..., Any]:
        """A function of `Inputs` and other arrays with any number of rows, which it runs in pieces at the present θ."""
        function = self.engine.function(build, any_rows=True)

        def call(inputs: Inputs, *others: Any) -> Any:
            self._refresh_weights()
            observations, whole = optree.tree_leaves(inputs.observations), cast(Any, (inputs, *others))
            rows = max(1, _BYTES_PER_CALL // sum(part[:1].nbytes for part in observations))
            pieces = [
                function(*optree.tree_map(lambda array: array[start : start + rows], whole))  # noqa: B023
                for start in range(0, len(observations[0]), rows)
            ]
            return pieces[0] if len(pieces) == 1 else optree.tree_map(lambda *arrays: np.concatenate(arrays), *pieces)

        return call

    def _refresh_weights(self) -> None:
        if self._resident_theta is not self._theta:
            self._set_resident_weights(self.layout.arrays(self._theta))
            self._resident_theta = self._theta

    def noise(self, random: np.random.Generator | None, *leading: int) -> np.ndarray:
        return self.policy.pdtype.noise(random, *leading)

    def sample_actions(self, inputs: Inputs, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        self._refresh_weights()
        return self._act(inputs, noise)

    def sample_and_evaluate(self, inputs: Inputs, noise: np.ndarray) -> tuple[Any, ...]:
        """Actions, values, next states and negative log-probabilities."""
        self._refresh_weights()
        return self._step(inputs, noise)

    def evaluate(self, inputs: Inputs, actions: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """Values and, given actions, their negative log-probabilities, for any number of rows."""
        return self._evaluate(inputs, actions)

    def start_training(self, venv: Any) -> None:
        if (wrapper := find_vec_normalize(venv)) is not None:
            self.wrapper_normalizer = WrapperNormalizer(wrapper, self.spaces.observation.shape)
            for name in self._normalizers().keys() & self.wrapper_normalizer.statistics.keys():
                raise UsageError(f"VecNormalize already normalises {name}. Drop it, or set normalize_{name}=False.")

    def finish_update(self) -> None:
        """Collective. Lets the observations of the last rollout into the statistics."""
        if self.observation_normalizer is not None:
            self.observation_normalizer.merge(self.ranks)

    # For users.

    def predict(
        self,
        observation: Any,
        state: np.ndarray | None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_mask: Any = None,
    ) -> tuple[Any, np.ndarray | None]:
        """Valid actions for one raw observation or a batch, and the recurrent state to pass to the next call."""
        inputs, rows, single = self._checked_inputs(observation, state, episode_start, action_mask)
        if self.wrapper_normalizer is not None:
            inputs = inputs._replace(observations=self.wrapper_normalizer(inputs.observations))
        actions, state = self.sample_actions(
            inputs, self.policy.pdtype.noise(None if deterministic else self._prediction_random, rows)
        )
        actions = self.spaces.valid_actions(actions)
        return actions[0] if single else actions, state

    def step(self, observation: Any, S: Any = None, M: Any = None, action_mask: Any = None) -> tuple[Any, ...]:
        """Sampled actions, not clipped, with values, next states and negative log-probabilities, always as a batch.

        `S` is the recurrent state, and `M` marks the environments whose episode has just started.
        """
        inputs, rows, _ = self._checked_inputs(observation, S, M, action_mask)
        actions, *rest = self.sample_and_evaluate(inputs, self.policy.pdtype.noise(self._prediction_random, rows))
        return self.spaces.shaped_actions(actions), *rest

    def value(self, observation: Any, S: Any = None, M: Any = None) -> np.ndarray:
        return self.evaluate(self._checked_inputs(observation, S, M, None)[0])[0]

    def close(self) -> None:
        self.finish_training()
        self.engine.close()

    # For checkpoints.

    def state(self) -> dict[str, Any]:
        model = {
            "parameters": self.layout.arrays(self.theta),
            "statistics": {name: normalizer.state() for name, normalizer in self._normalizers().items()},
            "parts": {name: part.state() for name, part in self.parts.items()},
        }
        if self.wrapper_normalizer is not None:
            model["wrapper_statistics"] = self.wrapper_normalizer.state()
        return super().state() | {"model": model}

    def restore(self, state: dict[str, Any]) -> None:
        self.restore_weights(state)
        for name, part in self.parts.items():
            part.restore(state["model"]["parts"][name])

    def restore_weights(self, state: dict[str, Any]) -> None:
        parameters = parameters_for(state, self.layout.shapes, self.spaces, self._identity["settings"])
        statistics, wrapper = statistics_of(state), self.wrapper_normalizer
        there = "observations" in statistics
        if there != ("observations" in {*self._normalizers(), *(wrapper.statistics if wrapper else ())}):
            raise UsageError(
                f"The checkpoint does not fit this model: normalize_observations is {there} in the file and "
                f"{not there} here, counting a VecNormalize."
            )
        self.theta = self.layout.flatten(parameters)
        for name, normalizer in self._normalizers().items():
            if name in statistics:
                normalizer.restore(statistics[name])
        if wrapper is not None:
            wrapper.restore(statistics)

    def _normalizers(self) -> dict[str, Stateful]:
        both: dict[str, Any] = {"observations": self.observation_normalizer, "rewards": self.reward_normalizer}
        return {name: normalizer for name, normalizer in both.items() if normalizer is not None}

    def _forward(self, weights: dict[str, Tensor], inputs: Inputs) -> Outputs:
        if self.observation_normalizer is not None:
            inputs = inputs._replace(observations=self.observation_normalizer(inputs.observations))
        return self.policy(weights, inputs)

    def _build_act(self, inputs: Inputs, noise: Tensor) -> tuple[Tensor, Tensor]:
        actions, _, states, _ = self._build_step(inputs, noise)
        return actions, states  # the session runs only what these need

    def _build_step(self, inputs: Inputs, noise: Tensor) -> tuple[Tensor, ...]:
        outputs = self.forward_now(inputs)
        actions = outputs.distribution.sample(noise)
        return actions, outputs.values, outputs.states, outputs.distribution.neglogp(actions)

    def _build_evaluate(self, inputs: Inputs, actions: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.forward_now(inputs)
        return outputs.values, None if actions is None else outputs.distribution.neglogp(actions)

    def _checked_inputs(self, observation: Any, state: Any, starts: Any, masks: Any) -> tuple[Inputs, int, bool]:
        observations, single = self.spaces.as_batch(observation)
        rows = len(optree.tree_leaves(observations)[0])
        inputs = Inputs(
            observations, action_masks=None if masks is None else self.policy.pdtype.checked_masks(masks, rows)
        )
        if self.recurrent:
            shape = (rows, self.policy.state_size)
            states = np.zeros(shape, np.float32) if state is None else np.asarray(state, np.float32)
            starts = np.asarray(False if starts is None else starts, bool)
            if states.shape != shape or starts.size not in (1, rows):
                raise UsageError(
                    f"{rows} observations need a state shaped {shape} and as many episode starts, "
                    f"not {states.shape} and {starts.size}. Pass None for a fresh state."
                )
            inputs = inputs._replace(states=states, episode_starts=np.broadcast_to(starts.ravel(), rows))
        return inputs, rows, single
