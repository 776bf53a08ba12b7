import numpy as np
import pytest
from gymnasium.spaces import Box

from baselines import logger, trpo_mpi
from baselines.trpo_mpi import Model
from baselines.trpo_mpi.runner import path_weights
from tests.support.probes import Constant

PLAIN = {"preset": "none", "xla": False, "seed": 0, "plot_curves": False, "prioritized_paths": True}


class Numbered(Constant):
    """Shows the number of its episode, and pays that at each step."""

    observation_space = Box(0, np.inf, (1,))
    episode = 0

    def observe(self):
        self.episode += self.time == 0
        return np.float32([self.episode])

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.episode), *rest


def test_the_draw_is_stratified_and_its_weights_are_the_worked_ones():
    # With α = 1, P is 6/11, 3/11 and 2/11, so eleven strata leave nothing to chance.
    weights = path_weights(np.array([0.0, 7.0, -2.0]), 11, 1, 0.5, np.random.default_rng(0))
    assert weights == pytest.approx([3 * (2 / 3) ** 0.5, 6 * (2 / 6) ** 0.5, 2])


@pytest.mark.parametrize("returns, beta", [(np.arange(5.0), 1), (np.zeros(5), 0)])
def test_full_correction_or_equal_returns_favour_no_path(returns, beta):
    random = np.random.default_rng(0)
    mean = np.mean([path_weights(returns, 2, 1.35, beta, random) for _ in range(4000)], axis=0)
    assert mean / mean.sum() == pytest.approx(0.2, abs=0.02)


def test_batches_hold_whole_drawn_episodes_whose_correction_grows(monkeypatch):
    batches = []
    monkeypatch.setattr(Model, "update", lambda model, batch, progress: batches.append(batch) or {})
    settings = {"paths_per_batch": 3, "paths_drawn": 3, "prioritized_alpha": 10, "prioritized_beta0": 0.1}
    trpo_mpi.fit("mlp", Numbered, max_iters=2, **PLAIN | settings)
    for batch, best, beta in zip(batches, [3, 6], [0.1, 0.55], strict=True):
        real = batch.weights > 0
        assert list(batch.inputs.observations[real, 0]) == [best] * 5
        assert batch.weights[real] == pytest.approx(3 * 3.0 ** (-10 * beta), rel=1e-4)


def test_an_endless_episode_is_cut_at_the_cap(tmp_path):
    trpo_mpi.fit("mlp", lambda: Constant(length=None), max_batch_steps=30, max_iters=3, log_path=tmp_path, **PLAIN)
    assert list(logger.read_csv(tmp_path / "progress.csv")["env_steps"]) == [30, 60, 90]
