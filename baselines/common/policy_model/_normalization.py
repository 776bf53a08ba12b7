"""Running normalisation of observations and rewards, with statistics that all ranks share."""

import contextlib
import dataclasses
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, Generic, Self, TypeVar

import numpy as np
import optree
from gymnasium.spaces import Box

from baselines.common._system.arrays import as_float, is_tensor, library_of
from baselines.common.environments import held_still
from baselines.common.errors import UsageError
from baselines.common.graph.engine import Engine, Tree
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import discounted_sums
from baselines.common.policies import Inputs
from baselines.common.protocols import Stateful
from baselines.common.ranks import Ranks
from baselines.common.running_mean_std import RunningMeanStd
from baselines.common.spaces import Spaces, has_no_scale, is_image
from baselines.common.vec_env import VecEnv, inner_layers
from baselines.common.wrappers import class_names, layers, wrapper_layers

_EPSILON = 1e-8
_CLIP = 10.0
_Normalizer = TypeVar("_Normalizer")


def _merge(statistics: RunningMeanStd, samples: np.ndarray, ranks: Ranks) -> None:
    moments = ranks.moments(samples)
    statistics.update_from_moments(
        moments.mean, moments.variance, as_float(library_of(samples).max(moments.total_weight))
    )


def _is_normalized(part: object, scales_images: bool) -> bool:
    # Bounded images have a known scale already, and discrete parts become one-hot.
    return isinstance(part, Box) and not (
        is_image(part) and (not has_no_scale(part) if scales_images else part.is_bounded())
    )


def scaled_and_clipped(values: Tensor, mean: Tensor, scale: Tensor, clip: Tensor) -> Tensor:
    """Of an array or a tensor."""
    if isinstance(values, np.ndarray):
        return np.clip((values.astype(np.float32) - mean) * scale, -clip, clip)
    return tf.clip_by_value((tf.cast(values, tf.float32) - mean) * scale, -clip, clip)


class ObservationNormalizer:
    """Standardises the vector parts of observations inside the graph.

    What it observes takes effect only at `merge`, so that a rollout and its update see one function.
    """

    def __init__(
        self,
        engine: Engine,
        spaces: Spaces,
        clip: float = _CLIP,
        variance_floor: float = 0.0,
        scales_images: bool = False,
    ) -> None:
        parts = enumerate(optree.tree_leaves(spaces.observation_parts))
        self._statistics = {
            index: RunningMeanStd(shape=part.shape) for index, part in parts if _is_normalized(part, scales_images)
        }
        self._pending = {index: [np.zeros((0, *part.mean.shape))] for index, part in self._statistics.items()}
        self._clip, self._variance_floor, self._epsilon = clip, variance_floor, _EPSILON
        self._paths = optree.tree_paths(spaces.observation_parts)
        self._variables, self._assign = engine.variables(self._coefficients())
        self._in_use = self._variables

    def __call__(self, observations: Tree) -> Tree:
        parts, structure = optree.tree_flatten(observations)
        for index, coefficients in self._in_use.items():
            parts[index] = scaled_and_clipped(parts[index], *coefficients)
        return structure.unflatten(parts)

    def observe(self, observations: Tree) -> None:
        parts = optree.tree_leaves(observations)
        for index, pending in self._pending.items():
            pending.append(parts[index])

    def moments(self) -> dict[tuple[Any, ...], tuple[np.ndarray, np.ndarray]]:
        """The mean and the deviation that each part is standardised by, under the keys that lead to it."""
        return {self._paths[index]: (mean, 1 / scale) for index, (mean, scale, _) in self._coefficients().items()}

    def merge(self, ranks: Ranks) -> None:
        for index, pending in self._pending.items():
            xp = library_of(*pending)
            _merge(self._statistics[index], xp.concatenate([xp.asarray(each, np.float64) for each in pending]), ranks)
        self.start_from_statistics()

    def start_from_statistics(self) -> None:
        """Apply the statistics as they are now, which are tensors while a compiled loop is built."""
        for pending in self._pending.values():
            del pending[1:]
        self._in_use = self._coefficients()
        if not any(map(is_tensor, optree.tree_leaves(self._in_use))):
            self._assign(self._in_use)
            self._in_use = self._variables

    def state(self) -> dict[str, Tree]:
        parts = {str(index): statistics.state() for index, statistics in self._statistics.items()}
        return {"parts": parts, "clip": self._clip, "variance_floor": self._variance_floor, "epsilon": self._epsilon}

    def restore(self, state: dict[str, Tree]) -> None:
        if set(state["parts"]) != set(map(str, self._statistics)):
            raise UsageError("The checkpoint normalises other parts of the observation. Load it inside VecNormalize.")
        self._clip, self._variance_floor = state["clip"], state["variance_floor"]
        self._epsilon = state.get("epsilon", _EPSILON)
        for index, statistics in self._statistics.items():
            statistics.restore(state["parts"][str(index)])
        self._assign(self._coefficients())

    def _coefficients(self) -> Tree:
        def of(statistics: RunningMeanStd) -> tuple[np.ndarray, ...]:
            xp = library_of(statistics.var)
            scale = 1 / xp.sqrt(xp.maximum(statistics.var + self._epsilon, self._variance_floor))
            return tuple(xp.asarray(value, np.float32) for value in (statistics.mean, scale, self._clip))

        return {index: of(statistics) for index, statistics in self._statistics.items()}


class RewardNormalizer(RunningMeanStd):
    """Divides rewards by the running deviation of the discounted return."""

    def __call__(self, rewards: np.ndarray, discounted_returns: np.ndarray, ranks: Ranks) -> np.ndarray:
        self.observe(discounted_returns, ranks)
        return self.scaled(rewards)

    def observe(self, discounted_returns: np.ndarray, ranks: Ranks) -> None:
        _merge(self, library_of(discounted_returns).reshape(discounted_returns, [-1]), ranks)

    def scaled(self, rewards: np.ndarray) -> np.ndarray:
        xp = library_of(rewards)
        return xp.clip(rewards / as_float(xp.sqrt(self.var + _EPSILON)), -_CLIP, _CLIP)


class DiscountedReturns:
    """The return so far: a discounted sum that runs forwards in time and starts again after each ending."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self.carried, self._gamma = np.zeros(num_envs), gamma

    def __call__(self, rewards: np.ndarray, dones: np.ndarray) -> np.ndarray:
        """The next [T, N] steps."""
        xp = library_of(rewards)
        goes_on = xp.asarray(~dones, np.float64)
        discounts = self._gamma * xp.concatenate([xp.ones_like(goes_on[:1]), goes_on[:-1]])
        returns = discounted_sums(rewards[::-1], discounts[::-1], self.carried)[::-1]
        self.carried = returns[-1] * goes_on[-1]
        return returns


def find_vec_normalize(env: Any) -> Any:
    return next((layer for layer in layers(env) if "VecNormalize" in class_names(layer)), None)


def wrapper_normalizes(env: Any) -> set[str]:
    """Which of "observations" and "rewards" the wrappers of a VecEnv, or of one environment, keep statistics of."""
    wrapper = find_vec_normalize(env)
    kinds = {"obs_rms": "observations", "return_rms": "rewards"}
    chain = [*wrapper_layers(env), *(layer for each in inner_layers(env) for layer in each)]
    kept = {kinds[name] for layer in chain for name in layer["statistics"]}
    return kept if wrapper is None else kept | set(WrapperNormalizer(wrapper, None).statistics)


class WrapperNormalizer:
    """Reads and writes the wrapper's attributes each time, because scripts assign new ones."""

    def __init__(self, wrapper: Any, observation_shape: tuple[int, ...] | None) -> None:
        self._wrapper, self._shape = wrapper, observation_shape
        self._name = "obs_rms" if "obs_rms" in vars(wrapper) else "ob_rms"  # Stable-Baselines3's, or the original's
        self._clip_name = "clip_obs" if self._name == "obs_rms" else "clipob"

    @classmethod
    def detached(cls, state: dict[str, Tree], observation_shape: tuple[int, ...] | None) -> Self:
        """For a model that is loaded without its environment."""
        observations, returns = (RunningMeanStd() if name in state else None for name in ("observations", "rewards"))
        epsilon = state.get("observations", {}).get("epsilon")
        normalizer = cls(SimpleNamespace(ob_rms=observations, ret_rms=returns, epsilon=epsilon), observation_shape)
        normalizer.restore(state)
        return normalizer

    @property
    def statistics(self) -> dict[str, Tree]:
        """Of what it normalises: "observations", "rewards", or both."""
        wrapper = vars(self._wrapper)
        both = {
            "observations": wrapper.get(self._name) if wrapper.get("norm_obs", True) else None,
            "rewards": wrapper.get("ret_rms") if wrapper.get("norm_reward", True) else None,
        }
        if isinstance(both["observations"], dict):
            raise UsageError("A VecNormalize of Dict observations cannot be saved. Use normalize_observations instead.")
        return {name: each for name, each in both.items() if each is not None}

    def __call__(self, observations: Tensor) -> Tensor:
        """Normalise raw arrays, or tensors by the statistics as they are now."""
        statistics = self.statistics.get("observations")
        if statistics is None:
            return observations
        if np.shape(statistics.mean) != self._shape:
            raise UsageError(
                "A wrapper outside VecNormalize reshaped this model's observations, so it cannot take raw ones. "
                "Call step() on what the training environment emits, or put VecNormalize outermost."
            )
        mean, scale = np.float32(statistics.mean), np.float32(1 / np.sqrt(statistics.var + self._wrapper.epsilon))
        return scaled_and_clipped(observations, mean, scale, float(getattr(self._wrapper, self._clip_name)))

    def state(self) -> dict[str, Tree]:
        """In the form of the model's own normalisers, so that either can take the other's."""
        state: dict[str, Tree] = {
            name: {"mean": np.array(each.mean), "variance": np.array(each.var), "count": float(each.count)}
            for name, each in self.statistics.items()
        }
        if "observations" in state:
            clip, epsilon = float(getattr(self._wrapper, self._clip_name)), float(self._wrapper.epsilon)
            parts = {"0": state["observations"]}
            state["observations"] = {"parts": parts, "clip": clip, "variance_floor": 0.0, "epsilon": epsilon}
        return state

    def restore(self, state: dict[str, Tree]) -> None:
        for name, statistics in self.statistics.items():
            if (saved := state.get(name)) is None:
                continue
            if name == "observations":
                if list(saved["parts"]) != ["0"]:
                    raise UsageError("The checkpoint's statistics do not suit a VecNormalize. Leave that wrapper out.")
                setattr(self._wrapper, self._clip_name, saved["clip"])
                saved = saved["parts"]["0"] | {
                    "variance": np.maximum(saved["parts"]["0"]["variance"], saved["variance_floor"])
                }
            statistics.mean, statistics.var, statistics.count = saved["mean"], saved["variance"], saved["count"]

    @contextlib.contextmanager
    def frozen_at(self, state: dict[str, Tree]) -> Iterator[None]:
        """Meanwhile the wrapper applies these statistics and gathers none. Then it has its own again."""
        attributes, names = vars(self._wrapper), {"observations": self._name, "rewards": "ret_rms"}
        own = {name: attributes[name] for name in (*map(names.get, self.statistics), self._clip_name, "epsilon")}
        attributes.update({names[name]: held_still(each) for name, each in self.statistics.items()})
        try:
            self.restore(state)
            attributes["epsilon"] = state["observations"].get("epsilon", own["epsilon"])
            yield
        finally:
            attributes.update(own)


@dataclasses.dataclass
class Normalizers:
    """All of a model's statistics: its own, and those of a VecNormalize that it is trained inside."""

    observations: ObservationNormalizer | None
    rewards: RewardNormalizer | None
    wrapper: WrapperNormalizer | None = None

    def adopt_wrapper(self, venv: VecEnv, spaces: Spaces) -> None:
        if (wrapper := find_vec_normalize(venv)) is not None:
            self.wrapper = WrapperNormalizer(wrapper, spaces.observation.shape)
            for name in self._own().keys() & self.wrapper.statistics.keys():
                raise UsageError(f"VecNormalize already normalises {name}. Drop it, or set normalize_{name}=False.")

    def in_graph(self, inputs: Inputs) -> Inputs:
        if self.observations is None:
            return inputs
        return inputs._replace(observations=self.observations(inputs.observations))

    def merge(self, ranks: Ranks) -> None:
        if self.observations is not None:
            self.observations.merge(ranks)

    def moments(self) -> list[Tree]:
        """The mean, variance and count of each of its own statistics, which is what a compiled loop carries."""
        return [
            [library_of(x).asarray(x, np.float64) for x in (each.mean, each.var, each.count)] for each in self._all()
        ]

    def set_moments(self, moments: list[Tree]) -> None:
        """Take what `moments` gave, as arrays or as tensors."""
        for each, (mean, variance, count) in zip(self._all(), moments, strict=True):
            each.mean, each.var, each.count = mean, variance, as_float(count)
        if self.observations is not None:
            self.observations.start_from_statistics()

    def _all(self) -> list[RunningMeanStd]:
        of_observations = self.observations._statistics.values() if self.observations else ()
        return [*of_observations, *([self.rewards] if self.rewards else [])]

    def state(self) -> dict[str, Tree]:
        own = {"statistics": {name: normalizer.state() for name, normalizer in self._own().items()}}
        return own if self.wrapper is None else own | {"wrapper_statistics": self.wrapper.state()}

    def require_compatible(self, statistics: dict[str, Tree]) -> None:
        there = "observations" in statistics
        if there != ("observations" in {*self._own(), *(self.wrapper.statistics if self.wrapper else ())}):
            raise UsageError(
                f"The checkpoint does not fit this model: normalize_observations is {there} in the file and "
                f"{not there} here, counting a VecNormalize."
            )

    def restore(self, statistics: dict[str, Tree]) -> None:
        """Whether a model or a VecNormalize gathered them makes no difference."""
        for name, normalizer in self._own().items():
            if name in statistics:
                normalizer.restore(statistics[name])
        if self.wrapper is not None:
            self.wrapper.restore(statistics)

    def _own(self) -> dict[str, Stateful]:
        both: dict[str, Stateful | None] = {"observations": self.observations, "rewards": self.rewards}
        return {name: normalizer for name, normalizer in both.items() if normalizer is not None}


class NormalizerOf(Generic[_Normalizer]):
    """A model's attribute that stands for one field of its `normalizers`."""

    def __init__(self, field: str) -> None:
        self._field = field

    def __get__(self, model: Any, owner: type) -> _Normalizer | None:
        return None if model is None else getattr(model.normalizers, self._field)

    def __set__(self, model: Any, normalizer: _Normalizer | None) -> None:
        setattr(model.normalizers, self._field, normalizer)
