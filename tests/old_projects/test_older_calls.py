"""The forms of `learn` from before August 2018, and the functions of `baselines.run`."""

import functools
import importlib

import gymnasium
import numpy as np
import pytest
from baselines.ppo1.mlp_policy import MlpPolicy
from baselines.trpo_mpi.nosharing_cnn_policy import CnnPolicy

from baselines import a2c, deepq, ppo2, run, trpo_mpi
from baselines.acktr import acktr_disc
from baselines.common.cmd_util import common_arg_parser
from baselines.common.errors import UsageError
from baselines.common.vec_env import DummyVecEnv, VecNormalize
from baselines.ppo2 import policies
from tests.support.probes import PixelDrift

QUICK = {"xla": False, "seed": 0}


def cart():
    return gymnasium.make("CartPole-v1")


def assert_same(old, new):
    assert old.parameters().keys() == new.parameters().keys() and np.array_equal(old.theta, new.theta)


@pytest.mark.parametrize(
    ("policy", "env", "present"),
    [
        (policies.MlpPolicy, cart, {"network": "mlp", "value_network": "copy"}),
        (functools.partial(policies.CnnPolicy, pad="SAME"), PixelDrift, {"network": "cnn", "pad": "SAME"}),
        (policies.LstmPolicy, PixelDrift, {"network": "cnn_lstm", "nlstm": 256}),
        (policies.LnLstmPolicy, PixelDrift, {"network": "cnn_lnlstm", "nlstm": 256}),
    ],
)
def test_ppo2_takes_a_policy_class(policy, env, present):
    shared = {"nsteps": 4, "nminibatches": 1, "lr": lambda _: 2e-4, "total_timesteps": 8 * (env is cart), **QUICK}
    assert_same(*(ppo2.learn(env=DummyVecEnv([env]), **form, **shared) for form in ({"policy": policy}, present)))


@pytest.mark.parametrize("learn", [a2c.learn, acktr_disc.learn])
def test_a2c_and_acktr_take_one_by_position(learn):
    shared = {"nsteps": 4, "total_timesteps": 8, "xla": False}
    old = learn(importlib.import_module("baselines.a2c.policies").MlpPolicy, DummyVecEnv([cart]), 3, **shared)
    assert_same(old, learn("mlp", DummyVecEnv([cart]), 3, value_network="copy", **shared))


def test_dqn_takes_a_q_function_and_its_file_loads(tmp_path):
    shared = {"learning_starts": 10, "batch_size": 4, **QUICK}
    act = deepq.learn(cart(), deepq.models.mlp([5, 6], layer_norm=True), 1e-2, 30, **shared)
    assert (act.config.lr, act.config.total_timesteps) == (1e-2, 30)
    assert [each.shape for each in act.parameters().values() if each.ndim == 2] == [(4, 5), (5, 6), (6, 2)]
    assert sum("LayerNorm" in name for name in act.parameters()) == 4
    act.save(tmp_path / "model.pkl")
    assert_same(act, deepq.load(tmp_path / "model.pkl"))

    layers = deepq.models.cnn_to_mlp(convs=[(2, 8, 4)], hiddens=[7], dueling=True)
    act = deepq.learn(PixelDrift(), q_func=layers, max_timesteps=0, **shared)
    shapes = [each.shape for each in act.parameters().values() if each.ndim > 1]
    assert shapes == [(8, 8, 3, 2), (162, 7), (7, act.spaces.action.n), (162, 7), (7, 1)]


def test_trpo_takes_a_policy_function():
    def policy_fn(name, ob_space, ac_space):
        return MlpPolicy(name=name, ob_space=ob_space, ac_space=ac_space, hid_size=5, num_hid_layers=1)

    shared = {"timesteps_per_batch": 32, **QUICK}
    present = {"network": "mlp", "num_hidden": 5, "num_layers": 1, "normalize_observations": True, "ent_coef": 0.1}
    old = trpo_mpi.learn(cart(), policy_fn, max_timesteps=64, entcoeff=0.1, **shared)
    assert_same(old, trpo_mpi.learn(env=cart(), total_timesteps=64, **present, **shared))
    config = trpo_mpi.learn(PixelDrift(), CnnPolicy, max_iters=1, **shared).config
    assert (config.network, config.normalize_observations) == ("cnn_small", False)


def test_a_policy_that_builds_its_own_graph_is_refused():
    class Own(policies.CnnPolicy):
        def __init__(self, *arguments):
            pass

    calls = [
        lambda: ppo2.learn(policy=Own, env=cart(), total_timesteps=0),
        lambda: deepq.learn(cart(), q_func=lambda inputs, actions, scope: inputs),
        lambda: trpo_mpi.learn(cart(), Own, max_iters=1),
    ]
    for call in calls:
        with pytest.raises(UsageError, match="pass that as network="):
            call()


def test_defaults_are_the_originals():
    mujoco = ppo2.defaults.mujoco()
    assert (mujoco.pop("lr")(0.5), ppo2.defaults.atari()["cliprange"]) == (1.5e-4, 0.1)
    assert mujoco == {"value_network": "copy", "nminibatches": 32, "noptepochs": 10, "log_interval": 1}
    assert trpo_mpi.defaults.mujoco()["network"].options == {"num_hidden": 32}
    assert deepq.defaults.retro()["network"] == "conv_only"
    assert a2c.defaults.atari() == run.get_learn_function_defaults("ppo2", "classic_control") == {}


@pytest.mark.parametrize(
    ("alg", "env", "shape"),
    [
        *((alg, "Hopper-v2", (11,)) for alg in ("ppo2", "a2c", "acktr", "trpo_mpi", "ddpg", "sac")),
        *((alg, "PongNoFrameskip-v4", (84, 84, 4)) for alg in ("ppo2", "deepq")),
        ("trpo_mpi", "PongNoFrameskip-v4", (84, 84, 1)),
    ],
)
def test_each_learn_takes_its_defaults_on_the_built_environment(alg, env, shape):
    words = [f"--alg={alg}", f"--env={env}", "--num_env=1", "--seed=0", "--num_timesteps=0", "--gamma", "0.5"]
    flags, rest = common_arg_parser().parse_known_args(words)
    model, built = run.train(flags, run.parse_cmdline_kwargs(rest))
    assert run.get_env_type(flags) == ("mujoco" if len(shape) == 1 else "atari", env)
    assert (model.config.gamma, built.observation_space.shape) == (0.5, shape)
    assert isinstance(built, VecNormalize) == (len(shape) == 1)


def test_leftover_flags_run_nothing(tmp_path):
    code = f"open('{tmp_path}/sprung', 'w')"
    parsed = run.parse_cmdline_kwargs(["--a=[1, 2]", "--b=copy", f"--c={code}"])
    assert parsed == {"a": [1, 2], "b": "copy", "c": code} and not list(tmp_path.iterdir())
