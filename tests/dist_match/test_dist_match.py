"""The matching loss against SciPy, and what validation environments may change."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon

from baselines import dist_match, logger, ppo2
from baselines.common.distributions import DiagGaussianPd
from baselines.common.policies import Inputs
from baselines.common.training import Progress
from baselines.dist_match import jensen_shannon
from tests.ibac.test_ibac import SPACES, integrated_kl
from tests.support.probes import Drift


def integrated_jsd(first, second):
    grid = np.linspace(-30, 30, 60_001)
    return jensenshannon(first.pdf(grid), second.pdf(grid)) ** 2


def test_the_sampled_jsd_agrees_with_scipy():
    first, second = (DiagGaussianPd(np.float32([mean]), np.float32([np.log(std)])) for mean, std in [(0, 1), (1, 0.4)])
    noise = np.float32(stats.norm.ppf((np.arange(4000) + 0.5) / 4000))[:, None]
    expected = integrated_jsd(stats.norm(0, 1), stats.norm(1, 0.4))
    assert float(jensen_shannon(first, second, noise)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("divergence", "oracle", "tolerance"), [("kl", integrated_kl, 1e-4), ("jsd", integrated_jsd, 0.1)]
)
def test_the_loss_weighs_each_actions_divergence_by_its_share(divergence, oracle, tolerance):
    shape = {"network": "mlp", "network_kwargs": {"num_layers": 0}, "latent_size": 1, "nminibatches": 1, "xla": False}
    config = dist_match.Config(num_env=2, num_val_envs=1, lr=0, noptepochs=20, divergence=divergence, **shape)
    model, random = dist_match.Model(SPACES, config), np.random.default_rng(0)
    valid, actions = np.arange(40) < 20, np.array([0, 0, 1, 2] * 5 + [0] * 10 + [1] * 9 + [2])
    observations = np.float32(random.normal(size=(40, 4)) + 2 * valid[:, None])
    noise = {"noise": np.zeros((40, 20, 1), np.float32)}
    batch = ppo2.Batch(Inputs(observations), actions, *random.random((3, 40), np.float32), valid, noise)

    latents = observations @ model.parameters()["pi/bottleneck/w"][:, 0]
    expected = 0
    for action in (0, 1):  # the third has one validation sample
        groups = (latents[(actions == action) & side] for side in (valid, ~valid))
        fitted = (stats.norm(group.mean(), group.std(ddof=1) + 1e-3) for group in groups)
        expected += np.mean(actions == action) * oracle(*fitted)
    assert model.update(batch, Progress(1, 1.0, 0))["loss/match"] == pytest.approx(expected, rel=tolerance)


def test_validation_transitions_change_nothing_but_the_matching_loss(tmp_path):
    class Shifted(Drift):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return 3 * observation, 100 - reward, *rest

    def train(validation, coefficient):
        envs, folder = iter([Drift(), Drift(), validation()]), tmp_path / f"{validation.__name__}{coefficient}"
        settings = {"num_env": 3, "num_val_envs": 1, "normalize_observations": True, "normalize_rewards": True}
        settings |= {
            "nsteps": 56,
            "max_iters": 3,
            "log_interval": 1,
            "latent_size": 4,
            "lr": 3e-3,
            "seed": 0,
            "xla": False,
        }
        model = dist_match.fit("mlp", lambda: next(envs), log_path=folder, match_coef=coefficient, **settings)
        return model.state()["model"], logger.read_csv(folder / "progress.csv")

    (first, rows), (second, other_rows) = train(Drift, 0), train(Shifted, 0)
    np.testing.assert_equal(first, second)
    differing = {name for name in rows if not rows[name].equals(other_rows[name])} - {"fps", "misc/time_elapsed"}
    assert differing == {"loss/match", "val_eprewmean"}
    assert train(Shifted, 1)[1]["loss/match"].iloc[-1] < 0.5 * other_rows["loss/match"].iloc[-1]
