"""Scripts written for the original."""

import inspect
import random
import signal
import subprocess

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from baselines import deepq, logger
from baselines.a2c import a2c
from baselines.a2c.utils import conv, conv_to_fc, fc, ortho_init
from baselines.acer import acer
from baselines.acktr import acktr
from baselines.common import set_global_seeds
from baselines.common.atari_wrappers import make_atari
from baselines.common.distributions import make_pdtype
from baselines.common.graph.tensorflow import tf
from baselines.common.vec_env import DummyVecEnv
from baselines.ddpg import ddpg
from baselines.deepq.replay_buffer import PrioritizedReplayBuffer, ReplayBuffer
from baselines.her import her
from baselines.ppo1 import cnn_policy, mlp_policy, pposgd_simple
from baselines.ppo2 import ppo2
from baselines.trpo_mpi import trpo_mpi
from tests.support.mpi import command, environment
from tests.support.probes import Constant, Drift, PixelRecall

SIGNATURES = {
    ppo2: "*, network, env, total_timesteps, eval_env=None, seed=None, nsteps=2048, ent_coef=0.0, lr=0.0003, "
    "vf_coef=0.5, max_grad_norm=0.5, gamma=0.99, lam=0.95, log_interval=10, nminibatches=4, noptepochs=4, "
    "cliprange=0.2, save_interval=0, load_path=None, model_fn=None, update_fn=None, init_fn=None, mpi_rank_weight=1, "
    "comm=None, **network_kwargs",
    pposgd_simple: "env, policy_fn, *, timesteps_per_actorbatch, clip_param, entcoeff, optim_epochs, optim_stepsize, "
    "optim_batchsize, gamma, lam, max_timesteps=0, max_episodes=0, max_iters=0, max_seconds=0, callback=None, "
    "adam_epsilon=1e-05, schedule='constant'",
    trpo_mpi: "*, network, env, total_timesteps, timesteps_per_batch=1024, max_kl=0.001, cg_iters=10, gamma=0.99, "
    "lam=1.0, seed=None, ent_coef=0.0, cg_damping=0.01, vf_stepsize=0.0003, vf_iters=3, max_episodes=0, max_iters=0, "
    "callback=None, load_path=None, **network_kwargs",
    acktr: "network, env, seed, total_timesteps=40000000, gamma=0.99, log_interval=100, nprocs=32, nsteps=20, "
    "ent_coef=0.01, vf_coef=0.5, vf_fisher_coef=1.0, lr=0.25, max_grad_norm=0.5, kfac_clip=0.001, save_interval=None, "
    "lrschedule='linear', load_path=None, is_async=True, **network_kwargs",
    a2c: "network, env, seed=None, nsteps=5, total_timesteps=80000000, vf_coef=0.5, ent_coef=0.01, max_grad_norm=0.5, "
    "lr=0.0007, lrschedule='linear', epsilon=1e-05, alpha=0.99, gamma=0.99, log_interval=100, load_path=None, "
    "**network_kwargs",
    acer: "network, env, seed=None, nsteps=20, total_timesteps=80000000, q_coef=0.5, ent_coef=0.01, max_grad_norm=10, "
    "lr=0.0007, lrschedule='linear', rprop_epsilon=1e-05, rprop_alpha=0.99, gamma=0.99, log_interval=100, "
    "buffer_size=50000, replay_ratio=4, replay_start=10000, c=10.0, trust_region=True, alpha=0.99, delta=1, "
    "load_path=None, **network_kwargs",
    deepq: "env, network, seed=None, lr=0.0005, total_timesteps=100000, buffer_size=50000, exploration_fraction=0.1, "
    "exploration_final_eps=0.02, train_freq=1, batch_size=32, print_freq=100, checkpoint_freq=10000, "
    "checkpoint_path=None, learning_starts=1000, gamma=1.0, target_network_update_freq=500, prioritized_replay=False, "
    "prioritized_replay_alpha=0.6, prioritized_replay_beta0=0.4, prioritized_replay_beta_iters=None, "
    "prioritized_replay_eps=1e-06, param_noise=False, callback=None, load_path=None, **network_kwargs",
    ddpg: "network, env, seed=None, total_timesteps=None, nb_epochs=None, nb_epoch_cycles=20, nb_rollout_steps=100, "
    "reward_scale=1.0, render=False, render_eval=False, noise_type='adaptive-param_0.2', normalize_returns=False, "
    "normalize_observations=True, critic_l2_reg=0.01, actor_lr=0.0001, critic_lr=0.001, popart=False, gamma=0.99, "
    "clip_norm=None, nb_train_steps=50, nb_eval_steps=100, batch_size=64, tau=0.01, eval_env=None, "
    "param_noise_adaption_interval=50, **network_kwargs",
    her: "*, network, env, total_timesteps, seed=None, eval_env=None, replay_strategy='future', "
    "policy_save_interval=5, clip_return=True, demo_file=None, override_params=None, load_path=None, save_path=None, "
    "**kwargs",
}
PPO1 = {"timesteps_per_actorbatch": 14, "clip_param": 0.1, "entcoeff": 0.03, "optim_epochs": 1, "optim_stepsize": 1e-3}
PPO1 |= {"optim_batchsize": 7, "gamma": 0.9, "lam": 0.8}


@pytest.mark.parametrize("module", SIGNATURES, ids=lambda module: module.__name__)
def test_learn_has_the_originals_arguments(module):
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(module.learn).parameters.values()]
    assert str(inspect.Signature(parameters)) == f"({SIGNATURES[module]})"


@pytest.mark.parametrize(
    ("module", "settings"),
    [
        (ppo2, {"nsteps": 14}),
        (a2c, {"alpha": 0.5}),
        (acktr, {"nsteps": 14}),
        (trpo_mpi, {"timesteps_per_batch": 14}),
        (deepq, {"learning_starts": 10, "block_steps": 14}),
    ],
    ids=["ppo2", "a2c", "acktr", "trpo_mpi", "deepq"],
)
def test_learn_is_fit(module, settings):
    settings = settings | {"total_timesteps": 28, "seed": 3, "gamma": 0.9, "num_hidden": 5, "xla": False}
    learned = module.learn(network="mlp", env=DummyVecEnv([Drift]), **settings)
    np.testing.assert_array_equal(
        learned.theta, module.fit("mlp", Drift, preset="none", as_original=True, **settings).theta
    )


def test_ppo2s_hooks_a_tf1_network_and_global_seeds(tmp_path, monkeypatch, capsys):
    def network(images):
        hidden = tf.nn.relu(conv(tf.cast(images, tf.float32) / 255, "c1", nf=2, rf=6, stride=6, init_scale=np.sqrt(2)))
        hidden = fc(conv_to_fc(hidden), "fc1", nh=4)
        return tf.matmul(hidden, tf.compat.v1.get_variable("mine", [4, 4], initializer=ortho_init(1.0)))

    def learn(**settings):
        set_global_seeds(1)
        return ppo2.learn(network=network, env=DummyVecEnv([PixelRecall]), nsteps=8, unheard_of=1, **settings)

    untrained, calls = learn(total_timesteps=0), []
    monkeypatch.setenv("OPENAI_LOGDIR", str(tmp_path))
    hooks = {"init_fn": lambda: calls.append("init") or True, "update_fn": lambda update: calls.append(update) or True}
    model = learn(total_timesteps=16, eval_env=DummyVecEnv([PixelRecall]), save_interval=1, **hooks)
    assert calls == ["init", 1, 2] and "Ignoring unheard_of=1" in capsys.readouterr().out
    assert list(logger.read_csv(tmp_path / "progress.csv")["eval_eplenmean"]) == [4, 4]
    for name, array in model.parameters().items():
        assert 0 < np.abs(array - untrained.parameters()[name]).max() < 0.05
    with pytest.raises(ValueError, match="model_fn is not provided"):
        learn(total_timesteps=0, model_fn=object)
    with pytest.raises(TypeError, match="Did you mean nsteps"):
        ppo2.learn(network="mlp", env=Drift(), total_timesteps=0, nstep=1)


@pytest.mark.parametrize("name", ["ppo1", "trpo_mpi"])
def test_the_callback_of_each_iteration_gets_the_names_that_scripts_read(name):
    seen, env = [], Constant(length=7)

    def callback(names, _):
        counts = (names[key] for key in ("iters_so_far", "timesteps_so_far", "episodes_so_far"))
        seen.append((*counts, sum(names["rewbuffer"]), len(names["lenbuffer"]), names["pi"]))
        return True

    def policy_fn(name, ob_space, ac_space):
        return mlp_policy.MlpPolicy(name=name, ob_space=ob_space, ac_space=ac_space, hid_size=5, num_hid_layers=3)

    if name == "ppo1":
        pi = pposgd_simple.learn(env, policy_fn, max_iters=2, callback=callback, **PPO1)
        assert pi.parameters()["vf/mlp_fc2/w"].shape == (5, 5) and pi.config.ent_coef == 0.03
    else:
        settings = {"timesteps_per_batch": 14, "entcoeff": 0.1, "xla": False}
        pi = trpo_mpi.learn(network="mlp", env=env, total_timesteps=0, max_episodes=4, callback=callback, **settings)
    assert seen == [(0, 0, 0, 0, 0, pi), (1, 14, 2, 14, 2, pi), (2, 28, 4, 28, 4, pi)]


def test_ppo1_takes_a_cnn_policy_and_one_limit():
    pi = pposgd_simple.learn(
        PixelRecall(), lambda *arguments: cnn_policy.CnnPolicy(*arguments, kind="small"), max_iters=1, **PPO1
    )
    assert pi.parameters()["vf/w"].shape == (256, 1) and pi.act(True, PixelRecall().show(1))[0] in (0, 1)
    with pytest.raises(ValueError, match="only one of"):
        pposgd_simple.learn(Drift(), cnn_policy.CnnPolicy, max_iters=1, max_timesteps=1, **PPO1)


def test_deepq_calls_back_before_each_step_and_returns_something_callable(tmp_path):
    seen = []

    def callback(names, _):
        seen.append((names["t"], list(names["episode_rewards"])))
        return names["t"] > 6

    settings = {"total_timesteps": 1010, "learning_starts": 5, "callback": callback, "xla": False}
    act = deepq.learn(Constant(Discrete(2, start=4), length=3), network="mlp", exploration_fraction=1, **settings)
    assert seen[:5] == [(0, [0]), (1, [1]), (2, [2]), (3, [3, 0]), (4, [3, 1])] and len(seen) == 8
    act.save_act(tmp_path / "model.pkl")
    loaded, batch = deepq.load_act(tmp_path / "model.pkl"), np.ones((50, 1))
    greedy = {4 + act.q_values([1.0]).argmax()}
    assert set(loaded(batch, stochastic=False)) == greedy and set(loaded(batch, update_eps=0)) == {4, 5}
    assert set(loaded(batch)) == greedy


def test_deepqs_own_atari_wrappers_store_each_frame_once(tmp_path):
    env = deepq.wrap_atari_dqn(make_atari("PongNoFrameskip-v4"))
    with logger.scoped_configure(tmp_path, ["log"]):
        deepq.learn(env, "conv_only", convs=[(2, 8, 8)], hiddens=[], total_timesteps=10, buffer_size=1000)
    assert "1,000 transitions, 7.1 MB" in (tmp_path / "log.txt").read_text()


def test_the_replay_buffers():
    plain, prioritized = ReplayBuffer(3), PrioritizedReplayBuffer(3, alpha=1)
    for step in range(5):
        for buffer in (plain, prioritized):
            buffer.add(np.full(2, step), [step, 0.5], -step, np.full(2, step + 1), step == 4)
    random.seed(0)
    observations, actions, rewards, following, dones = plain.sample(100)
    assert len(plain) == 3 and set(rewards) == {-2, -3, -4} and actions.shape == (100, 2)
    assert (following == observations + 1).all() and (dones == (rewards == -4)).all()
    prioritized.update_priorities([0, 1, 2], [1, 1, 8])
    _, _, rewards, _, _, weights, indices = prioritized.sample(100, beta=1)
    assert np.mean(rewards == -2) == 0.8 and set(weights[np.equal(indices, 2)]) == {0.125}


@pytest.mark.parametrize("space", [Discrete(3), MultiDiscrete([2, 3]), MultiBinary(2), Box(-1, 1, (2,))], ids=str)
def test_distributions_serve_a_graph_of_the_users_own(space):
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        graph.seed = 0
        pdtype = make_pdtype(space)
        pd, _ = pdtype.pdfromlatent(tf.ones((20_000, 4)), init_scale=0.5)
        actions = pdtype.sample_placeholder([None])
        session.run(tf.compat.v1.global_variables_initializer())
        samples, modes, entropy = session.run([pd.sample(), pd.mode(), pd.entropy()])
        surprises, least = (session.run(pd.neglogp(actions), {actions: each}) for each in (samples, modes))
        assert pd.flatparam().shape[1:] == pdtype.param_placeholder([None]).shape[1:]
    assert surprises.mean() == pytest.approx(entropy[0], abs=0.02) and least[0] <= surprises.min() + 1e-6


def test_play_prints_scores_until_ctrl_c(tmp_path):
    flags = ["--env=CartPole-v1", "--num_timesteps=0", "--play", f"--log_path={tmp_path}"]
    variables = {name: value for name, value in environment().items() if "DISPLAY" not in name}
    # A shell's background job inherits an ignored SIGINT.
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "env": variables, "text": True}
    with subprocess.Popen(command(0, "-m", "baselines.run", *flags), stdout=subprocess.PIPE, **options) as job:
        score = next(line for line in job.stdout if line.startswith("episode_rew="))
        job.send_signal(signal.SIGINT)
        job.stdout.read()
    assert job.returncode == 0 and 8 <= float(score.partition("=")[2]) <= 500
