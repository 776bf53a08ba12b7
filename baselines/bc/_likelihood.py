"""The likelihood of an action as the environment received it."""

import math

import numpy as np
from gymnasium.spaces import Box, Space

from baselines.common.distributions import DiagGaussianPd, Pd, RescaledGaussianPd
from baselines.common.graph.tensorflow import Tensor, tf

_FAR = -8.0  # deviations, a few short of where erfc underflows in float32


def clipped_neglogp(distribution: Pd, actions: Tensor, space: Space) -> Tensor:
    """−log π, where an entry on a bound has the chance of the whole tail that is clipped to it.

    The density alone would pull the mean inwards, and the clone would push more weakly than its demonstrator.
    """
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
