"""What every run needs around its algorithm: settings, seeds, ranks, environments, budget, logs and checkpoints."""

from baselines.common.training.budget import Progress
from baselines.common.training.tally import Tally
from baselines.common.training.training import Training

__all__ = ["Progress", "Tally", "Training"]
