"""Running normalisation of observations and rewards, with statistics that all ranks share."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import optree
from gymnasium.spaces import Box

from baselines.common._checkpoints import statistics_of
from baselines.common.environments import KINDS, Rows, Wrapping, pooled
from baselines.common.errors import UsageError
from baselines.common.graph.engine import Engine, Resident, Tree
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import as_float, discounted_sums, is_tensor, library_of
from baselines.common.policies import Inputs
from baselines.common.protocols import Stateful
from baselines.common.ranks import Ranks
from baselines.common.running_mean_std import RunningMeanStd
from baselines.common.spaces import Spaces, center_and_radius, has_no_scale, is_image
from baselines.common.wrappers import label_of

_EPSILON = 1e-8
_CLIP = 10.0
_PRIOR = 1e-4  # the weight, in samples, of the mean 0 and the variance 1 that statistics start from
_LARGEST_KEPT, _OUTLIER_FACTOR = 32, 10.0


def _merge(statistics: RunningMeanStd, samples: np.ndarray, ranks: Ranks) -> None:
    mean, variance, weight = ranks.moments(samples)
    statistics.update_from_moments(mean, variance, as_float(library_of(samples).max(weight)))


def _is_normalized(spaces: Spaces, part: object, scales_images: bool) -> bool:
    # Bounded images have a known scale already, and discrete parts become one-hot.
    return isinstance(part, Box) and not (
        spaces.reads_as_image(part) and (not has_no_scale(part) if scales_images else part.is_bounded())
    )


def scaled_and_clipped(values: Tensor, mean: Tensor, scale: Tensor, clip: Tensor) -> Tensor:
    """Of an array or a tensor."""
    if isinstance(values, np.ndarray):
        return np.clip((values.astype(np.float32) - mean) * scale, -clip, clip)
    return tf.clip_by_value((tf.cast(values, tf.float32) - mean) * scale, -clip, clip)


class ObservationNormalizer:
    """Standardises the vector parts of observations inside the graph.

    Observed data takes effect only at `merge`, so a rollout and its update use the same statistics.
    """

    def __init__(
        self,
        engine: Engine,
        spaces: Spaces,
        clip: float = _CLIP,
        variance_floor: float = 0.0,
        scales_images: bool = False,
    ) -> None:
        parts = [*enumerate(optree.tree_leaves(spaces.observation_parts))]
        self._pixel_ranges = {
            index: np.square(center_and_radius(part)[1], dtype=np.float64)
            for index, part in parts
            if spaces.flattens_images and is_image(part) and not has_no_scale(part)
        }
        self._statistics = {
            index: RunningMeanStd(_PRIOR, part.shape)
            for index, part in parts
            if _is_normalized(spaces, part, scales_images)
        }
        self._pending = {index: [np.zeros((0, *part.mean.shape))] for index, part in self._statistics.items()}
        self._clip, self._variance_floor, self._epsilon = clip, variance_floor, _EPSILON
        self._scales_tiny = True  # false in the models of earlier releases
        self._is_fixed = False
        self._paths = optree.tree_paths(spaces.observation_parts)
        self._in_session = Resident(engine, self.coefficients())
        self.stand_in: Tree = None  # tensors in their place, while a compiled loop or a snapshot's policy is built

    def __call__(self, observations: Tree) -> Tree:
        parts, structure = optree.tree_flatten(observations)
        for index, coefficients in (self.stand_in or self._in_session.read()).items():
            parts[index] = scaled_and_clipped(parts[index], *coefficients)
        return structure.unflatten(parts)

    def observe(self, observations: Tree) -> None:
        parts = optree.tree_leaves(observations)
        for index, pending in self._pending.items():
            pending.append(parts[index])

    def pass_on(self, other: "ObservationNormalizer") -> None:
        """Let `other` merge what this one has observed."""
        for index, pending in self._pending.items():
            other._pending[index] += pending[1:]
            del pending[1:]

    def moments(self) -> dict[tuple[Any, ...], tuple[np.ndarray, np.ndarray]]:
        """Each part's mean and standard deviation, by its path in the observation."""
        return {self._paths[index]: (mean, 1 / scale) for index, (mean, scale, _) in self.coefficients().items()}

    def merge(self, ranks: Ranks) -> None:
        for index, pending in () if self._is_fixed else self._pending.items():
            xp = library_of(*pending)
            _merge(self._statistics[index], xp.concatenate([xp.asarray(each, np.float64) for each in pending]), ranks)
        self.use_statistics()

    def moments_of(self, observations: Tree) -> list[Tree]:
        """For `add_moments`, which gives the same bits on any number of ranks if all add all in one order."""
        parts = [np.asarray(optree.tree_leaves(observations)[index], np.float64) for index in self._statistics]
        return [(part.mean(axis=0), part.var(axis=0), len(part)) for part in parts]

    def add_moments(self, moments: list[Tree]) -> None:
        for statistics, own in () if self._is_fixed else zip(self._statistics.values(), moments, strict=True):
            statistics.update_from_moments(*own)

    def fix(self, batches: Iterable[Tree]) -> None:
        """Take the statistics of a whole data set, which every rank holds, for good.

        Its range is often narrow, so a few other observations would rescale the inputs and ruin the policy.
        """
        for observations in () if self._is_fixed else batches:
            self.observe(observations)
            self.merge(Ranks())
        self._is_fixed = True

    def use_statistics(self) -> None:
        """Apply the current statistics, which are tensors while a compiled loop is being built."""
        for pending in self._pending.values():
            del pending[1:]
        coefficients = self.coefficients()
        self.stand_in = coefficients if any(map(is_tensor, optree.tree_leaves(coefficients))) else None
        if self.stand_in is None:
            self._in_session.restore(coefficients)

    def state(self) -> dict[str, Tree]:
        parts = {str(index): statistics.state() for index, statistics in self._statistics.items()}
        limits = {"clip": self._clip, "variance_floor": self._variance_floor, "epsilon": self._epsilon}
        return {"parts": parts, "scales_tiny": self._scales_tiny, "is_fixed": self._is_fixed} | limits

    def restore(self, state: dict[str, Tree]) -> None:
        if set(state["parts"]) != set(map(str, self._statistics)):
            raise UsageError("The checkpoint normalises other parts of the observation. Load it inside VecNormalize.")
        self._clip, self._variance_floor = state["clip"], state["variance_floor"]
        self._epsilon, self._scales_tiny = state.get("epsilon", _EPSILON), state.get("scales_tiny", False)
        self._is_fixed = state.get("is_fixed", False)
        for index, statistics in self._statistics.items():
            statistics.restore(state["parts"][str(index)])
        self._in_session.restore(self.coefficients())

    def coefficients(self) -> Tree:
        """The mean, the scale and the clip of each part that is normalised, by its place."""

        def of(index: int, statistics: RunningMeanStd) -> tuple[np.ndarray, ...]:
            xp, mean, variance = library_of(statistics.var), statistics.mean, statistics.var + self._epsilon
            if self._scales_tiny:  # ε and the prior would swamp an entry in tiny units
                share = xp.minimum(_PRIOR / xp.maximum(xp.asarray(statistics.count, np.float64), _PRIOR), 0.5)
                own_mean = mean / (1 - share)
                own_variance = (statistics.var - share) / (1 - share) - share * own_mean**2
                is_tiny = (own_variance < _EPSILON) & (own_variance > 1e-12 * (own_mean**2 + share))  # above rounding
                mean, variance = xp.where(is_tiny, own_mean, mean), xp.where(is_tiny, own_variance, variance)
            if (ranges := self._pixel_ranges.get(index)) is not None:
                # With a scale of its own, a pixel that seldom changes would drown the others.
                variance = xp.max(variance / ranges) * ranges
            scale = 1 / xp.sqrt(xp.maximum(variance, self._variance_floor))
            return tuple(xp.asarray(value, np.float32) for value in (mean, scale, self._clip))

        return {index: of(index, statistics) for index, statistics in self._statistics.items()}


class RewardNormalizer(RunningMeanStd):
    """Divides rewards by the running deviation of the discounted return."""

    def observe(self, discounted_returns: np.ndarray, ranks: Ranks) -> None:
        _merge(self, library_of(discounted_returns).reshape(discounted_returns, [-1]), ranks)

    def scaled(self, rewards: np.ndarray) -> np.ndarray:
        xp = library_of(rewards)
        return xp.clip(rewards / as_float(xp.sqrt(self.var + _EPSILON)), -_CLIP, _CLIP)


class DiscountedReturns:
    """Each environment's running discounted return, by which rewards are normalised.

    One huge reward would inflate the deviation for good, and scale all other rewards to nothing.
    So rewards are clipped to ten times the median of the largest so far; recurring ones raise that.
    """

    def __init__(self, num_envs: int, gamma: float, ranks: Ranks | None = None) -> None:
        self.carried, self._gamma, self._ranks = np.zeros(num_envs), gamma, ranks
        self.largest = np.zeros(_LARGEST_KEPT, np.float32)  # absolute rewards, in descending order

    def __call__(self, rewards: np.ndarray, dones: np.ndarray) -> np.ndarray:
        """The next [T, N] steps."""
        xp = library_of(rewards)
        sizes = abs(xp.asarray(xp.reshape(rewards, [-1]), np.float32))
        if (ranks := self._ranks) and ranks.size > 1:  # one limit for all, as on the joined batch
            sizes = np.concatenate(ranks.gather(np.sort(sizes)[-_LARGEST_KEPT:] * (ranks.weight > 0)))
        self.largest = xp.largest(xp.concatenate([self.largest, sizes]), _LARGEST_KEPT)
        median = xp.take(self.largest, xp.sum(xp.asarray(self.largest > 0, np.int32)) // 2)
        limit = xp.asarray(_OUTLIER_FACTOR * median, rewards.dtype)
        rewards = xp.clip(rewards, -limit, limit)
        goes_on = xp.asarray(~dones, np.float64)
        discounts = self._gamma * xp.concatenate([xp.ones_like(goes_on[:1]), goes_on[:-1]])
        returns = discounted_sums(rewards[::-1], discounts[::-1], self.carried)[::-1]
        self.carried = returns[-1] * goes_on[-1]
        return returns

    def state(self) -> np.ndarray:
        """Only the limit on rewards, since episodes start again at a resume."""
        return self.largest

    def restore(self, state: np.ndarray | None) -> None:
        self.largest = self.largest if state is None else state  # older checkpoints have none


class RewardCenter:
    """The mean reward, for as long as every episode has terminated after the same number of steps.

    Subtracting a constant then changes no choice. Without it, an agent that sees no clock is surprised
    by each ending, where it loses all the mean rewards to come, and that noise drowns the effect of its actions.
    """

    _EPISODES = 10  # that must agree first

    def __init__(self, num_envs: int, ranks: Ranks) -> None:
        self._ranks, self._running = ranks, np.zeros(num_envs, int)
        self._lengths = list[int]()  # each that has occurred, with 0 for a time-out
        self._totals = np.zeros(3)  # episodes, steps and rewards

    @property
    def mean(self) -> float | None:
        """None while there is nothing to subtract."""
        episodes, steps, total = self._totals.tolist()
        return total / steps if episodes >= self._EPISODES and not self._has_stopped() else None

    def __call__(self, rewards: np.ndarray) -> np.ndarray:
        return rewards if (mean := self.mean) is None else rewards - mean

    def observe(self, rewards: np.ndarray, dones: np.ndarray, terminated: np.ndarray) -> None:
        """Count the next [T, N] steps, on all ranks."""
        if self._has_stopped():
            return
        lengths = []
        for step, index in np.argwhere(dones):
            lengths.append(int(self._running[index] + step + 1) * bool(terminated[step, index]))
            self._running[index] = -(step + 1)
        self._running += len(dones)
        own = lengths, rewards.size, rewards.sum()
        for lengths, steps, total in filter(None, self._ranks.gather(own if self._ranks.weight else None)):
            self._lengths = sorted({*self._lengths, *lengths})
            self._totals = np.add(self._totals, (len(lengths), steps, total))

    def stop(self) -> None:
        """Subtract nothing from now on, as after a time-out. Every rank must call it."""
        self._lengths = [0]

    def state(self) -> dict[str, Tree]:
        return {"lengths": self._lengths, "totals": self._totals}

    def restore(self, state: dict[str, Tree]) -> None:
        self._lengths, self._totals = state["lengths"], state["totals"]

    def _has_stopped(self) -> bool:
        return len(self._lengths) > 1 or 0 in self._lengths


def wrapper_function(wrapping: Wrapping, spaces: Spaces) -> Callable[[Tensor], Tensor] | None:
    """The function that training's normalising wrapper applied to observations, if it had one."""
    if (rule := wrapping.observation_rule()) is None:
        return None
    moments, outer = rule
    if outer or np.shape(moments["mean"]) != spaces.observation.shape:
        raise UsageError(
            f"{label_of(outer[0]) if outer else 'A wrapper'} changed this model's observations outside VecNormalize or "
            "NormalizeObservation, so the model cannot take raw ones. Give predict what the training environment "
            "emits, with normalized=True, or train with normalize_observations in place of that normalising wrapper."
        )
    mean, scale = np.float32(moments["mean"]), np.float32(1 / np.sqrt(moments["var"] + moments["epsilon"]))
    return lambda observations: scaled_and_clipped(observations, mean, scale, moments["clip"])


def wrapping_in(checkpoint: Tree) -> Wrapping:
    """A checkpoint's wrappers. Older files keep VecNormalize's statistics in the model's format."""
    record = Wrapping(**checkpoint.get("wrapping", {}))
    saved, statistics = checkpoint.get("model", {}).get("wrapper_statistics", {}), dict(record.statistics)
    for name, kind in KINDS.items():
        if kind in saved and "depth" not in statistics.get(name, ()):
            statistics[name] = {**_as_rows(saved[kind]), "depth": len(record.layers or ())}
    return Wrapping(record.layers, statistics)


def _as_rows(own: Tree) -> Rows:
    """Convert the state of one of the model's normalisers to a wrapper's format."""
    if list(parts := own.get("parts", {"0": own})) != ["0"]:
        raise UsageError("The checkpoint's statistics do not suit a normalising wrapper. Leave that wrapper out.")
    variance = np.maximum(parts["0"]["variance"], own.get("variance_floor", 0.0))
    moments = {"mean": parts["0"]["mean"], "var": variance, "count": parts["0"]["count"]}
    rows = {name: np.array([value]) for name, value in moments.items()}
    return rows | ({"clip": own["clip"], "epsilon": own.get("epsilon", _EPSILON)} if "parts" in own else {})


def _as_own(wrapping: Wrapping) -> dict[str, Tree]:
    """Convert the statistics of all known wrappers to the model's format."""

    def state(moments: Rows) -> dict[str, Tree]:
        mean, variance = np.asarray(moments["mean"]), np.asarray(moments["var"])
        return {"mean": mean, "variance": variance, "count": float(moments["count"])}

    rewards, rule = wrapping.statistics.get("return_rms"), wrapping.observation_rule()
    found = {} if rewards is None else {"rewards": state(pooled(rewards))}
    if rule is not None:
        settings = {"clip": rule[0]["clip"], "epsilon": rule[0]["epsilon"], "variance_floor": 0.0}
        found["observations"] = {"parts": {"0": state(rule[0])}, **settings}
    return found


def _in_vec_normalize(wrapping: Wrapping) -> list[str]:
    return [KINDS[name] for name, rows in wrapping.statistics.items() if "depth" in rows]


@dataclasses.dataclass
class Normalizers:
    """A model's normalisers. On loading, statistics move freely between them and a wrapper."""

    observations: ObservationNormalizer | None
    rewards: RewardNormalizer | None

    def refuse_doubles(self, wrapping: Wrapping) -> None:
        for kind in self._own().keys() & _in_vec_normalize(wrapping):
            raise UsageError(f"VecNormalize already normalises {kind}. Drop it, or set normalize_{kind}=False.")

    def in_graph(self, inputs: Inputs) -> Inputs:
        if self.observations is None:
            return inputs
        return inputs._replace(observations=self.observations(inputs.observations))

    def moments(self) -> list[Tree]:
        """Each statistic's mean, variance and count, as a compiled loop carries them."""
        triples = [(each.mean, each.var, each.count) for each in self._all()]
        return [[library_of(x).asarray(x, np.float64) for x in triple] for triple in triples]

    def set_moments(self, moments: list[Tree]) -> None:
        for each, (mean, variance, count) in zip(self._all(), moments, strict=True):
            each.mean, each.var, each.count = mean, variance, as_float(count)
        if self.observations is not None:
            self.observations.use_statistics()

    def _all(self) -> list[RunningMeanStd]:
        of_observations = self.observations._statistics.values() if self.observations else ()
        return [*of_observations, *([self.rewards] if self.rewards else [])]

    def state(self, wrapping: Wrapping) -> dict[str, Tree]:
        own = {"statistics": {kind: normalizer.state() for kind, normalizer in self._own().items()}}
        of_wrappers = {kind: _as_own(wrapping)[kind] for kind in _in_vec_normalize(wrapping)}
        return own | ({"wrapper_statistics": of_wrappers} if of_wrappers else {})

    def restore(self, checkpoint: Tree, wrapping: Wrapping) -> None:
        """Whether a model or a wrapper gathered the statistics makes no difference."""
        saved, normalizers, wrapped = wrapping_in(checkpoint), self._own(), wrapping.statistics
        own = dict(checkpoint["model"]["statistics"] if "model" in checkpoint else statistics_of(checkpoint))
        rows, of_wrappers = dict(saved.statistics), _as_own(saved)
        for name, kind in KINDS.items():
            if kind in normalizers and kind not in own and name not in wrapped and kind in of_wrappers:
                own[kind] = of_wrappers[kind]
                del rows[name]
            elif name in wrapped and name not in rows and kind not in normalizers and kind in own:
                rows[name] = _as_rows(own.pop(kind))
        there = ("observations" in own) + ("obs_rms" in rows)
        here = ("observations" in normalizers) + ("obs_rms" in wrapped)
        if saved.layers is None and "obs_rms" not in rows and "depth" not in wrapped.get("obs_rms", ["depth"]):
            here -= 1  # the first release did not save the statistics of Gymnasium's wrapper
        if there != here:
            times = ("never", "once", "twice")
            raise UsageError(
                f"The checkpoint does not fit this model: observations are normalised {times[there]} in the file and "
                f"{times[here]} here. Set normalize_observations={there > here}, or use the same normalising wrapper."
            )
        for kind in normalizers.keys() & own.keys():
            normalizers[kind].restore(own[kind])
        wrapping.write(rows)

    def _own(self) -> dict[str, Stateful]:
        both: dict[str, Stateful | None] = {"observations": self.observations, "rewards": self.rewards}
        return {name: normalizer for name, normalizer in both.items() if normalizer is not None}
