"""What the algorithms share."""

from baselines.common.math_util import discount, explained_variance

__all__ = ["discount", "explained_variance"]
