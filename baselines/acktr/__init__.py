"""Actor-critic with a Kronecker-factored trust region (Wu et al. 2017), on n-step returns."""

from baselines.acktr.acktr import fit, learn
from baselines.acktr.defaults import Config
from baselines.acktr.model import Model
from baselines.acktr.runner import Batch, Runner

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "learn"]
