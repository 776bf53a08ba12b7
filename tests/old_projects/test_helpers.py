"""The original's small helpers that need no graph, and the errors for what is left out."""

import importlib
import math
import operator
import re
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from baselines.common.dataset import iterbatches
from baselines.common.segment_tree import MinSegmentTree, SegmentTree, SumSegmentTree
from hypothesis import given, settings, strategies

from baselines import deepq
from baselines.a2c import utils
from baselines.common import Dataset, colorize, fmt_row, timed
from baselines.common._old_names import LEFT_OUT_NAMES
from baselines.common.errors import UsageError
from baselines.common.runners import AbstractEnvRunner
from baselines.common.vec_env import DummyVecEnv
from baselines.common.vec_env.subproc_vec_env import CloudpickleWrapper
from baselines.ppo2.ppo2 import constfn, safemean
from baselines.ppo2.runner import sf01
from tests.support.mpi import launch

bounds = strategies.integers(-8, 8)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(strategies.lists(strategies.integers(0, 5), min_size=8, max_size=8), bounds, bounds)
def test_segment_trees_agree_with_slices(values, start, end):
    sums, minima, texts = SumSegmentTree(8), MinSegmentTree(8), SegmentTree(8, operator.add, "")
    for index, value in [(3, 99), *enumerate(values)]:
        sums[index], minima[index], texts[index] = value, value, str(value)
    part = values[start:end]
    assert (sums.sum(start, end), minima.min(start, end)) == (sum(part), min(part, default=math.inf))
    assert texts.reduce(start, end) == "".join(map(str, part)) and sums[5] == values[5]
    drawn = np.repeat(range(8), values).tolist()
    assert [sums.find_prefixsum_idx(mass) for mass in range(sum(values) + 1)] == drawn + (drawn[-1:] or [0])


def test_a_pass_over_a_dataset_keeps_rows_together_and_takes_each_once():
    np.random.seed(0)
    data = Dataset({"x": np.arange(10), "y": -np.arange(10)})
    first, second = ([batch["x"] - batch["y"] for batch in data.iterate_once(3)] for _ in range(2))
    assert np.shape(first) == (3, 3) and len(np.unique(first)) == 9 and not np.any(np.array(first) % 2)
    assert not np.array_equal(first, second)
    ordered = Dataset({"x": np.arange(5)}, deterministic=True)
    assert [ordered.next_batch(3)["x"].tolist() for _ in range(3)] == [[0, 1, 2], [3, 4], [0, 1, 2]]
    assert ordered.subset(2).n == 2
    with pytest.raises(UsageError, match="same number of rows"):
        Dataset({"x": np.arange(5), "y": np.arange(4)})


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"batch_size": 4}, [4, 4, 2]),
        ({"batch_size": 4, "include_final_partial_batch": False}, [4, 4]),
        ({"num_batches": 3}, [4, 3, 3]),
    ],
)
def test_iterbatches(options, sizes):
    batches = list(iterbatches((range(10), range(0, 20, 2)), **options))
    assert [len(x) for x, _ in batches] == sizes and all(np.array_equal(2 * x, y) for x, y in batches)
    assert len({row for x, _ in batches for row in x}) == sum(sizes)


def test_console(capsys):
    assert fmt_row(9, [np.float32(0.5), 2e6, 3, np.array(0.0)]) == "  0.50000 |  2.00e+06 |         3 |   0.00000"
    assert fmt_row(2, "ab", header=True) == " a |  b\n-------"
    assert (colorize("x", "red"), colorize("x", bold=True, highlight=True)) == (
        "\x1b[31mx\x1b[0m",
        "\x1b[42;1mx\x1b[0m",
    )
    with timed("outer"), timed("inner"):
        pass
    assert re.search(r"(?s)outer.*\tinner.*\ttook 0\.\d+ seconds.*mtook", capsys.readouterr().out)


def test_pieces_of_a_loop(tmp_path):
    assert utils.discount_with_dones([1, 2, 4, 8], [0, 1, 0, 0], 0.5) == [2, 2, 8, 8]
    falling = utils.Scheduler(v=8, nvalues=4, schedule="linear")
    assert [falling.value(), falling.value(), falling.value_steps(3), falling.value()] == [8, 6, 2, 4]
    assert utils.Scheduler(8, 4, "constant").value_steps(3) == 8
    assert sf01(np.arange(6).reshape(3, 2)).tolist() == [0, 2, 4, 1, 3, 5]
    assert (constfn(3)(0.5), safemean([1, 2])) == (3, 1.5) and math.isnan(safemean([]))
    utils.make_path(tmp_path / "a" / "b")
    assert (tmp_path / "a" / "b").is_dir() and CloudpickleWrapper(3).x == 3


def test_a_runner_starts_from_a_reset():
    class Runner(AbstractEnvRunner):
        def run(self):
            return self.obs, self.batch_ob_shape, self.nenv, self.states, self.dones

    with DummyVecEnv([lambda: gymnasium.make("CartPole-v1")] * 2) as venv:
        venv.seed(1)
        observations, *rest = Runner(env=venv, model=SimpleNamespace(initial_state="blank"), nsteps=5).run()
        venv.seed(1)
        assert np.array_equal(observations, venv.reset()) and rest == [(10, 4), 2, "blank", [False, False]]


def test_what_is_left_out_names_todays_way():
    for path, advice in LEFT_OUT_NAMES.items():
        module, _, name = path.rpartition(".")
        imported = getattr(importlib.import_module(module), name)
        with pytest.raises(UsageError, match=re.escape(advice)):
            imported("env", network="mlp")
    with pytest.raises(UsageError, match="total_timesteps=0"):
        importlib.import_module("baselines.ppo2.policies").CnnPolicy(None, None, None, 1, 1)
    assert not hasattr(deepq, "build_nothing")


def test_no_algorithm_loads_the_old_helpers_and_those_load_no_tensorflow():
    script = """
import sys
from baselines.common._resolution import BUILT_IN, find_algorithm

for name in BUILT_IN:
    find_algorithm(name)
print(any(f"baselines.common._old_{name}" in sys.modules for name in ("calls", "graphs", "helpers")))
from baselines.common import console_util, dataset, retro_wrappers, segment_tree, tf_util
print(*(name in sys.modules for name in ("tensorflow", "stable_retro")))
"""
    finished = launch(0, "-c", script)
    assert finished.stdout.split() == ["False"] * 3, finished.stderr
