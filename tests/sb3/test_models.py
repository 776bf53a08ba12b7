"""Stable-Baselines3's saved models, against what it computed itself. tests/data/sb3/write.py wrote them."""

import base64
import io
import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from baselines import deepq, evaluate, export, load, ppo2, td3
from baselines.common._checkpoints import read_checkpoint
from baselines.common.errors import UsageError
from baselines.common.settings.config import Sb3Settings

DATA = Path(__file__).parents[1] / "data" / "sb3"


def expectations(case):
    expected = dict(np.load(DATA / case / "expected.npz"))
    parts = {name.partition("/")[2]: array for name, array in expected.items() if "/" in name}
    return parts or expected["observation"], expected


def require_same_answers(model, case):
    observations, expected = expectations(case)
    np.testing.assert_allclose(model.predict(observations, deterministic=True)[0], expected["actions"], 0, 1e-5)
    np.testing.assert_allclose(model.value(observations), expected["values"], 0, 1e-5)


def altered(case, folder, member, change):
    with zipfile.ZipFile(DATA / case / "model.zip") as old, zipfile.ZipFile(folder / "model.zip", "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == member else old.read(name))
    return folder / "model.zip"


@pytest.mark.parametrize("case", ["ppo", "ppo_dict", "ppo_cube", "a2c_sde", "dqn", "sac", "td3", "ddpg"])
def test_a_model_acts_and_values_as_it_did(case):
    observations, expected = expectations(case)
    with load(DATA / case / "model.zip") as model:
        require_same_answers(model, case)
        if "deviations" in expected:
            actions, _, _, neglogp = model.step(observations)
            distances = (actions - expected["actions"]) / expected["deviations"]
            density = np.sum(distances**2 / 2 + np.log(expected["deviations"] * np.sqrt(2 * np.pi)), axis=1)
            low, high = model.spaces.action.low, model.spaces.action.high
            is_mean = np.all((low < expected["actions"]) & (expected["actions"] < high), axis=1)  # and not clipped
            assert is_mean.any()
            np.testing.assert_allclose(neglogp[is_mean], density[is_mean], atol=1e-3)


def test_a_published_model_scores_as_published():
    """The Zoo's benchmark.md gives −83.4 ± 17.2. Its VecNormalize lies in the Zoo's place for it."""
    (report,) = evaluate.main([str(DATA / "published" / "Acrobot-v1.zip"), "--env=Acrobot-v1", "--deterministic"])
    assert report["mean"] == pytest.approx(-83.4, abs=17.2)


def test_both_exports_hold_the_normalisation_that_a_flag_names(tmp_path):
    path = shutil.copy(DATA / "ppo" / "model.zip", tmp_path)
    for name in ("a.onnx", "saved"):
        export.main([path, f"--out={tmp_path}/{name}", f"--vecnormalize_path={DATA}/ppo/vecnormalize.pkl"])
    observations, expected = expectations("ppo")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    np.testing.assert_allclose(session.run(None, {"observation": observations})[0], expected["actions"], 0, 1e-5)
    serve = tf.saved_model.load(str(tmp_path / "saved")).signatures["serving_default"]
    np.testing.assert_allclose(serve(observation=observations)["action"], expected["actions"], 0, 1e-5)


def test_fine_tuning_starts_from_the_files_settings_and_resumes(tmp_path):
    path = DATA / "ppo" / "model.zip"
    with ppo2.fit("mlp", "Pendulum-v1", load_path=path, total_timesteps=0) as model:
        require_same_answers(model, "ppo")
    ppo2.fit(None, "Pendulum-v1", load_path=path, total_timesteps=16, log_path=tmp_path).close()
    with ppo2.fit(None, "Pendulum-v1", total_timesteps=32, log_path=tmp_path, resume=True) as model:
        config = model.config
        assert (config.nsteps, config.nminibatches, config.noptepochs, config.cliprange) == (16, 2, 10, 0.3)
        assert (config.vf_coef, config.clip_vf, config.normalize_rewards) == (1.0, False, True)
        assert [config.lr(left) for left in (1, 0.75, 0.25)] == pytest.approx([1e-3, 5.5e-4, 1e-4])
        assert list(model.history["env_steps"]) == [16, 32]


def test_agents_with_a_replay_keep_their_settings():
    ddpg, sac = (read_checkpoint(DATA / case / "model.zip")["settings"] for case in ("ddpg", "sac"))
    assert (ddpg["train_freq"], ddpg["gradient_steps"], ddpg["critic_l2_reg"]) == (2, 2, 0)
    assert (sac["tune_alpha"], sac["target_entropy"], sac["alpha_lr"]) == (True, -2, 3e-4)
    with td3.fit(None, "Pendulum-v1", load_path=DATA / "td3" / "model.zip", total_timesteps=0) as model:
        assert (model.config.noise_type, model.config.polyak, model.config.batch_size) == ("ou_0.3", 0.995, 4)


def test_a_schedule_that_is_code_must_be_given_again():
    with pytest.raises(UsageError, match="--lr=VALUE"):
        deepq.fit(None, "CartPole-v1", load_path=DATA / "dqn" / "model.zip", total_timesteps=100)


@pytest.mark.parametrize("case", ["ppo", "td3"])
def test_a_missing_vecnormalize_is_refused(case, tmp_path):
    path = shutil.copy(DATA / case / "model.zip", tmp_path)
    with pytest.raises(UsageError, match="vecnormalize_path"):
        load(path)
    assert not read_checkpoint(path, Sb3Settings(vecnormalize_path="none"))["model"]["statistics"]
    with pytest.raises(UsageError, match="normalises the shapes"):
        load(path, vecnormalize_path=DATA / "ppo_dict" / "vecnormalize.pkl")


def test_another_models_vecnormalize_is_not_applied(tmp_path):
    shutil.copy(DATA / "ppo" / "vecnormalize.pkl", tmp_path)
    assert not read_checkpoint(shutil.copy(DATA / "a2c_sde" / "model.zip", tmp_path))["model"]["statistics"]


def test_a_replay_agents_last_observation_shows_whose_vecnormalize_it_is(tmp_path):
    statistics = shutil.copy(DATA / "td3" / "vecnormalize.pkl", tmp_path)
    path = shutil.copy(DATA / "ddpg" / "model.zip", tmp_path)
    with pytest.raises(UsageError, match="may be another's"):
        read_checkpoint(path)
    assert read_checkpoint(path, Sb3Settings(vecnormalize_path=statistics))["model"]["statistics"]


def test_a_model_that_was_loaded_and_saved_again_has_no_last_observation(tmp_path):
    path = altered("ddpg", tmp_path, "data", lambda data: json.dumps(json.loads(data) | {"_last_obs": None}))
    assert not read_checkpoint(path)["model"]["statistics"]


def test_a_vecnormalize_is_found_where_checkpoint_callback_puts_it(tmp_path):
    shutil.copy(DATA / "td3" / "vecnormalize.pkl", tmp_path / "a_vecnormalize_32_steps.pkl")
    assert read_checkpoint(shutil.copy(DATA / "td3" / "model.zip", tmp_path / "a_32_steps.zip"))["model"]["statistics"]


def test_images_have_their_channels_where_the_environment_had_them():
    for given, shape in [(Sb3Settings(), (44, 36, 2)), (Sb3Settings(channels_first=True), (2, 44, 36))]:
        record = read_checkpoint(DATA / "ppo_dict" / "model.zip", given)["spaces"]["observation"]
        assert record["parts"][record["keys"].index("image")]["low"].shape == shape


@pytest.mark.parametrize(
    ("algorithm", "env", "option"),
    [
        (td3, "Pendulum-v1", {"sde": True}),
        (td3, "Pendulum-v1", {"hiddens": [4]}),
        (ppo2, "CartPole-v1", {"sde": True}),
        (deepq, "CartPole-v1", {"value_hidden": [4]}),
    ],
)
def test_an_option_that_nothing_would_read_is_refused(algorithm, env, option):
    with pytest.raises(UsageError, match=f"{min(option)} has no effect"):
        algorithm.fit("sb3", env, total_timesteps=0, **option)


def test_a_custom_extractor_is_refused_by_name():
    with pytest.raises(UsageError, match="Mine is a custom extractor"):
        load(DATA / "custom" / "model.zip")


def test_no_pickle_is_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    payload, weights = pickle.dumps(Payload()), io.BytesIO()
    with zipfile.ZipFile(weights, "w") as archive:
        archive.writestr("archive/data.pkl", payload)
    space = {"observation_space": {":serialized:": base64.b64encode(payload).decode()}}
    changes = {"data": lambda data: json.dumps(json.loads(data) | space), "policy.pth": lambda _: weights.getvalue()}
    for member, change in changes.items():
        with pytest.raises(UsageError):
            load(altered("ddpg", tmp_path, member, change))
    (tmp_path / "vecnormalize.pkl").write_bytes(payload)
    with pytest.raises(UsageError, match="not a saved VecNormalize"):
        load(shutil.copy(DATA / "ppo" / "model.zip", tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("end", [-4, 0])
def test_a_tensor_cannot_reach_past_its_bytes(end, tmp_path):
    def shortened(content):
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name)[: end if name.endswith("data/0") else None])
        return result.getvalue()

    with pytest.raises(UsageError, match="reaches past its bytes"):
        load(altered("ddpg", tmp_path, "policy.pth", shortened))


def test_a_model_takes_what_parameters_gave():
    with load(DATA / "sac" / "model.zip") as model:
        saved = model.parameters()
        model.load({name: 0 * array for name, array in saved.items()})
        assert not model.theta.any()
        model.load(saved)
        require_same_answers(model, "sac")
        with pytest.raises(UsageError, match="pi/mean/b is absent"):
            model.load({name: array for name, array in saved.items() if name != "pi/mean/b"})
