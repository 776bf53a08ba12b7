"""What the algorithms share."""

from baselines.common.math_util import discount, explained_variance
from baselines.common.misc_util import boolean_flag, set_global_seeds, zipsame

__all__ = ["boolean_flag", "discount", "explained_variance", "set_global_seeds", "zipsame"]
