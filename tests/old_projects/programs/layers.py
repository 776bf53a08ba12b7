"""The layers that left TensorFlow, in the script's own graph and as networks of the library's algorithms."""

import gymnasium
import numpy as np
import tensorflow as tf
import tensorflow.contrib.layers as layers
from tensorflow.contrib import rnn, slim

from baselines import deepq, ppo2, trpo_mpi
from baselines.common.callbacks import Callback
from baselines.common.models import Network


def dense(x):
    hidden = tf.layers.dense(tf.layers.flatten(x), x.shape[1].value + 1, tf.nn.tanh)
    return tf.layers.dense(hidden, 6, kernel_initializer=tf.orthogonal_initializer())


def contrib(x):
    with slim.arg_scope([layers.fully_connected], weights_initializer=layers.xavier_initializer()):
        return layers.layer_norm(tf.contrib.layers.fully_connected(x, 6))


def recurrent(x, state, starts):
    cell, outputs = tf.nn.rnn_cell.GRUCell(6), []
    for now, start in zip(tf.unstack(x), tf.unstack(starts), strict=True):
        output, state = cell(now, state * (1 - tf.to_float(start))[:, None])
        outputs.append(output)
    return tf.stack(outputs), state


class Start(Callback):
    def on_start(self, run):
        Start.theta = run.model.theta


x = tf.placeholder(tf.float32, [None, 4])
through_time, _ = tf.nn.dynamic_rnn(rnn.BasicLSTMCell(6), x[None], dtype=tf.float32)
loss = tf.reduce_mean((dense(x) + contrib(x) + through_time[0] - 1) ** 2)
step = tf.train.AdamOptimizer(0.05).minimize(loss)
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    losses = [session.run([loss, step], {x: np.eye(4)})[0] for _ in range(50)]
    assert losses[-1] < losses[0] / 10, losses
    own = tf.global_variables()

    for algorithm, network, settings in [
        (ppo2, dense, {"nsteps": 32, "xla": False}),
        (ppo2, Network(recurrent, state_size=6), {"nsteps": 4, "nminibatches": 1}),
        (trpo_mpi, contrib, {"timesteps_per_batch": 64, "xla": False}),
        (deepq, dense, {"learning_starts": 4, "batch_size": 4, "xla": False}),
    ]:
        settings |= {"network": network, "env": gymnasium.make("CartPole-v1"), "seed": 0, "callbacks": [Start()]}
        before, after = (algorithm.learn(total_timesteps=steps, **settings) for steps in (0, 64))
        assert np.array_equal(before.theta, Start.theta)  # the seed decides the first weights
        unchanged = [name for name, each in after.parameters().items() if np.all(each == before.parameters()[name])]
        assert not unchanged, unchanged
    assert tf.global_variables() == own
    try:
        tf.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES, scope="ppo2_model")
    except ValueError as error:
        print(error)
