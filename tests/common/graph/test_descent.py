"""Descents over a scope of θ, against steps worked by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from baselines.common.graph import Layout
from baselines.common.graph.descent import DescentState, GradientDescent, weighted_means
from baselines.common.graph.engine import Engine
from baselines.common.graph.optimizers import SGD, Adam
from baselines.common.graph.tensorflow import tf
from baselines.common.minibatches import shuffled_minibatches
from baselines.common.ranks import Ranks

LAYOUT = Layout({"actor/w": (1,), "critic/w": (2,), "temperature/log": (1,)})
THETA, TARGETS = np.float32([1, 2, 3, 4]), np.float32([0, 4])


def loss(theta, targets, settings):
    error = tf.reduce_sum(theta) - targets
    return {"loss": 0.5 * tf.square(error), "error": error}


def descend(descent, state, rate):
    gradient, means, errors = descent.gradient(state.theta, TARGETS)
    return descent.apply_gradient(state, gradient, rate), means, errors


def descent(engine, optimizer, xla, **options):
    scope = LAYOUT.within("critic")
    return GradientDescent(engine, Ranks(), loss, optimizer, LAYOUT.size, xla=xla, scope=scope, **options)


@pytest.mark.parametrize("xla", [True, False])
def test_the_loss_reads_all_weights_and_only_the_scope_moves_and_counts_in_the_clip(xla):
    plain = descent(engine := Engine(), SGD(), xla, by_sample="error")
    step = engine.function(lambda state: descend(plain, state, 0.1), xla=xla)
    (theta, _), means, errors = step(DescentState(THETA, {}))
    assert_allclose(theta, [1, 2 - 0.8, 3 - 0.8, 4], rtol=1e-6)
    assert dict(zip(plain.terms, means, strict=True)) == {"error": 8, "loss": 34} and list(errors) == [10, 6]

    whole = shuffled_minibatches(np.ones((1, 2), bool), 1, 1, np.random.default_rng(0))
    theta, _ = descent(Engine(), SGD(), xla, max_grad_norm=2**0.5).run(THETA, TARGETS, whole, 0.1)
    assert_allclose(theta, [1, 1.9, 2.9, 4], rtol=1e-6)


def test_a_step_is_pure_so_a_graph_can_chain_it():
    engine, rate = Engine(), np.float32(0.1)
    adam = descent(engine, Adam(), xla=True)

    def twice(state):
        return descend(adam, descend(adam, state, rate)[0], rate)[0]

    chained = engine.function(twice, xla=True)(DescentState(THETA, adam.state()))
    assert adam.state()["steps"] == 0 and adam.state()["mean"].shape == (2,)
    stepped, _ = adam.run(
        THETA, TARGETS, shuffled_minibatches(np.ones((1, 2), bool), 1, 2, np.random.default_rng(0)), rate
    )
    assert_allclose(chained.theta, stepped, rtol=1e-6)
    assert chained.slots["steps"] == adam.state()["steps"] == 2


def test_a_scope_without_variables_is_refused():
    with pytest.raises(ValueError, match="under the scope 'vf'"):
        GradientDescent(Engine(), Ranks(), loss, SGD(), LAYOUT.size, xla=False, scope=LAYOUT.within("vf"))


def test_a_term_that_would_broadcast_against_the_weights_is_refused():
    with pytest.raises(ValueError, match=r"'loss' of the loss has the shape \(4, 1\)"):
        weighted_means({"loss": tf.ones((4, 1))}, tf.ones(4))
