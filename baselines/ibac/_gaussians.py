"""Gaussians fitted to latents."""

from baselines.common.distributions import DiagGaussianPd
from baselines.common.graph.tensorflow import Tensor, tf


def fitted_gaussians(latents: Tensor, members: Tensor) -> DiagGaussianPd:
    """A diagonal Gaussian for each group. `members` is [rows, groups], with 1 where a row of `latents` belongs."""
    counts = tf.reduce_sum(members, axis=0)[:, None]
    means = tf.matmul(members, latents, transpose_a=True) / tf.maximum(counts, 1)
    squares = tf.reduce_sum(members[:, :, None] * tf.square(latents[:, None] - means), axis=0)
    deviations = tf.sqrt(squares / tf.maximum(counts - 1, 1) + 1e-12)  # the root has no gradient at 0
    return DiagGaussianPd(means, tf.math.log(deviations + 1e-3))
