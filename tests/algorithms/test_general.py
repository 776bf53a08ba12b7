"""Tasks in their own units: the general preset, and what a run says without it."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import baselines
from baselines import logger
from baselines.common._checkpoints import read_checkpoint, write_checkpoint
from baselines.common._resolution import BUILT_IN, find_algorithm, resolve
from baselines.common.exporting import export
from baselines.common.graph.tensorflow import tf
from tests.support.algorithms import ALGORITHMS, each_learner, some
from tests.support.probes import Constant, Drift

PPO2, A2C = ALGORITHMS["ppo2"], ALGORITHMS["a2c"]
LOW, HIGH = np.float32([15, -250, -0.001]), np.float32([30, 250, 0.001])
UNCOMPILED = {"xla": False}


def in_units(low, high):
    """The same task, whose actions run from `low` to `high`."""
    return lambda: gymnasium.wrappers.RescaleAction(Drift(Box(-1, 1, (3,))), low, high)


def showing(space, observation, **arguments):
    members = {"observation_space": space, "observe": lambda env: observation}
    return lambda: type("Showing", (Constant,), members)(**arguments)


def warnings_of(capsys, env, network="mlp", **settings):
    capsys.readouterr()
    A2C.briefly(env, network, **UNCOMPILED | settings)
    return [line for line in capsys.readouterr().out.splitlines() if line.startswith("Warning: ")]


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_algorithm_has_the_preset(name):
    needed = {"aup": {"noop": 0}, "aup_q": {"encoder_path": "encoder"}, "dist_match": {"num_val_envs": 1}}
    config = resolve(find_algorithm(name).Config, None, None, {"preset": "general", **needed.get(name, {})})
    learns = name not in ("random", "aup_encoder")
    assert config.rescale_actions and config.normalize_observations == learns
    assert config.normalize_rewards == (learns and name not in ("her", "ars"))  # which need rewards as they are


@each_learner(
    lambda algorithm: "Box" in algorithm.action_kinds, some("ppo2", "acktr_cont", "sac", "td3", among=ALGORITHMS)
)
def test_rescaled_actions_learn_the_same_in_any_units(algorithm, tmp_path):
    settings = UNCOMPILED | {"rescale_actions": True, "max_iters": 2}
    has_sigma = algorithm.name not in ("td3", "ddpg")
    settings |= {"initial_deviation": 0.5} if has_sigma else {}
    plain = algorithm.briefly(in_units(-np.ones(3, "f"), np.ones(3, "f")), **settings)
    algorithm.briefly(in_units(LOW, HIGH), log_path=tmp_path, **settings)
    model = baselines.load(tmp_path)
    np.testing.assert_allclose(model.theta, plain.theta, atol=2e-3)
    observations = np.float32(np.random.default_rng(0).normal(3, 2, (5, 3)))
    unit, own = (each.predict(observations, deterministic=True)[0] for each in (plain, model))
    np.testing.assert_allclose(2 * (own - LOW) / (HIGH - LOW) - 1, unit, atol=1e-2)
    if has_sigma:
        sigma = logger.read_csv(tmp_path / "progress.csv")["action_sigma"].iloc[-1]
        assert 0.3 < sigma < 0.7
        assert algorithm.replays or sigma == pytest.approx(np.exp(model.parameters()["pi/logstd"]).mean())


def test_a_new_policy_spreads_over_the_bounds_in_predict_and_in_an_export(tmp_path):
    space = Box(np.float32([*LOW, 0]), np.float32([*HIGH, np.inf]))
    model = PPO2.briefly(lambda: Drift(space), preset="general", initial_deviation=0.2, total_timesteps=0)
    export(model, tmp_path / "export")
    zeros, policy = np.zeros((4000, 3), np.float32), tf.saved_model.load(str(tmp_path / "export"))
    exported = policy.signatures["sample"](observation=zeros, seed=np.int64(0))["action"].numpy()
    for actions in (model.predict(zeros)[0], exported):
        np.testing.assert_allclose((actions[:, :3].mean(axis=0) - LOW) / (HIGH - LOW), 0.5, atol=0.01)
        np.testing.assert_allclose(actions[:, :3].std(axis=0), 0.1 * (HIGH - LOW), rtol=0.05)
        assert 0.5 < actions[:, 3].max() < 1.2  # without a range, it keeps its units


@pytest.mark.parametrize("network", ["mlp", "cnn_small"])
def test_images_scaled_by_their_bounds_look_alike_at_any_depth(network):
    shares, values = np.random.default_rng(0).integers(0, 6, (2, 20, 20, 1)) / 5, []
    for low, high, dtype in [(0, 1, np.float32), (0, 255, np.uint8), (0, 65535, np.uint16), (-40, 60, np.float32)]:
        images = np.asarray(np.round(low + shares * (high - low), 3), dtype)
        env = showing(Box(low, high, (20, 20, 1), dtype), images[0])
        values.append(PPO2.briefly(env, network, preset="general", scale_images=True, total_timesteps=0).value(images))
    np.testing.assert_allclose(values, [values[0]] * 4, atol=1e-4)
    assert np.ptp(values[0]) > 1e-3


class Grid(Constant):
    """Codes up to 5 in bounds of 255, one cell that seldom changes, and a channel in other units."""

    observation_space = Box(0, np.float32([255, 25_500]) * np.ones((3, 3, 2), np.float32))

    def observe(self):
        codes = self.np_random.integers(0, 6, (3, 3, 2)) * np.float32([1, 100])
        codes[0, 0, 0] = self.np_random.random() < 0.05
        return np.float32(codes)


@pytest.mark.parametrize("name", ["ppo2", "deepq"])
def test_general_normalises_a_small_image_with_one_scale_for_its_bounds(name, tmp_path):
    model = ALGORITHMS[name].briefly(Grid, preset="general", save_path=tmp_path / "model", **UNCOMPILED)
    statistics = model.observation_normalizer.state()["parts"]["0"]
    mean, deviation = model.observation_normalizer.moments()[()]
    largest = np.sqrt(statistics["variance"] / [1, 100**2]).max()
    assert largest == pytest.approx(np.std(range(6)), rel=0.3) and mean[1:, :, 0].mean() == pytest.approx(2.5, abs=0.5)
    np.testing.assert_allclose(deviation, np.broadcast_to(largest * np.array([1, 100]), (3, 3, 2)), rtol=1e-4)
    grids = np.array([Grid().reset(seed=seed)[0] for seed in range(4)])
    np.testing.assert_array_equal(baselines.load(tmp_path / "model").value(grids), model.value(grids))


@pytest.mark.parametrize(("given", "expected"), [({}, (0.05, 80)), ({"ent_coef": 0}, (0, None))])
def test_the_entropy_bonus_for_small_images_decays_only_if_it_was_not_given(given, expected):
    config = PPO2.briefly(Grid, preset="general", total_timesteps=0, **given).config
    assert (config.ent_coef, config.entropy_decay_time) == expected


def test_a_saved_run_whose_small_images_were_scaled_by_their_bounds_goes_on_with_that(tmp_path):
    PPO2.briefly(Grid, preset="general", scale_images=True, save_path=tmp_path / "old", **UNCOMPILED)
    checkpoint = read_checkpoint(tmp_path / "old")
    del checkpoint["settings"]["flatten_images"]
    write_checkpoint(tmp_path / "old", checkpoint)
    assert not PPO2.briefly(Grid, preset=None, load_path=tmp_path / "old", **UNCOMPILED).config.flatten_images


def test_the_clipped_share_counts_the_actions_since_the_last_row(tmp_path):
    sent = []

    class Watching:
        def on_step(self, run, transition):
            sent.append(transition.actions)

    settings = {"num_env": 2, "log_interval": 3, "callbacks": [Watching], "log_path": tmp_path}
    A2C.briefly(lambda: Drift(Box(np.float32([-1, 0]), np.float32([1, 9]))), **UNCOMPILED | settings)
    outside = (np.array(sent) < [-1, 0]) | (np.array(sent) > [1, 9])
    logged = logger.read_csv(tmp_path / "progress.csv")["action_clipped"]
    assert list(logged) == pytest.approx([outside[:14].mean(), outside[14:].mean()])


def test_a_run_from_before_a_setting_existed_resumes_only_at_its_default(tmp_path):
    env, settings = in_units(LOW, HIGH), UNCOMPILED | {"log_path": tmp_path, "resume": True}
    A2C.briefly(env, total_timesteps=0, **settings)
    checkpoint = read_checkpoint(tmp_path)
    del checkpoint["settings"]["rescale_actions"]
    write_checkpoint(tmp_path / "checkpoints/latest", checkpoint)
    with pytest.raises(ValueError, match="rescale_actions was False and is now True"):
        A2C.briefly(env, rescale_actions=True, **settings)


def test_general_scales_an_image_whose_bounds_mean_nothing():
    env = showing(Box(0, np.finfo("f").max, (4, 4, 1)), np.full((4, 4, 1), 37_000, "f"))
    model = A2C.briefly(env, preset="general", num_env=1, max_iters=1, **UNCOMPILED)
    assert model.observation_normalizer.moments()[()][0].mean() == pytest.approx(37_000, rel=1e-3)


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (
            lambda: Drift(length=None),
            {},
            "No episode has ended in 42 steps, so there is no score. Set max_episode_steps",
        ),
        (lambda: gymnasium.make("Pendulum-v1").unwrapped, {}, "No episode has ended"),
        (Constant, {"max_iters": 20}, "All 22 episodes so far scored 5"),
        (lambda: Drift(Box(-1, 1, (1,))), {"initial_deviation": 50, "steps": 500, "max_iters": 4}, "sit on a bound"),
    ],
)
def test_a_run_says_once_why_it_may_not_learn(capsys, env, settings, words):
    assert sum(words in warning for warning in warnings_of(capsys, env, **settings)) == 1


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Humanoid-v5", {"preset": "none"}),
        ("MountainCar-v0", {"max_episode_steps": 2}),  # where all score the same
        (lambda: gymnasium.make("Pendulum-v1"), {}),
        ("PongNoFrameskip-v4", {"network": "cnn_small", "num_env": 1}),
        pytest.param(
            "procgen-coinrun-v0", {"network": "cnn_small", "num_env": 1}, marks=pytest.mark.needs("libqt5gui5")
        ),
        (lambda: Drift(Box(np.float32([-1, 0]), np.float32([1, 0]))), {"steps": 600}),  # one entry cannot move
        ("Taxi-v4", {}),  # whose time limit is still to come
        (lambda: Drift(Discrete(2)), {"max_iters": 20}),
    ],
)
def test_standard_and_sound_tasks_bring_no_warning(capsys, env, settings):
    assert warnings_of(capsys, env, **settings) == []
