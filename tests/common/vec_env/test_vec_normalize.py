import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TransformObservation, vector
from numpy.testing import assert_allclose

from baselines.common.environments import open_environment
from baselines.common.errors import UsageError
from baselines.common.settings.config import EnvironmentSettings
from baselines.common.vec_env import DummyVecEnv, VecNormalize
from baselines.common.wrappers._episodes import EpisodeCounter
from tests.common.vec_env.environments import Counter, Nested


def counters():
    return DummyVecEnv([lambda: Counter(2), lambda: Counter(5)])


def moments(samples):
    """Of the samples, and of a ten-thousandth of a sample with mean 0 and variance 1."""
    values, weights = [*samples, -1, 1], [1] * len(samples) + [0.5e-4] * 2
    mean = np.average(values, weights=weights)
    return mean, np.sqrt(np.average((np.array(values) - mean) ** 2, weights=weights) + 1e-8)


def test_every_number_equals_the_moments_of_the_whole_history():
    venv, plain = VecNormalize(counters(), clipob=1.5, cliprew=2.5, gamma=0.5), counters()
    venv.reset()
    seen, returns, running = list(plain.reset().ravel()), [], np.zeros(2)
    for actions in np.random.default_rng(0).integers(5, size=(20, 2)):
        observations, rewards, dones, infos = venv.step(actions)
        raw, raw_rewards, _, raw_infos = plain.step(actions)
        seen += list(raw.ravel())
        running = 0.5 * running + raw_rewards
        returns += list(running)
        running[dones] = 0
        mean, deviation = moments(seen)
        assert_allclose(observations, np.clip((raw - mean) / deviation, -1.5, 1.5), atol=1e-6)
        assert_allclose(rewards, np.clip(raw_rewards / moments(returns)[1], -2.5, 2.5))
        assert [info["raw_reward"] for info in infos] == actions.tolist()
        for index in np.flatnonzero(dones):
            last = (raw_infos[index]["terminal_observation"] - mean) / deviation
            assert_allclose(infos[index]["terminal_observation"], np.clip(last, -1.5, 1.5), atol=1e-6)
    assert venv.ob_rms.count == pytest.approx(42.0001)


def test_observations_equal_gymnasiums():
    theirs = vector.NormalizeObservation(SyncVectorEnv([lambda: Counter(99)] * 2))
    ours = VecNormalize(DummyVecEnv([lambda: Counter(99)] * 2))
    assert_allclose(ours.reset(), theirs.reset()[0], atol=1e-4)
    for _ in range(5):
        assert_allclose(ours.step([0, 0])[0], theirs.step([0, 0])[0], atol=1e-4)


def test_a_subclasss_filter_also_makes_the_terminal_observation_and_counts_it_nowhere():
    class Centred(VecNormalize):
        def _obfilt(self, obs, update=True):
            self.ob_rms.update(obs)
            return obs - self.ob_rms.mean

    venv = Centred(DummyVecEnv([lambda: Counter(1)]))
    venv.reset()
    assert venv.step([0])[3][0]["terminal_observation"] == pytest.approx(2 - 1, abs=1e-3)
    assert venv.ob_rms.count == pytest.approx(2.0001)


def test_logged_scores_stay_raw():
    venv = open_environment(VecNormalize(counters()), EnvironmentSettings(reward_scale=3), seed=0, cores=1).venv
    counter = EpisodeCounter(2, venv.reports_episodes, ())
    venv.reset()
    for step in range(5):
        counter.add(step, *venv.step([4, 3])[1:])
    assert [episode.score for episode in counter.take()] == [8, 8, 15]


def test_bytes_become_floats_in_the_space_too():
    space = spaces.Box(0, 255, (1,), np.uint8)
    venv = VecNormalize(DummyVecEnv([lambda: TransformObservation(Counter(), np.uint8, space)]))
    assert venv.observation_space == spaces.Box(-10, 10, (1,), np.float32)
    assert venv.observation_space.contains(venv.reset()[0])


def test_dict_observations_pass_only_unnormalised():
    with pytest.raises(UsageError, match=r"VecExtractDictObs.*ob=False"):
        VecNormalize(DummyVecEnv([Nested]))
    venv = VecNormalize(DummyVecEnv([Nested]), ob=False, ret=False)
    assert (venv.ob_rms, venv.ret_rms, set(venv.reset())) == (None, None, {"pair", "position"})
    assert [venv.step([{"push": 6}])[1][0] for _ in range(30)] == [2] * 30
