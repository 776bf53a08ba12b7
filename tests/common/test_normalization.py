import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from numpy.testing import assert_allclose, assert_array_equal

from baselines.common.graph.engine import Engine
from baselines.common.policy_model._normalization import ObservationNormalizer, RewardNormalizer
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces

SPACES = Spaces(Dict(image=Box(0, 255, (2, 2, 1), np.uint8), mode=Discrete(9), speed=Box(-99, 99, (2,))), Discrete(2))


def observations(speeds):
    rows = len(speeds)
    return SPACES.as_arrays({"image": np.full((rows, 2, 2, 1), 200), "mode": np.full(rows, 7), "speed": speeds})


def normalizer_and_function(**options):
    engine = Engine()
    normalizer = ObservationNormalizer(engine, SPACES, **options)
    return normalizer, engine.function(normalizer)


def test_only_vectors_are_normalized_and_only_after_a_merge():
    normalizer, apply = normalizer_and_function()
    batch = observations([[1, -4], [3, 2]])
    normalizer.observe(batch)
    assert_array_equal(apply(batch)["speed"], batch["speed"])
    for _ in range(2):  # the second merge has nothing to add
        normalizer.merge(Ranks())
        result = apply(batch)
        assert_allclose(result["speed"], [[-1, -1], [1, 1]], atol=1e-3)
    assert round(normalizer.state()["parts"]["2"]["count"]) == 2
    assert_array_equal(result["image"], batch["image"], strict=True)
    assert_array_equal(result["mode"], batch["mode"], strict=True)


def test_restoring_brings_the_statistics_the_clip_and_the_floor():
    trained, _ = normalizer_and_function(clip=5.0, variance_floor=0.01)
    trained.observe(observations(np.ones((1000, 2))))
    trained.merge(Ranks())
    fresh, apply = normalizer_and_function()
    fresh.restore(trained.state())
    assert_allclose(apply(observations([[1.2, -50]]))["speed"], [[2, -5]], rtol=1e-5)


def test_rewards_are_scaled_and_clipped_but_not_centred():
    returns = np.tile([3.0, 7.0], (500, 1))
    assert_allclose(RewardNormalizer()(np.array([0, 1, -99]), returns, Ranks()), [0, 0.5, -10], rtol=1e-5)
