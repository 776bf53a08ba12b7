import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Text
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, special, stats

from baselines.common.distributions import make_pdtype
from baselines.common.errors import UsageError
from baselines.common.graph.engine import Engine
from baselines.common.graph.tensorflow import tf
from baselines.common.spaces import Spaces

SPACES = {
    "categorical": Discrete(5),
    "multicategorical": MultiDiscrete([2, 3]),
    "bernoulli": MultiBinary(5),
    "gaussian": Box(-1, 1, (2,)),
}
FIRST = np.array([0.3, -1.2, 0.5, -0.4, 1.1], np.float32)
SECOND = np.array([-0.7, 0.2, -0.1, 0.6, 0.4], np.float32)
each_kind = pytest.mark.parametrize("kind", SPACES)


def run(build, *arguments):
    return Engine().function(build)(*arguments)


def parameters(kind, values):
    return values[:4] if kind == "gaussian" else values


def factors(kind, flat):
    """The independent parts of the distribution, in SciPy."""
    flat = flat.astype(float)
    if kind == "gaussian":
        return [stats.norm(mean, np.exp(logstd)) for mean, logstd in zip(flat[:2], flat[2:], strict=True)]
    if kind == "bernoulli":
        return [stats.bernoulli(special.expit(logit)) for logit in flat]
    parts = [flat] if kind == "categorical" else [flat[:2], flat[2:]]
    return [stats.rv_discrete(values=(range(len(part)), special.softmax(part))) for part in parts]


def log_density(factor, x):
    return factor.logpdf(x) if hasattr(factor, "logpdf") else factor.logpmf(x)


@each_kind
def test_samples_and_their_likelihoods_match_scipy(kind):
    pdtype, flat, count = make_pdtype(SPACES[kind]), parameters(kind, FIRST), 20_000

    def build(flat, noise):
        distribution = pdtype.pdfromflat(flat)
        samples = distribution.sample(noise)
        return samples, distribution.logp(samples)

    samples, logp = run(build, np.tile(flat, (2, count // 2, 1)), pdtype.noise(np.random.default_rng(0), 2, count // 2))
    columns = list(zip(factors(kind, flat), samples.reshape(count, -1).T, strict=True))
    assert logp.shape == (2, count // 2)
    assert_allclose(logp.ravel(), sum(log_density(*pair) for pair in columns), rtol=1e-5)
    for factor, column in columns:
        if kind == "gaussian":
            assert stats.kstest(column, factor.cdf).pvalue > 1e-3
        else:
            counts = np.bincount(column.astype(int))
            assert stats.chisquare(counts, count * factor.pmf(range(len(counts)))).pvalue > 1e-3
    correlations = np.atleast_2d(np.corrcoef(samples.reshape(count, -1).T))
    assert_allclose(correlations, np.eye(len(columns)), atol=4 / np.sqrt(count))


@each_kind
def test_entropy_and_divergence_match_scipy(kind):
    pdtype, first, second = make_pdtype(SPACES[kind]), parameters(kind, FIRST), parameters(kind, SECOND)

    def build(first, second):
        distribution = pdtype.pdfromflat(first)
        return distribution.entropy(), distribution.kl(pdtype.pdfromflat(second)), distribution.flatparam()

    def divergence(p, q):
        return p.expect(lambda x: log_density(p, x) - log_density(q, x))

    entropy, kl, flat = run(build, first[None], second[None])
    assert_allclose(entropy, [sum(factor.entropy() for factor in factors(kind, first))], rtol=1e-5)
    assert_allclose(kl, [sum(map(divergence, factors(kind, first), factors(kind, second)))], rtol=1e-5)
    assert_array_equal(flat, [first])


@pytest.mark.parametrize("values", [FIRST, 0 * FIRST], ids=["anywhere", "at zero"])
@each_kind
def test_hessian_of_the_divergence_is_the_fisher_matrix(kind, values):
    pdtype, flat = make_pdtype(SPACES[kind]), parameters(kind, values)

    def build(old, new):
        gradient = tf.gradients(pdtype.pdfromflat(old).kl(pdtype.pdfromflat(new)), new)[0]
        return tf.stack([tf.gradients(entry, new)[0] for entry in tf.unstack(gradient)])

    if kind == "gaussian":
        fisher = np.diag([*np.exp(-2 * flat[2:]), 2, 2])
    elif kind == "bernoulli":
        fisher = np.diag([factor.var() for factor in factors(kind, flat)])
    else:
        fisher = linalg.block_diag(*[np.diag(each.pk) - np.outer(each.pk, each.pk) for each in factors(kind, flat)])
    assert_allclose(run(build, flat, flat), fisher, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("categorical", 4), ("multicategorical", [0, 2]), ("bernoulli", [1, 0, 1, 0, 1]), ("gaussian", FIRST[:2])],
)
def test_zero_noise_gives_the_mode(kind, mode):
    pdtype = make_pdtype(SPACES[kind])
    flat, noise = parameters(kind, FIRST)[None], pdtype.noise(None, 1)
    assert_array_equal(run(lambda flat, noise: pdtype.pdfromflat(flat).sample(noise), flat, noise), [mode])


def test_masked_actions_have_no_probability_and_no_gradient():
    pdtype, mask = make_pdtype(Discrete(5)), np.array([True, False, True, True, False])

    def build(logits, other, noise):
        distribution = pdtype.from_outputs(logits, mask)
        entropy, kl = distribution.entropy(), distribution.kl(pdtype.from_outputs(other, mask))
        return distribution.sample(noise), entropy, kl, tf.gradients(entropy + kl, logits)[0]

    samples, entropy, kl, gradient = run(build, FIRST, SECOND, pdtype.noise(np.random.default_rng(0), 500))
    assert set(samples) == {0, 2, 3}
    assert_allclose(entropy, stats.entropy(special.softmax(FIRST[mask])), rtol=1e-5)
    assert_allclose(kl, stats.entropy(special.softmax(FIRST[mask]), special.softmax(SECOND[mask])), rtol=1e-5)
    assert_array_equal(np.abs(gradient) > 0, mask)


def test_refusals():
    with pytest.raises(UsageError, match="no action distribution"):
        make_pdtype(Text(3))
    with pytest.raises(UsageError, match="need Discrete"):
        Spaces(Discrete(1), MultiBinary(2)).checked_masks([1, 1], 1)
    with pytest.raises(UsageError, match="needs 3 entries"):
        Spaces(Discrete(1), Discrete(3)).checked_masks([1, 1], 1)
