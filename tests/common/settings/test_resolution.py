import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from baselines.common._records import missing_object, settings_record
from baselines.common._resolution import BUILT_IN, find_algorithm, resolve
from baselines.ppo2 import Config
from baselines.trpo_mpi import Config as TrpoConfig


def test_given_settings_beat_the_preset_which_beats_the_defaults():
    config = resolve(Config, None, "CartPole-v1", {"nsteps": 7})
    assert (config.preset, config.nsteps, config.noptepochs, config.lam) == ("classic_control", 7, 10, 0.95)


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
        for config in (resolve(config_class, None, task, {"preset": preset}) for preset in (None, "task"))
    )
    added = config_class.task_presets[task]
    changed = {key for key in own if own[key] != family.get(key)} - {"preset", "network_kwargs"}
    assert changed and changed <= added.keys()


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
