"""Behaviour cloning by maximum likelihood (Pomerleau 1991)."""

from baselines.bc.bc import fit
from baselines.bc.defaults import Config
from baselines.bc.model import Model
from baselines.bc.runner import Runner

__all__ = ["Config", "Model", "Runner", "fit"]
