import numpy as np
import pytest

from baselines.trpo_mpi import Config
from baselines.trpo_mpi.model import NoStepError, line_search

LOSSES = {1: (np.nan, 0.001), 0.5: (2, 0.0151), 0.25: (0.9, 0.001), 0.125: (1.1, 0.0149), 0.0625: (3, 0.001)}


def search(losses=LOSSES, **settings):
    """The fraction taken, and the fractions of each call."""
    calls = []

    def losses_at(fractions):
        calls.append(list(fractions))
        return [dict(zip(["optimgain", "meankl"], losses.get(each, (0, 0)), strict=True)) for each in fractions]

    return line_search(losses_at, {"optimgain": 1}, Config(max_kl=0.01, **settings))[0], calls


def test_backtracking_passes_each_kind_of_failure_and_stops_at_the_first_success():
    assert search() == (0.125, [[1], [0.5], [0.25], [0.125]])
    assert search(backtrack_ratio=0.25) == (0.0625, [[1], [0.25], [0.0625]])
    with pytest.raises(NoStepError, match="no improvement"):
        search(max_backtracks=3)


def test_the_parallel_search_finds_the_same_in_one_call():
    assert search(line_search="parallel", max_backtracks=5) == (0.125, [list(LOSSES)])


def test_no_search_takes_any_finite_step():
    assert search({1: (-5, 9)}, line_search="none") == (1, [[1]])
    with pytest.raises(NoStepError, match="not finite"):
        search(line_search="none")
