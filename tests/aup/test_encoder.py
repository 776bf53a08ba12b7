"""The continuous-Bernoulli VAE."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from PIL import Image
from scipy import integrate
from scipy.special import expit, logit

from baselines import aup_encoder, logger
from baselines.aup_encoder import log_density
from baselines.common.graph.tensorflow import tf
from tests.support.probes import PixelRecall


@pytest.mark.parametrize("p", [1e-9, 0.1, 0.47, 0.4999, 0.5, 0.52, 0.53, 0.9, 1 - 1e-9])
def test_the_density_integrates_to_one_and_has_the_bernoulli_shape(p):
    grid = np.linspace(0, 1, 4001, dtype=np.float32)
    density = np.exp(log_density(np.float32(logit(p)), grid))
    assert integrate.simpson(density, x=grid) == pytest.approx(1, abs=1e-5)
    assert density[-1] / density[0] == pytest.approx(p / (1 - p), rel=1e-4)


def test_it_is_smooth_through_one_half():
    logits = tf.constant(np.arange(-150, 151) / 500, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        values = log_density(logits, 0.0)
    slopes = tape.gradient(values, logits)

    def moment(power, p):
        return integrate.quad(lambda x: x**power * p**x * (1 - p) ** (1 - x), 0, 1)[0]

    probabilities = expit(np.float64(logits))
    np.testing.assert_allclose(values, [np.log((1 - p) / moment(0, p)) for p in probabilities], atol=1e-6)
    np.testing.assert_allclose(slopes, [-moment(1, p) / moment(0, p) for p in probabilities], atol=1e-5)


class Greys(PixelRecall):
    """On pure black and white the likelihood has no maximum, and the logits run away."""

    observation_space = Box(0, 255, (8, 8, 3), np.uint8)

    def show(self, value):
        return np.uint8(np.where(super().show(value)[14:22, :8], 200, 90)).repeat(3, axis=2)


def test_it_keeps_bytes_tells_frames_apart_and_draws_them(tmp_path):
    kinds = []
    settings = {"frames": 256, "batch_size": 32, "max_iters": 60, "channels": [16, 16], "lr": 3e-3, "num_env": 4}
    watch = [lambda run: kinds.append(run._runner.frames.dtype)]
    model = aup_encoder.fit(None, Greys, seed=0, log_path=tmp_path, callbacks=watch, **settings)
    assert set(kinds) == {np.dtype(np.uint8)}
    codes = model.encode(np.stack([Greys().show(value) for value in (-1, 0, 1)]))
    assert codes.shape == (3, 1) and np.diff(np.sort(codes[:, 0])).min() > 0.2
    frames, reconstructions = np.split(np.float32(Image.open(tmp_path / "reconstructions.png")), 2)
    assert np.abs(frames - reconstructions).mean() < 0.25 * np.abs(frames - frames.mean()).mean()
    assert list(logger.read_csv(tmp_path / "progress.csv")["env_steps"]) == list(range(256, 496, 4))
