"""The original's agent for hindsight: its call, columns, demonstrations and checkpoints."""

import collections
import os

import gymnasium
import joblib
import numpy as np
import pytest

import baselines
from baselines import bench, logger, run
from baselines.common import recording
from baselines.common.evaluation import evaluate
from baselines.common.vec_env import DummyVecEnv
from baselines.her import Model, fit, her
from tests.support.goals import Counting, Reach

SMALL = {"num_layers": 1, "num_hidden": 8, "batch_size": 16, "gradient_steps": 2, "xla": False, "seed": 0}
COLUMNS = "epoch train/success_rate train/episode test/success_rate test/episode test/mean_Q"
COLUMNS += " stats_o/mean stats_o/std stats_g/mean stats_g/std"


def copies(count):
    return DummyVecEnv([lambda: gymnasium.make("Reach-v0")] * count)


@pytest.mark.parametrize("apart", [False, True])
def test_learn_runs_cycles_of_episodes_and_tests_after_each_epoch(tmp_path, apart):
    params = {
        "n_cycles": 3,
        "n_batches": 5,
        "layers": 1,
        "hidden": 8,
        "noise_eps": 0.1,
        "n_test_rollouts": 2,
        "max_u": 1.0,
    }
    given = {"override_params": params, "batch_size": 16, "xla": False, "eval_env": copies(1) if apart else None}
    with logger.scoped_configure(tmp_path, ["csv"]):
        model = her.learn(
            network="cnn", env=copies(2), total_timesteps=96, seed=0, save_path=tmp_path / "model", **given
        )
    progress, config = logger.read_csv(tmp_path / "progress.csv"), model.config
    last = progress.iloc[-1]
    assert list(progress["epoch"].dropna()) == [0, 1] and last["test/episode"] == (6 if apart else 8)
    assert np.isfinite(last[COLUMNS.split()].to_numpy(float)).all()
    assert (
        list(last[["epoch", "train/episode", "env_steps"]]) == [1, 12, 96] and len(bench.load_results(tmp_path)) == 12
    )
    assert (config.gamma, config.batch_size, config.noise_type, model.gradient_steps) == (7 / 8, 16, "normal_0.1", 30)
    assert model.parameters()["q/0/mlp_fc0/w"].shape == (12, 8)  # the observation, the goal and the action
    seen = Reach().reset(seed=0)[0]
    np.testing.assert_array_equal(baselines.load(tmp_path / "model").predict(seen)[0], model.predict(seen)[0])


def test_the_command_learns_to_reach(tmp_path):
    flags = "--num_hidden=64 --num_layers=2 --batch_size=128 --n_batches=10 --polyak=0.8 --action_l2=0.1 --n_cycles=200"
    model = run.main(
        ["--alg=her", "--env=Reach-v0", "--num_timesteps=8000", "--seed=0", f"--log_path={tmp_path}", *flags.split()]
    )
    progress = logger.read_csv(tmp_path / "progress.csv")
    assert progress["test/success_rate"].iloc[-1] >= 0.8
    assert -3 < progress["test/mean_Q"].iloc[-1] < 0 and np.mean(evaluate(model, "Reach-v0", seed=100)) > -4


def record(path, lengths, **others):
    """Episodes of a good rule, saved as the original's script saved them."""
    env, arrays = Reach(), {"obs": [], "acs": [], "info": []}
    for seed, length in enumerate(lengths):
        episode = {"obs": [collections.OrderedDict(env.reset(seed=seed)[0])], "acs": [], "info": []}
        for _ in range(length):
            episode["acs"].append(np.clip(env.goal - env.position, -0.3, 0.3))
            seen, *_, info = env.step(episode["acs"][-1])
            episode["obs"].append(seen | {"desired_goal": episode["obs"][0]["desired_goal"]})  # one array, many times
            episode["info"].append({"is_success": np.float32(info["is_success"])})
        for key, entries in episode.items():
            arrays[key].append(entries)
    is_ragged = len(set(lengths)) > 1
    np.savez_compressed(
        path, **{key: np.array(each, object if is_ragged else None) for key, each in arrays.items()} | others
    )
    return path


@pytest.mark.parametrize("lengths", [[4] * 60, [3, 4, 5] * 20])
def test_demonstrations_teach_before_any_goal_is_found(tmp_path, lengths, capsys):
    path = record(tmp_path / "demos.npz", lengths)
    settings = {"num_hidden": 64, "batch_size": 64, "demo_batch_size": 48, "gradient_steps": 100, "policy_lr": 5e-3}
    model = fit(
        None,
        "Reach-v0",
        demo_file=path,
        num_demo=57,
        her="none",
        max_iters=10,
        prioritized_replay=True,
        **SMALL | settings,
    )
    assert "Demonstrations: 228 steps in 57 episodes" in capsys.readouterr().out
    assert np.mean(np.array(evaluate(model, "Reach-v0", episodes=20, seed=100)) > -8) > 0.7


def test_demonstrations_end_at_their_goals_where_the_environment_does(tmp_path, monkeypatch):
    batches, update = [], Model.update
    monkeypatch.setattr(
        Model, "update", lambda model, batch, rates: (batches.append(batch), update(model, batch, rates))[1]
    )
    given = {"demo_file": record(tmp_path / "demos.npz", [6] * 9), "demo_batch_size": 100, "batch_size": 101}
    given["compute_terminated"] = lambda achieved, desired, info: Reach().compute_reward(achieved, desired, info) == 0
    fit(None, "Reach-v0", max_iters=1, **SMALL | given)
    assert set(zip(batches[-1].rewards[1:], batches[-1].discounts[1:], strict=True)) == {(0, 0), (-1, 7 / 8)}


def test_a_file_of_record_serves_as_demo_file_and_must_stay_the_same_in_a_resume(tmp_path, capsys):
    settings = SMALL | {"demo_file": tmp_path / "demos.npz", "demo_batch_size": 4, "log_path": tmp_path / "run"}
    recording.record("Reach-v0", tmp_path / "demos.npz", num_timesteps=24)
    fit(None, "Reach-v0", max_iters=1, **settings)
    assert "Demonstrations: 24 steps in 3 episodes" in capsys.readouterr().out
    recording.record("Reach-v0", tmp_path / "demos.npz", num_timesteps=24, seed=1, overwrite=True)
    with pytest.raises(ValueError, match="not the ones that this run began with"):
        fit(None, "Reach-v0", max_iters=2, resume=True, **settings)


class Command:
    def __reduce__(self):
        return os.mkdir, ("was-run",)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"info": np.array([Command()])}, "holds posix.mkdir.*nothing was run"),
        ({"acs": np.zeros((2, 4, 3))}, r"shape \(3,\), and not \(4,\)"),
        ({"obs": np.zeros((2, 5, 4))}, "does not suit this environment. Episode 0"),
        ({"obs": np.zeros(0)}, "is not a set of demonstrations"),
    ],
)
def test_a_file_that_does_not_suit_is_named_and_runs_nothing(tmp_path, monkeypatch, arrays, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=cause):
        fit(
            None,
            "Reach-v0",
            demo_file=record(tmp_path / "demos.npz", [4, 4], **arrays),
            log_path="run",
            demo_batch_size=4,
            **SMALL,
        )
    assert [path.name for path in tmp_path.iterdir()] == ["demos.npz"]


@pytest.mark.parametrize("relative", [False, True])
def test_a_checkpoint_with_the_originals_names_gives_its_actions_and_values(tmp_path, relative):
    random, variables = np.random.default_rng(0), {}
    for network, shapes in {"pi": [(8, 8), (8, 4)], "Q": [(12, 8), (8, 1)]}.items():
        for copy, (layer, shape) in ((copy, each) for copy in ("main", "target") for each in enumerate(shapes)):
            variables[f"{copy}/{network}/_{layer}/kernel"] = random.normal(0, 0.3, shape)
            variables[f"{copy}/{network}/_{layer}/bias"] = random.normal(0, 0.3, shape[1])
    for scope in ("o_stats", "g_stats"):
        variables |= {
            f"{scope}/mean": random.normal(0, 0.1, 4),
            f"{scope}/std": random.uniform(0.02, 1, 4),
            f"{scope}/count": [9],
        }
    joblib.dump({f"ddpg/{name}:0": np.float32(value) for name, value in variables.items()}, tmp_path / "model")

    def through(network, x):
        hidden = np.maximum(x @ variables[f"main/{network}/_0/kernel"] + variables[f"main/{network}/_0/bias"], 0)
        return hidden @ variables[f"main/{network}/_1/kernel"] + variables[f"main/{network}/_1/bias"]

    seen = Reach().reset(seed=0)[0]
    parts = {"o_stats": seen["observation"], "g_stats": seen["desired_goal"] - relative * seen["achieved_goal"]}
    x = np.hstack(
        [
            np.clip((part - variables[f"{scope}/mean"]) / variables[f"{scope}/std"], -5, 5)
            for scope, part in parts.items()
        ]
    )
    model = fit(None, "Reach-v0", load_path=tmp_path / "model", total_timesteps=0, relative_goals=relative, **SMALL)
    actions = np.tanh(through("pi", x))
    np.testing.assert_allclose(model.predict(seen)[0], 0.3 * actions, atol=1e-5)
    np.testing.assert_allclose(model.value(seen), through("Q", np.hstack([x, actions])), atol=1e-4)


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("Pendulum-v1", {}, "lacks observation, achieved_goal, desired_goal"),
        ("Reach-v0", {"relative_goals": True, "normalize_observations": False}, "without normalize_observations"),
        (Reach, {}, "Set max_episode_steps"),
        (Counting, {"max_episode_steps": 5}, "-1.125 lies outside"),
        ("Reach-v0", {"demo_file": "absent.npz", "demo_batch_size": 4}, "Cannot read absent.npz"),
        ("Reach-v0", {"demo_file": "absent.npz"}, "demo_batch_size=128 must be below batch_size=16"),
    ],
)
def test_what_cannot_work_is_named(env, settings, cause):
    with pytest.raises(ValueError, match=cause):
        fit(None, env, max_iters=1, **SMALL | settings)
