"""The random agent draws evenly from any action space."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from scipy import stats

from tests.support.algorithms import UNCOMPILED
from tests.support.probes import Constant

ROWS = np.ones((5000, 1))


def trained(space):
    return UNCOMPILED["random"].briefly(lambda: Constant(space), max_iters=1)


@pytest.mark.parametrize(
    ("space", "members"),
    [(Discrete(3, start=-1), 3), (MultiDiscrete([2, 3]), 6), (MultiBinary(2), 4), (Box(-1, 1, (2,), np.int32), 9)],
    ids=str,
)
def test_every_member_is_equally_likely(space, members):
    counts = np.unique(trained(space).predict(ROWS)[0], axis=0, return_counts=True)[1]
    assert len(counts) == members and stats.chisquare(counts).pvalue > 0.001


def test_a_box_is_uniform_where_it_is_bounded():
    model = trained(Box(np.float32([2, 1, -np.inf, -np.inf]), np.float32([7, np.inf, -3, np.inf])))
    actions, _, _, neglogpacs = model.step(ROWS)
    laws = [stats.uniform(2, 5), stats.halfnorm(1), stats.halfnorm(3), stats.norm()]
    columns = (actions * [1, 1, -1, 1]).T
    assert all(stats.kstest(column, law.cdf).pvalue > 0.001 for column, law in zip(columns, laws, strict=True))
    expected = -sum(law.logpdf(column) for column, law in zip(columns, laws, strict=True))
    np.testing.assert_allclose(neglogpacs, expected, atol=1e-4)
