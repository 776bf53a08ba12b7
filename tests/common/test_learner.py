"""A second network in a Model, and the hook that feeds it. GAIL takes one through ranks and resume."""

import copy

import numpy as np
import pytest
from gymnasium.spaces import Box

from baselines import logger, ppo2
from baselines.common.graph.layers import fc
from baselines.common.graph.optimizers import SGD
from baselines.common.graph.tensorflow import tf
from baselines.common.learner import Learner
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces
from baselines.common.training import fit_variant
from tests.support.algorithms import UNCOMPILED, each_algorithm
from tests.support.probes import Chain, Drift

SMALL = {"nsteps": 8, "max_iters": 2, "xla": False, "seed": 0, "plot_curves": False, "log_interval": 1}


class Model(ppo2.Model):
    """Regresses the reward on the observation."""

    def __init__(self, spaces, config, ranks=None):
        super().__init__(spaces, config, ranks)

        def loss(network, rows):
            return {"loss": 0.5 * tf.square(network(rows[0]) - rows[1]), "target": rows[1]}

        example = Inputs(spaces.blank_observations(1))
        self.guess = Learner(
            self, "guess", lambda inputs: fc(inputs[0], "line", 1)[:, 0], loss, example, optimizer=SGD()
        )


class Runner(ppo2.Runner):
    def experience_rewards(self, experience, infos):
        self.model.guess.update((experience.inputs, experience.rewards), 0.01)
        return experience.rewards


def test_a_step_is_numpys_on_normalised_observations_and_leaves_the_policy_alone():
    model = Model(Spaces(Drift.observation_space, Box(-1, 1)), ppo2.Config(normalize_observations=True, xla=True))
    random, policy = np.random.default_rng(0), model.theta
    seen, targets, valid = np.float32(random.normal(5, 3, (9, 3))), np.float32(random.normal(size=9)), np.arange(9) > 1
    model.observation_normalizer.observe(seen)
    model.finish_update()
    x, before = np.c_[(seen - seen.mean(0)) / seen.std(0), np.ones(9)], model.guess.theta
    np.testing.assert_allclose(model.guess(Inputs(seen)), x @ before, atol=1e-3)
    means = model.guess.update((Inputs(seen), targets), 0.1, valid=valid)
    errors = (x @ before - targets)[valid]
    np.testing.assert_allclose(model.guess.theta, before - 0.1 * x[valid].T @ errors / 7, atol=1e-3)
    assert means["loss"] == pytest.approx(0.5 * np.mean(errors**2), rel=1e-3) and model.theta is policy
    with pytest.raises(RuntimeError, match="guess/line/w NaN"):
        model.guess.update((Inputs(seen), targets * np.nan), 0.1)
    with pytest.raises(ValueError, match="already has a part named 'optimizer'"):
        Learner(model, "optimizer", None, None, None)


def test_it_is_logged_copied_and_loaded_by_load_path(tmp_path):
    def train(**settings):
        return fit_variant(ppo2.Config, Model, Runner, "mlp", Drift, SMALL | settings)

    model, idle = train(log_path=tmp_path), {"max_iters": 0, "total_timesteps": 0}
    assert list(logger.read_csv(tmp_path / "progress.csv")["guess/target"] < 0) == [True, True]  # as all rewards are
    assert not np.array_equal(train(**idle).guess.theta, model.guess.theta)
    for other in (copy.deepcopy(model), train(load_path=tmp_path, **idle)):
        np.testing.assert_array_equal(other.guess.theta, model.guess.theta)
    np.testing.assert_array_equal(ppo2.fit("mlp", Drift, load_path=tmp_path, **idle).theta, model.theta)


def with_hook(algorithm, env, hook, **settings):
    class Hooked(algorithm.module.Runner):
        def experience_rewards(self, experience, infos):
            return hook(experience, infos)

    settings = {
        "preset": "none",
        "seed": 0,
        "max_iters": 1,
        "num_env": 2,
        "xla": False,
        **algorithm.batch(14, 2),
    } | settings
    return fit_variant(algorithm.module.Config, algorithm.module.Model, Hooked, "mlp", env, settings)


@each_algorithm(lambda algorithm: algorithm.name in ("ppo2", "acktr_cont"), UNCOMPILED)
def test_the_hook_sees_whole_transitions_and_its_rewards_are_learned_from(algorithm):
    class Telling(Drift):
        def step(self, action):
            before = self.observe()
            *result, info = super().step(action)
            return *result, info | {"step": np.hstack([before, action, result[0], result[1], result[3]])}

    def tripled(experience, infos):
        (seen, *_), actions, rewards, (following, *_), terminated, dones, _ = experience
        np.testing.assert_allclose(np.c_[seen, actions, following, rewards, dones], [i["step"] for i in infos], 1e-6)
        assert dones.any() and terminated.any() == algorithm.critic_sees_clock
        return 3 * rewards

    env, plain = algorithm.factory(Telling), {"max_iters": 1, "num_env": 2}
    shaped = with_hook(algorithm, env, tripled).theta
    gaps = [np.linalg.norm(shaped - algorithm.briefly(env, reward_scale=scale, **plain).theta) for scale in (3, 1)]
    assert gaps[0] < 0.05 * gaps[1]


def test_the_hook_sees_true_endings_and_a_bad_result_is_named():
    def as_a_column(experience, infos):
        np.testing.assert_array_equal(experience.terminated, experience.rewards == 1)
        assert set(experience.next_inputs.observations[experience.terminated]) == {2}
        return experience.rewards[:, None]

    with pytest.raises(ValueError, match=r"28 rewards, not \(28, 1\)"):
        with_hook(UNCOMPILED["ppo2"], Chain, as_a_column)
    with pytest.raises(RuntimeError, match="experience_rewards gave a NaN"):
        with_hook(UNCOMPILED["ppo2"], Chain, lambda experience, infos: experience.rewards * np.nan)
