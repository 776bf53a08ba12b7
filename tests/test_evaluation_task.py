"""Evaluation and a resumed run meet the task that training had, or say how it differs."""

import numpy as np
import pytest

import baselines
from baselines import bench
from baselines.common.evaluation import evaluate
from tests.support.algorithms import UNCOMPILED
from tests.support.probes import Constant

RANDOM = UNCOMPILED["random"]


class Priced(Constant):
    def __init__(self, price=None, data=None, terminated=False):
        super().__init__(length=1, terminated=terminated)
        self.price = np.random.random() if price is None else price

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.price, *rest


def test_a_constructor_that_draws_its_task_draws_the_same_one_again(tmp_path):
    for updates in (1, 2):
        model = RANDOM.briefly(Priced, seed=5, log_path=tmp_path, resume=True, max_iters=updates)
    (score,) = set(bench.load_results(tmp_path)["r"])
    assert evaluate(model, Priced, episodes=1, seed=99) == pytest.approx([score], abs=1e-6)
    assert "Its constructor draws" in (tmp_path / "log.txt").read_text()


def test_large_data_takes_no_other_keyword_with_it(tmp_path, capsys):
    data = np.zeros(200_000)
    RANDOM.briefly(Priced, env_kwargs={"data": data, "price": 9}, total_timesteps=0, save_path=tmp_path / "model")
    model = baselines.load(tmp_path / "model")
    assert evaluate(model, Priced, episodes=1) == [9] and "env_kwargs data, which the" in capsys.readouterr().err
    evaluate(model, Priced, episodes=1, env_kwargs={"data": data})
    assert "env_kwargs price, which are left out" in capsys.readouterr().err


def test_a_wrapper_that_works_in_place_is_noted_on_a_ready_made_environment(capsys):
    def dearer(env):
        env.unwrapped.price += 1
        return env

    model = RANDOM.briefly(lambda: Priced(1), wrappers=[dearer], total_timesteps=0)
    assert evaluate(model, dearer(Priced(1)), episodes=1, wrappers=[]) == [2]
    assert "in place" not in capsys.readouterr().err
    evaluate(model, dearer(Priced(1)), episodes=1)
    assert "in place. If it had already, pass wrappers=[]" in capsys.readouterr().err


@pytest.mark.parametrize("flag", [np.nan, 0.25, -1])
def test_a_number_that_is_no_flag_is_refused(flag):
    with pytest.raises(ValueError, match="The flag terminated from environment 0"):
        RANDOM.briefly(lambda: Priced(terminated=flag))
