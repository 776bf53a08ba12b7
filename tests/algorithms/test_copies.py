"""A model is an ordinary object: it is copied, pickled, shown, and started from."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import optree
import pytest

import baselines
from baselines import ippo, ppo2, run
from baselines.common.graph.layers import fc
from baselines.common.graph.tensorflow import tf
from baselines.common.vec_env import DummyVecEnv, VecNormalize
from tests.support.algorithms import ALGORITHMS, each_algorithm, some
from tests.support.probes import Drift
from tests.support.teams import Duel

OBSERVATIONS = np.random.default_rng(0).normal(3, 2, (50, 3))
PPO2 = ALGORITHMS["ppo2"].uncompiled


def pickled(model):
    return pickle.loads(pickle.dumps(model))


def answers(model, observations=OBSERVATIONS):
    return model.predict(observations, deterministic=True)[0], model.value(observations)


@each_algorithm(among=some("ppo2", "acktr", "acktr_cont", "deepq", "ddpg", "gail"))
def test_copies_act_the_same_and_outlive_their_original(algorithm):
    env = algorithm.factory(Drift)
    model = algorithm.uncompiled.briefly(env, preset="general", num_env=1, steps=16, max_iters=1, num_hidden=[6, 4])
    model.predict(OBSERVATIONS)
    twins = [copy.deepcopy(model), pickled(model)]
    expected, sampled, state = answers(model), model.predict(OBSERVATIONS)[0], model.state()
    heir = algorithm.module.fit(None, env, load_path=model, total_timesteps=0)
    model.theta = model.theta + 1
    model.close()
    for twin in twins:
        assert type(twin) is type(model) and repr(twin) == repr(model)
        np.testing.assert_equal(optree.tree_leaves(twin.state()), optree.tree_leaves(state))
        np.testing.assert_equal((answers(twin), twin.predict(OBSERVATIONS)[0]), (expected, sampled))
    np.testing.assert_equal(answers(heir), expected)
    assert repr(model).startswith(f"<{algorithm.name} Model") and f"{model.layout.size:,} parameters" in repr(model)


def test_a_team_is_copied_and_plays_against_its_earlier_self():
    settings = {"seed": 0, "nsteps": 8, "xla": False}
    team = ippo.fit("mlp", Duel, max_iters=1, agent_settings={"blue_0": {"num_hidden": [5], "lr": 0.1}}, **settings)
    cues = dict.fromkeys(team.agents, np.arange(20) % 2)
    twins = [copy.deepcopy(team), pickled(team)]
    heir = ippo.fit(None, Duel, load_path=team, total_timesteps=0)
    rival = ippo.fit("mlp", Duel, agent_paths={"red_*": team}, total_timesteps=0)
    expected, sampled = answers(team, cues), team.predict(cues)[0]
    team.close()
    np.testing.assert_equal([answers(each, cues) for each in (*twins, heir)], [expected] * 3)
    np.testing.assert_equal([twin.predict(cues)[0] for twin in twins], [sampled] * 2)
    np.testing.assert_equal(rival.value(cues)["red_1"], expected[1]["red_1"])
    assert heir.config.agent_settings == {"blue_0": {"num_hidden": [5], "lr": 0.1}}
    assert "agents blue_0, red_0, red_1" in repr(team)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_subclass_with_its_own_constructor_attributes_and_network(duplicate):
    class Shifted(ppo2.Model):
        def __init__(self, spaces, config, ranks, *, shift):
            super().__init__(spaces, config, ranks)
            self.shift, self.history = lambda: shift, []

        def value(self, observation):
            return super().value(observation) + self.shift() + sum(self.history)

    def network(x):
        return tf.sin(fc(x, "own", 5))

    lock = threading.Lock()  # which can be neither copied nor pickled
    settings = {"total_timesteps": 0, "lr": lambda f: f, "callbacks": [lambda run: lock and None]}
    settings |= {"env_kwargs": {"lock": lock}}
    model = ppo2.fit_variant(
        ppo2.Config, lambda *given: Shifted(*given, shift=3), ppo2.Runner, network, lambda lock: Drift(), settings
    )
    model.history.append(10)
    twin, expected = duplicate(model), answers(model)
    model.history.append(100)
    np.testing.assert_equal(answers(twin), expected)
    heir = ppo2.fit(None, Drift, load_path=model, total_timesteps=0)
    np.testing.assert_allclose(heir.value(OBSERVATIONS) + 13, expected[1], atol=1e-5)


def test_a_model_whose_environment_holds_it_pickles():
    opponents = []
    model = PPO2.briefly(lambda opponents: Drift(), env_kwargs={"opponents": opponents}, total_timesteps=0)
    opponents.append(model)
    (opponent,) = pickled(model).config.env_kwargs["opponents"]
    np.testing.assert_equal(answers(opponent), answers(model))


def test_a_copy_keeps_the_statistics_that_a_vec_normalize_had():
    venv = VecNormalize(DummyVecEnv([Drift]))
    venv.ob_rms.mean += 3
    model = PPO2.briefly(venv, total_timesteps=0)
    twin, expected = copy.deepcopy(model), answers(model)
    venv.ob_rms.mean += 50
    np.testing.assert_equal(answers(twin), expected)


def test_a_generation_does_not_keep_the_last_alive_and_resumes_without_it(tmp_path):
    first = PPO2.briefly(Drift, total_timesteps=0, num_hidden=[5], value_network="copy")
    second, watch = PPO2.briefly(Drift, None, load_path=first, log_path=tmp_path, max_iters=1), weakref.ref(first)
    del first
    gc.collect()
    assert watch() is None
    resumed = PPO2.briefly(Drift, None, log_path=tmp_path, resume=True, max_iters=1)
    np.testing.assert_equal(answers(resumed), answers(second))


def test_a_list_of_widths_is_a_flag_and_is_saved(tmp_path):
    flags = ["--env=CartPole-v1", "--num_timesteps=0", "--plot_curves=False", f"--log_path={tmp_path}/run"]
    model = run.main([*flags, "--num_hidden=[64, 32, 8]"])
    shapes = {name: shape for name, shape in baselines.load(tmp_path / "run").layout.shapes.items() if "pi/mlp" in name}
    assert [shape for name, shape in shapes.items() if name.endswith("w")] == [(4, 64), (64, 32), (32, 8)]
    assert "for CartPole-v1" in repr(model) and "mlp(num_layers=3, num_hidden=[64, 32, 8]" in repr(model)


@pytest.mark.parametrize(
    "options", [{"num_hidden": [8, 0]}, {"num_hidden": [8, 1.5]}, {"num_hidden": [8, 8, 8], "num_layers": 2}]
)
def test_bad_widths_are_refused(options):
    with pytest.raises((ValueError, TypeError), match="num_hidden"):
        PPO2.briefly(Drift, **options)
