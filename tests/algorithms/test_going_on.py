"""What a saved run's settings become under load_path, resume and --config, and what they never hold."""

import json
import math
import sys
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import baselines
from baselines import a2c, evaluate, ppo2, run, sac
from baselines.common._records import as_json
from baselines.common._secrets import masked, masked_command
from tests.support.algorithms import UNCOMPILED, each_algorithm, some
from tests.support.probes import Drift

PPO2 = UNCOMPILED["ppo2"]
SMALL = ["--nsteps=8", "--nminibatches=1", "--xla=False", "--num_hidden=2", "--plot_curves=False", "--num_env=1"]
KEY = "sk-0123456789abcdef"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_LOGDIR", raising=False)


def continuous(high=1):
    return lambda: Drift(Box(-high, high, (2,)))


@each_algorithm(among=some("ppo2", "ddpg", "deepq", "gail"))
def test_a_resume_needs_only_the_folder_and_what_a_file_cannot_hold(algorithm):
    env, shown = algorithm.factory(Drift), {"demonstrations": algorithm.batch(1, 1).get("demonstrations")}
    first = algorithm.uncompiled.briefly(
        env, log_path="run", num_hidden=3, max_iters=1, frame_skip=2, **algorithm.annealed
    )
    again = algorithm.module.fit(
        None, env, log_path="run", resume=True, max_iters=2, **shown if any(shown.values()) else {}
    )
    was, now = (model.identity["settings"] for model in (first, again))
    assert {name for name in was if was[name] != now[name]} == {"resume", "max_iters"}


def test_the_command_resumes_with_no_other_flag(capsys):
    flags = ["--alg=a2c", "--env=Acrobot-v1", "--gamma=0.5", "--max_iters=4", "--seed=3", *SMALL]
    run.main([*flags, "--log_path=run", "--save_interval=2"])
    Path("run/checkpoints/00002").replace("run/checkpoints/latest")
    model = run.main(["--resume", "--log_path=run"])
    assert (type(model), model.env_record, model.config.gamma) == (a2c.Model, "Acrobot-v1", 0.5)
    assert list(model.history["nupdates"]) == [1, 4] and "Resuming after update 2" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        run.main(["--resume", "--log_path=run", "--preset=mujoco", "--max_iters=5"])
    assert "preset was general and is now mujoco" in capsys.readouterr().err


def test_load_path_brings_the_saved_settings_but_not_the_budget_seed_or_paths():
    saved = {"lr": 1e-5, "gamma": 0.9, "frame_skip": 4, "env_kwargs": {"length": 9, "stream": 1}, "nsteps": 14}
    PPO2.briefly(Drift, log_path="run", save_path="model", max_iters=1, **saved)
    config = ppo2.fit(None, Drift, load_path="run", lam=0.5, env_kwargs={"stream": 2}, max_episodes=1).config
    assert vars(config) | saved | {"env_kwargs": {"length": 9, "stream": 2}, "lam": 0.5} == vars(config)
    assert (config.max_iters, config.log_path, config.save_path) == (0, None, None) and config.seed != 0

    # Another algorithm, or a preset that is named, takes only what the weights depend on.
    for other in (a2c.fit(None, Drift, load_path="run", total_timesteps=0), PPO2.briefly(Drift, load_path="run")):
        assert (other.config.frame_skip, other.config.gamma) == (4, 0.99)
    assert ppo2.fit(None, lambda: Drift(), load_path="run", total_timesteps=0).config.env_kwargs == {}
    learned = ppo2.learn(network="mlp", env=Drift(), total_timesteps=0, load_path="run").config
    assert (learned.lr, learned.gamma) == (3e-4, 0.99)


def test_a_schedule_from_python_is_asked_for_unless_nothing_trains():
    model = PPO2.briefly(Drift, lr=lambda f: f / 100, save_path="model", max_iters=1)
    with pytest.raises(ValueError, match="needs your own lr"):
        ppo2.fit(None, Drift, load_path="model")
    np.testing.assert_array_equal(ppo2.fit(None, Drift, load_path="model", total_timesteps=0).theta, model.theta)
    assert ppo2.fit(None, Drift, load_path=model, max_iters=1).config.lr is model.config.lr


def test_load_path_in_another_world_is_refused_until_wrappers_is_given():
    PPO2.briefly(continuous(), wrappers=[gymnasium.wrappers.ClipAction], save_path="wrapped", total_timesteps=0)
    PPO2.briefly(continuous(), save_path="plain", total_timesteps=0)
    for path, env, cause in (("wrapped", continuous(), "ClipAction"), ("plain", continuous(5), "bounds -1 to 1")):
        with pytest.raises(ValueError, match=f"{cause}.*wrappers=\\[\\]"):
            PPO2.briefly(env, load_path=path, log_path="run")
        assert not Path("run/config.json").exists()
        PPO2.briefly(env, load_path=path, wrappers=[], total_timesteps=0)
    assert PPO2.briefly(continuous(), load_path="plain", frame_skip=2, total_timesteps=0).config.frame_skip == 2


def test_given_first_values_hold_over_loaded_ones_also_in_a_rerun():
    trained = run.main(["--env=Pendulum-v1", *SMALL, "--max_iters=1", "--log_path=first", "--initial_deviation=0.1"])
    for flags, expected in ((["--initial_deviation=0.5"], math.log(0.5)), ([], trained.parameters()["pi/logstd"])):
        run.main(["--env=Pendulum-v1", "--load_path=first", "--num_timesteps=0", "--log_path=second", *flags])
        for model in (baselines.load("second"), run.main(["--config=second"])):
            np.testing.assert_allclose(model.parameters()["pi/logstd"], expected)
            np.testing.assert_array_equal(model.parameters()["pi/w"], trained.parameters()["pi/w"])

    soft = UNCOMPILED["sac"].briefly(continuous(), num_hidden=2)
    kept, given = (
        sac.fit(None, continuous(), load_path=soft, total_timesteps=0, **own) for own in ({}, {"alpha": 0.01})
    )
    assert kept.parameters()["pi/log_alpha"] == soft.parameters()["pi/log_alpha"] != 0
    assert given.parameters()["pi/log_alpha"] == pytest.approx(math.log(0.01))


def test_a_callbacks_state_goes_on_after_a_resume():
    class Curriculum:
        level = 0

        def on_update(self, run):
            self.level += 1

        def state(self):
            return {"level": self.level}

        def restore(self, state):
            self.level = state["level"]

    PPO2.briefly(Drift, log_path="run", callbacks=[Curriculum()], max_iters=2)
    with pytest.raises(ValueError, match="Curriculum, whose state would be lost"):
        PPO2.briefly(Drift, log_path="run", resume=True)
    PPO2.briefly(Drift, log_path="run", resume=True, callbacks=[lambda run: None, resumed := Curriculum()])
    assert resumed.level == 3


class Remote(Drift):
    def __init__(self, api_key, url, length=7):
        assert api_key == KEY and "hunter2!" in url
        super().__init__(length=length)


if "Remote-v0" not in gymnasium.registry:
    gymnasium.register("Remote-v0", Remote)


def test_secrets_are_in_no_file_and_are_asked_for_again(monkeypatch, capsys):
    secrets = [f"--env_kwargs.api_key={KEY}", "--env_kwargs.url=postgres://me:hunter2!@localhost/db"]
    flags = ["--env=Remote-v0", "--env_kwargs.length=3", *SMALL, "--log_formats=tensorboard,json", *secrets]
    monkeypatch.setattr(sys, "orig_argv", ["python", *flags])
    run.main([*flags, "--log_path=run", "--max_iters=1", "--eval_interval=8"])
    assert "--env_kwargs.api_key=***" in json.loads(Path("run/config.json").read_text())["command"]
    uses = [
        lambda *more: run.main(["--resume", "--log_path=run", "--max_iters=2", *more]).config.env_kwargs["length"],
        lambda *more: run.main(["--config=run", *more]).config.env_kwargs["length"],
        lambda *more: run.main(["--env=Remote-v0", "--load_path=run", "--max_iters=1", *more]).config.env_kwargs[
            "length"
        ],
        lambda *more: evaluate.main(["run", "--episodes=1", *more])[0]["lengths"][0],
    ]
    for use in uses:
        with pytest.raises(SystemExit):
            use()
        assert "Add: --env_kwargs.api_key=VALUE --env_kwargs.url=VALUE" in capsys.readouterr().err
        assert use(*secrets) == 3
    written = "".join(capsys.readouterr()).encode()
    for path in filter(Path.is_file, Path().rglob("*")):
        written += zipfile.ZipFile(path).read("manifest.json") if zipfile.is_zipfile(path) else path.read_bytes()
    assert b"localhost/db" in written and KEY.encode() not in written and b"hunter2" not in written


@pytest.mark.parametrize(
    "settings",
    [
        {"password": "SECRET"},
        {"broker": {"accessToken": "SECRET"}},
        {"headers": {"X-Api-Key": "SECRET"}},
        {"auth": ("me", "SECRET")},
        {"aws_secret_access_key": "SECRET"},
        {"openai_key": "SECRET-0123456789"},
        {"urls": ["redis://:SECRET@host:1/0"]},
        {"url": "amqp://me:S/E@CRET-SECRET@host"},
        {"url": "https://host/v1?apikey=SECRET&page=2"},
        {"connection": "Server=host;Password=SECRET;"},
        {"connection": "host=db password='a SECRET' user=me"},
        {"header": "Bearer SECRET.0123"},
        {"api_keys": ["SECRET-0123"], "tokens": {"a": "SECRET-4567"}},
        {"api_key_prod": "SECRET", "password2": "SECRET"},
        {"headers": [("Authorization", "Basic SECRET")]},
        {"header": "X-Api-Key: SECRET", "other": "Authorization: Basic SECRET"},
        {"arguments": ["sim", "--api-key", "SECRET-0123"]},
        {"command": "sim --password SECRET --fast"},
        {"address": "me:SECRET@tcp(host)/db"},
    ],
)
def test_what_counts_as_a_secret(settings):
    record = as_json(settings)
    assert "SECRET" not in f"{record} {masked(settings)}" and as_json(record) == record
    assert "SECRET" not in str(masked_command([f"--env_kwargs={json.dumps(settings)}"], settings))


def test_what_does_not():
    plain = {"num_tokens": 5, "goal_key": "goal", "secret": 42, "url": "http://host:80/a@b", "author": "me", "key": 1}
    plain |= {"reward_key": "sparse_goal_reward", "words": ["token", "a", "b"], "text": "the secret garden"}
    assert as_json(plain) == masked(plain) == plain
    assert "SECRET" not in str(as_json(Path("https://me:SECRET@host/x")))


class Picky(Drift):
    """It tells a tuple from a list, as `position == goal` does."""

    def __init__(self, goal, walls, costs, data, text):
        super().__init__()
        assert goal == (2, [1]) and walls == {"north": [(0, 1)]} and data == Path("a/b") == Path(text)
        assert costs.dtype == np.float32 and costs.tolist() == [[0.5, 2]]


def test_env_kwargs_come_back_as_they_were_given():
    if "Picky-v0" not in gymnasium.registry:
        gymnasium.register("Picky-v0", Picky)
    options = {"goal": (2, [1]), "walls": {"north": [(0, 1)]}, "costs": np.float32([[0.5, 2]])}
    PPO2.briefly("Picky-v0", env_kwargs=options | {"data": Path("a/b"), "text": "a/b"}, log_path="run", max_iters=1)
    for flags in (["--resume", "--log_path=run"], ["--config=run"], ["--env=Picky-v0", "--load_path=run"]):
        assert run.main([*flags, "--max_iters=2"]).config.env_kwargs["goal"] == (2, [1])
    assert evaluate.main(["run", "--episodes=1"])[0]["lengths"] == [7]


def test_a_resume_with_no_checkpoint_says_what_it_starts(capsys):
    run.main(["--resume", "--log_path=typo", "--num_timesteps=0"])
    assert "no checkpoint to resume from yet, so ppo2 starts on Reacher-v5" in capsys.readouterr().out


def test_a_rerun_fits_what_nobody_chose_to_another_task_or_budget():
    run.main(["--env=Pendulum-v1", *SMALL, "--max_iters=1", "--log_path=run"])
    assert run.main(["--config=run", "--env=CartPole-v1"]).config.normalize_observations
    run.main(["--alg=sac", "--env=Pendulum-v1", "--num_hidden=2", "--xla=False", "--num_timesteps=0", "--log_path=sac"])
    assert run.main(["--config=sac", "--num_timesteps=100"]).config.learning_starts == 50


@pytest.mark.parametrize("unrelated", [{"max_episode_steps": 5}, {"frame_skip": 2}, {"reward_scale": 0.5}])
def test_a_setting_excuses_only_its_own_wrappers(unrelated):
    trained = PPO2.briefly(continuous(), total_timesteps=0)
    assert PPO2.briefly(continuous(), load_path=trained, total_timesteps=0, **unrelated).theta.any()
    with pytest.raises(ValueError, match="would not act here as they learned to"):
        PPO2.briefly(continuous(50), load_path=trained, total_timesteps=0, **unrelated)
