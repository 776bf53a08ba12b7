"""Estimates from a log, against the exact values of a table."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from baselines import bc, evaluate, ppo2
from baselines.common.off_policy import estimation
from baselines.common.policies import Inputs
from tests.support.filming import refusal

STATES, ACTIONS, HORIZON = 4, 2, 12
_random = np.random.default_rng(0)
MOVES = _random.dirichlet([0.6] * STATES + [0.15], (STATES, ACTIONS))  # the last outcome terminates
REWARDS, COSTS = 100 * _random.uniform(0, 1, (STATES, ACTIONS)), 1e-3 * _random.uniform(0, 1, (STATES, ACTIONS))


class Table(gymnasium.Env):
    observation_space, action_space = Discrete(STATES), Discrete(ACTIONS)

    def reset(self, *, seed=None, options=None):
        return 0, {}


@pytest.fixture(autouse=True)
def _brief_training(monkeypatch):
    monkeypatch.setattr(estimation, "_CALLS", 6)  # any features serve a table


def log_of(chance_of_one, episodes=1500, steps=HORIZON):
    random, rows = np.random.default_rng(1), []
    for episode in range(episodes):
        state = 0
        for _ in range(steps):
            action = int(random.random() < chance_of_one)
            following = random.choice(STATES + 1, p=MOVES[state, action])
            outcome = REWARDS[state, action], COSTS[state, action], following == STATES, following % STATES
            rows.append((episode, state, action, *outcome))
            if (state := following) == STATES:
                break
    names = "episode", "observations", "actions", "rewards", "costs", "terminations", "next_observations"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def policy(bias, network="mlp"):
    model = ppo2.fit(network, Table, total_timesteps=0, seed=0, verbose=0)
    model.load((weights := model.parameters()) | {"pi/b": np.float32([0, bias]), "pi/w": 100 * weights["pi/w"]})
    return model


def exact(chances, signal):
    values = np.zeros(STATES)
    for _ in range(HORIZON):
        values = (chances * (signal + MOVES[..., :STATES] @ values)).sum(axis=1)
    return values[0]


@pytest.mark.parametrize("deterministic", [False, True])
def test_the_command_gives_a_tables_undiscounted_values(deterministic, tmp_path, capsys):
    np.savez(tmp_path / "log.npz", **(log := log_of(0.3)))
    (model := policy(1.5)).save(tmp_path / "model")
    one = np.exp(-model.evaluate(Inputs(np.arange(STATES)), np.ones(STATES, int))[1])
    chances = np.column_stack([1 - one, one]).round(0 if deterministic else 9)
    capsys.readouterr()
    flags = [f"{tmp_path}/model", f"--demonstrations={tmp_path}/log.npz", f"--deterministic={deterministic}"]
    evaluate.main([*flags, "--json"])
    report = json.loads(capsys.readouterr().out)
    for name, signal in (("return", REWARDS), ("cost", COSTS)):
        (low, high), true = report[f"estimated_{name}_interval"], exact(chances, signal)
        assert report[f"estimated_{name}"] == pytest.approx(true, rel=0.04) and 0.85 * true < low < true < high
    assert report["logged_return"] == pytest.approx(log["rewards"].sum() / 1500)
    assert abs(report["logged_return"] / exact(chances, REWARDS) - 1) > 0.08  # so the log's mean would not pass
    assert f"estimated_cost: {report['estimated_cost']:.5g}, 95% interval" in evaluate.estimate_as_text(report)
    assert "--episodes has no effect with --demonstrations" in refusal(evaluate.main, capsys, *flags, "--episodes=3")


def test_actions_that_the_log_lacks_get_a_reason_and_no_number():
    report = estimation.estimate(policy(9), log_of(0.0, episodes=100))
    assert report["estimated_return"] is None and "that the log hardly has" in report["reason"]


def test_a_policy_with_memory_is_estimated_too():
    model = policy(0, "lstm")
    model.load(model.parameters() | {"pi/w": 0 * model.parameters()["pi/w"], "pi/b": np.float32([0, np.log(3)])})
    found = estimation.estimate(model, log_of(0.5, episodes=800))["estimated_return"]
    assert found == pytest.approx(exact(np.array([0.25, 0.75]), REWARDS), rel=0.1)


def test_the_gap_between_two_kinds_of_action_is_not_covered_and_one_long_run_is_cut_into_episodes():
    random = np.random.default_rng(0)
    log = {"observations": random.normal(size=(1000, 2)), "actions": 2000.0 * random.integers(2, size=(1000, 1))}
    clone = bc.fit(None, None, demonstrations=log, total_timesteps=0, seed=0, verbose=0)  # which acts in the middle
    assert clone.spaces.action == Box(0, 2000, (1,))
    report = estimation.estimate(clone, log | {"rewards": np.ones(1000)}, deterministic=True, horizon=20)
    assert report["uncovered"] > 0.9 and report["estimated_return"] is None
    assert (report["episodes"], report["logged_return"]) == (50, 20)
