import numpy as np
import pytest
from gymnasium.spaces import Box
from scipy import stats

from baselines import ppo1
from baselines.common.mpi_adam import MpiAdam
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces
from baselines.common.training import Progress
from baselines.common.vec_env import DummyVecEnv, VecNormalize
from tests.support.probes import Constant, Drift

RANDOM = np.random.default_rng(0)
OBSERVATIONS, ACTIONS = np.float32(RANDOM.normal(size=(2, 40, 2)))
ADVANTAGES, RETURNS = np.float32(RANDOM.normal(size=(2, 40)))
SPACES = Spaces(Box(-9, 9, (2,)), Box(-9, 9, (2,)))


def oracle_losses(layout, theta, old_theta, clip):
    """PPO1's losses for a linear Gaussian policy and a linear value."""
    new, old = layout.arrays(theta), layout.arrays(old_theta)
    policy, old_policy = (stats.norm(OBSERVATIONS @ w["pi/w"] + w["pi/b"], np.exp(w["pi/logstd"])) for w in (new, old))
    ratio = policy.pdf(ACTIONS).prod(axis=1) / old_policy.pdf(ACTIONS).prod(axis=1)
    cross_entropy = -policy.logpdf(old_policy.mean()) + old_policy.var() / (2 * policy.var())
    entropy = policy.entropy().sum(axis=1).mean()
    return {
        "loss_pol_surr": -np.minimum(ratio * ADVANTAGES, ratio.clip(1 - clip, 1 + clip) * ADVANTAGES).mean(),
        "loss_pol_entpen": -0.1 * entropy,
        "loss_vf_loss": np.mean(((OBSERVATIONS @ new["vf/w"] + new["vf/b"])[:, 0] - RETURNS) ** 2),
        "loss_ent": entropy,
        "loss_kl": (cross_entropy - old_policy.entropy()).sum(axis=1).mean(),
    }


def test_an_update_is_mpi_adam_on_numerical_gradients_with_rate_and_clip_annealed():
    settings = {
        "optim_epochs": 5,
        "optim_batchsize": None,
        "optim_stepsize": 0.1,
        "ent_coef": 0.1,
        "schedule": "linear",
    }
    model = ppo1.Model(SPACES, ppo1.Config(network="mlp", network_kwargs={"num_layers": 0}, **settings))
    start = model.theta.astype(float)

    def total(theta):
        return sum(list(oracle_losses(model.layout, theta, start, 0.1).values())[:3])

    adam = MpiAdam(start, epsilon=1e-5)
    for _ in range(5):
        theta = adam.getflat().astype(float)
        adam.update([(total(theta + shift) - total(theta - shift)) / 2e-6 for shift in 1e-6 * np.eye(len(start))], 0.05)

    batch = ppo1.Batch(Inputs(OBSERVATIONS), ACTIONS, ADVANTAGES, 0 * RETURNS, RETURNS, np.ones(40, bool))
    columns = model.update(batch, Progress(1, 0.5, 0))
    np.testing.assert_allclose(model.theta, adam.getflat(), atol=1e-4)
    expected = oracle_losses(model.layout, model.theta.astype(float), start, 0.1)
    assert {name: columns[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "limit", [{"total_timesteps": 40}, {"max_episodes": 8}, {"max_iters": 4}, {"max_seconds": 1}], ids=str
)
def test_the_schedule_follows_each_stopping_rule(limit, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "baselines.ppo1.defaults.annealing", lambda name, remaining: seen.append(remaining) or remaining
    )
    ppo1.fit(
        "mlp",
        Constant,
        timesteps_per_actorbatch=10,
        schedule="linear",
        xla=False,
        preset="none",
        log_interval=1000,
        **limit,
    )
    if "max_seconds" in limit:
        assert seen[0] == 1 and seen == sorted(set(seen), reverse=True) and seen[-1] > 0
    else:
        assert seen == [1, 0.75, 0.5, 0.25]


def test_weights_start_column_normalised_and_the_filter_has_its_clip_and_floor():
    model = ppo1.fit(
        "mlp", Constant, timesteps_per_actorbatch=10, max_iters=1, optim_stepsize=0, xla=False, preset="none"
    )
    norms = {name: np.linalg.norm(array, axis=0) for name, array in model.parameters().items()}
    assert norms["vf/mlp_fc0/w"] == pytest.approx(1) and norms["pi/w"] == pytest.approx(0.01)
    # The observation was always 1, so the deviation is the floor's 0.1 and the clip is reached at 1.5.
    near, at, beyond = (model.value([each])[0] for each in (1.45, 1.501, 9.0))
    assert near != at == beyond


def test_act_reads_what_a_vec_normalize_emitted():
    venv = VecNormalize(DummyVecEnv([lambda: Drift(SPACES.action)]))
    model = ppo1.fit("mlp", venv, max_iters=1, timesteps_per_actorbatch=64, normalize_observations=False, xla=False)
    raw = np.float32([3] * len(venv.ob_rms.mean))
    emitted = np.clip((raw - venv.ob_rms.mean) / np.sqrt(venv.ob_rms.var + venv.epsilon), -10, 10)
    action, value = model.act(False, emitted)
    assert action == pytest.approx(model.predict(raw, deterministic=True)[0], rel=1e-3)
    assert value == pytest.approx(model.value(emitted)[0])
