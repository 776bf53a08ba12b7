"""Each algorithm finds the known answers of the probe environments."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from tests.support.algorithms import ALGORITHMS, UNCOMPILED, each_learner, some
from tests.support.probes import Chain, Constant, Identity, NestedIdentity

IDENTITIES = {
    "Discrete": (Discrete(3, start=-1), [-1, 1]),
    "MultiDiscrete": (MultiDiscrete([[2, 3]], start=[[0, 4]]), [[[0, 6]], [[1, 4]]]),
    "MultiBinary": (MultiBinary(3), [[0, 1, 1], [1, 0, 1]]),
    "Box": (Box(-1, 2, (2, 1)), [[[-0.5], [1.0]], [[0.5], [0.0]]]),
}


@each_learner(lambda algorithm: not algorithm.critic_sees_clock)
def test_a_timeout_keeps_its_future(algorithm):
    model = algorithm.learn(algorithm.factory(Constant), gamma=0.9)
    assert model.value([1.0]) == pytest.approx([10], abs=0.3)


@each_learner(lambda algorithm: algorithm.critic_sees_clock)  # the others meet such endings in the Chain
def test_an_ending_at_the_time_limit_has_no_future(algorithm):
    model = algorithm.learn(algorithm.factory(Constant, length=1, terminated=True), gamma=0.9)
    assert model.value([1.0]) == pytest.approx([1], abs=0.05)


@each_learner(among=some("ppo2", "acktr_cont", "acer", "deepq", "sac", among=UNCOMPILED))
def test_without_bootstrapping_a_timeout_is_an_ending(algorithm):
    ended = algorithm.briefly(algorithm.factory(Constant, terminated=True))
    np.testing.assert_array_equal(
        algorithm.briefly(algorithm.factory(Constant), bootstrap_timeouts=False).theta, ended.theta
    )


@each_learner(lambda algorithm: not algorithm.critic_sees_clock)
def test_rewards_are_discounted_and_an_ending_at_the_time_limit_has_no_future(algorithm):
    model = algorithm.learn(algorithm.factory(Chain), gamma=0.5)
    assert model.value([0, 1, 2]) == pytest.approx([0.25, 0.5, 1], abs=0.05)


@each_learner()
@pytest.mark.parametrize("kind", IDENTITIES)
def test_identity_in_each_action_space(algorithm, kind):
    space, targets = IDENTITIES[kind]
    if kind not in algorithm.action_kinds:
        with pytest.raises(ValueError, match=kind):
            algorithm.briefly(lambda: Identity(space, targets))
        return
    # PPO2 learns each kind of distribution, and ACKTR each one's Fisher matrix. The others have one kind of their own.
    if algorithm.name not in some("ppo2", "acktr") and kind != algorithm.action_kinds[0]:
        model = algorithm.uncompiled.briefly(lambda: Identity(space, targets), max_iters=1)
        assert space.contains(model.predict(5)[0])
        return
    model = algorithm.learn(lambda: Identity(space, targets))
    np.testing.assert_allclose(model.predict([5, 6], deterministic=True)[0], targets, atol=0.15)
    assert all(space.contains(model.predict(5)[0]) for _ in range(20))


@each_learner(lambda algorithm: algorithm.reads_images, some("ppo2", "deepq", "sac", among=ALGORITHMS))
def test_images_and_vectors_are_both_read(algorithm):
    space, targets = IDENTITIES[algorithm.action_kinds[0]]
    env = NestedIdentity(space, targets)
    # At the other probes' rate, PPO settles on one action for both images on most seeds.
    slower = {"ppo2": {"lr": 3e-4}, "ppo1": {"optim_stepsize": 3e-4}}.get(algorithm.name, {})
    model = algorithm.learn(lambda: NestedIdentity(space, targets), "cnn_small", normalize_observations=True, **slower)
    for cue, in_image in np.ndindex(2, 2):
        np.testing.assert_allclose(
            model.predict(env.show(cue, in_image), deterministic=True)[0], targets[cue], atol=0.15
        )
