"""Trust region policy optimisation (Schulman et al. 2015)."""

from baselines.trpo_mpi.defaults import Config
from baselines.trpo_mpi.model import Model
from baselines.trpo_mpi.runner import Batch, Runner
from baselines.trpo_mpi.trpo_mpi import fit, learn

__all__ = ["Batch", "Config", "Model", "Runner", "fit", "learn"]
