import json
import shlex
import shutil
import sys
import threading

import gymnasium
import numpy as np
import pytest

from baselines import logger
from baselines.common._checkpoints import read_checkpoint, write_checkpoint
from baselines.common.callbacks import Callback
from baselines.common.evaluation import evaluate
from baselines.common.vec_env import DummyVecEnv, VecNormalize
from baselines.evaluate import checkpoints_of, main
from tests.support.algorithms import UNCOMPILED, each_algorithm
from tests.support.filming import SCREEN, Screen, refusal, screen_kwargs, times_in
from tests.support.probes import Masked

PPO2 = UNCOMPILED["ppo2"]


def by_hand(model, env, seeds):
    scores = []
    for seed in seeds:
        (observation, _), state, done = env.reset(seed=seed), None, False
        scores.append(0.0)
        while not done:
            mask = env.action_masks() if isinstance(env, Masked) else None
            action, state = model.predict(observation, state, deterministic=True, action_mask=mask)
            observation, reward, _, done, _ = env.step(action)
            scores[-1] += reward
    return [round(score, 6) for score in scores]  # as in monitor files


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("evaluate") / "run"
    PPO2.briefly(
        SCREEN, log_path=path, env_kwargs={"length": 5}, save_interval=2, max_iters=5, lr=0.003, preset="none"
    ).close()
    return path


@each_algorithm(lambda algorithm: algorithm.name in ("ppo2", "sac"), among=UNCOMPILED)
def test_scores_are_those_of_a_loop_by_hand(algorithm, tmp_path, capsys):
    env_kwargs = screen_kwargs(algorithm, length=4)
    settings = {"env_kwargs": env_kwargs, "reward_scale": 3, "normalize_observations": True, "max_iters": 1}
    with algorithm.briefly(SCREEN, log_path=tmp_path, **settings) as model:
        expected = by_hand(model, Screen(**env_kwargs), [5, 6, 7])
    capsys.readouterr()
    main([str(tmp_path), "--episodes=3", "--seed=5", "--deterministic", "--json", f"--video={tmp_path}/a.mp4"])
    report = json.loads(capsys.readouterr().out)
    assert report["returns"] == pytest.approx(expected)
    assert [report["mean"], report["std"]] == pytest.approx([np.mean(expected), np.std(expected)])
    assert times_in(tmp_path / "a.mp4") == [0, 1, 2, 3] * 3


def test_memory_and_masks(tmp_path):
    with PPO2.briefly(Masked, "lstm", nlstm=4, total_timesteps=0) as model:
        model.theta = np.random.default_rng(0).normal(size=model.theta.shape)
        model.save(tmp_path / "model")
        expected = by_hand(model, Masked(), range(4))
    gymnasium.register("MaskedForEvaluation-v0", Masked)
    (report,) = main([str(tmp_path / "model"), "--env=MaskedForEvaluation-v0", "--episodes=4", "--deterministic"])
    assert report["returns"] == pytest.approx(expected)


def test_a_users_normalization_is_applied_once():
    def make():
        return Screen(continuous=True)

    def scores(env):
        return evaluate(bare, env, episodes=2, deterministic=True)

    model, wrapped = PPO2.briefly(make, normalize_observations=True, max_iters=1), VecNormalize(DummyVecEnv([make]))
    with model, PPO2.briefly(wrapped, load_path=model, total_timesteps=0) as bare:
        model.theta = bare.theta = np.random.default_rng(0).normal(0, 0.3, model.theta.shape)
        expected = pytest.approx(by_hand(model, make(), range(2)), rel=1e-5)
        assert scores(make) == expected
        for options in ({}, {"clipob": 0.1, "epsilon": 1}, {"ob": False}):
            assert scores(VecNormalize(DummyVecEnv([make]), **options)) == expected
        with pytest.raises(ValueError, match="Leave that wrapper out"):
            evaluate(model, VecNormalize(DummyVecEnv([make])))


def test_actions_are_sampled_from_the_seed_and_conditions_can_change(run, capsys):
    def report(*flags):
        return main([str(run), "--episodes=3", *flags])[0]

    first = report()
    assert f"mean {first['mean']:.6g}" in capsys.readouterr().out and first["lengths"] == [5] * 3
    assert report("--seed=1")["returns"][:2] == first["returns"][1:] != report("--deterministic")["returns"][1:]
    assert report("--env_kwargs={'noisy': False}")["returns"] == first["returns"]
    assert report("--env_kwargs.length=2")["lengths"] == [2] * 3
    assert report("--saved_env_kwargs=False")["lengths"] == [7] * 3
    assert report("--max_steps=4")["unfinished"] == 3 and "3 episodes were cut" in capsys.readouterr().err


def test_all_checkpoints_in_order(run, tmp_path):
    reports = main([str(run), "--all", "--episodes=4", f"--video={tmp_path}/a.mp4"])
    assert [(report["update"], report["env_steps"]) for report in reports] == [(2, 28), (4, 56), (5, 70)]
    assert len({report["mean"] for report in reports}) == 3
    assert reports[1]["returns"] == main([str(run / "checkpoints" / "00004"), "--episodes=4"])[0]["returns"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a-00002.mp4", "a-00004.mp4", "a-00005.mp4"]


def test_following_a_live_run(tmp_path):
    updates, seen_first = [], threading.Event()

    def follow():
        for _, checkpoint in checkpoints_of(tmp_path, from_first=False, follow=True):
            updates.append(checkpoint["run"]["tally"]["updates"])
            seen_first.set()

    class Wait(Callback):
        def on_update(self, run):
            assert seen_first.wait(120)

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    PPO2.briefly(SCREEN, log_path=tmp_path, save_interval=2, max_iters=5, callbacks=[Wait]).close()
    follower.join(120)
    assert updates == [0, 2, 4, 5] and not follower.is_alive()
    assert [report["update"] for report in main([str(tmp_path), "--follow", "--episodes=1"])] == [5]


def test_a_window(run, monkeypatch):
    monkeypatch.setenv("DISPLAY", "unused")  # Screen only counts what it would show
    monkeypatch.setattr(Screen, "shown", 0)
    main([str(run), "--render", "--episodes=2"])
    assert Screen.shown == 10


_LAB = """
import gymnasium
from baselines.common.graph.layers import fc
from baselines.ppo2 import Config, Model, Runner, fit
from tests.support.filming import Screen

gymnasium.register("Lab-v0", Screen)
shorter = lambda env: gymnasium.wrappers.TimeLimit(env, 3)
narrow = lambda x: fc(x, "narrow", 4)
"""


def test_a_module_is_imported_only_when_a_flag_names_it(tmp_path, capsys, monkeypatch):
    (tmp_path / "evaluation_lab.py").write_text(_LAB)
    monkeypatch.syspath_prepend(tmp_path)
    settings = {"wrappers": ["evaluation_lab:shorter"], "total_timesteps": 0, "log_path": tmp_path / "run"}
    PPO2.briefly("evaluation_lab:Lab-v0", "evaluation_lab:narrow", **settings).close()
    write_checkpoint(tmp_path / "model", read_checkpoint(tmp_path / "run") | {"algorithm": "evaluation_lab"})
    module = sys.modules.pop("evaluation_lab")

    flags = shlex.split(refusal(main, capsys, tmp_path / "model").partition("Add:")[2])
    assert "evaluation_lab" not in sys.modules
    assert [flag.partition("=")[0] for flag in flags] == ["--env", "--wrappers", "--alg", "--network"]
    monkeypatch.setitem(sys.modules, "evaluation_lab", module)
    assert main([str(tmp_path / "model"), "--episodes=1", *flags])[0]["lengths"] == [3]
    assert main([str(tmp_path / "model"), "--episodes=1", *flags, "--wrappers=[]"])[0]["lengths"] == [7]


def test_what_came_from_python_is_asked_for(tmp_path, capsys):
    env_kwargs = {"action_space": PPO2.action_space}
    PPO2.briefly(Screen, env_kwargs=env_kwargs, total_timesteps=0, log_path=tmp_path).close()
    message = refusal(main, capsys, tmp_path)
    assert "--env=ID" in message and "--env_kwargs.action_space=VALUE" in message
    assert main([str(tmp_path), f"--env={SCREEN}", "--env_kwargs.action_space=None", "--episodes=1"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Name a run"),
        ("{run} {run}", "one run"),
        ("{run}/nothing", "Cannot read"),
        ("{run} --episods=3", "Did you mean --episodes?"),
        ("{run} --episodes=0", "at least 1"),
        ("{run} --render", "no display"),
        ("{run} --video=a.gif", ".mp4"),
        ("{run} --video={folder}/taken.mp4", "--overwrite"),
        ("{run}/checkpoints/latest --all", "not a run directory"),
        ("{run} --env=CartPole-v1 --saved_env_kwargs=False", "cannot be evaluated on CartPole-v1"),
    ],
)
def test_bad_usage(words, message, run, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    shutil.copy(run / "config.json", tmp_path / "taken.mp4")
    assert message in refusal(main, capsys, *words.format(run=run, folder=tmp_path).split())


def test_the_users_own_measures_are_reported(run, capsys):
    main([str(run), "--episodes=2", "--info_keywords=sum:time,label,absent", "--json"])
    assert json.loads(capsys.readouterr().out)["info"] == {
        "time": {"mean": 15, "values": [15, 15]},
        "label": {"mean": None, "values": ['a,"b"\nc'] * 2},
        "absent": {"mean": None, "values": [None, None]},
    }
    main([str(run), "--episodes=2", "--info_keywords=time", "--max_steps=3"])
    assert "time: mean 3 over 2 episodes" in capsys.readouterr().out


@pytest.mark.parametrize(("best_by", "lowest", "update"), [("eval_wear", False, 3), ("wear", True, 2)])
def test_the_users_own_measure_chooses_best(best_by, lowest, update, tmp_path):
    wear = [5, 1, 9, 4]

    class Wearing(Screen):
        def step(self, action):
            *rest, info = super().step(action)
            return *rest, info | {"wear": wear[0], "unfinished": 2}

    def train(**others):
        settings = {"info_keywords": ["sum:wear", "unfinished"], "eval_interval": 1, "eval_episodes": 2, "resume": True}
        settings |= {"log_path": tmp_path, "plot_curves": False, "callbacks": [lambda run: wear.pop(0) and None]}
        PPO2.briefly(Wearing, best_by=best_by, **settings | others)
        return read_checkpoint(tmp_path / "checkpoints" / "best")["run"]["tally"]["updates"]

    assert train(max_iters=4, best_is_lowest=lowest) == update
    table = logger.read_csv(tmp_path / "progress.csv")
    assert list(table["eval_wear"]) == [35, 7, 63, 28]
    assert (table["eval_unfinished"] == 0).all() and (table["eval_info/unfinished"] == 2).all()
    wear[:] = [4]
    assert train(max_iters=5, best_is_lowest=lowest) == update
    wear[:] = [4]
    assert train(max_iters=6, best_is_lowest=not lowest) == 6


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"best_by": "tme", "eval_interval": 1}, "eval_time"),
        ({"best_by": "time"}, "eval_interval"),
        ({"best_by": "label", "eval_interval": 1}, "cannot choose best"),
    ],
)
def test_a_measure_that_cannot_choose_best_is_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        PPO2.briefly(SCREEN, info_keywords=["time", "label"], **settings)
