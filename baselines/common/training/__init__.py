"""What every run needs around its algorithm: settings, seeds, ranks, environments, budget, logs and checkpoints."""

from baselines.common.protocols import Progress
from baselines.common.training._checkpointer import Best
from baselines.common.training._directory import default_directory
from baselines.common.training._fitting import fit_variant, loop_for
from baselines.common.training._original_calls import (
    EachIteration,
    LocalsCallback,
    episode_columns,
    fit_settings,
    require_one_limit,
)
from baselines.common.training._reporting import Columns
from baselines.common.training._run import RunState
from baselines.common.training._tally import Tally
from baselines.common.training._training import Training

__all__ = ["Progress", "Tally", "Training", "fit_variant", "loop_for"]
