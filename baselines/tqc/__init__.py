"""Truncated quantile critics (Kuznetsov et al. 2020)."""

from baselines.common.off_policy import Batch
from baselines.tqc.defaults import Config
from baselines.tqc.model import Model
from baselines.tqc.runner import Runner
from baselines.tqc.tqc import fit

__all__ = ["Batch", "Config", "Model", "Runner", "fit"]
