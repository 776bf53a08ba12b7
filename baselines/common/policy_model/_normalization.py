"""Running normalisation of observations and rewards, with statistics that all ranks share."""

from typing import Any

import numpy as np
import optree
from gymnasium.spaces import Box

from baselines.common.errors import UsageError
from baselines.common.graph.engine import Engine, Tree
from baselines.common.graph.tensorflow import tf
from baselines.common.math_util import discounted_sums
from baselines.common.ranks import Ranks
from baselines.common.running_mean_std import RunningMeanStd
from baselines.common.spaces import Spaces, is_image

_EPSILON = 1e-8
_CLIP = 10.0


def _merge(statistics: RunningMeanStd, samples: np.ndarray, ranks: Ranks) -> None:
    moments = ranks.moments(samples)
    statistics.update_from_moments(moments.mean, moments.variance, float(np.max(moments.total_weight)))


def _is_normalized(part: Any) -> bool:
    # Bounded images have a known scale already, and discrete parts become one-hot.
    return isinstance(part, Box) and not (is_image(part) and part.is_bounded())


def standardized(values: Any, mean: Any, scale: Any, clip: Any) -> Any:
    """Of an array or a tensor."""
    if isinstance(values, np.ndarray):
        return np.clip((values.astype(np.float32) - mean) * scale, -clip, clip)
    return tf.clip_by_value((tf.cast(values, tf.float32) - mean) * scale, -clip, clip)


class ObservationNormalizer:
    """Standardises the vector parts of observations inside the graph.

    What it observes takes effect only at `merge`, so that a rollout and its update see one function.
    """

    def __init__(self, engine: Engine, spaces: Spaces, clip: float = _CLIP, variance_floor: float = 0.0) -> None:
        parts = enumerate(optree.tree_leaves(spaces.observation_parts))
        self._statistics = {index: RunningMeanStd(shape=part.shape) for index, part in parts if _is_normalized(part)}
        self._pending = {index: [np.zeros((0, *part.mean.shape))] for index, part in self._statistics.items()}
        self._clip, self._variance_floor, self._epsilon = clip, variance_floor, _EPSILON
        self._variables, self._assign = engine.variables(self._coefficients())

    def __call__(self, observations: Tree) -> Tree:
        parts, structure = optree.tree_flatten(observations)
        for index, coefficients in self._variables.items():
            parts[index] = standardized(parts[index], *coefficients)
        return structure.unflatten(parts)

    def observe(self, observations: Tree) -> None:
        parts = optree.tree_leaves(observations)
        for index, pending in self._pending.items():
            pending.append(parts[index])

    def merge(self, ranks: Ranks) -> None:
        for index, pending in self._pending.items():
            _merge(self._statistics[index], np.concatenate(pending), ranks)
            del pending[1:]
        self._assign(self._coefficients())

    def state(self) -> dict[str, Any]:
        parts = {str(index): statistics.state() for index, statistics in self._statistics.items()}
        return {"parts": parts, "clip": self._clip, "variance_floor": self._variance_floor, "epsilon": self._epsilon}

    def restore(self, state: dict[str, Any]) -> None:
        if set(state["parts"]) != set(map(str, self._statistics)):
            raise UsageError("The checkpoint normalises other parts of the observation. Load it inside VecNormalize.")
        self._clip, self._variance_floor = state["clip"], state["variance_floor"]
        self._epsilon = state.get("epsilon", _EPSILON)
        for index, statistics in self._statistics.items():
            statistics.restore(state["parts"][str(index)])
        self._assign(self._coefficients())

    def _coefficients(self) -> Tree:
        def of(statistics: RunningMeanStd) -> tuple[np.ndarray, ...]:
            scale = 1 / np.sqrt(np.maximum(statistics.var + self._epsilon, self._variance_floor))
            return tuple(np.asarray(value, np.float32) for value in (statistics.mean, scale, self._clip))

        return {index: of(statistics) for index, statistics in self._statistics.items()}


class RewardNormalizer(RunningMeanStd):
    """Divides rewards by the running deviation of the discounted return."""

    def __call__(self, rewards: np.ndarray, discounted_returns: np.ndarray, ranks: Ranks) -> np.ndarray:
        self.observe(discounted_returns, ranks)
        return self.scaled(rewards)

    def observe(self, discounted_returns: np.ndarray, ranks: Ranks) -> None:
        _merge(self, discounted_returns.ravel(), ranks)

    def scaled(self, rewards: np.ndarray) -> np.ndarray:
        return np.clip(rewards / float(np.sqrt(self.var + _EPSILON)), -_CLIP, _CLIP)


class DiscountedReturns:
    """The return so far: a discounted sum that runs forwards in time and starts again after each ending."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self._carried, self._gamma = np.zeros(num_envs), gamma

    def __call__(self, rewards: np.ndarray, dones: np.ndarray) -> np.ndarray:
        """The next [T, N] steps."""
        discounts = self._gamma * np.concatenate([np.ones_like(dones[:1]), ~dones[:-1]])
        returns = discounted_sums(rewards[::-1], discounts[::-1], self._carried)[::-1]
        self._carried = returns[-1] * ~dones[-1]
        return returns
