"""Exploration, spaces and known answers, for the agents with a Box of actions."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary

from baselines import bench, logger, sac
from baselines.common.off_policy import SquashedPd
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces
from tests.support.algorithms import ALGORITHMS, UNCOMPILED, each_algorithm, some
from tests.support.goals import drawn_batches
from tests.support.probes import Constant, Drift
from tests.support.replay_batches import target_theta

SAC, TD3 = UNCOMPILED["sac"], UNCOMPILED["td3"]
each_continuous = each_algorithm(
    lambda algorithm: algorithm.replays and "Box" in algorithm.action_kinds, some("sac", among=UNCOMPILED)
)
BOUNDS = Box(np.float32([10, -0.003]), np.float32([30, 0.001]))


def explored(algorithm, length=50, **settings):
    """The actions of an agent that does not learn, as [episodes, steps, environments, entries] in [−1, 1]."""
    sent = []

    class Watching:
        def on_step(self, run, transition):
            sent.append(transition.actions)

    usual = {
        "steps": 500,
        "max_iters": 2,
        "num_env": 2,
        "learning_starts": 0,
        "train_freq": 2000,  # so its only gradient step follows its last action
        "noise_type": "none",
    }
    algorithm.briefly(lambda: Constant(BOUNDS, length), callbacks=[Watching], num_hidden=16, **usual | settings)
    return (2 * (np.array(sent) - BOUNDS.low) / (BOUNDS.high - BOUNDS.low) - 1).reshape(-1, length, 2, 2)


class PaysTheAction(Constant):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action[0]), *rest


@each_continuous
def test_the_replay_holds_the_action_that_was_taken_with_its_noise_and_clip(algorithm, monkeypatch):
    batches = drawn_batches(monkeypatch)
    algorithm.briefly(lambda: PaysTheAction(BOUNDS), noise_type="normal_1", batch_size=200)
    actions = batches[-1].actions
    np.testing.assert_allclose(batches[-1].rewards, 20 + 10 * actions[:, 0], rtol=1e-6)
    assert (actions.min(), actions.max()) == (-1, 1)


def test_the_warm_up_and_random_eps_are_uniform():
    quartiles = np.quantile(explored(TD3, learning_starts=1999), [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quartiles, [-1, -0.5, 0, 0.5, 1], atol=0.05)
    actions = explored(TD3, random_eps=0.3)
    is_random = np.abs(actions - np.median(actions, axis=(0, 1, 2))).max(axis=-1) > 1e-4
    assert is_random.mean() == pytest.approx(0.3, abs=0.04) and actions[is_random].var() == pytest.approx(
        1 / 3, rel=0.1
    )


def test_normal_noise_is_fresh_for_each_step_and_environment():
    noise = explored(TD3, noise_type="normal_0.2") - explored(TD3)
    assert noise.std() == pytest.approx(0.2, rel=0.05)
    for first, second in [(noise[:, 1:], noise[:, :-1]), (noise[:, :, 0], noise[:, :, 1])]:
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.08


def test_ou_noise_drifts_and_starts_again_with_each_episode():
    noise = explored(TD3, noise_type="ou_0.2") - explored(TD3)
    assert (noise[:, 1:] - 0.9985 * noise[:, :-1]).std() == pytest.approx(0.02, rel=0.05)
    assert noise[:, 0].std() == pytest.approx(0.02, rel=0.25) and noise[:, -1].std() > 0.1


def test_parameter_noise_holds_for_an_episode_and_adapts_to_its_distance(tmp_path):
    actions = explored(TD3, noise_type="adaptive-param_0.1")
    assert np.ptp(actions, axis=1).max() < 1e-5 and len(np.unique(actions[:, 0, :, 0])) == 40

    settings = {"param_noise_adaption_interval": 1, "steps": 100, "max_iters": 8, "lr": 0, "policy_lr": 0}
    TD3.briefly(TD3.factory(Drift), noise_type="adaptive-param_0.3", log_path=tmp_path, **settings)
    progress = logger.read_csv(tmp_path / "progress.csv")
    assert progress["param_noise_stddev"].iloc[0] == pytest.approx(0.3 / 1.01**48)
    assert progress["train/param_noise_distance"].iloc[4:].mean() == pytest.approx(0.3, abs=0.15)


def test_parameter_noise_adapts_as_often_when_many_steps_are_one_call(tmp_path):
    settings = {
        "noise_type": "adaptive-param_9",
        "param_noise_adaption_interval": 2,
        "gradient_steps": 4,
        "max_iters": 1,
    }
    scales = []
    for xla in (True, False):
        TD3.briefly(TD3.factory(Drift), xla=xla, log_path=tmp_path, **settings)
        scales.append(logger.read_csv(tmp_path / "progress.csv")["param_noise_stddev"].iloc[-1])
    assert scales == pytest.approx([9 * 1.01**10] * 2)  # no change of action is as large as 9


def test_gsde_holds_its_noise_for_a_while_and_has_the_variance_that_the_loss_assumes(tmp_path):
    settings = {"use_sde": True, "sde_sample_freq": 2, "sde_log_deviation": -2}
    actions = explored(SAC, length=5, **settings)
    assert list(np.abs(np.diff(actions, axis=1)).max(axis=(0, 2, 3)) > 1e-5) == [False, True, False, True]
    model = SAC.briefly(lambda: Constant(BOUNDS), num_hidden=16, total_timesteps=0, **settings)
    sampled = (model.predict(np.ones((4000, 1)))[0][:, 0] - 20) / 10
    assert actions[..., 0].std() == pytest.approx(sampled.std(), rel=0.1) and sampled.std() > 0.05


@each_continuous
def test_exploit_episodes_have_no_noise(algorithm, tmp_path):
    frozen = {"lr": 0, "policy_lr": 0, "normalize_observations": False}  # so that the greedy action never moves
    model = algorithm.briefly(lambda: PaysTheAction(BOUNDS), exploit_freq=2, num_env=2, log_path=tmp_path, **frozen)
    episodes = bench.load_results(tmp_path)
    is_greedy = np.isclose(episodes["r"], 5 * model.predict([1.0], deterministic=True)[0][0], atol=1e-3, rtol=0)
    assert is_greedy.any() and list(is_greedy) == list(episodes["exploit"] == 1)


class Bowl(Constant):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -(((action[0] - 24) / 10) ** 2), *rest


@each_algorithm(lambda algorithm: algorithm.replays and "Box" in algorithm.action_kinds, some("td3", among=ALGORITHMS))
def test_q_is_the_reward_of_each_action_where_episodes_have_one_step(algorithm):
    model = algorithm.learn(lambda: Bowl(BOUNDS, 1, terminated=True), random_eps=1, max_iters=50)
    actions = np.float32([[12, 0], [20, -0.002], [24, 0], [29, 0]])
    np.testing.assert_allclose(model.q_values(np.ones((4, 1)), actions), [-1.44, -0.16, 0, -0.25], atol=0.06)


@each_algorithm(lambda algorithm: algorithm.name in ("sac", "tqc"), some("sac", among=ALGORITHMS))
def test_where_actions_do_not_matter_the_policy_is_uniform_and_its_entropy_is_in_the_value(algorithm, tmp_path):
    settings = {"gamma": 0.8, "alpha": 0.5, "max_iters": 40, "log_path": tmp_path}
    model = algorithm.learn(lambda: Constant(BOUNDS), **settings)
    # The nearest that a squashed Gaussian comes to the uniform's log 2, by numerical integration.
    entropy = 2 * 0.6836
    assert logger.read_csv(tmp_path / "progress.csv")["loss/policy_entropy"].iloc[-1] == pytest.approx(
        entropy, abs=0.03
    )
    assert model.value([1.0]) == pytest.approx([(1 + 0.8 * 0.5 * entropy) / (1 - 0.8)], rel=0.02)


def test_a_tuned_alpha_brings_the_entropy_to_its_target(tmp_path):
    settings = {"tune_alpha": True, "alpha": 0.05, "alpha_lr": 0.01, "target_entropy": 0.0, "max_iters": 150}
    ALGORITHMS["sac"].learn(lambda: Bowl(Box(10, 30, (1,)), 1, terminated=True), log_path=tmp_path, **settings)
    assert logger.read_csv(tmp_path / "progress.csv")["loss/policy_entropy"].iloc[-1] == pytest.approx(0, abs=0.15)


@each_continuous
def test_what_cannot_work_is_refused_before_any_file(algorithm, tmp_path):
    for space, settings, cause in [
        (Discrete(2), {}, f"{algorithm.name} needs a Box of actions, not Discrete.*Use sac_discrete"),
        (MultiBinary(2), {}, "Use ppo2"),
        (Box(0, np.inf, (1,)), {}, "finite bounds"),
        (Box(-3e38, 3e38, (1,)), {}, "finite bounds"),
        (BOUNDS, {"rescale_actions": False}, "Leave rescale_actions on"),
        (BOUNDS, {"buffer_size": 10**12}, "Lower buffer_size"),
        *((BOUNDS, {"noise_type": kind}, f"not '{kind}'") for kind in ("normal", "pink_1", "ou_-1", "ou_nan", "")),
    ]:
        with pytest.raises(ValueError, match=cause):
            algorithm.briefly(lambda space=space: Constant(space), log_path=tmp_path / "run", **settings)
    assert not list(tmp_path.iterdir())


@each_continuous
def test_whole_numbers_and_an_entry_that_cannot_move_are_sent_as_the_space_has_them(algorithm):
    space = Box(np.array([[0, 3]]), np.array([[9, 3]]), dtype=np.int64)
    assert space.contains(algorithm.briefly(lambda: Constant(space), max_iters=1).predict([1.0])[0])


@each_algorithm(lambda algorithm: algorithm.name in ("sac", "deepq"), UNCOMPILED)
def test_a_closed_model_can_still_be_read_and_a_nan_is_named(algorithm, tmp_path):
    with algorithm.briefly(algorithm.factory(Drift), max_iters=1) as model:
        pass
    model.close()
    model.save(tmp_path / "model")
    assert not np.array_equal(model.theta, target_theta(model))
    with pytest.raises(RuntimeError, match="Lower the learning rate"):
        algorithm.briefly(algorithm.factory(Drift), lr=1e30, grad_norm_clipping=None)


def test_a_model_explores_with_the_actor_that_a_subclass_gives_it():
    class Model(sac.Model):
        def actor(self, theta, inputs):
            return SquashedPd(0 * super().actor(theta, inputs).mean + 3)

    with Model(Spaces(Box(-1, 1, (3,)), Box(-1, 1, (1,))), sac.Config(network="mlp", seed=0)) as model:
        action = model.act(Inputs(np.ones((1, 3), np.float32)), np.zeros((1, 1), np.float32))
    assert action[0, 0] == pytest.approx(np.tanh(3))
