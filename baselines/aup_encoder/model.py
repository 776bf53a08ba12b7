"""The autoencoder, its loss and its update."""

import math
from pathlib import Path

import numpy as np
import optree
from gymnasium.spaces import Box

from baselines.aup_encoder.defaults import Config
from baselines.common._system.files import replacing
from baselines.common.distributions import DiagGaussianPd, standard_normal_kl
from baselines.common.graph.engine import Tree
from baselines.common.graph.initializers import constant, orthogonal
from baselines.common.graph.layers import HIDDEN_GAIN, conv, conv_to_fc, fc, variable
from baselines.common.graph.optimizers import Adam
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.input import encoded, scale_pixels
from baselines.common.minibatches import minibatch_count, shuffled_minibatches
from baselines.common.policies import Inputs, Outputs, UniformPolicy
from baselines.common.policy_model import PolicyModel
from baselines.common.protocols import Progress
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces, has_range, is_image

__all__ = ["Model"]

_NEAR_HALF = 0.1  # of the logit; below it the series is exact in float32, and the closed form's gradient is not


def log_density(logits: Tensor, x: Tensor) -> Tensor:
    """log CB(x | p) = x·log p + (1−x)·log(1−p) + log C(p), for p = sigmoid(logits).

    With u = 1 − 2p = −tanh(logits/2), C = 2·atanh(u)/u is logits/tanh(logits/2), which cannot overflow.
    """
    is_near = tf.abs(logits) < _NEAR_HALF
    far, square = tf.where(is_near, 1.0, logits), tf.square(tf.tanh(logits / 2))
    normalizer = tf.where(is_near, 2 * (1 + square / 3 + square**2 / 5), far / tf.tanh(far / 2))
    return x * logits - tf.nn.softplus(logits) + tf.math.log(normalizer)


class Autoencoder(UniformPolicy):
    """Acts at random. Its extras are the "scaled" observation, its "posterior", and the "logits" that decode it.

    The decoder reads μ + σ·`inputs.extras`, or μ.
    """

    def __init__(self, spaces: Spaces, config: Config) -> None:
        super().__init__(spaces)
        self._config, self.reads_image = config, is_image(spaces.observation)

    def build(self, inputs: Inputs) -> Outputs:
        hidden = scaled = self._scaled(inputs.observations)
        shapes = []
        for index, size in enumerate(self._config.channels if self.reads_image else self._config.hiddens):
            shapes.append(hidden.shape[1:])
            if self.reads_image:
                hidden = conv(hidden, f"encoder/c{index}", nf=size, rf=3, stride=2, pad="SAME", init_scale=HIDDEN_GAIN)
            else:
                hidden = fc(hidden, f"encoder/fc{index}", size, init_scale=HIDDEN_GAIN)
            hidden = tf.nn.relu(hidden)
        moments = fc(conv_to_fc(hidden), "encoder/latent", 2 * self._config.latent_size, init_scale=0.1)
        posterior = DiagGaussianPd(*tf.split(moments, 2, axis=1))

        latent = posterior.mean if inputs.extras is None else posterior.sample(inputs.extras)
        decoded = tf.reshape(fc(latent, "decoder/latent", math.prod(hidden.shape[1:])), [-1, *hidden.shape[1:]])
        for index, shape in reversed(list(enumerate(shapes))):
            decoded = self._widened(tf.nn.relu(decoded), f"decoder/layer{index}", list(shape))
        return super().build(inputs)._replace(extras={"scaled": scaled, "posterior": posterior, "logits": decoded})

    def _widened(self, x: Tensor, scope: str, shape: list[int]) -> Tensor:
        if not self.reads_image:
            return fc(x, scope, shape[0], init_scale=HIDDEN_GAIN)
        weights = variable(f"{scope}/w", (3, 3, shape[-1], x.shape[-1]), orthogonal(HIDDEN_GAIN))
        bias = variable(f"{scope}/b", (shape[-1],), constant(0.0))
        return tf.nn.conv2d_transpose(x, weights, [tf.shape(x)[0], *shape], 2, "SAME") + bias

    def _scaled(self, observations: Tensor) -> Tensor:
        """Into [0, 1]: by the bounds where there are any, and otherwise by a sigmoid."""

        def scale(part: Box, x: Tensor) -> Tensor:
            if len(x.shape) == 4:
                return tf.clip_by_value(scale_pixels(x), 0.0, 1.0)
            if not isinstance(part, Box):
                return x
            low, width = np.float64(part.low), np.float64(part.high) - np.float64(part.low)
            bounded = has_range(part)
            linear = (x - np.float32(np.where(bounded, low, 0))) / np.float32(np.where(bounded, width, 1))
            return tf.where(bounded, tf.clip_by_value(linear, 0.0, 1.0), tf.sigmoid(x))

        with encoded(self.spaces, observations) as x:
            parts = optree.tree_leaves(optree.tree_map(scale, self.spaces.observation_parts, x))
        return parts[0] if self.reads_image else tf.concat(list(map(conv_to_fc, parts)), axis=1)


_PICTURED = 12


class Model(PolicyModel[Config]):
    """A variational autoencoder of observations. It acts at random."""

    policy: Autoencoder

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self._descent = self.make_descent(
            "optimizer",
            self._loss,
            Adam(),
        )
        self._means = self.row_function(lambda inputs: self.forward_now(inputs).extras["posterior"].mean)
        self._pairs = self.row_function(self._build_pairs)

    def make_policy(self) -> Autoencoder:
        return Autoencoder(self.spaces, self.config)

    def encode(self, observations: Tree) -> np.ndarray:
        """The latent's mean, [rows, latent_size], for one observation or a batch."""
        return self._means(Inputs(self.spaces.as_batch(observations)[0]))

    def update(self, frames: Tree, progress: Progress | None = None) -> dict[str, float]:
        """One epoch. Returns the columns to log."""
        config, random, rows = self.config, self.random.next(), len(optree.tree_leaves(frames)[0])
        count = minibatch_count(rows, config.batch_size, self.ranks)
        minibatches = shuffled_minibatches(np.ones((1, rows), bool), count, 1, random)
        inputs = Inputs(frames, extras=random.standard_normal((rows, config.latent_size), np.float32))
        self.theta, means = self._descent.run(self.theta, inputs, minibatches, config.lr)
        return {name if name == "loss" else f"loss/{name}": mean for name, mean in means.items()}

    def save_reconstructions(self, frames: np.ndarray, path: Path) -> None:
        """Some frames in a row, above the mean image of each one's code. Of a stack, the newest frame."""
        from PIL import Image

        pairs = self._pairs(Inputs(frames[np.linspace(0, len(frames) - 1, _PICTURED).astype(int)]))
        grid = np.hstack(list(pairs))
        pixels = np.uint8(np.rint(255 * np.clip(grid[..., -3:] if grid.shape[-1] % 3 == 0 else grid[..., -1], 0, 1)))
        with replacing(path) as file:
            Image.fromarray(pixels).save(file, "png")

    def _build_pairs(self, inputs: Inputs) -> Tensor:
        extras = self.forward_now(inputs).extras
        log_normalizer = -log_density(extras["logits"], 0.0)  # whose slope is the mean of x
        return tf.concat([extras["scaled"], tf.gradients(log_normalizer, extras["logits"])[0]], axis=1)

    def _loss(self, theta: Tensor, inputs: Inputs, settings: Tree) -> dict[str, Tensor]:
        extras = self.forward(theta, inputs).extras
        reconstruction = -tf.reduce_sum(conv_to_fc(log_density(extras["logits"], extras["scaled"])), axis=1)
        kl = standard_normal_kl(extras["posterior"])
        return {"loss": reconstruction + kl, "reconstruction": reconstruction, "kl": kl}
