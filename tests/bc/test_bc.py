"""Cloning finds the demonstrator's distribution, stops by itself, and hands its policy on."""

import numpy as np
import pytest
import scipy.stats
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from gymnasium.wrappers import NormalizeObservation

import baselines
from baselines import bc, logger, run
from baselines.common.distributions import RescaledGaussianPd
from baselines.common.evaluation import evaluate
from baselines.common.graph.tensorflow import tf
from baselines.common.losses import clipped_neglogp
from baselines.common.recording import record
from baselines.common.training import Training
from baselines.common.vec_env import DummyVecEnv, VecNormalize
from tests.support.probes import Drift, Identity, Masked, PixelDrift

QUIET = {"seed": 0, "plot_curves": False, "nsteps": 1}


def episodes(seen, taken, length):
    return {"observations": seen, "actions": taken, "truncations": np.arange(1, len(taken) + 1) % length == 0}


@pytest.mark.parametrize(
    ("space", "targets"),
    [
        (Discrete(3, start=-1), [-1, 1]),
        (MultiDiscrete([[2, 3]], start=[[0, 4]]), [[[0, 6]], [[1, 4]]]),
        (MultiBinary(3), [[0, 1, 1], [1, 0, 1]]),
        (Box(-100, 200, (2, 1)), [[[-50], [100]], [[50], [0]]]),
    ],
)
def test_any_action_space_is_cloned(space, targets):
    cues = np.arange(40) % 2
    shown = episodes(5 + cues, np.array(targets)[cues], 4)
    model = bc.fit(None, lambda: Identity(space, targets), demonstrations=shown, max_iters=3, **QUIET)
    np.testing.assert_allclose(model.predict([5, 6], deterministic=True)[0], targets, atol=isinstance(space, Box) * 3)


@pytest.mark.parametrize("high", [2, 0.35])
def test_the_likelihood_finds_the_mean_the_deviation_and_the_share_on_a_bound(high):
    space = Box(-2, high, (1,))
    taken = np.random.default_rng(0).normal(0.3, 0.2, (4000, 1)).clip(space.low, space.high)
    shown = episodes(np.full(4000, 5), taken, 100)
    model = bc.fit(None, lambda: Identity(space, [0, 0]), demonstrations=shown, lr=3e-3, **QUIET)
    drawn = model.predict(np.full(4000, 5))[0]
    assert (drawn.mean(), drawn.std()) == pytest.approx((taken.mean(), taken.std()), abs=0.02)
    assert np.mean(drawn == space.high) == pytest.approx(np.mean(taken == space.high), abs=0.05)


@pytest.mark.parametrize("mean", [-30, -9, -0.5, 0.9, 4, 30])
def test_an_entry_on_a_bound_has_the_chance_of_its_tail(mean):
    space, actions = Box(0, 10, (3,)), np.float32([[0, 6, 10]])
    means, logstd = tf.fill((1, 3), float(mean)), tf.fill((1, 3), np.log(np.float32(0.5)))
    with tf.GradientTape() as tape:
        tape.watch(means)
        found = clipped_neglogp(RescaledGaussianPd(means, logstd, np.float32(5), np.float32(5)), actions, space)
    normal = scipy.stats.norm(mean, 0.5)
    assert found.numpy() == pytest.approx(-normal.logcdf(-1) - normal.logpdf(0.2) - normal.logsf(1), rel=1e-3)
    assert np.isfinite(tape.gradient(found, means)).all()


def test_noise_ends_the_run_with_the_best_weights_and_only_whole_episodes_reveal_it(tmp_path):
    """Each episode repeats one step, so rows that were held out singly would look perfectly predictable."""
    random = np.random.default_rng(0)
    seen, taken = random.normal(size=(20, 3)).repeat(5, 0), random.integers(3, size=20).repeat(5)
    settings = QUIET | {"demonstrations": episodes(seen, taken, 5), "patience": 3, "log_path": tmp_path, "resume": True}
    model = bc.fit(None, Drift, **settings, eval_interval=10**6)
    progress = logger.read_csv(tmp_path / "progress.csv")
    assert progress["eval_eprewmean"].last_valid_index() == len(progress) - 1
    best = progress["validation/loss"].idxmin()
    assert len(progress) == best + 4 and progress["loss/neglogp"].iloc[-1] < 0.7 < progress["validation/loss"].min()
    assert "held out: 4 of the episodes" in (tmp_path / "log.txt").read_text()
    at_the_best = bc.fit(None, Drift, **settings | {"log_path": None, "resume": False, "max_iters": best + 1})
    for other in (at_the_best, baselines.load(tmp_path), bc.fit(None, Drift, **settings)):
        np.testing.assert_array_equal(other.theta, model.theta)
    with pytest.raises(ValueError, match="not the ones that this run began with"):
        bc.fit(None, Drift, **settings | {"demonstrations": episodes(seen + 1, taken, 5)})


def test_images_are_read_in_pieces_that_change_nothing(tmp_path, monkeypatch):
    record(PixelDrift, tmp_path / "data.npz", num_timesteps=35)
    settings = QUIET | {"demonstrations": tmp_path / "data.npz", "max_iters": 1, "batch_size": 5, "gradient_steps": 7}
    whole = bc.fit("cnn_small", PixelDrift, **settings)
    monkeypatch.setattr(bc, "_BYTES_AT_ONCE", 36 * 36 * 3 * 5)
    np.testing.assert_allclose(bc.fit("cnn_small", PixelDrift, **settings).theta, whole.theta, atol=1e-6)


def test_masks_are_part_of_the_likelihood_and_one_episode_is_cut_in_two(tmp_path):
    record(lambda: Masked(Discrete(2)), tmp_path / "data.npz", num_timesteps=5)  # which allows one action at a time
    settings = QUIET | {"demonstrations": tmp_path / "data.npz", "max_iters": 1, "xla": False, "gradient_steps": 1}
    with Training(bc.Config, None, lambda: Masked(Discrete(2)), settings) as training:
        model = bc.Model(training.spaces, training.config)
        own = bc.Runner(training.stepper, model)
        assert list(own.validation_rows) == [4] and "the last 1 steps of the only episode" in own.summary_lines[1]
        for progress in training.updates(model, own):
            assert model.update(own.run(progress), progress)["validation/loss"] == 0


@pytest.mark.parametrize("env", [VecNormalize(DummyVecEnv([Drift])), lambda: NormalizeObservation(Drift())])
def test_a_wrapper_that_normalises_observations_is_refused(env):
    with pytest.raises(ValueError, match="would not normalise the demonstrations"):
        bc.fit(None, env, demonstrations="any.npz", normalize_observations=False)


def test_a_rule_is_cloned_and_the_clone_starts_other_algorithms(tmp_path):
    data = tmp_path / "rule.npz"
    record("CartPole-v1", data, policy=lambda seen: int(seen @ [0.1, 0.5, 10, 2] > 0), num_timesteps=2500)
    flags = ["--env=CartPole-v1", "--seed=0", "--plot_curves=False"]
    clone = run.main([*flags, "--alg=bc", f"--demonstrations={data}", f"--log_path={tmp_path}/bc", "--max_iters=5"])
    assert np.mean(evaluate(clone, "CartPole-v1", episodes=3)) > 450
    seen = np.load(data)["obs"][:, 0]
    for alg in ("ppo2", "trpo_mpi", "gail", "gail_ppo2"):
        own = [f"--alg={alg}", f"--log_path={tmp_path}/{alg}", *[f"--demonstrations={data}"] * ("gail" in alg)]
        model = run.main([*flags, *own, f"--load_path={tmp_path}/bc", "--num_timesteps=0"])
        np.testing.assert_array_equal(*(each.predict(seen, deterministic=True)[0] for each in (model, clone)))
        np.testing.assert_allclose(model.observation_normalizer.moments()[()][1], seen.std(axis=0), rtol=0.3)
        assert model.config.normalize_rewards
