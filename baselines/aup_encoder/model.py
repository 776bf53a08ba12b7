"""The encoder's loss and update."""

from pathlib import Path

import numpy as np
import optree

from baselines.aup_encoder._autoencoder import Autoencoder, log_density
from baselines.aup_encoder.defaults import Config
from baselines.common._system.files import replacing
from baselines.common.distributions import standard_normal_kl
from baselines.common.graph.descent import GradientDescent
from baselines.common.graph.engine import Tree
from baselines.common.graph.layers import conv_to_fc
from baselines.common.graph.optimizers import Adam
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.minibatches import minibatch_count, shuffled_minibatches
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.protocols import Progress
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces

_PICTURED = 12


class Model(PolicyModel[Config]):
    policy: Autoencoder

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self._descent = self.parts["optimizer"] = GradientDescent(
            self.engine, self.ranks, self._loss, Adam(), self.layout.size, xla=self.xla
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
