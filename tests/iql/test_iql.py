"""IQL's fixed points, and what both offline learners do without an environment."""

import gymnasium
import numpy as np
import pandas
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import baselines
from baselines import bc, iql, ppo2, run
from baselines.common.demonstrations import read_demonstrations
from baselines.common.errors import UsageError
from baselines.common.evaluation import evaluate
from baselines.common.policies import Inputs
from tests.support import mpi
from tests.support.filming import refusal

QUIET = {"seed": 0, "plot_curves": False, "verbose": 0, "num_hidden": 32}


def bandit(actions, rewards):
    ends = np.ones(len(actions), bool)
    return {"observations": np.zeros((len(actions), 1)), "actions": actions, "rewards": rewards, "terminations": ends}


def mixed_table(rows=3000, unit=1.0):
    """The best action is mode 2, with a set-point that follows the observation."""
    random = np.random.default_rng(0)
    seen, mode, point = random.uniform(-1, 1, rows), random.integers(1, 4, rows), random.uniform(-2, 2, rows)
    reward = (mode == 2) - (point - seen) ** 2
    columns = {"obs": 500 + unit * seen, "action_mode": mode * 1.0, "action_point": unit * point}
    return pandas.DataFrame(columns | {"reward": reward / unit, "terminated": True})


class Valve(gymnasium.Env):
    observation_space, action_space = Box(-9, 9, (1,)), Box(-5, 5, (1,))

    def __init__(self):
        self.taken = []

    def reset(self, *, seed=None, options=None):
        return np.float32([7]), {}

    def step(self, action):
        self.taken.append(float(action[0]))
        return np.float32([7]), self.taken[-1], True, False, {"cost": 0.0}


def valve_log():
    actions = np.linspace(1, 2, 200)
    return bandit(actions, actions) | {"observations": np.linspace(-1, 1, 200)[:, None]}


def test_v_is_the_expectile_and_the_policy_is_the_logs_tilted_by_the_advantage():
    actions = np.arange(1000) % 4 // 3  # a quarter of the steps take the arm that pays 1
    settings = {"expectile": 0.8, "beta": 0.5, "normalize_rewards": False, "lr": "lambda f: 3e-3 * f"}
    model = iql.fit(None, None, demonstrations=bandit(actions, actions), total_timesteps=1500, **settings, **QUIET)
    value = 0.8 * 0.25 / (0.8 * 0.25 + 0.2 * 0.75)
    scale = np.sqrt(0.25 * (1 - value) ** 2 + 0.75 * value**2)
    odds = 0.25 / 0.75 * np.exp(0.5 / scale)
    values, neglogp = model.evaluate(Inputs(np.float32([[0]])), np.array([1]))
    assert values[0] == pytest.approx(value, abs=0.02)
    assert np.exp(-neglogp[0]) == pytest.approx(odds / (1 + odds), abs=0.02)


def test_a_time_limit_is_no_ending_and_no_step_leads_into_another_episode():
    # State 0 is cut into itself, and pays 1. State 1 terminates, and pays nothing. Their episodes alternate.
    seen = np.float32(np.arange(400) % 2)[:, None]
    log = {
        "observations": seen,
        "next_observations": seen,
        "actions": np.arange(400) // 2 % 2,
        "rewards": 1 - seen[:, 0],
    }
    log |= {"terminations": seen[:, 0] == 1, "truncations": seen[:, 0] == 0}
    settings = {"gamma": 0.5, "normalize_rewards": False, "total_timesteps": 1000, "lr": "lambda f: 3e-3 * f"}
    model = iql.fit(None, None, demonstrations=log, **settings, **QUIET)
    np.testing.assert_allclose(model.value(np.float32([[0], [1]])), [2, 0], atol=0.05)


@pytest.mark.parametrize("unit", [1e-2, 1e3])
def test_mixed_actions_are_improved_in_any_units(unit, tmp_path):
    mixed_table(unit=unit).to_csv(tmp_path / "log.csv", index=False)
    flags = ["--alg=iql", f"--demonstrations={tmp_path}/log.csv", "--num_hidden=32", "--seed=0", "--plot_curves=False"]
    run.main([*flags, f"--log_path={tmp_path}/run", "--num_timesteps=1500"])
    actions, _ = baselines.load(tmp_path / "run").predict(500 + unit * np.float32([[-0.7], [0.7]]), deterministic=True)
    assert actions["mode"].tolist() == [2, 2]
    np.testing.assert_allclose(actions["point"][:, 0] / unit, [-0.7, 0.7], atol=0.2)


@pytest.mark.parametrize(
    ("columns", "space"),
    [
        ({"action": [3, 4, 5, 4]}, Discrete(3, start=3)),
        ({"action": [0.0, 1.0, 1.0, 0.0]}, Discrete(2)),
        ({"action": [0, 5, 10, 5]}, Box(0, 10, (1,))),
        ({"action_0": [0, 1, 1, 0], "action_1": [2, 1, 0, 0]}, MultiDiscrete([2, 3])),
        ({"action_0": [0.5, 1, 1, 0], "action_1": [7, 7, 7, 7]}, Box(np.float32([0, 7]), np.float32([1, 7]))),
        ({"action_Gear": [0, 1, 1, 0], "action_x": [0.5, 1, 2, 1]}, Dict(gear=Discrete(2), x=Box(0.5, 2, (1,)))),
    ],
)
def test_the_spaces_come_from_the_data(columns, space):
    data = read_demonstrations(pandas.DataFrame({"obs_a": [1, 2, 3, 4], "obs_b": 0.5, "episode": 0} | columns), None)
    assert data.spaces.action == space and data.spaces.observation == Box(-np.inf, np.inf, (2,))


@pytest.mark.parametrize("algorithm", [bc, iql])
def test_a_given_environment_lends_its_spaces_and_is_stepped_only_for_evaluations(algorithm, tmp_path):
    env, settings = Valve(), {"demonstrations": valve_log(), "max_iters": 2, "xla": False, **QUIET}
    model = algorithm.fit(None, env, **settings)
    assert model.spaces.action == env.action_space and env.taken == [] and "eprewmean" not in model.history
    algorithm.fit(None, env, eval_interval=10**6, eval_episodes=3, log_path=tmp_path, **settings)
    assert len(env.taken) == 3
    with pytest.raises(UsageError, match="Evaluation needs an environment"):
        algorithm.fit(None, None, eval_interval=100, log_path=tmp_path, **settings)
    with pytest.raises(UsageError, match="max_episodes has no effect"):
        algorithm.fit(None, None, max_episodes=1, **settings)


@pytest.mark.parametrize("algorithm", [bc, iql])
def test_a_policy_keeps_the_logs_range_and_statistics_as_it_goes_on_online(algorithm):
    offline = algorithm.fit(None, None, demonstrations=valve_log(), max_iters=1, xla=False, **QUIET)
    settings = {"load_path": offline, "nsteps": 64, "seed": 0, "verbose": 0, "xla": False}
    unchanged = ppo2.fit(None, Valve, total_timesteps=0, **settings)
    seen = np.float32([[-1], [0.5]])
    assert np.array_equal(*(model.predict(seen, deterministic=True)[0] for model in (offline, unchanged)))

    online = ppo2.fit(None, env := Valve(), max_iters=2, cost_limit=1, **settings)
    evaluate(online, env, episodes=30)
    assert 1 <= min(env.taken) <= max(env.taken) == 2  # where it would go on to 5
    np.testing.assert_equal(*(model.observation_normalizer.moments() for model in (offline, online)))
    env.action_space = Box(-1, 1.5, (1,))
    with pytest.raises(UsageError, match="do not lie within"):
        evaluate(online, env)


def test_a_resume_repeats_the_run_and_refuses_other_rewards(tmp_path, capsys):
    class Interruption:
        def on_update(self, run):
            if run.tally.updates == 3:
                raise KeyboardInterrupt

    (table := mixed_table(200)).to_csv(log := tmp_path / "log.csv", index=False)
    settings = {"demonstrations": log, "max_iters": 4, "block_steps": 3, "log_interval": 1, "xla": False, **QUIET}
    with pytest.raises(KeyboardInterrupt):
        iql.fit(None, None, log_path=tmp_path / "run", callbacks=[Interruption()], **settings)
    flags = [f"--log_path={tmp_path}/run", "--resume", "--callbacks=[]"]
    table.assign(reward=1.0).to_csv(tmp_path / "other.csv", index=False)
    assert "not the ones" in refusal(run.main, capsys, *flags, f"--demonstrations={tmp_path}/other.csv")
    resumed = run.main(flags)
    assert np.array_equal(resumed.theta, iql.fit(None, None, **settings).theta)
    assert resumed.history["env_steps"].iloc[-1] == 12


def train_on_a_rank():
    model = iql.fit(None, None, demonstrations=mixed_table(200), total_timesteps=6, block_steps=3, xla=False, **QUIET)
    return model.theta, model.gradient_steps, model.advantage_scale


def test_ranks_take_each_gradient_step_together():
    first, second = mpi.run_ranks(2, train_on_a_rank)
    np.testing.assert_equal(first, second)
    assert first[1] == 6 and not np.array_equal(first[0], train_on_a_rank()[0])  # each drew its own batches


def test_a_log_without_rewards_is_refused():
    with pytest.raises(UsageError, match="has no rewards"):
        iql.fit(None, None, demonstrations=mixed_table(20).drop(columns="reward"), **QUIET)


def test_a_reward_at_the_last_step_counts_however_the_ending_is_marked():
    # Feeding costs 0.1 at once, and pays 1 when the batch of two steps ends.
    fed = np.random.default_rng(0).integers(2, size=300)
    columns = {"obs_step": np.tile([0, 1], 300), "obs_fed": np.ravel([0 * fed, fed], "F"), "action": fed.repeat(2)}
    table = pandas.DataFrame(columns | {"reward": np.ravel([-0.1 * fed, fed], "F"), "done": columns["obs_step"]})
    model = iql.fit(None, None, demonstrations=table, total_timesteps=1000, **QUIET)
    assert model.evaluate(Inputs(np.float32([[0, 0]])), np.array([1]))[1] < -np.log(0.7)


def test_a_model_goes_on_without_an_environment_and_knows_its_columns_and_masks():
    columns = {"obs_b": 1.0, "obs_a": 2.0, "action": [1, 2, 1, 1], "reward": 0.5, "episode": 0, "info_shift": "late"}
    table = pandas.DataFrame(columns | {"cost": 3} | {f"action_mask_{index}": True for index in range(3)})
    settings = {"demonstrations": table, "max_iters": 1, "block_steps": 1, "xla": False, **QUIET}
    model = iql.fit(None, None, **settings)
    assert model.config.demonstration_columns == {"observations": ["obs_b", "obs_a"], "actions": ["action"]}
    assert model.spaces.action == Discrete(3) and model.needs_action_mask
    assert read_demonstrations(table, None).costs().tolist() == [3] * 4
    np.testing.assert_allclose(iql.fit(None, None, load_path=model, **settings).theta, model.theta, atol=2e-3)
