"""A network of your own. Its options become flags.

python -m baselines.run --env=CartPole-v1 --network=examples.own_network:residual --blocks=3
"""

from baselines.common.graph.layers import fc
from baselines.common.graph.tensorflow import tf


def residual(width: int = 32, blocks: int = 2):
    def network(x):
        hidden = fc(x, "input", width)
        for index in range(blocks):
            hidden += fc(tf.nn.relu(hidden), f"block{index}", width, init_scale=0.1)
        return tf.tanh(hidden)

    return network
