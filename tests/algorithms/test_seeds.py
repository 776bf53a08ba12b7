"""Runs repeat, and keep to themselves."""

import random

import numpy as np

from baselines.common.graph.tensorflow import tf
from tests.support.algorithms import each_learner
from tests.support.probes import Drift


@each_learner()
def test_a_seed_gives_the_same_weights_in_process_or_with_workers(algorithm):
    def weights(**settings):
        return algorithm.briefly(
            algorithm.factory(Drift), num_env=3, xla=True, normalize_observations=True, **settings
        ).theta

    first = weights(num_workers=0)
    np.testing.assert_array_equal(weights(num_workers=2), first)
    assert not np.array_equal(weights(seed=1), first)


@each_learner()
def test_a_drawn_seed_is_kept_and_repeats_the_run(algorithm):
    drawn = algorithm.briefly(algorithm.factory(Drift), seed=None)
    np.testing.assert_array_equal(
        algorithm.briefly(algorithm.factory(Drift), seed=drawn.config.seed).theta, drawn.theta
    )


@each_learner()
def test_models_touch_neither_each_other_nor_global_state(algorithm):
    numpy_state, python_state = np.random.get_state()[1].copy(), random.getstate()
    observations = np.arange(12.0).reshape(4, 3)
    first = algorithm.briefly(algorithm.factory(Drift), normalize_observations=True)
    values = first.value(observations)

    second = algorithm.briefly(algorithm.factory(Drift), seed=1, normalize_observations=True)
    assert not np.allclose(second.value(observations), values)
    second.close()

    np.testing.assert_array_equal(first.value(observations), values)
    np.testing.assert_array_equal(np.random.get_state()[1], numpy_state)
    assert random.getstate() == python_state
    assert tf.executing_eagerly() and tf.compat.v1.get_default_session() is None
