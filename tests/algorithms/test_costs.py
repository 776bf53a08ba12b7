"""Statistics of info["cost"]."""

import pytest

from baselines import logger
from baselines.common.settings.config import RunConfig
from baselines.common.training._run import CostStatistics
from baselines.common.wrappers._episodes import Episode, StepTotals
from tests.support.algorithms import ALGORITHMS, UNCOMPILED, each_algorithm, some
from tests.support.probes import Constant


class Costly(Constant):
    """From the third episode on, its second step costs 3."""

    episodes = 0

    def step(self, action):
        *outcome, _ = super().step(action)
        self.episodes += self.time == 1
        return *outcome, {"cost": 3} if self.time == 2 and self.episodes > 2 else {}


@each_algorithm(among=some("random", "deepq", among=UNCOMPILED))
def test_a_late_cost_is_counted_from_the_start_raw_scaled_and_discounted(algorithm, tmp_path):
    scales = {"reward_scale": 0.1, "cost_scale": 10, "gamma": 0.5, "cost_gamma": 0.9}
    algorithm.briefly(algorithm.factory(Costly, length=7), log_path=tmp_path, **scales)
    progress = logger.read_csv(tmp_path / "progress.csv")
    assert list(progress["epcostmean"].isna()) == [True, False, False]
    expected = {"RPE": 7, "CPE": 2, "RPS": 1, "CPS": 2 / 7, "epcostmean": 2, "CPS_window": 2 / 7}
    expected |= {"scaled/RPE": 0.7, "scaled/CPS": 20 / 7, "discounted/RPE": 2 - 0.5**6, "discounted/CPE": 1.8}
    assert progress.iloc[-1][list(expected)].to_dict() == pytest.approx(expected)


def test_without_costs_there_are_no_such_columns(tmp_path):
    ALGORITHMS["random"].briefly(Constant, log_path=tmp_path)
    assert not {"RPE", "epcostmean"} & set(logger.read_csv(tmp_path / "progress.csv"))


def test_windows_hold_the_last_100_episodes_and_100000_steps():
    statistics = CostStatistics()
    for update in range(1000):
        cost = float(update >= 950)
        statistics.add([Episode(5, 250, 0, 0, 0, {}, cost)], [StepTotals(250, 5, cost, True)])
        statistics = CostStatistics(**vars(statistics))
    columns = statistics.columns(RunConfig())
    assert (columns["CPE"], columns["epcostmean"]) == (0.05, 0.5)
    assert (columns["CPS"], columns["CPS_window"], columns["RPS_window"]) == (50 / 250_000, 50 / 100_000, 0.02)
