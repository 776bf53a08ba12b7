import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from baselines.common.errors import RunError, UsageError
from baselines.common.graph.optimizers import Adam
from baselines.common.mpi_adam import MpiAdam
from baselines.common.ranks import Ranks
from tests.support.mpi import run_ranks

GRADIENTS = np.random.default_rng(0).normal(size=(5, 2, 3))  # step, rank, parameter


def test_parameters_stay_a_float32_vector():
    optimizer = MpiAdam(np.zeros(2))
    optimizer.update(np.array([[3.0], [-2.0]]), np.float64(0.1))
    assert_allclose(optimizer.getflat(), np.float32([-0.1, 0.1]), rtol=1e-4, strict=True)
    with pytest.raises(UsageError, match="2 parameters"):
        optimizer.update(np.ones(1), 0.1)


def descend_together():
    rank, results = Ranks.join().rank, []
    for averaged in (True, False):
        # With a large ε, the scale of the gradient matters.
        optimizer = MpiAdam(np.full(3, rank), epsilon=0.1, scale_grad_by_procs=averaged)
        with pytest.raises(RunError, match="differ"):
            optimizer.check_synced()
        optimizer.sync()
        for gradients in GRADIENTS:
            optimizer.update(gradients[rank], 0.1)
        optimizer.check_synced()
        results.append(optimizer.getflat())
    return results


@pytest.mark.mpi
def test_ranks_descend_the_combined_gradient():
    first, second = run_ranks(2, descend_together)
    assert_array_equal(first, second)
    for result, gradients in zip(first, [GRADIENTS.mean(1), GRADIENTS.sum(1)], strict=True):
        rule = Adam(epsilon=0.1)
        theta, slots = np.zeros(3), rule.initial_slots(3)
        for gradient in gradients:
            theta, slots = rule.step(theta, gradient, slots, 0.1)
        assert_allclose(result, theta, atol=1e-6)
