"""AUP's first stage: a continuous-Bernoulli VAE (Loaiza-Ganem and Cunningham 2019)."""

import dataclasses
import math
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import optree
from gymnasium.spaces import Box

from baselines.common._files import replacing
from baselines.common._machine import require_memory
from baselines.common.distributions import DiagGaussianPd, standard_normal_kl
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.graph.engine import Tree
from baselines.common.graph.initializers import constant, orthogonal
from baselines.common.graph.layers import HIDDEN_GAIN, conv, conv_to_fc, fc, variable
from baselines.common.graph.optimizers import Adam
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.input import encoded, scale_pixels
from baselines.common.minibatches import minibatch_count, shuffled_minibatches
from baselines.common.models import NetworkLike
from baselines.common.policies import Inputs, Outputs, UniformPolicy
from baselines.common.policy_model import PolicyModel
from baselines.common.ranks import Ranks
from baselines.common.runners import Actor, observation_bytes
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig, SearchSpace
from baselines.common.settings.fields import UNUSED, Needs, setting
from baselines.common.spaces import Spaces, has_range, is_image
from baselines.common.stepper import Stepper
from baselines.common.training import Progress, Training, fit_variant, loop_for

__all__ = ["Config", "Model", "Runner", "fit"]

_PICTURED = 12
_NEAR_HALF = 0.1  # below this logit the series is exact in float32, unlike the closed form


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """The settings of the encoder, besides those that every algorithm has."""

    frames: int = setting(100_000, "Observations of random play that a rank collects.", minimum=1)
    max_iters: int = setting(100, "Epochs.", minimum=0, aliases=["epochs"], may_change=True)
    batch_size: int = setting(2048, "A rank's frames in each gradient step.", minimum=1)
    lr: float = setting(5e-4, "Adam's learning rate.", minimum=0)
    latent_size: int = setting(1, "Latent dimensions, each an auxiliary reward.", minimum=1)
    channels: tuple[int, ...] = setting((32, 64, 128, 256, 512), "For images: each 3×3 convolution of stride 2.")
    hiddens: tuple[int, ...] = setting((64, 64), "For other observations: each dense layer.")

    model_settings: ClassVar[tuple[str, ...]] = (*RunConfig.model_settings, "latent_size", "channels", "hiddens")
    needs: ClassVar[Needs] = {
        "reward_scale clip_rewards gamma normalize_rewards bootstrap_timeouts initial_deviation": UNUSED,
    }
    search_space: ClassVar[SearchSpace] = {"lr": "log:1e-4..3e-3"}
    presets: ClassVar[Presets] = {
        "procgen": {"num_env": 64},
        "general": dict.fromkeys(("normalize_observations", "normalize_rewards", "scale_images"), False),
    }
    column_help: ClassVar[ColumnHelp] = {
        "loss, loss/reconstruction, loss/kl": "The negative ELBO and its two terms.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.total_timesteps == 0:  # which only builds or loads, whatever the epochs
            object.__setattr__(self, "max_iters", 0)
        if min(self.channels, default=0) < 1 or min(self.hiddens, default=0) < 1:
            raise UsageError("channels and hiddens each take one or more sizes of at least 1.")
        if self.normalize_observations:
            raise UsageError("The encoder scales observations to [0, 1] itself. Drop normalize_observations.")


def log_density(logits: Tensor, x: Tensor) -> Tensor:
    """log CB(x | p) = x·log p + (1−x)·log(1−p) + log C(p), for p = sigmoid(logits).

    With u = 1 − 2p, C = 2·atanh(u)/u = logits/tanh(logits/2), which cannot overflow.
    """
    is_near = tf.abs(logits) < _NEAR_HALF
    far, square = tf.where(is_near, 1.0, logits), tf.square(tf.tanh(logits / 2))
    normalizer = tf.where(is_near, 2 * (1 + square / 3 + square**2 / 5), far / tf.tanh(far / 2))
    return x * logits - tf.nn.softplus(logits) + tf.math.log(normalizer)


class Autoencoder(UniformPolicy):
    """Acts at random. Its outputs' extras are the VAE's, whose decoder reads μ + σ·`inputs.extras`."""

    def __init__(self, spaces: Spaces, config: Config) -> None:
        super().__init__(dataclasses.replace(spaces, folds_stacks=False))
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
            decoded = self._decoder_layer(tf.nn.relu(decoded), f"decoder/layer{index}", list(shape))
        extras = {"posterior": posterior, "scaled": scaled, "logits": decoded}
        return super().build(inputs)._replace(extras=extras)

    def _decoder_layer(self, x: Tensor, scope: str, shape: list[int]) -> Tensor:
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


class Model(PolicyModel[Config]):
    """A variational autoencoder of observations, beside a policy that acts at random."""

    _stream_suffix = " of encoder"

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self._descent = self.make_descent("optimizer", self.negative_elbo, Adam())
        self._encode = self.row_function(lambda inputs: self.forward_now(inputs).extras["posterior"].mean)
        self._pairs = self.engine.function(self._build_pairs)

    def make_policy(self) -> Autoencoder:
        return Autoencoder(self.spaces, self.config)

    def negative_elbo(self, theta: Tensor, inputs: Inputs, settings: Tree) -> dict[str, Tensor]:
        """−log p(x | z) + KL(q(z | x) ‖ N(0, I)) (Kingma and Welling 2014)."""
        vae = self.forward(theta, inputs).extras
        reconstruction = -tf.reduce_sum(conv_to_fc(log_density(vae["logits"], vae["scaled"])), axis=1)
        kl = standard_normal_kl(vae["posterior"])
        return {"loss": reconstruction + kl, "loss/reconstruction": reconstruction, "loss/kl": kl}

    def encode(self, observations: Tree) -> np.ndarray:
        """The latent's mean, [rows, latent_size], for one observation or a batch."""
        return self._encode(Inputs(self.spaces.as_batch(observations)[0]))

    def update(self, frames: Tree, progress: Progress) -> dict[str, float]:
        """One epoch. Returns the columns to log."""
        config, rows = self.config, len(optree.tree_leaves(frames)[0])
        noise = self.random.next().standard_normal((rows, config.latent_size), np.float32)
        count = minibatch_count(rows, config.batch_size, self.ranks)
        order = shuffled_minibatches(np.ones((1, rows), bool), count, 1, self.random.next())
        self.theta, columns = self._descent.run(self.theta, Inputs(frames, extras=noise), order, config.lr)
        return columns

    def save_reconstructions(self, frames: np.ndarray, path: Path) -> None:
        """Draw a row of frames above their reconstructions. Of a stack, it draws the newest."""
        from PIL import Image

        pairs = self._pairs(self.theta, frames[np.linspace(0, len(frames) - 1, _PICTURED).astype(int)])
        grid = np.hstack(list(pairs))
        pixels = np.uint8(np.rint(255 * np.clip(grid[..., -3:] if grid.shape[-1] % 3 == 0 else grid[..., -1], 0, 1)))
        with replacing(path) as file:
            Image.fromarray(pixels).save(file, "png")

    def _build_pairs(self, theta: Tensor, frames: Tensor) -> Tensor:
        vae = self.forward(theta, Inputs(frames)).extras
        log_normalizer = -log_density(vae["logits"], 0.0)  # whose slope is the mean of x
        return tf.concat([vae["scaled"], tf.gradients(log_normalizer, vae["logits"])[0]], axis=1)


class Runner:
    """Stores frames of random play. They are not checkpointed, so a resumed run plays anew."""

    steps_per_update = None

    def __init__(self, stepper: Stepper, model: Model) -> None:
        self._actor, self._model, self.take_counts = Actor(stepper, model), model, stepper.take_counts
        self._steps = math.ceil(model.config.frames / stepper.num_envs)
        rows = self._steps * stepper.num_envs
        require_memory(rows * observation_bytes(stepper.spaces), f"{rows:,} frames", "Lower frames.")
        self.frames: Tree = stepper.spaces.blank_observations(rows)
        self.state, self.restore = self._actor.random.state, self._actor.random.restore

    def run(self, progress: Progress) -> Tree:
        """Fill the store. Later calls take one more step, so that `env_steps` rises in the log."""
        for _ in self._actor.play(1 if self._actor.stepper.steps else self._steps, self._store_and_act):
            pass
        return self.frames

    def _store_and_act(self, inputs: Inputs, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        start = self._actor.stepper.steps % self._steps * len(noise)
        for store, part in zip(*map(optree.tree_leaves, (self.frames, inputs.observations)), strict=True):
            store[start : start + len(noise)] = part
        return self._model.sample_actions(inputs, noise)


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train the encoder. `settings` are the fields of `Config`."""
    if network not in (None, "mlp", "cnn"):
        raise UsageError("The encoder's network is set by channels or hiddens. Drop network.")
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Take epochs on frames of random play, and picture how well they are reconstructed."""
    for progress in run.updates(model, runner):
        frames = runner.run(progress)
        run.record(model.update(frames, progress))
        if is_image(model.spaces.observation) and run.ranks.rank == 0 and run.folder:
            model.save_reconstructions(frames, run.folder / "reconstructions.png")
