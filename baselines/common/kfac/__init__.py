"""Kronecker-factored approximate curvature (Martens and Grosse 2015), for networks of `fc` and `conv` layers."""

from baselines.common.kfac._curvature import KFAC_COLUMNS
from baselines.common.kfac._fisher import Fisher, policy_blocks, policy_fisher, value_fisher_loss
from baselines.common.kfac._optimizer import KfacOptimizer, KfacSettings

__all__ = [
    "Fisher",
    "KfacOptimizer",
    "KfacSettings",
    "policy_blocks",
    "policy_fisher",
    "value_fisher_loss",
]
