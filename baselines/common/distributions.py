"""Action distributions over tensors with any leading axes.

A sample is a pure function of noise that is drawn outside the graph. Zero noise gives the mode.
"""

import abc
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Self

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space

from baselines.common._action_parts import joined_by_kind
from baselines.common.errors import UsageError
from baselines.common.graph.initializers import constant
from baselines.common.graph.layers import fc, variable
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.spaces import center_and_radius
from baselines.common.wrappers import as_gymnasium_space

__all__ = ["BernoulliPd", "CategoricalPd", "DiagGaussianPd", "MultiCategoricalPd", "Pd", "PdType", "make_pdtype"]

LOGSTD = "pi/logstd"
MASKED_LOGIT = -1e30  # finite, so that a probability of zero times its logarithm stays zero


class Pd(abc.ABC):
    """A probability distribution for each row."""

    @abc.abstractmethod
    def flatparam(self) -> Tensor:
        """The parameters, from which `PdType.pdfromflat` rebuilds this distribution."""

    @abc.abstractmethod
    def _sample(self, noise: Tensor) -> Tensor: ...

    def _draw_noise(self) -> Tensor:
        """The noise that `sample` draws when given none. By default it is Gumbel noise."""
        return -tf.math.log(-tf.math.log(tf.random.uniform(tf.shape(self.flatparam()), minval=1e-20)))

    def sample(self, noise: Tensor | None = None) -> Tensor:
        """The action for this `noise`. Without any, the graph draws its own, which is not seeded."""
        return self._sample(self._draw_noise() if noise is None else noise)

    def mode(self) -> Tensor:
        """The most likely action."""
        return self._sample(tf.zeros_like(self._draw_noise()))

    @abc.abstractmethod
    def neglogp(self, x: Tensor) -> Tensor:
        """−log p(x), one number for each row."""

    @abc.abstractmethod
    def kl(self, other: Self) -> Tensor:
        """KL(self ‖ other)."""

    @abc.abstractmethod
    def entropy(self) -> Tensor:
        """The entropy of each row, in nats."""

    def logp(self, x: Tensor) -> Tensor:
        return -self.neglogp(x)


@dataclasses.dataclass
class CategoricalPd(Pd):
    """One choice among several, with probabilities softmax(logits)."""

    logits: Tensor

    def flatparam(self) -> Tensor:
        return self.logits

    def _sample(self, noise: Tensor) -> Tensor:
        return tf.argmax(self.logits + noise, axis=-1)  # the Gumbel-max trick

    def neglogp(self, x: Tensor) -> Tensor:
        return -tf.reduce_sum(tf.one_hot(x, self.logits.shape[-1]) * tf.nn.log_softmax(self.logits), axis=-1)

    def kl(self, other: Self) -> Tensor:
        log_probabilities = tf.nn.log_softmax(self.logits)
        return tf.reduce_sum(tf.exp(log_probabilities) * (log_probabilities - tf.nn.log_softmax(other.logits)), axis=-1)

    def entropy(self) -> Tensor:
        log_probabilities = tf.nn.log_softmax(self.logits)
        return -tf.reduce_sum(tf.exp(log_probabilities) * log_probabilities, axis=-1)

    def expectation(self, values: Tensor) -> Tensor:
        """The mean of `values`, which has one entry for each action."""
        return tf.reduce_sum(tf.nn.softmax(self.logits) * values, axis=-1)


class MultiCategoricalPd(Pd):
    """Independent choices, of `nvec[i]` options each, whose logits lie side by side."""

    def __init__(self, nvec: list[int], logits: Tensor) -> None:
        self.logits, self._sizes = logits, nvec
        self.categoricals = [CategoricalPd(part) for part in tf.split(logits, nvec, axis=-1)]

    def flatparam(self) -> Tensor:
        return self.logits

    def _sample(self, noise: Tensor) -> Tensor:
        return tf.stack(list(map(CategoricalPd.sample, self.categoricals, tf.split(noise, self._sizes, -1))), axis=-1)

    def neglogp(self, x: Tensor) -> Tensor:
        return tf.add_n(list(map(CategoricalPd.neglogp, self.categoricals, tf.unstack(x, len(self._sizes), -1))))

    def kl(self, other: Self) -> Tensor:
        return tf.add_n(list(map(CategoricalPd.kl, self.categoricals, other.categoricals)))

    def entropy(self) -> Tensor:
        return tf.add_n([part.entropy() for part in self.categoricals])


@dataclasses.dataclass
class DiagGaussianPd(Pd):
    """Independent normal distributions, one for each entry of the action."""

    mean: Tensor
    logstd: Tensor  # broadcasts against the mean

    def flatparam(self) -> Tensor:
        return tf.concat([self.mean, self.logstd + tf.zeros_like(self.mean)], axis=-1)

    @property
    def std(self) -> Tensor:
        return tf.exp(self.logstd)

    def _draw_noise(self) -> Tensor:
        return tf.random.normal(tf.shape(self.mean))

    def _sample(self, noise: Tensor) -> Tensor:
        return self.mean + self.std * noise

    def neglogp(self, x: Tensor) -> Tensor:
        distance = (x - self.mean) * tf.exp(-self.logstd)
        return tf.reduce_sum(0.5 * tf.square(distance) + self.logstd + 0.5 * math.log(2 * math.pi), axis=-1)

    def kl(self, other: Self) -> Tensor:
        log_ratio = self.logstd - other.logstd
        distance = (self.mean - other.mean) * tf.exp(-other.logstd)
        return tf.reduce_sum(0.5 * (tf.exp(2 * log_ratio) + tf.square(distance) - 1) - log_ratio, axis=-1)

    def entropy(self) -> Tensor:
        return tf.reduce_sum(self.logstd + tf.zeros_like(self.mean) + 0.5 * math.log(2 * math.pi * math.e), axis=-1)


@dataclasses.dataclass
class RescaledGaussianPd(DiagGaussianPd):
    """Samples center + radius·u. Densities are those of u, so the actions' units do not matter."""

    center: np.ndarray
    radius: np.ndarray

    def _sample(self, noise: Tensor) -> Tensor:
        return self.center + self.radius * super()._sample(noise)

    def neglogp(self, x: Tensor) -> Tensor:
        return super().neglogp((x - self.center) / self.radius)


@dataclasses.dataclass
class ModePd(Pd):
    """Always the most likely action of another distribution."""

    inner: Pd

    def flatparam(self) -> Tensor:
        return self.inner.flatparam()

    def _sample(self, noise: Tensor) -> Tensor:
        return self.inner.sample(tf.zeros_like(noise))

    def neglogp(self, x: Tensor) -> Tensor:
        return self.entropy()

    def kl(self, other: Self) -> Tensor:
        raise TypeError("Deterministic policies have no finite KL divergence.")

    def entropy(self) -> Tensor:
        return tf.zeros_like(self.flatparam()[..., 0])


def standard_normal_kl(gaussian: DiagGaussianPd) -> Tensor:
    """KL(gaussian ‖ N(0, I))."""
    return gaussian.kl(DiagGaussianPd(0.0, tf.zeros(())))


@dataclasses.dataclass
class BernoulliPd(Pd):
    """Independent bits, each 1 with probability sigmoid(logit)."""

    logits: Tensor

    def flatparam(self) -> Tensor:
        return self.logits

    def _draw_noise(self) -> Tensor:
        return super()._draw_noise() - super()._draw_noise()  # logistic

    def _sample(self, noise: Tensor) -> Tensor:
        return tf.cast(self.logits + noise > 0, tf.float32)

    def neglogp(self, x: Tensor) -> Tensor:
        # TensorFlow's cross-entropy has a wrong second derivative at logit 0, where policies start.
        return tf.reduce_sum(tf.nn.softplus(self.logits) - tf.cast(x, tf.float32) * self.logits, axis=-1)

    def kl(self, other: Self) -> Tensor:
        return other.neglogp(tf.sigmoid(self.logits)) - self.entropy()

    def entropy(self) -> Tensor:
        return self.neglogp(tf.sigmoid(self.logits))


@dataclasses.dataclass
class UniformPd(Pd):
    """Uniform between two bounds, half-normal from a single one, and normal without any."""

    zeros: Tensor  # [rows, size]
    space: Box
    is_whole: np.ndarray  # which entries are rounded afterwards

    def __post_init__(self) -> None:
        slack = 0.5 * self.is_whole
        self._below, self._above = self.space.bounded_below.ravel(), self.space.bounded_above.ravel()
        self._both = self._below & self._above
        low = np.where(self._below, self.space.low.ravel().astype(np.float64) - slack, 0.0)
        high = np.where(self._above, self.space.high.ravel().astype(np.float64) + slack, 0.0)
        self._origin = np.float32(np.where(self._both, low / 2 + high / 2, low + high))
        self._radius = np.float32(np.where(self._both, high / 2 - low / 2, 1.0))

    def flatparam(self) -> Tensor:
        return self.zeros

    def _draw_noise(self) -> Tensor:
        return tf.random.normal(tf.shape(self.zeros))

    def _sample(self, noise: Tensor) -> Tensor:
        direction = np.float32(self._below) - np.float32(self._above)
        unbounded = tf.where(direction == 0, noise, direction * tf.abs(noise))
        return self._origin + tf.where(self._both, self._radius * tf.math.erf(noise / math.sqrt(2)), unbounded)

    def neglogp(self, x: Tensor) -> Tensor:
        return self._sum_over_axes(0.5 * tf.square(x - self._origin))

    def entropy(self) -> Tensor:
        return self._sum_over_axes(self.zeros + 0.5)

    def kl(self, other: Self) -> Tensor:
        return tf.reduce_sum(self.zeros, axis=1)

    def _sum_over_axes(self, half_square: Tensor) -> Tensor:
        normal = half_square + np.float32(0.5 * math.log(2 * math.pi) - math.log(2) * (self._below | self._above))
        return tf.reduce_sum(tf.where(self._both, tf.math.log(2 * self._radius), normal), axis=1)


@dataclasses.dataclass
class JointPd(Pd):
    """Independent distributions of different kinds, whose noise and actions lie side by side."""

    parts: list[Pd]
    kinds: tuple["PdType", ...]

    def flatparam(self) -> Tensor:
        return tf.concat([part.flatparam() for part in self.parts], axis=-1)

    def _draw_noise(self) -> Tensor:
        return tf.concat([part._draw_noise() for part in self.parts], axis=-1)

    def _sample(self, noise: Tensor) -> Tensor:
        pairs = zip(self.parts, tf.split(noise, [kind.size for kind in self.kinds], -1), strict=True)
        return tf.concat([tf.cast(part.sample(own), tf.float32) for part, own in pairs], axis=-1)

    def with_actions(self, x: Tensor) -> list[tuple[Pd, Tensor]]:
        """Each part, and its columns of these actions."""
        columns = tf.split(x, [kind.sample_shape()[0] for kind in self.kinds], -1)
        return list(zip(self.parts, map(tf.cast, columns, (kind.sample_dtype() for kind in self.kinds)), strict=True))

    def neglogp(self, x: Tensor) -> Tensor:
        return tf.add_n([part.neglogp(own) for part, own in self.with_actions(x)])

    def kl(self, other: Self) -> Tensor:
        return tf.add_n([part.kl(others) for part, others in zip(self.parts, other.parts, strict=True)])

    def entropy(self) -> Tensor:
        return tf.add_n([part.entropy() for part in self.parts])


@dataclasses.dataclass(frozen=True)
class PdType:
    """The family of distributions that suits an action space."""

    size: int  # of the network's output, of a row of noise, and of an action mask
    pdfromflat: Callable[[Tensor], Pd]
    noise_name: str  # the method of a NumPy Generator that draws the noise of `Pd.sample`
    choice_starts: tuple[int, ...] = (0,)  # where each of several categorical choices begins
    gaussian: Callable[[Tensor, Tensor], Pd] = DiagGaussianPd  # from a mean and log σ
    initial_deviation: float = 1.0
    kinds: tuple["PdType", ...] = ()  # those of a `JointPd`, which has no `noise_name` of its own

    @property
    def is_gaussian(self) -> bool:
        """Whether the actions are continuous."""
        return self.noise_name == "normal"

    @property
    def takes_masks(self) -> bool:
        """Whether the actions are choices, which a mask can restrict."""
        return self.noise_name == "gumbel"

    def noise(self, random: np.random.Generator | None, *leading: int) -> np.ndarray:
        """Noise for `Pd.sample`. Without a generator it is zero, which gives the mode."""
        if random is None:
            return np.zeros((*leading, self.size), np.float32)
        if self.kinds:
            return np.concatenate([kind.noise(random, *leading) for kind in self.kinds], axis=-1)
        return getattr(random, self.noise_name)(size=(*leading, self.size)).astype(np.float32)

    def from_outputs(self, outputs: Tensor, masks: Tensor | None = None) -> Pd:
        """The distribution with these logits or means. A Gaussian makes `pi/logstd` here."""
        if self.kinds:
            pairs = zip(self.kinds, tf.split(outputs, [kind.size for kind in self.kinds], -1), strict=True)
            parts = [kind.from_outputs(own, masks if kind.takes_masks else None) for kind, own in pairs]
            return JointPd(parts, self.kinds)
        if self.is_gaussian:
            return self.gaussian(outputs, variable(LOGSTD, (1, self.size), constant(math.log(self.initial_deviation))))
        return self.pdfromflat(outputs if masks is None else tf.where(masks, outputs, MASKED_LOGIT))

    def uniform_choices(self, draws: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """Uniformly random allowed actions, from independent draws shaped [rows, size]."""
        draws = draws if masks is None else np.where(masks, draws, -np.inf)
        if self.pdfromflat is CategoricalPd:
            return draws.argmax(axis=1)
        return np.stack([part.argmax(axis=1) for part in np.split(draws, self.choice_starts[1:], axis=1)], axis=1)

    # The original's, for graphs that users build themselves.

    def pdfromlatent(self, latent_vector: Tensor, init_scale: float = 1.0, init_bias: float = 0.0) -> tuple[Pd, Tensor]:
        """Add the output layer `pi`. Return the distribution, and its logits or means."""
        outputs = fc(latent_vector, "pi", self.size, init_scale=init_scale, init_bias=init_bias)
        return self.from_outputs(outputs), outputs

    def param_shape(self) -> list[int]:
        """The shape of one row of `Pd.flatparam`."""
        return [sum(2 * kind.size if kind.is_gaussian else kind.size for kind in self.kinds or [self])]

    def sample_shape(self) -> list[int]:
        """The shape of one action."""
        if self.pdfromflat is CategoricalPd:
            return []
        return [sum(len(kind.choice_starts) if kind.takes_masks else kind.size for kind in self.kinds or [self])]

    def sample_dtype(self) -> object:
        return tf.float32 if self.is_gaussian or self.kinds else tf.int32

    def param_placeholder(self, prepend_shape: list[int | None], name: str | None = None) -> Tensor:
        """A placeholder for `pdfromflat`, with these leading axes."""
        return tf.compat.v1.placeholder(tf.float32, [*prepend_shape, *self.param_shape()], name)

    def sample_placeholder(self, prepend_shape: list[int | None], name: str | None = None) -> Tensor:
        """A placeholder for actions, with these leading axes."""
        return tf.compat.v1.placeholder(self.sample_dtype(), [*prepend_shape, *self.sample_shape()], name)


def _joint_from_flat(kinds: tuple[PdType, ...], flat: Tensor) -> Pd:
    pairs = zip(kinds, tf.split(flat, [kind.param_shape()[0] for kind in kinds], -1), strict=True)
    return JointPd([kind.pdfromflat(own) for kind, own in pairs], kinds)


def make_pdtype(ac_space: Space, *, rescale: bool = False, initial_deviation: float = 1.0) -> PdType:
    """The family of distributions for Discrete, MultiDiscrete, MultiBinary or Box actions, or a Dict or Tuple of them.

    With `rescale`, a Gaussian's −1 and 1 are the bounds of a Box.
    """
    ac_space, *others = joined_by_kind(as_gymnasium_space(ac_space))
    if others:
        make = functools.partial(make_pdtype, rescale=rescale, initial_deviation=initial_deviation)
        kinds = tuple(map(make, (ac_space, *others)))
        return PdType(sum(kind.size for kind in kinds), functools.partial(_joint_from_flat, kinds), "", kinds=kinds)
    if isinstance(ac_space, Discrete):
        return PdType(int(ac_space.n), CategoricalPd, "gumbel")
    if isinstance(ac_space, MultiDiscrete):
        sizes = ac_space.nvec.ravel().tolist()
        starts = (0, *itertools.accumulate(sizes[:-1]))
        return PdType(sum(sizes), functools.partial(MultiCategoricalPd, sizes), "gumbel", starts)
    if isinstance(ac_space, MultiBinary):
        return PdType(math.prod(ac_space.shape), BernoulliPd, "logistic")
    if isinstance(ac_space, Box):
        center, radius = map(np.ravel, center_and_radius(ac_space))
        rescaled = functools.partial(RescaledGaussianPd, center=center, radius=radius)
        gaussian: Callable[..., Pd] = rescaled if rescale else DiagGaussianPd
        return PdType(
            len(center), lambda flat: gaussian(*tf.split(flat, 2, -1)), "normal", (0,), gaussian, initial_deviation
        )
    raise UsageError(f"There is no action distribution for {ac_space}.")
