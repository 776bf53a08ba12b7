"""The equations that losses are built from. Each gives one value for each sample."""

import math

import numpy as np
from gymnasium.spaces import Box, Space

from baselines.common.distributions import DiagGaussianPd, JointPd, Pd, RescaledGaussianPd
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree

__all__ = ["clipped_squared_error", "clipped_surrogate_loss", "huber_loss", "soft_value"]

_FAR = -8.0  # deviations, a few short of where erfc underflows in float32


def clipped_surrogate_loss(ratio: Tensor, advantages: Tensor, cliprange: Tensor) -> Tensor:
    """−min(r·Â, clip(r, 1 ± ε)·Â), where r = π/π_old (Schulman et al. 2017, equation 7)."""
    return -tf.minimum(ratio * advantages, tf.clip_by_value(ratio, 1 - cliprange, 1 + cliprange) * advantages)


def clipped_squared_error(values: Tensor, old_values: Tensor, returns: Tensor, cliprange: Tensor) -> Tensor:
    """max((V − R)², (clip(V, V_old ± ε) − R)²), as in the original's PPO2."""
    clipped = old_values + tf.clip_by_value(values - old_values, -cliprange, cliprange)
    return tf.maximum(tf.square(values - returns), tf.square(clipped - returns))


def huber_loss(error: Tensor) -> Tensor:
    """½δ² within ±1, and |δ| − ½ beyond (Huber 1964)."""
    slope = tf.stop_gradient(tf.clip_by_value(error, -1, 1))  # the gradient, at a third of the cost of two branches
    return slope * (error - 0.5 * slope)


def quantile_huber_loss(quantiles: Tensor, targets: Tensor, count: int) -> Tensor:
    """|τ − 1[y < z]|·Huber(y − z), as [rows, targets y, quantiles z]. The z come in sets, at τ = (i + ½)/count."""
    levels = np.resize(np.float32((np.arange(count) + 0.5) / count), quantiles.shape[1])
    errors = targets[:, :, None] - quantiles[:, None, :]
    return tf.where(errors < 0, 1 - levels, levels) * huber_loss(errors)


def soft_value(distribution: Tree, q: Tensor, temperature: Tensor) -> Tensor:
    """V = Σ π·(Q − temperature·log π) (Christodoulou 2019)."""
    return distribution.expectation(q) + temperature * distribution.entropy()


def alpha_tuning(log_alpha: Tensor, entropy: Tensor, target: Tensor) -> Tensor:
    """Zero, with the gradient that lowers log α while the entropy is above its target."""
    return (log_alpha - tf.stop_gradient(log_alpha)) * tf.stop_gradient(entropy - target)


def clipped_neglogp(distribution: Pd, actions: Tensor, space: Space) -> Tensor:
    """−log π, where an entry on a bound has the probability of the whole tail clipped to it.

    The density alone would pull the mean inwards, so the clone would act more weakly.
    """
    if isinstance(distribution, JointPd):
        return tf.add_n([clipped_neglogp(*each, space) for each in distribution.with_actions(actions)])
    if not (isinstance(distribution, DiagGaussianPd) and isinstance(space, Box)):
        return distribution.neglogp(actions)
    low, high = np.array([space.low.ravel(), space.high.ravel()], np.float32)
    side = tf.cast(actions >= high, tf.float32) - tf.cast(actions <= low, tf.float32)
    if isinstance(distribution, RescaledGaussianPd):
        actions = (actions - distribution.center) / distribution.radius
    entries = DiagGaussianPd(distribution.mean[..., None], distribution.logstd[..., None])
    on_bound = -_log_normal_cdf(side * (distribution.mean - actions) / distribution.std)
    return tf.reduce_sum(tf.where(tf.equal(side, 0), entries.neglogp(actions[..., None]), on_bound), axis=-1)


def _log_normal_cdf(z: Tensor) -> Tensor:
    """Past `_FAR` it goes on as the density over |z|, which it approaches."""
    near, far = tf.maximum(z, _FAR), tf.minimum(z, _FAR)
    return tf.math.log(tf.math.erfc(-near / math.sqrt(2)) / 2) - (far**2 - _FAR**2) / 2 - tf.math.log(far / _FAR)
