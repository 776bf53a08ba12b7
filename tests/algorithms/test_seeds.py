"""Runs repeat, and keep to themselves."""

import random

import numpy as np

from baselines.common.graph.tensorflow import tf
from tests.support.algorithms import USUAL, each_learner, reads_finished_runs, some
from tests.support.probes import Drift


@reads_finished_runs
@each_learner(among=some("ppo2", "acktr", "sac"))
def test_a_drawn_seed_repeats_the_run_with_workers_and_runs_touch_nothing_else(algorithm, finished):
    first, observations = finished(algorithm.name).model, np.arange(12.0).reshape(4, 3)
    values = first.value(observations)
    # Only now, because importing TensorFlow draws from Python's generator.
    numpy_state, python_state = np.random.get_state()[1].copy(), random.getstate()

    with algorithm.briefly(algorithm.factory(Drift), seed=None, **USUAL) as drawn:
        with_workers = algorithm.briefly(algorithm.factory(Drift), seed=drawn.config.seed, **USUAL | {"num_workers": 2})
        np.testing.assert_array_equal(with_workers.theta, drawn.theta)
        assert not np.array_equal(drawn.theta, first.theta) and not np.allclose(drawn.value(observations), values)

    np.testing.assert_array_equal(first.value(observations), values)
    np.testing.assert_array_equal(np.random.get_state()[1], numpy_state)
    assert random.getstate() == python_state
    assert tf.executing_eagerly() and tf.compat.v1.get_default_session() is None
