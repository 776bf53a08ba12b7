"""The real games, through EnvPool."""

import sys

import numpy as np
import pytest
from PIL import Image

from baselines import evaluate, logger, run
from baselines.common.environments import open_environment
from baselines.common.environments._ids import GAMES, ProcgenEnv
from baselines.common.settings.config import EnvironmentSettings
from tests.support.algorithms import UNCOMPILED

COINRUN = "procgen-coinrun-v0"
RANDOM = UNCOMPILED["random"]


pytestmark = pytest.mark.needs("libqt5gui5")


@pytest.mark.parametrize("game", GAMES)
def test_each_game_plays_its_training_levels_and_repeats_with_a_seed(game):
    def frames(seed):
        settings = EnvironmentSettings(start_level=7, num_levels=3, num_env=4)
        environment = open_environment(f"procgen-{game}-v0", settings, seed=seed, cores=1)
        environment.venv.reset()
        observations, _, _, infos = environment.venv.step(np.full(4, 4))
        environment.close()
        assert {info["level_seed"] for info in infos} <= {7, 8, 9}
        return observations

    first = frames(0)
    assert first.shape == (4, 64, 64, 3) and np.array_equal(first, frames(0))


def test_completion_is_the_coin_and_the_games_own_limit_is_a_timeout():
    env, random, endings = ProcgenEnv("coinrun", start_level=6, num_levels=1), np.random.default_rng(0), set()
    for seed in range(12):
        env.reset(seed=seed)
        while not any((step := env.step(random.choice([4, 5, 7, 8])))[2:4]):
            assert not step[4]["is_success"]
        endings.add((step[1], step[4]["is_success"]))
    assert endings == {(0, False), (10, True)}
    env.reset()
    assert [env.step(4)[2:4] for _ in range(1000)][-2:] == [(False, False), (False, True)]


def test_evaluation_is_on_unseen_levels_and_the_test_plays_each_level_once(tmp_path):
    levels = {"training": set(), "other": []}

    def watch(env):
        reset, is_training = env.reset, not hasattr(watch, "called")
        watch.called = True

        def watched(**options):
            observation, info = reset(**options)
            if is_training:
                levels["training"].add(info["level_seed"])
            elif options.get("seed") is not None:
                levels["other"].append(info["level_seed"])
            return observation, info

        env.reset = watched
        return env

    settings = {"num_levels": 2, "start_level": 5, "test": True, "test_levels": 3, "max_episode_steps": 3}
    settings |= {"eval_interval": 100, "eval_episodes": 2, "wrappers": [watch], "log_path": tmp_path, "resume": True}
    RANDOM.briefly(COINRUN, **settings)
    assert levels["training"] == {5, 6} and min(levels["other"][:2]) > 6
    assert levels["other"][2:] == [5, 6, 500_000, 500_001, 500_002]
    table = logger.read_csv(tmp_path / "test.csv")
    assert list(table["level"]) == levels["other"][2:] and list(table["split"]) == ["train"] * 2 + ["test"] * 3
    assert Image.open(tmp_path / "test.png").width > 500

    (tmp_path / "test.csv").unlink()  # as if the run had been killed during its test
    RANDOM.briefly(COINRUN, **settings)
    assert logger.read_csv(tmp_path / "test.csv").equals(table)
    RANDOM.briefly(COINRUN, **settings | {"max_iters": 4, "test": False})
    assert [path.name for path in tmp_path.glob("*test.csv")] == ["at-42.test.csv"]


def test_the_evaluate_command_repeats_the_test(tmp_path):
    flags = ["--env=procgen-bigfish-v0", "--num_levels=4", "--test", "--test_levels=4", "--max_iters=1", "--seed=0"]
    run.main(["--alg=random", *flags, f"--log_path={tmp_path}"])
    (report,) = evaluate.main([str(tmp_path), "--test", f"--out={tmp_path / 'again.csv'}"])
    table = logger.read_csv(tmp_path / "test.csv")
    assert logger.read_csv(tmp_path / "again.csv").equals(table) and table["length"].nunique() > 4
    means = table.groupby("split")["return"].mean()
    assert (report["mean"], report["gap"]) == (means["test"], means["train"] - means["test"])


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("procgen-coinran-v0", {}, "Choose from .*coinrun"),
        (COINRUN, {"distribution_mode": "brutal"}, "no distribution_mode"),
        (COINRUN, {"env_kwargs": {"center_agents": True}}, "Did you mean center_agent"),
        (COINRUN, {"env_kwargs": {"use_backgrounds": "no"}}, "must be True or False"),
        (COINRUN, {"env_kwargs": {"use_sequential_levels": True}}, "ignores use_sequential_levels"),
        ("procgen-maze-v0", {"distribution_mode": "exploration", "num_levels": 5}, "one fixed level"),
        (COINRUN, {"test": True, "test_start_level": 100}, "none of them in two"),
        (COINRUN, {"test": True, "num_levels": 0}, "Change num_levels"),
        ("CartPole-v1", {"num_levels": 5}, "cannot apply to CartPole-v1"),
        ("CartPole-v1", {"test": True}, "needs the levels of a Procgen id"),
    ],
)
def test_mistakes_are_refused(env, settings, cause):
    with pytest.raises(ValueError, match=cause):
        RANDOM.briefly(env, **settings)


def test_the_exploration_mode_plays(tmp_path):
    RANDOM.briefly("procgen-maze-v0", distribution_mode="exploration", num_levels=0, log_path=tmp_path)
    assert len(logger.read_csv(tmp_path / "progress.csv"))


def test_without_envpool_the_user_is_told_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool", None)
    with pytest.raises(ValueError, match=r"baselines\[envpool\].*libqt5gui5"):
        RANDOM.briefly(COINRUN)
