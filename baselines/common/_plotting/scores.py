"""A run's final score, as its closing line, `sweep`, `tune` and `compare` all report it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from baselines.common._plotting.curves import progress_axis, progress_column
from baselines.common._plotting.runs import Run
from baselines.common.errors import suggestion

EVALUATION, TRAINING = "eval_eprewmean", "eprewmean"
MEANINGS = {EVALUATION: "last evaluation", TRAINING: "last mean of training episodes"}
_SUCCESS_RATES = {"is_success": TRAINING, "eval_is_success": EVALUATION}  # each with a column of the same episodes


class Score(NamedTuple):
    """A value, or the reason why there is none. A run that diverged ranks below all that have a value."""

    value: float = math.nan
    steps: float = math.nan
    reason: str = ""  # completes "the run ..."


DIVERGED, NO_COLUMN = Score(reason="diverged"), "has no column"


def default_column(runs: Iterable[Run]) -> str:
    """Evaluations, if every finished run ends with one, and otherwise training episodes."""
    columns = [progress_column(run, EVALUATION) for run in runs if run.finished is not False]
    return EVALUATION if columns and all(each is not None and not np.isnan(each[-1]) for each in columns) else TRAINING


def final_score(run: Run, column: str) -> Score:
    """The column's value in the last row of a finished run. An earlier value never stands in for it."""
    if run.finished is False:
        return DIVERGED if (run.record or {}).get("diverged") else Score(reason="is unfinished")
    if run.saved["gradient_steps"] == 0:
        return Score(reason="took no gradient step")
    values = progress_column(run, column)
    if run.record and column in _SUCCESS_RATES and (scores := progress_column(run, _SUCCESS_RATES[column])) is not None:
        # An environment that speaks only of wins has said nothing to a run that never won.
        values = 0 * scores if values is None else np.where(np.isnan(values), 0 * scores, values)
    if values is None:
        hint = suggestion(column, [] if run.progress is None else list(run.progress))
        return Score(reason=f"{NO_COLUMN} {column}" + (hint and f" ({hint.strip()})"))
    logged = np.flatnonzero(~np.isnan(values))
    last = logged[-1] if run.record is None and len(logged) else -1  # other libraries end with rows of other kinds
    if (steps := float(progress_axis(run, "timesteps")[last])) < run.saved["env_steps"]:
        return Score(reason="has lost the last row of its log")
    if math.isfinite(values[last]):
        return Score(float(values[last]), steps)
    had_no_gaps = len(logged) and logged[-1] == len(logged) - 1
    return DIVERGED if had_no_gaps or math.isinf(values[last]) else Score(reason=f"has no {column} in its last row")
