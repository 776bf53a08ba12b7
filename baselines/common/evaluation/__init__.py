"""Scoring a model on whole episodes, apart from its training."""

from baselines.common.evaluation._evaluator import Evaluator, Outcome, evaluate, global_streams_kept, measures
from baselines.common.evaluation._levels import (
    describe,
    level_evaluator,
    play_levels,
    require_levels,
    require_unseen,
    summarize,
    write_results,
)

__all__ = ["evaluate"]
