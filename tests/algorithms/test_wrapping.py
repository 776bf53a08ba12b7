"""A model keeps track of the wrappers, bounds and data that it learned with."""

import copy
import dataclasses
import functools
import json
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, RescaleAction, vector

import baselines
from baselines import export, ppo2, run
from baselines.common._checkpoints import read_checkpoint, write_checkpoint
from baselines.common.callbacks import Callback
from baselines.common.evaluation import evaluate
from baselines.common.vec_env import DummyVecEnv, SubprocVecEnv
from baselines.evaluate import main as evaluate_command
from tests.support.algorithms import ALGORITHMS
from tests.support.filming import SCREEN, refusal
from tests.support.probes import Drift

PPO2 = ALGORITHMS["ppo2"].uncompiled
FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"


def wide(bound=250):
    return Drift(Box(-bound, bound, (1,)))


def normalized():
    return NormalizeReward(NormalizeObservation(wide(1)))


def rescaled(env):
    return RescaleAction(env, -1, 1)


def stirred(model):
    """So that its actions depend on what it sees."""
    model.theta = np.random.default_rng(0).normal(0, 0.3, model.theta.shape)
    return model


def by_hand(model, env, prepare=None):
    (observation, _), score, done = env.reset(seed=50), 0.0, False
    while not done:
        seen = prepare(observation) if prepare else observation
        observation, reward, _, done, _ = env.step(model.predict(seen, deterministic=True, normalized=bool(prepare))[0])
        score += reward
    return pytest.approx([score], rel=1e-4)


def score(model, env, **settings):
    return evaluate(model, env, episodes=1, seed=50, deterministic=True, **settings)


class Statistics(Callback):
    """Those in the wrappers themselves, at the start and at the end."""

    def on_start(self, run):
        self.first = self.on_end(run) or self.last

    def on_end(self, run):
        names = ("obs_rms", "return_rms")
        self.last = copy.deepcopy([[vars(each) for each in run.stepper.venv.get_attr(name)] for name in names])


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda: normalized, {"num_env": 2}),
        (
            lambda: functools.partial(wide, 1),
            {"num_env": 2, "num_workers": 1, "wrappers": [NormalizeObservation, NormalizeReward]},
        ),
        (lambda: SyncVectorEnv([normalized] * 2), {}),
        (lambda: AsyncVectorEnv([normalized] * 2, context="spawn"), {}),
    ],
    ids=["factory", "wrappers in a worker", "SyncVectorEnv", "AsyncVectorEnv"],
)
def test_statistics_in_wrappers_are_saved_and_restored(make, settings, tmp_path):
    env, trained, resumed = make(), Statistics(), Statistics()
    settings = settings | {"log_path": tmp_path, "plot_curves": False}
    model = stirred(PPO2.briefly(env, max_iters=1, callbacks=[trained], **settings))
    model.save(tmp_path / "model")
    if hasattr(env, "reset"):
        env.reset()  # which moves its statistics
    PPO2.briefly(env, max_iters=2, resume=True, callbacks=[resumed], **settings)
    np.testing.assert_equal(resumed.first, trained.last)
    assert resumed.last[0][0]["count"] > trained.last[0][0]["count"] > 14

    means, variances = (np.array([each[name] for each in trained.last[0]]) for name in ("mean", "var"))
    mean, deviation = means.mean(0), np.sqrt(variances.mean(0) + means.var(0))
    expected = by_hand(model, wide(1), lambda observation: (observation - mean) / deviation)
    loaded = baselines.load(tmp_path / "model")
    assert score(loaded, normalized) == expected and score(loaded, wide(1)) == expected
    assert by_hand(loaded, wide(1)).expected == expected
    if hasattr(env, "close"):
        env.close()


def test_load_path_and_the_command_restore_them_and_a_borrowed_wrapper_is_thawed(tmp_path):
    names = "gymnasium.wrappers:NormalizeObservation,gymnasium.wrappers:NormalizeReward"
    settings, trained, heir = (
        {"env_kwargs": {"continuous": True}, "wrappers": names.split(","), "preset": "none"},
        Statistics(),
        Statistics(),
    )
    model = stirred(
        PPO2.briefly(SCREEN, max_iters=1, callbacks=[trained], eval_interval=1, eval_episodes=1, **settings)
    )
    model.save(tmp_path / "model")
    PPO2.briefly(SCREEN, load_path=tmp_path / "model", total_timesteps=0, callbacks=[heir], **settings)
    np.testing.assert_equal(heir.first, trained.last)

    own = trained.last[0][0]
    bare = gymnasium.make(SCREEN, continuous=True)
    expected = by_hand(model, bare, lambda observation: (observation - own["mean"]) / np.sqrt(own["var"]))
    flags = [str(tmp_path / "model"), f"--wrappers={names}", "--deterministic", "--seed=49", "--episodes=2"]
    assert evaluate_command(flags)[0]["returns"][1:] == expected
    env = NormalizeObservation(bare)
    with SubprocVecEnv([lambda: NormalizeObservation(Drift(Box(-1, 1, (2,))))]) as workers:
        assert score(model, env, wrappers=[]) == expected and score(model, workers) == expected
    env.reset()
    assert env.obs_rms.count == pytest.approx(1, abs=1e-3)

    taken_over = PPO2.briefly(
        SCREEN, load_path=model, total_timesteps=0, normalize_observations=True, **settings | {"wrappers": []}
    )
    assert by_hand(taken_over, bare).expected == expected
    with pytest.raises(ValueError, match="normalised once in the file and never here"):
        PPO2.briefly(SCREEN, load_path=model, normalize_observations=False, **settings | {"wrappers": []})


def test_two_normalising_wrappers_of_one_kind_are_refused():
    with pytest.raises(ValueError, match="statistics cannot be saved"):
        PPO2.briefly(wide, wrappers=[NormalizeReward] * 2)


def test_statistics_in_a_vector_wrapper():
    def make():
        return vector.NormalizeReward(SyncVectorEnv([Drift] * 2, autoreset_mode="SameStep"))

    first, second = make(), make()
    PPO2.briefly(second, load_path=PPO2.briefly(first, max_iters=1), total_timesteps=0)
    assert vars(second.return_rms) == vars(first.return_rms) and first.return_rms.count > 14


def test_wrappers_twice_and_lost_ones_are_refused(tmp_path):
    model = stirred(PPO2.briefly(wide, wrappers=[rescaled], total_timesteps=0, save_path=tmp_path / "model"))
    expected = by_hand(model, rescaled(wide()))
    for env in (rescaled(wide()), lambda: rescaled(wide())):
        with pytest.raises(ValueError, match=r"RescaleAction already.*wrappers=\[\]"):
            score(model, env)
        assert score(model, env, wrappers=[]) == expected
    assert score(model, wide()) == expected
    with pytest.raises(
        ValueError, match=r"RescaleAction\(min_action=-1, max_action=1\) from rescaled, which is missing"
    ):
        score(baselines.load(tmp_path / "model"), wide)
    assert score(model, wide, wrappers=[]) != expected


class Gain(gymnasium.Wrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def step(self, action):
        return self.env.step(action * self.factor)


def test_a_wrappers_secret_is_not_recorded():
    def connected(env, api_key, factor):
        return Gain(env, factor)

    model = PPO2.briefly(wide, wrappers=[functools.partial(connected, api_key="hunter2", factor=2)], total_timesteps=0)
    assert model.state()["wrapping"]["layers"][0]["options"] == {"factor": 2}


def test_load_refuses_weights_from_other_wrappers_and_keeps_its_own():
    other = stirred(PPO2.briefly(wide, wrappers=[rescaled], total_timesteps=0))
    before = (model := PPO2.briefly(wide, total_timesteps=0)).theta
    with pytest.raises(ValueError, match="RescaleAction"):
        model.load(other)
    np.testing.assert_array_equal(model.theta, before)


def pixels(high):
    env = gymnasium.wrappers.TransformObservation(wide(), lambda _: np.zeros((4, 4, 1), np.float32), None)
    env.observation_space = Box(0, high, (4, 4, 1))
    return env


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        (
            (wide, [rescaled]),
            (wide, []),
            ["RescaleAction", "missing here. It changes actions", "-1 to 1", "-250 to 250"],
        ),
        ((wide, [rescaled]), (lambda: rescaled(wide()), []), []),
        ((wide, []), (wide, [NormalizeReward]), ["NormalizeReward", "was not in training"]),
        ((wide, []), (lambda: wide(3), []), ["actions", "-250 to 250 in training", "-3 to 3 here"]),
        ((lambda: pixels(255), []), (lambda: pixels(1), []), ["pixel scale", "0 to 255", "0 to 1 here"]),
        ((wide, [functools.partial(Gain, factor=2)]), (wide, [functools.partial(Gain, factor=3)]), ["factor=2"]),
    ],
)
def test_load_path_names_what_differs(before, after, named, capsys):
    model = PPO2.briefly(before[0], wrappers=before[1], total_timesteps=0)
    PPO2.briefly(after[0], wrappers=after[1], total_timesteps=0, load_path=model)
    said = "".join(
        line for line in capsys.readouterr().out.splitlines() if line.startswith("Warning: Th") or "wrapper " in line
    )
    assert all(words in said for words in named) and bool(said) == bool(named), said


def test_load_path_alone_restores_the_function_and_refuses_another_scaling(tmp_path, capsys):
    flags = ["--env=Pendulum-v1", "--num_timesteps=0", "--plot_curves=False"]
    first = stirred(run.main([*flags, f"--log_path={tmp_path}/a", "--preset=general", "--network=lstm", "--nlstm=3"]))
    first.save(path := tmp_path / "model")
    second = run.main([*flags, f"--log_path={tmp_path}/b", f"--load_path={path}", "--layer_norm=False"])
    assert by_hand(first, gymnasium.make("Pendulum-v1")) == by_hand(second, gymnasium.make("Pendulum-v1")).expected
    assert "rescale_actions=True" in capsys.readouterr().out
    for name in ("rescale_actions", "scale_images"):
        with pytest.raises(ValueError, match=f"{name} is True in the file and False here"):
            ppo2.fit(None, "Pendulum-v1", load_path=path, **{name: False})

    released = ppo2.fit(None, "CartPole-v1", preset="general", load_path=FORMAT_1 / "ppo2", total_timesteps=0)
    assert not released.config.rescale_actions
    with pytest.raises(ValueError, match="scale_images is False in the file and True here"):
        baselines.load(FORMAT_1 / "ppo2", scale_images=True)
    released.save(path)
    with pytest.raises(ValueError, match="scale_images is False in the file and True here"):
        type(released)(released.spaces, dataclasses.replace(released.config, scale_images=True)).load(path)


def test_load_path_asks_for_what_it_cannot_import(tmp_path):
    PPO2.briefly(Drift, activation=lambda x: x, total_timesteps=0, save_path=tmp_path / "model")
    with pytest.raises(ValueError, match=r"your own activation.*activation="):
        PPO2.briefly(Drift, load_path=tmp_path / "model")


@pytest.mark.parametrize("make", [Drift, lambda: DummyVecEnv([Drift]), lambda: SyncVectorEnv([Drift])])
def test_the_environment_in_training_cannot_be_evaluated_until_the_end(make):
    env, lengths, scores = make(), [], []

    class Evaluating(Callback):
        def on_update(self, run):
            for same in (
                env,
                lambda: getattr(env, "envs", [env])[0],
                gymnasium.Wrapper(getattr(env, "envs", [env])[0]),
            ):
                with pytest.raises(ValueError, match="training in this environment"):
                    evaluate(run.model, same)

        def on_episode(self, run, episode):
            lengths.append(episode.length)

        def on_end(self, run):
            scores.extend(score(run.model, env))

    model = PPO2.briefly(env, steps=12, max_iters=2, callbacks=[Evaluating()])
    assert lengths == [7] * 3 and scores == by_hand(model, Drift())


def with_data(data=None):
    return Drift()


def test_large_data_is_named_and_a_run_that_stored_it_opens_and_resumes(tmp_path, monkeypatch):
    data = np.random.default_rng(0).normal(size=(15_000, 8)).astype(np.float32)
    data[5, 5] = np.nan
    settings = {"log_path": tmp_path, "resume": True, "plot_curves": False}
    PPO2.briefly(with_data, env_kwargs={"data": data}, max_iters=1, **settings)
    latest = tmp_path / "checkpoints" / "latest"
    assert (
        max(zipfile.ZipFile(latest).getinfo("manifest.json").file_size, (tmp_path / "config.json").stat().st_size) < 2e4
    )

    stored = json.loads(json.dumps(data.tolist()).replace("NaN", '{"python_object": "builtins:float"}'))
    checkpoint = read_checkpoint(latest)
    checkpoint["settings"]["env_kwargs"]["data"] = stored
    write_checkpoint(latest, checkpoint)
    monkeypatch.setattr("baselines.common._files.MAX_JSON_BYTES", 100_000)
    baselines.load(tmp_path).close()
    with pytest.raises(ValueError, match="env_kwargs was") as refusal:
        PPO2.briefly(with_data, env_kwargs={"data": data[::-1]}, max_iters=2, **settings)
    assert len(str(refusal.value)) < 500
    PPO2.briefly(with_data, env_kwargs={"data": data}, max_iters=2, **settings)
    assert read_checkpoint(latest)["run"]["tally"]["updates"] == 2

    with zipfile.ZipFile(tmp_path / "bomb", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", " " * 200_000)
    with pytest.raises(ValueError, match="unpacks to"):
        read_checkpoint(tmp_path / "bomb")


def test_an_export_that_would_lose_wrappers_is_refused_unless_that_is_accepted(tmp_path, capsys):
    def left_out(path, out):
        assert "--without_wrappers" in refusal(export.main, capsys, path, f"--out={tmp_path / out}")
        assert not (tmp_path / out).exists()
        export.main([str(path), f"--out={tmp_path / out}", "--without_wrappers"])
        return [line for line in capsys.readouterr().out.splitlines() if line.startswith("Left out")]

    chain = [rescaled, NormalizeReward, functools.partial(Gain, factor=2)]
    settings = {"wrappers": chain, "frame_stack": 2, "total_timesteps": 0, "save_path": tmp_path / "model"}
    PPO2.briefly(lambda: NormalizeObservation(wide()), **settings)
    lines = left_out(tmp_path / "model", "new")
    expected = {
        "statistics": "changed again outside",
        "NormalizeObservation": "changes observations.",
        "RescaleAction": "changes actions.",
        "Gain": "may change actions or observations.",
        "VecFrameStack": "changes observations.",
    }
    assert all(name in line and effect in line for line, (name, effect) in zip(lines, expected.items(), strict=True))
    assert len(left_out(FORMAT_1 / "own_objects", "released")) == 3


def test_an_export_holds_the_statistics_of_normalize_observation(tmp_path):
    onnxruntime, trained = pytest.importorskip("onnxruntime"), Statistics()
    stirred(model := PPO2.briefly(normalized, num_env=1, max_iters=1, callbacks=[trained])).save(tmp_path / "model")
    export.main([str(tmp_path / "model"), f"--out={tmp_path}/policy.onnx"])
    raw, own = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32), trained.last[0][0]
    expected = model.predict((raw - own["mean"]) / np.sqrt(own["var"]), deterministic=True, normalized=True)[0]
    (found,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": raw})
    np.testing.assert_allclose(found, expected, atol=1e-4)
