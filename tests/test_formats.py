"""Files of every released format still open, whole. The files themselves must never be made again."""

import json
import shutil
from fnmatch import fnmatch
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import baselines
from baselines import bench, evaluate, logger, ppo2, run
from baselines.common import atari_wrappers, wrappers
from baselines.common.settings import COMMON_COLUMNS

FORMAT_1 = Path(__file__).parent / "data" / "format-1"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_format_1_loads(name):
    observations, values, actions = (EXPECTED[name][key] for key in ("observations", "values", "actions"))
    with baselines.load(FORMAT_1 / name) as model:
        outputs = model.value(observations), model.predict(observations, deterministic=True)[0]
    for found, expected in zip(outputs, (values, actions), strict=True):
        if isinstance(expected, dict):  # by agent
            found, expected = [found[agent] for agent in expected], list(expected.values())
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", EXPECTED)
def test_format_1_resumes_and_logs_only_columns_that_are_explained(name, tmp_path, monkeypatch):
    monkeypatch.chdir(FORMAT_1)  # where the imitators' demonstrations are
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    episodes = list(bench.load_results(folder)["r"])
    with run.main([f"--config={folder}", f"--log_path={folder}", "--resume", "--max_iters=3"]) as model:
        explained = ", ".join([*COMMON_COLUMNS, *model.config.column_help]).split(", ")
    progress = logger.read_csv(folder / "progress.csv")
    assert list(progress["env_steps"]) == [32, 64, 96]
    assert [column for column in progress if not any(fnmatch(column, each) for each in explained)] == []
    assert episodes and list(bench.load_results(folder)["r"])[: len(episodes)] == episodes
    has_replay = name in ("deepq", "sac_discrete", "sac", "td3", "tqc", "ddpg", "her", "acer")
    assert ("restored with 64 transitions" in (folder / "log.txt").read_text()) == has_replay


@pytest.mark.parametrize("name", ["ppo2", "td3"])  # one of each release
def test_format_1_resumes_with_no_flags_and_is_repeated_under_its_own_settings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder, stored = shutil.copytree(FORMAT_1 / name, tmp_path / name), baselines.load(FORMAT_1 / name)
    np.testing.assert_allclose(run.main([f"--config={folder}"]).theta, stored.theta, atol=1e-5)
    resumed = run.main([f"--log_path={folder}", "--resume", "--max_iters=3"])
    assert list(resumed.history["env_steps"]) == [32, 64, 96] and resumed.config.as_original


def resume_with_own_objects(folder, *chain):
    env = bench.Monitor(gymnasium.make("CartPole-v1"), None)
    settings = {"num_hidden": 4, "nsteps": 32, "xla": False, "max_iters": 3, "log_interval": 1, "resume": True}
    ppo2.fit("mlp", env, wrappers=chain, log_path=folder, **settings).close()


def test_format_1_resumes_wherever_our_own_classes_have_moved(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "own_objects", tmp_path / "run")
    chain = atari_wrappers.ScaledFloatFrame, atari_wrappers.ClipRewardEnv
    with pytest.raises(ValueError, match="wrappers was"):
        resume_with_own_objects(folder, *chain, wrappers.RewardScaler)
    with pytest.raises(ValueError, match="wrappers was"):  # a namesake from elsewhere
        resume_with_own_objects(folder, *chain, type("TimeLimit", (wrappers.TimeLimit,), {}))
    resume_with_own_objects(folder, *chain, wrappers.TimeLimit)
    assert list(logger.read_csv(folder / "progress.csv")["env_steps"]) == [32, 64, 96]


def test_the_flag_that_a_format_1_run_asks_for_works(capsys):
    flags = [str(FORMAT_1 / "own_objects"), "--env=CartPole-v1", "--episodes=2"]
    with pytest.raises(SystemExit):
        evaluate.main(flags)
    asked = capsys.readouterr().err.split()[-1]
    assert "atari_wrappers:ScaledFloatFrame" in asked and evaluate.main([*flags, asked])
