"""Subsampling, repeated steps and the searches in a whole update, and the options over MPI."""

import numpy as np
import pytest
from scipy.special import log_softmax

from baselines import logger, trpo_mpi
from baselines.common._machine import launcher_rank
from baselines.common._random_streams import RandomStream
from baselines.common.errors import UsageError
from baselines.common.policies import Inputs
from baselines.common.protocols import Progress
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces
from baselines.trpo_mpi import Runner
from baselines.trpo_mpi.model import step_batches
from tests.support.mpi import run_ranks
from tests.support.probes import Drift

ROWS = 100
START = Progress(1, 1.0, 0)


def prepared(**settings):
    """A linear policy, and a batch in which the first action pays."""
    settings = {"max_kl": 0.01, "cg_damping": 0.1, "vf_iters": 0, "xla": False} | settings
    config = trpo_mpi.Config(network="mlp", network_kwargs={"num_layers": 0}, seed=0, **settings)
    model = trpo_mpi.Model(Spaces(Drift.observation_space, Drift().action_space), config)
    random = np.random.default_rng(0)
    inputs, actions = Inputs(random.normal(size=(ROWS, 3)).astype(np.float32)), np.int32(random.integers(3, size=ROWS))
    values, neglogpacs = model.evaluate(inputs, actions)
    advantages = np.float32((actions == 0) - 1 / 3 + 0.1 * random.normal(size=ROWS))
    return model, trpo_mpi.Batch(inputs, actions, neglogpacs, advantages, values, values, np.ones(ROWS, np.float32))


def log_probabilities(model, batch):
    parameters = {name: array for name, array in model.parameters().items() if name.startswith("pi/")}
    bias, matrix = sorted(parameters.values(), key=np.ndim)
    return log_softmax(batch.inputs.observations.astype(float) @ matrix + bias, axis=1)


def measured_update(model, batch):
    """The logged columns, and the weighted surrogate and KL of the whole update, worked out in NumPy."""
    old = log_probabilities(model, batch)
    columns = model.update(batch, START)
    change = log_probabilities(model, batch) - old
    surrogate = np.exp(change[np.arange(ROWS), batch.actions]) * batch.advantages
    return columns, *np.average([surrogate, -(np.exp(old) * change).sum(axis=1)], axis=1, weights=batch.weights)


def test_repeated_steps_each_fill_a_trust_region_and_keep_the_sampling_policys_ratios():
    _, one_gain, one_kl = measured_update(*prepared())
    columns, gain, kl = measured_update(*prepared(steps_per_batch=3))
    assert columns["surrgain"] == pytest.approx(gain, rel=1e-3) and gain > 2 * one_gain
    assert columns["realized_kl"] == pytest.approx(kl, rel=1e-3) and kl > 5 * one_kl
    assert 0 < columns["meankl"] <= 0.015


def test_a_rows_weight_counts_in_surrogate_kl_and_values():
    model, batch = prepared(vf_iters=50, vf_stepsize=0.05)
    weights = np.where(np.arange(ROWS) % 2, 1, 0.05).astype(np.float32)
    inputs = Inputs(batch.inputs.observations * np.float32(weights[:, None] < 1) * 2)
    batch = batch._replace(inputs=inputs, neglogpacs=model.evaluate(inputs, batch.actions)[1], weights=weights)
    columns, gain, kl = measured_update(model, batch)
    assert (columns["surrgain"], columns["meankl"]) == pytest.approx((gain, kl), rel=1e-3)
    # With one observation, the best value is the weighted mean of the returns.
    model.update_values(batch._replace(inputs=Inputs(0 * inputs.observations), returns=np.float32(weights < 1)))
    assert model.value(np.zeros(3)) == pytest.approx(0.05 / 1.05, abs=0.05)


def test_only_the_subsample_serves_gradient_fisher_products_and_search():
    model, batch = prepared(subsample_factor=0.2)
    random = RandomStream(0, "updates", 0)
    (share, fisher_share), (next_share, _) = (step_batches(batch, 0.2, Ranks(), random) for _ in range(2))
    assert share.weights.sum() == len(set(share.advantages)) == 20 and fisher_share is share
    assert set(share.advantages) != set(next_share.advantages)
    outside = ~np.isin(batch.advantages, share.advantages)
    batch.inputs.observations[outside] = np.nan
    assert model.update(batch, START)["step_fraction"] > 0


def test_a_subsample_is_a_share_of_the_rows_that_are_not_padding():
    batch = prepared()[1]._replace(weights=np.float32(np.arange(ROWS) < 10))
    assert step_batches(batch, 0.2, Ranks(), RandomStream(0, "", 0))[0].weights.sum() == 2


def test_the_searches_on_a_step_that_is_far_too_long():
    thetas, columns = {}, {}
    for search in ("backtrack", "parallel", "none"):
        model, batch = prepared(line_search=search, max_kl=0.1)
        batch.inputs.observations[np.arange(ROWS) % 5 > 0] *= 10  # curvature that the Fisher rows do not see
        columns[search] = model.update(batch._replace(neglogpacs=model.evaluate(batch.inputs, batch.actions)[1]), START)
        thetas[search] = model.theta
    np.testing.assert_array_equal(thetas["parallel"], thetas["backtrack"])
    assert columns["parallel"]["step_fraction"] < 1 == columns["none"]["step_fraction"]
    assert columns["parallel"]["meankl"] <= 0.15 < columns["none"]["meankl"]


@pytest.mark.parametrize(
    "settings",
    [
        {"line_search": "none", "max_backtracks": 3},
        {"line_search": "none", "backtrack_ratio": 0.8},
        {"backtrack_ratio": 1},
        {"subsample_factor": 0},
        {"prioritized_alpha": 1},
        {"prioritized_paths": True, "paths_drawn": 99},
    ],
)
def test_contradictions_are_refused(settings):
    with pytest.raises(UsageError, match=list(settings)[-1]):
        train(Drift, **settings)


PATHS = {"prioritized_paths": True, "paths_per_batch": 4, "paths_drawn": 1}
SCENARIOS = {
    "backtrack": {"timesteps_per_batch": 14, "steps_per_batch": 2, "subsample_factor": 0.5},
    "parallel": {"timesteps_per_batch": 14, "steps_per_batch": 2, "subsample_factor": 0.5, "line_search": "parallel"},
    "paths": {**PATHS, "line_search": "none"},
}


def train(env, **settings):
    plain = {"preset": "none", "xla": False, "seed": 0, "plot_curves": False, "max_iters": 3}
    return trpo_mpi.fit("mlp", env, **plain | settings)


def scenarios(folder):
    rank = launcher_rank()
    results = {
        name: train(lambda: Drift(length=7 + 5 * rank), log_path=folder / name, **settings).theta
        for name, settings in SCENARIOS.items()
    }
    with pytest.raises(UsageError, match="one rank"):
        train(Drift, async_workers=2)
    # So steep a ranking draws only the best path, which rank 1 holds: rank 0 has nothing to learn from.
    weights, run = [], Runner.run

    def watched(*arguments):
        batch = run(*arguments)
        weights.append(batch.weights.sum())
        return batch

    Runner.run = watched
    settings = PATHS | {"prioritized_alpha": 10, "max_iters": 1, "log_path": folder / "lopsided"}
    results["lopsided"] = train(lambda: Drift(length=[200, 2][rank]), **settings).theta
    return results, weights


@pytest.mark.mpi
def test_the_options_keep_ranks_together(tmp_path):
    (first, first_weights), (second, second_weights) = run_ranks(2, scenarios, tmp_path)
    np.testing.assert_equal(first, second)
    np.testing.assert_allclose(first["parallel"], first["backtrack"], atol=1e-4)
    assert first_weights[0] == 0 < second_weights[0]
    for name in first:
        assert (logger.read_csv(tmp_path / name / "progress.csv")["meankl"] > 0).all()
