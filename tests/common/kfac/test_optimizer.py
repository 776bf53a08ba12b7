"""K-FAC against dense matrices, and its schedule, thread and breakdowns."""

import threading
import time

import numpy as np
import optree
import pytest
from gymnasium.spaces import Box
from threadpoolctl import threadpool_info, threadpool_limits

from baselines.common import kfac as decomposer
from baselines.common._checkpoints import read_checkpoint, write_checkpoint
from baselines.common.distributions import make_pdtype
from baselines.common.graph import discover, using_weights
from baselines.common.graph.engine import Engine
from baselines.common.graph.layers import conv, conv_to_fc, fc, layer_normalization, recording_layers
from baselines.common.graph.tensorflow import tf
from baselines.common.kfac import Fisher, KfacOptimizer, KfacSettings, find_blocks, policy_fisher
from baselines.common.ranks import Ranks

ROWS = 12


def build(network, shape, **settings):
    """An optimiser for the loss Σ pull·output, with the Fisher loss Σ probe·output; and its first θ."""
    with recording_layers() as tape:
        blueprint = discover(lambda: network(tf.zeros((1, *shape))))
    layout = blueprint.layout

    def objective(theta, batch):
        x, pull, probe = batch
        with using_weights(layout.tensors(theta)):
            outputs = conv_to_fc(network(x))
        return {"loss": tf.reduce_sum(pull * outputs, 1)}, Fisher(tf.reduce_sum(probe * outputs, 1))

    settings = KfacSettings(**{"clip": 1e9, "cold_steps": 0} | settings)
    optimizer = KfacOptimizer(Engine(), Ranks(), objective, layout, find_blocks(layout, tape), settings)
    return optimizer, blueprint.initial_theta(np.random.default_rng(0))


def dense(x):
    return fc(x, "dense", 2)


def draw(seed, shape=(3,), outputs=2):
    random = np.random.default_rng(seed)
    return tuple(random.normal(size=(ROWS, *each)).astype(np.float32) for each in (shape, [outputs], [outputs]))


def train(optimizer, theta, seeds):
    for seed in seeds:
        theta, _ = optimizer.step(theta, draw(seed), np.ones(ROWS), 0.1)
    return theta


def with_ones(x):
    return np.concatenate([x, np.ones((len(x), 1))], axis=1)


def moment(x, y, weights=None):
    weights = np.ones(len(x)) if weights is None else weights
    return sum(weight * np.outer(a, b) for weight, a, b in zip(weights, x, y, strict=True)) / weights.sum()


def natural(a, g, gradient, damping):
    return np.linalg.solve(np.kron(a, g) + damping * np.eye(gradient.size), gradient.ravel())


def assert_factors(optimizer, expected):
    for found, factor in zip(optimizer.curvature.factors, expected, strict=True):
        np.testing.assert_allclose(found, factor, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("clip", "weight_decay"), [(1e9, 0), (1e-3, 0), (1e-3, 0.2)])
def test_two_dense_layers_match_dense_matrices(clip, weight_decay):
    optimizer, theta = build(lambda x: fc(tf.tanh(fc(x, "a", 4)), "b", 2), (3,), clip=clip, weight_decay=weight_decay)
    x, pull, probe = batch = draw(0)
    weights = np.arange(ROWS) % 3.0
    stepped, _ = optimizer.step(theta, batch, weights, 0.5)

    first, second = theta[:16].reshape(4, 4), theta[16:].reshape(5, 2)
    hidden = np.tanh(with_ones(x) @ first)
    factors, gradients, solutions = [], [], []
    for matrix, inputs, back in [
        (first, with_ones(x), lambda top: top @ second[:-1].T * (1 - hidden**2)),
        (second, with_ones(hidden), lambda top: top),
    ]:
        factors += moment(inputs, inputs, weights), moment(back(probe), back(probe), weights)
        gradient = moment(inputs, back(pull), weights)
        gradient[:-1] += weight_decay * matrix[:-1]
        gradients += list(gradient.ravel())
        solutions += list(natural(*factors[-2:], gradient, 0.01 + weight_decay))
    assert_factors(optimizer, factors)
    shrinkage = min(1, np.sqrt(clip / (0.5**2 * np.dot(solutions, gradients))))
    assert (shrinkage < 1) == (clip < 1)
    np.testing.assert_allclose(theta - stepped, 0.1 * 0.5 * shrinkage * np.array(solutions), rtol=2e-3, atol=1e-6)


def patches_of(images, pad):
    images = np.pad(images, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    starts = range(0, images.shape[1] - 2, 2)
    return with_ones(
        np.array([image[i : i + 3, j : j + 3].ravel() for image in images for i in starts for j in starts])
    )


@pytest.mark.parametrize(("pad", "positions"), [("VALID", 4), ("SAME", 9)])
def test_a_convolution_matches_dense_matrices(pad, positions):
    optimizer, theta = build(lambda x: conv(x, "c", nf=3, rf=3, stride=2, pad=pad), (5, 5, 2))
    x, pull, probe = batch = draw(0, (5, 5, 2), 3 * positions)
    weights = np.arange(ROWS) % 3.0
    stepped, _ = optimizer.step(theta, batch, weights, 1.0)

    patches, deltas, weights = patches_of(x, int(pad == "SAME")), probe.reshape(-1, 3), weights.repeat(positions)
    factors = moment(patches, patches, weights) / positions, positions**2 * moment(deltas, deltas, weights)
    assert_factors(optimizer, factors)
    gradient = positions * moment(patches, pull.reshape(-1, 3), weights)
    np.testing.assert_allclose(theta - stepped, 0.1 * natural(*factors, gradient, 0.01), rtol=2e-3, atol=1e-5)


def test_a_subsample_is_one_of_the_weighted_rows_and_changes():
    optimizer, theta = build(lambda x: conv(x, "c", nf=3, rf=3, stride=2), (5, 5, 2), convolution_rows=1, decay=0)
    batch, chosen = draw(0, (5, 5, 2), 12), set()
    candidates = [moment(*[patches_of(image[None], 0)] * 2) / 4 for image in batch[0]]
    for _ in range(8):
        optimizer.step(theta, batch, np.arange(ROWS) < 4, 1.0)
        (row,) = (row for row, a in enumerate(candidates) if np.allclose(a, optimizer.curvature.factors[0], atol=1e-5))
        chosen.add(row)
    optimizer.stop()
    assert len(chosen) > 1 and chosen <= {0, 1, 2, 3}


def test_the_log_deviation_has_the_fisher_of_its_own_gradients():
    pdtype = make_pdtype(Box(-1, 1, (2,)))
    with recording_layers() as tape:
        layout = discover(lambda: pdtype.from_outputs(dense(tf.zeros((1, 3))))).layout

    def objective(theta, batch):
        with using_weights(layout.tensors(theta)):
            fisher = policy_fisher(pdtype.from_outputs(dense(batch[0])), batch[1])
        return {"loss": fisher.loss}, fisher

    blocks, settings = find_blocks(layout, tape, ["pi/logstd"]), KfacSettings(clip=1e9, cold_steps=0)
    optimizer, batch = KfacOptimizer(Engine(), Ranks(), objective, layout, blocks, settings), draw(0)
    stepped, _ = optimizer.step(np.zeros(layout.size, np.float32), batch, np.ones(ROWS), 1.0)
    each = 1 - batch[1] ** 2  # ∂(−log π)/∂ log σ at a standard normal
    expected = natural(np.ones((1, 1)), moment(each, each), each.mean(axis=0), 0.01)
    np.testing.assert_allclose(stepped[layout.slices["pi/logstd"]], -0.1 * expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("is_async", "snapshots"), [(False, [2, 2, 4, 4, 6, 6, 8]), (True, [2, 2, 2, 2, 4, 4, 6])], ids=["in line", "async"]
)
def test_the_cold_start_the_handover_and_the_delay(is_async, snapshots, monkeypatch):
    solve = decomposer.decompose
    monkeypatch.setattr(decomposer, "decompose", lambda factor: time.sleep(0.02) or solve(factor))
    settings = {"cold_steps": 2, "cold_rate_share": 0.3, "cold_max_grad_norm": 0.2, "decay": 0.6, "period": 2}
    optimizer, theta = build(dense, (3,), is_async=is_async, **settings)
    expected, history, cold, warm = theta, [], 0, 0
    for step in range(9):
        x, pull, probe = draw(step)
        gradient, new = moment(with_ones(x), pull), (moment(with_ones(x), with_ones(x)), moment(probe, probe))
        keep = [0, 0.5, 0.6][min(step, 2)]
        history.append([keep * a + (1 - keep) * b for a, b in zip(history[-1] if step else new, new, strict=True)])
        if step < 2:
            cold = 0.9 * cold + 0.2 * gradient.ravel() / np.linalg.norm(gradient)
            expected = expected - 0.3 * 0.1 * cold
        else:
            warm = 0.9 * warm + natural(*history[snapshots[step - 2]], gradient, 0.01)
            expected = expected - 0.1 * 0.1 * warm
        theta = train(optimizer, theta, [step])
        np.testing.assert_allclose(theta, expected, atol=1e-5)
    optimizer.stop()


@pytest.mark.parametrize("cut", [1, 2, 3, 6, 7, 9])
def test_a_saved_state_resumes_exactly(cut, tmp_path):
    first, theta = build(dense, (3,), cold_steps=2, period=3)
    theta = train(first, theta, range(cut))
    state = first.state()
    expected = train(first, theta, range(cut, 13))
    first.stop()
    write_checkpoint(tmp_path / "state", state)  # only now, so a write into its arrays would show

    second, threads = build(dense, (3,), cold_steps=2, period=3)[0], threading.active_count()
    second.restore(read_checkpoint(tmp_path / "state"))
    assert threading.active_count() == threads
    np.testing.assert_array_equal(train(second, theta, range(cut, 13)), expected)
    second.stop()
    np.testing.assert_equal(*(optree.tree_leaves(each.state()) for each in (first, second)))


def runner_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("QueueRunnerThread")]


def test_training_and_state_do_not_wait_for_the_thread_and_stop_ends_it(monkeypatch):
    optimizer, theta = build(dense, (3,), period=3)
    theta = train(optimizer, theta, range(3))
    solve, entered, released, finished = decomposer.decompose, threading.Event(), threading.Event(), []

    def held(factor):
        entered.set()
        released.wait(10)
        finished.append(threading.current_thread())
        return solve(factor)

    monkeypatch.setattr(decomposer, "decompose", held)
    before = runner_threads()
    train(optimizer, theta, range(3))
    assert entered.wait(10) and optimizer.state()["curvature"]["snapshot"] and not finished
    assert len(runner_threads()) > len(before)
    released.set()
    optimizer.stop()
    assert set(runner_threads()) <= set(before)


@pytest.mark.parametrize("noticed_by", ["step", "stop"])
def test_an_error_on_the_thread_surfaces(noticed_by, monkeypatch):
    def broken(factor):
        raise MemoryError("no room")

    optimizer, theta = build(dense, (3,))
    theta, before = train(optimizer, theta, [0]), set(runner_threads())
    monkeypatch.setattr(decomposer, "decompose", broken)
    train(optimizer, theta, [1])
    for thread in set(runner_threads()) - before:
        thread.join(10)
    with pytest.raises(MemoryError, match="no room"):
        train(optimizer, theta, [2]) if noticed_by == "step" else optimizer.stop()
    optimizer.stop()
    assert set(runner_threads()) <= before


def test_blas_has_one_thread_until_the_last_optimizer_stops(monkeypatch):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    monkeypatch.setattr(decomposer, "_blas_limit", type(decomposer._blas_limit)())  # apart from other tests' holders
    (first, theta), (second, _) = build(dense, (3,)), build(dense, (3,))
    with threadpool_limits(2):
        before = blas_threads()  # OpenCV may bring a BLAS that has only one
        train(first, theta, [0])
        train(second, theta, [0])
        first.stop()
        assert blas_threads() == {1}
        second.stop()
        assert blas_threads() == before and 2 in before


@pytest.mark.parametrize(
    "spoil",
    [
        np.zeros_like,
        np.ones_like,
        lambda x: x[:, [0, 0, 0]],
        lambda x: 1e6 * x[:, [0, 0, 1]],
        lambda x: x * [1e6, 1, 0],
    ],
    ids=["zero", "constant", "duplicate", "huge duplicate", "mixed scales"],
)
@pytest.mark.parametrize("bias", [0.0, -1e8], ids=["alive", "dead"])
def test_degenerate_features_give_bounded_steps(spoil, bias):
    optimizer, start = build(lambda x: fc(tf.nn.relu(fc(x, "a", 4, init_bias=bias)), "b", 2), (3,), clip=1e-3)
    theta = start
    for seed in range(4):
        x, *rest = draw(seed)
        theta, _ = optimizer.step(theta, (np.float32(spoil(x)), *rest), np.ones(ROWS), 0.25)
    optimizer.stop()
    # The damped Fisher is at least 0.01, so the clip bounds each direction, and momentum sums them to less than one.
    assert 0 < np.linalg.norm(theta - start) < np.sqrt(1e-3 / 0.01)
    assert optimizer.curvature.failures == 0


def test_a_factor_that_overflows_is_left_out_and_counted():
    optimizer, theta = build(dense, (3,), clip=1e-3, is_async=False)
    theta = train(optimizer, theta, [0])
    before, (x, *rest) = optimizer.curvature.factors[0], draw(1)
    theta, _ = optimizer.step(theta, (1e25 * x, *rest), np.ones(ROWS), 0.1)
    np.testing.assert_array_equal(optimizer.curvature.factors[0], before)
    assert optimizer.curvature.failures == 1 and np.isfinite(theta).all()


def test_a_failing_solver_is_retried_and_then_the_last_bases_stay(monkeypatch):
    solve, failures = np.linalg.eigh, [True]

    def unreliable(matrix):
        if failures and failures.pop():
            raise np.linalg.LinAlgError
        return solve(matrix)

    optimizer, theta = build(dense, (3,), is_async=False)
    expected, curvature = train(build(dense, (3,))[0], theta, [0]), optimizer.curvature
    monkeypatch.setattr(np.linalg, "eigh", unreliable)
    np.testing.assert_allclose(train(optimizer, theta, [0]), expected, atol=1e-6)
    assert (curvature.retries, curvature.failures) == (1, 0)

    last = curvature.decompositions
    failures += [True] * 3
    train(optimizer, theta, [1])
    assert (curvature.retries, curvature.failures) == (1, 1)
    assert curvature.decompositions[0] is last[0] and curvature.decompositions[1] is not last[1]

    failures += [True] * 6  # with no bases to keep, the diagonals serve
    x, pull, probe = draw(0)
    diagonals = (np.diag(np.mean(each**2, axis=0)) for each in (with_ones(x), probe))
    expected = theta - 0.01 * natural(*diagonals, moment(with_ones(x), pull), 0.01)
    np.testing.assert_allclose(train(build(dense, (3,))[0], theta, [0]), expected, atol=1e-6)


def twice(x):
    with tf.compat.v1.variable_scope("shared", reuse=tf.compat.v1.AUTO_REUSE):
        return fc(fc(x, "layer", 3), "layer", 3)


@pytest.mark.parametrize(
    ("network", "size", "cause"),
    [
        (lambda x: layer_normalization(dense(x), "norm"), 3, "'norm/beta', which belongs to no dense"),
        (twice, 3, "'shared/layer/w', whose layer is applied twice"),
        (dense, 10**6, "1,000,001 × 1,000,001 for 'dense/w', takes .* GB"),
    ],
)
def test_what_cannot_be_trained_is_named(network, size, cause):
    with pytest.raises(ValueError, match=cause):
        build(network, (size,))
