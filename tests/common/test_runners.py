import gymnasium
import numpy as np
import pytest

from baselines import ppo2
from baselines.common.runners import RolloutRunner, as_rows, valid_rows
from baselines.common.stepper import Stepper
from baselines.common.vec_env import DummyVecEnv
from baselines.trpo_mpi.runner import episode_numbers
from tests.support.probes import Constant


class Static(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (36, 36, 1), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed or 0)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def runner_of(lengths, nsteps, terminated=False, **settings):
    config = ppo2.Config(**settings)
    envs = [Constant(length=length, terminated=terminated, truncated=not terminated) for length in lengths]
    stepper = Stepper(DummyVecEnv([lambda env=env: env for env in envs]), config)
    stepper.reset()
    return RolloutRunner(stepper, ppo2.Model(stepper.spaces, config), nsteps)


def episode_lengths(rollout):
    return list(np.bincount(episode_numbers(rollout)[rollout.valid]))


@pytest.mark.parametrize(("lengths", "is_centred"), [([3, 3], True), ([3, 4], False)])
def test_rewards_are_centred_if_episodes_that_span_rollouts_are_equally_long(lengths, is_centred):
    runner = runner_of(lengths, 7, terminated=True, normalize_rewards=True, center_rewards=True)
    first, *_, last = (runner.collect().rewards for _ in range(4))
    assert first.all() and last.any() != is_centred  # every reward is 1, and so is their mean
    resumed = runner_of(lengths, 1, terminated=True, normalize_rewards=True, center_rewards=True)
    resumed.restore(runner.state())
    assert resumed.collect().rewards.any() != is_centred


def test_sticky_noise_keeps_its_distribution_and_ends_when_it_should_even_after_a_resume():
    actor, resumed = (runner_of([1] * 8, 1, sticky_noise_steps=2000, seed=0).actor for _ in range(2))
    sticky = actor.noise(2000)
    resumed.random.restore(actor.random.state())
    plain = resumed.noise(2000)
    assert np.mean(sticky[1:] == sticky[:-1]) == pytest.approx(0.9, abs=0.01)
    assert np.mean(plain[1:] == plain[:-1]) < 0.001
    assert (sticky.mean(), sticky.std()) == pytest.approx((plain.mean(), plain.std()), abs=0.15)


def test_one_environment_wastes_no_step():
    rollout = runner_of([4], 100).collect_episodes(min_steps=10)
    assert rollout.valid.all() and episode_lengths(rollout) == [4, 4, 4]


def test_a_long_episode_is_waited_for_and_a_part_of_one_is_left_out():
    runner = runner_of([2, 7], 100)
    assert episode_lengths(runner.collect_episodes(min_episodes=3)) == [2, 2, 7]
    rollout = runner.collect_episodes(min_episodes=2)
    assert episode_lengths(rollout) == [2, 7] and not rollout.valid[0, 0]


def test_endless_episodes_are_cut_and_bootstrapped():
    runner = runner_of([None], 6)
    for _ in range(2):
        rollout = runner.collect_episodes(min_steps=3)
        assert episode_lengths(rollout) == [6] and not rollout.terminated.any()


def test_rewards_are_divided_by_the_deviation_of_returns_that_run_across_rollouts():
    runner = runner_of([3], 2, normalize_rewards=True, gamma=0.5)
    for returns in ([1, 1.5], [1, 1.5, 1.75, 1], [1, 1.5, 1.75, 1, 1.5, 1.75]):
        assert as_rows(runner.collect().rewards) == pytest.approx(1 / np.std(returns), rel=2e-3)


@pytest.mark.parametrize("network", ["cnn_small", "cnn_lstm"])
def test_values_taken_while_acting_are_those_of_a_second_pass(network):
    config = ppo2.Config(network=network, seed=0)
    stepper = Stepper(DummyVecEnv([Static] * 3), config)
    stepper.reset()
    model = ppo2.Model(stepper.spaces, config)
    model.theta = model.theta + np.random.default_rng(0).normal(0, 0.02, model.theta.size)
    assert model.evaluates_as_it_acts
    rollout = RolloutRunner(stepper, model, 4).collect()
    values, neglogpacs = model.evaluate(as_rows(rollout.inputs), as_rows(rollout.actions))
    assert min(values.std(), neglogpacs.std()) > 1e-3
    np.testing.assert_allclose(as_rows((rollout.values, rollout.neglogpacs)), (values, neglogpacs), atol=1e-4)


def test_valid_rows_come_first_in_few_sizes():
    sizes = set()
    for count in range(1024, 2048, 7):
        rows, weights = valid_rows(np.arange(3000), np.arange(3000) >= 3000 - count)
        assert list(rows[weights > 0]) == list(range(3000 - count, 3000))
        sizes.add(len(rows))
    assert sizes == {1024, 1280, 1536, 1792, 2048}
