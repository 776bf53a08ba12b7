"""Evaluation and a resumed run meet the task that training had, or say how it differs."""

import functools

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


def test_large_data_takes_no_other_keyword_with_it(tmp_path):
    data = np.zeros(200_000)
    RANDOM.briefly(Priced, env_kwargs={"data": data, "price": 9}, total_timesteps=0, save_path=tmp_path / "model")
    model = baselines.load(tmp_path / "model")
    assert model.config.env_kwargs == {"price": 9}
    with pytest.raises(ValueError, match="env_kwargs data, which a checkpoint does not hold"):
        evaluate(model, Priced, episodes=1)
    assert evaluate(model, Priced, episodes=1, env_kwargs={"data": data, "price": 4}) == [4]


def test_a_wrapper_that_works_in_place_is_refused_on_a_ready_made_environment():
    def dearer(env):
        env.unwrapped.price += 1
        return env

    model = RANDOM.briefly(lambda: Priced(1), wrappers=[dearer], total_timesteps=0)
    assert evaluate(model, dearer(Priced(1)), episodes=1, wrappers=[]) == [2]
    with pytest.raises(ValueError, match="in place, perhaps for the second time"):
        evaluate(model, dearer(Priced(1)), episodes=1)


@pytest.mark.parametrize("flag", [np.nan, 0.25, -1])
def test_a_number_that_is_no_flag_is_refused(flag):
    with pytest.raises(ValueError, match="The flag terminated from environment 0"):
        RANDOM.briefly(lambda: Priced(terminated=flag))


def test_an_evaluations_partial_keeps_its_arguments_and_trainings_does_not():
    dear, settings = functools.partial(Priced, price=20), {"env_kwargs": {"price": 9}, "eval_interval": 1}
    model = RANDOM.briefly(Priced, eval_env=dear, **settings)
    assert set(model.history["eval_eprewmean"]) == {20} and evaluate(model, dear, episodes=1) == [20]
    history = RANDOM.briefly(dear, **settings).history
    assert set(history["eval_eprewmean"]) == set(history["eprewmean"]) == {9}


class SucceedsOrRunsOn(Constant):
    """Every fourth seed reaches the goal at once."""

    def __init__(self, says_so_far):
        super().__init__(length=None)
        self.meanwhile = {"is_success": False} if says_so_far else {}

    def reset(self, *, seed=None, options=None):
        self.arrives = seed is not None and seed % 4 == 0
        return super().reset(seed=seed)

    def step(self, action):
        return self.observe(), 0.0, self.arrives, False, {"is_success": True} if self.arrives else self.meanwhile


@pytest.mark.parametrize("says_so_far", [False, True])
def test_an_episode_that_evaluation_cuts_is_no_success(says_so_far):
    model = RANDOM.briefly(lambda: SucceedsOrRunsOn(says_so_far), eval_interval=1, eval_episodes=8, eval_max_steps=3)
    assert set(model.history["eval_is_success"]) == {0.25}


class SpeaksOfWins(Constant):
    """It wins one episode in four, up to the 200th, and pays each episode its seed."""

    def __init__(self):
        super().__init__(length=1)
        self.played = 0

    def reset(self, *, seed=None, options=None):
        self.pay = seed or 0
        return super().reset(seed=seed)

    def step(self, action):
        self.played += 1
        return self.observe(), self.pay, True, False, {"is_success": True} if self.played in range(4, 201, 4) else {}


def test_success_that_is_given_only_on_wins(tmp_path):
    settings = {"num_env": 1, "block_steps": 200, "log_interval": 1, "eval_interval": 1, "eval_episodes": 200}
    history = RANDOM.briefly(SpeaksOfWins, max_iters=2, log_path=tmp_path, **settings).history
    assert list(history["is_success"]) == list(history["eval_is_success"]) == [0.25, 0]
    assert bench.load_results(tmp_path)["is_success"].mean() == 0.125


def test_every_run_is_evaluated_on_the_same_starts_even_if_a_callback_stops_it():
    settings = {"eval_interval": 10**9, "callbacks": [lambda run: True]}
    first, second = (RANDOM.briefly(SpeaksOfWins, seed=seed, **settings).history for seed in (0, 1))
    assert list(first["eval_eprewmean"]) == list(second["eval_eprewmean"]) and len(first) == 1
