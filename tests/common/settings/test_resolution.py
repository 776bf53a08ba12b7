import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from baselines import ppo2, run
from baselines.common._records import missing_object, settings_record
from baselines.common._resolution import BUILT_IN, find_algorithm, resolve
from baselines.ppo2 import Config
from baselines.trpo_mpi import Config as TrpoConfig


def test_given_settings_beat_the_preset_which_beats_the_defaults():
    config = resolve(Config, None, "CartPole-v1", {"nsteps": 7})
    assert (config.preset, config.nsteps, config.noptepochs, config.lam) == ("general", 7, 10, 0.95)


@pytest.mark.parametrize(
    ("env", "given", "preset"),
    [
        ("Hopper-v5", {}, "mujoco"),
        ("FrozenLake-v1", {}, "general"),
        ("CartPole-v1", {"preset": "none"}, "none"),
        ("CartPole-v1", {"env_type": "mujoco"}, "mujoco"),
        ("CartPole-v1", {"env_type": "robotics"}, "general"),
        (lambda: gymnasium.make("CartPole-v1"), {}, "general"),
    ],
)
def test_choice_of_preset(env, given, preset):
    assert resolve(Config, None, env, given).preset == preset


@pytest.mark.parametrize(
    ("name", "task"), [(name, task) for name in BUILT_IN for task in find_algorithm(name).Config.task_presets]
)
def test_a_tasks_settings_lie_over_its_familys_and_only_when_asked(name, task):
    config_class = find_algorithm(name).Config
    family, own = (
        vars(config) | config.network_kwargs
        for config in (resolve(config_class, "mlp", task, {"preset": preset}) for preset in (None, "task"))
    )
    added = config_class.task_presets[task]
    changed = {key for key in own if own[key] != family.get(key)} - {"preset", "network_kwargs"}
    assert changed and changed <= added.keys() and added.items() <= own.items()


@pytest.mark.parametrize(
    ("env", "given", "expected"),
    [
        ("Pendulum-v1", {}, (128, 512)),
        ("Pendulum-v1", {"nsteps": 32, "sticky_noise_steps": 0}, (32, 0)),
        ("Pendulum-v1", {"preset": "none"}, (2048, 0)),
        ("CartPole-v1", {}, (128, 512)),
        ("CartPole-v1", {"num_env": 100}, (128, 0)),  # or it would take over a twentieth of the budget
        ("Reacher-v5", {"preset": "general"}, (256, 0)),
    ],
)
def test_general_searches_widely_with_one_action_and_says_so(capsys, env, given, expected):
    with ppo2.fit(None, env, total_timesteps=0, **given) as model:
        assert (model.config.nsteps, model.config.sticky_noise_steps) == expected
    assert ("sticky_noise_steps=512" in capsys.readouterr().out) == (expected[1] == 512)


def test_a_loaded_policy_has_no_sticky_noise():
    with ppo2.fit(None, "CartPole-v1", total_timesteps=0) as first:
        assert ppo2.fit(None, "CartPole-v1", total_timesteps=0, load_path=first).config.sticky_noise_steps == 0


@pytest.mark.parametrize(
    ("given", "activation"), [({}, "relu"), ({"activation": "elu"}, "elu"), ({"preset": "none"}, "tanh")]
)
def test_general_gives_small_images_relu(given, activation):
    def grid():
        space = gymnasium.spaces.Box(0, 1, (5, 5, 3), np.uint8)
        return gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda _: space.low, space)

    with ppo2.fit(None, grid, total_timesteps=0, **given) as model:
        assert (model.config.network, model.config.network_kwargs["activation"]) == ("mlp", activation)


@pytest.mark.parametrize("preset", ["classic_control", "tuned", "task"])
def test_a_run_whose_preset_is_gone_resumes_and_repeats_under_its_own_settings(monkeypatch, tmp_path, preset):
    with monkeypatch.context() as earlier:
        own = {"nsteps": 8, "lam": 0.5, "network": "mlp", "num_hidden": 7}
        earlier.setattr(Config, "presets", {preset: own})
        earlier.setattr(Config, "task_presets", {"CartPole-v1": own})
        earlier.setitem(Config.presets, "general", {})
        ppo2.fit(None, "CartPole-v1", preset=preset, max_iters=1, log_path=tmp_path / "run").close()
    for flags in (
        [f"--log_path={tmp_path}/run", "--resume"],
        [f"--config={tmp_path}/run", f"--log_path={tmp_path}/again"],
    ):
        config = run.main([*flags, "--max_iters=2"]).config
        assert (config.nsteps, config.lam, config.network_kwargs["num_hidden"]) == (8, 0.5, 7)
        assert (config.sticky_noise_steps, config.noptepochs) == (0, 4)


def test_a_presets_options_go_only_to_its_own_network():
    assert resolve(TrpoConfig, "mlp", "Hopper-v5", {}).network_kwargs["num_hidden"] == 32
    assert "num_hidden" not in resolve(TrpoConfig, "cnn", "Hopper-v5", {}).network_kwargs


def test_the_default_budget_applies_only_without_another():
    assert resolve(Config, None, "CartPole-v1", {}).total_timesteps == 1_000_000
    assert resolve(Config, None, "CartPole-v1", {"max_iters": 3}).total_timesteps is None


def test_values_take_the_types_of_their_fields():
    given = {"total_timesteps": 1e3, "seed": np.int64(3), "log_path": Path("a"), "num_hidden": 1e2}
    config = resolve(Config, "mlp", "CartPole-v1", given)
    values = config.total_timesteps, config.seed, config.log_path, config.network_kwargs["num_hidden"]
    assert repr(values) == "(1000, 3, 'a', 100)"


@pytest.mark.parametrize(
    ("given", "message"), [({"lrr": 1}, "Did you mean lr"), ({"num_timesteps": 1}, "as total_timesteps")]
)
def test_python_callers_get_type_errors(given, message):
    with pytest.raises(TypeError, match=message):
        resolve(Config, None, "CartPole-v1", given)


def test_a_record_resolves_to_the_same_settings():
    config = resolve(Config, None, "Hopper-v5", {"info_keywords": "x_position", "num_hidden": 8})
    record = json.loads(json.dumps(settings_record(config)))
    assert resolve(Config, record.pop("network"), "Hopper-v5", record) == config


def test_a_record_only_names_python_objects():
    record = settings_record(Config(wrappers=(gymnasium.wrappers.ClipAction,)))
    assert missing_object(record["wrappers"]).endswith(":ClipAction")
