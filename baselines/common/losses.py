"""Per-sample losses that more than one algorithm uses."""

from typing import Any

from baselines.common.graph.tensorflow import Tensor, tf

__all__ = ["clipped_surrogate_loss", "soft_value"]


def clipped_surrogate_loss(ratio: Tensor, advantages: Tensor, cliprange: Tensor) -> Tensor:
    """−min(r·Â, clip(r, 1 ± ε)·Â), where r = π/π_old (Schulman et al. 2017, equation 7)."""
    return -tf.minimum(ratio * advantages, tf.clip_by_value(ratio, 1 - cliprange, 1 + cliprange) * advantages)


def soft_value(distribution: Any, q: Tensor, temperature: Tensor) -> Tensor:
    """V = Σ π·(Q − temperature·log π), for a categorical π."""
    return distribution.expectation(q) + temperature * distribution.entropy()
