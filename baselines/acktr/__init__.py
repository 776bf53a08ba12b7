"""Actor-critic with a Kronecker-factored trust region (Wu et al. 2017), on n-step returns."""

from baselines.a2c.runner import Batch, Runner
from baselines.acktr.acktr import fit, learn
from baselines.acktr.defaults import Config
from baselines.acktr.model import Model

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "learn"]
