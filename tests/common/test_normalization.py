import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from numpy.testing import assert_allclose, assert_array_equal

from baselines.common.graph.engine import Engine
from baselines.common.policy_model._normalization import DiscountedReturns, ObservationNormalizer, RewardNormalizer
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
    normalizer = RewardNormalizer()
    normalizer.observe(np.tile([3.0, 7.0], (500, 1)), Ranks())
    assert_allclose(normalizer.scaled(np.array([0, 1, -99])), [0, 0.5, -10], rtol=1e-5)


def test_tiny_entries_are_scaled_but_not_rounding_noise_or_those_of_earlier_models():
    normalizer, apply = normalizer_and_function()
    batch = observations([[1e-7, 1], [3e-7, np.nextafter(np.float32(1), 2)]])
    normalizer.observe(batch)
    normalizer.merge(Ranks())
    assert_allclose(apply(batch)["speed"], [[-1, 0], [1, 0]], atol=0.01)
    normalizer.restore({name: value for name, value in normalizer.state().items() if name != "scales_tiny"})
    assert_allclose(apply(batch)["speed"][:, 0], np.array([-1e-7, 1e-7]) / np.sqrt(1e-4 / 2), rtol=1e-3)


def deviation_of_returns(rewards, steps, limits_rewards=True):
    normalizer, returns = RewardNormalizer(), DiscountedReturns(rewards.shape[1], 0.99)
    if not limits_rewards:
        returns.largest[:] = 1e30
    for block in np.split(rewards, len(rewards) // steps):
        normalizer.observe(returns(block, np.zeros(block.shape, bool)), Ranks())
    return np.sqrt(normalizer.var)


@pytest.mark.parametrize(("step", "copies", "block"), [(0, 1, 50), (300, 1, 1), (300, 8, 500)])
def test_one_freak_reward_in_each_copy_leaves_the_scale_of_the_others(step, copies, block):
    rewards = np.random.default_rng(0).normal(-0.5, 0.1, (1000, copies))
    usual = deviation_of_returns(rewards, block)
    assert usual == deviation_of_returns(rewards, block, limits_rewards=False)
    rewards[step] = 1e4
    assert deviation_of_returns(rewards, block) == pytest.approx(usual, rel=0.25)


@pytest.mark.parametrize(("cost", "tolerance"), [(0, 0), (-0.001, 0.1)])
def test_a_prize_that_recurs_counts_in_full(cost, tolerance):
    rewards = np.where(np.arange(50_000)[:, None] % 500 == 499, 100.0, cost)
    whole = deviation_of_returns(rewards, 500, limits_rewards=False)
    assert deviation_of_returns(rewards, 500) == pytest.approx(whole, rel=tolerance)
