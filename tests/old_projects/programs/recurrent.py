"""A recurrent policy in the script's own graph, trained by REINFORCE on every rank. It prints its scores."""

import json

import numpy as np
import tensorflow as tf
from baselines.common.mpi_adam_optimizer import MpiAdamOptimizer
from mpi4py import MPI

from baselines.a2c.utils import batch_to_seq, discount_with_dones, fc, lstm, seq_to_batch
from baselines.common import set_global_seeds, tf_util
from baselines.common.distributions import make_pdtype
from baselines.common.input import observation_input
from baselines.common.mpi_util import sync_from_root
from baselines.common.runners import AbstractEnvRunner
from baselines.common.vec_env import DummyVecEnv
from baselines.ppo2.runner import sf01
from tests.old_projects.test_graphs import gradients_on_this_rank
from tests.support.probes import Recall

ENVS, STEPS, UNITS = 16, 6, 16


class Policy:
    initial_state = np.zeros((ENVS, 2 * UNITS), np.float32)

    def __init__(self, env, steps):
        observations, encoded = observation_input(env.observation_space, ENVS * steps)
        starts, state = tf.placeholder(tf.float32, [ENVS * steps]), tf.placeholder(tf.float32, [ENVS, 2 * UNITS])
        with tf.variable_scope("policy", reuse=tf.AUTO_REUSE):
            xs = batch_to_seq(tf.nn.tanh(fc(encoded, "in", UNITS)), encoded.shape[0].value // steps, steps)
            hidden, self.state = lstm(xs, batch_to_seq(starts, ENVS, steps), state, "memory", UNITS)
            self.pd, _ = make_pdtype(env.action_space).pdfromlatent(seq_to_batch(hidden), init_scale=0.01)
        self.inputs = [observations, starts, state]


class Runner(AbstractEnvRunner):
    def run(self):
        first_state, steps = self.states, []
        for _ in range(self.nsteps):
            seen = self.obs, self.dones
            actions, self.states = act(*seen, self.states)
            self.obs, rewards, self.dones, _ = self.env.step(actions)
            steps.append((*seen, actions, rewards, self.dones))
        observations, starts, actions, rewards, dones = map(np.array, zip(*steps, strict=True))
        returns = np.concatenate([discount_with_dones(*pair, 1.0) for pair in zip(rewards.T, dones.T, strict=True)])
        batch = sf01(observations), sf01(starts), first_state, sf01(actions), returns - returns.mean()
        return batch, rewards.sum() / dones.sum()


set_global_seeds(0)
env = DummyVecEnv([Recall] * ENVS)
env.seed(100 * MPI.COMM_WORLD.rank)
actor, learner = Policy(env, 1), Policy(env, STEPS)
actions, advantages = tf.placeholder(tf.int32, [None]), tf.placeholder(tf.float32, [None])
loss = tf.reduce_mean(advantages * learner.pd.neglogp(actions))
step = MpiAdamOptimizer(MPI.COMM_WORLD, learning_rate=0.01).minimize(loss)
act = tf_util.function(actor.inputs, [actor.pd.sample(), actor.state])
train = tf_util.function([*learner.inputs, actions, advantages], loss, updates=[step])
tf_util.initialize()
sync_from_root(tf_util.get_session(), tf.global_variables())

runner, scores = Runner(env=env, model=actor, nsteps=STEPS), []
for _ in range(150):
    batch, score = runner.run()
    train(*batch)
    scores.append(score)
weights = tf_util.GetFlat(tf.trainable_variables())().tolist()
report = MPI.COMM_WORLD.gather((scores, weights, gradients_on_this_rank()))
if report:
    print(json.dumps(report))
