from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import RecordEpisodeStatistics, TransformObservation, vector

from baselines.common.errors import UsageError
from baselines.common.vec_env import DummyVecEnv, as_vec_env, is_vectorized
from tests.common.vec_env.environments import Counter, Nested


def play(venv, steps, action=1):
    venv.seed(0)
    venv.reset()
    return [venv.step(np.full(venv.num_envs, action)) for _ in range(steps)]


def episodes(history, index=0):
    return [
        (info["episode"]["r"], info["episode"]["l"]) for *_, infos in history if "episode" in (info := infos[index])
    ]


def recorded_counter(length):
    counter = Counter(length, terminates=length == 2, truncates=True)
    # Gymnasium's same-step mode loses the last observation of an environment that reuses its array.
    return RecordEpisodeStatistics(TransformObservation(counter, np.copy, None))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", ["sync", "async", "recorded outside"])
def test_no_transition_crosses_a_reset_in_any_autoreset_mode(kind, mode):
    factories = [partial(recorded_counter, length) for length in (2, 3)]
    if kind == "recorded outside":
        bare = [lambda factory=factory: factory().env for factory in factories]
        pool = vector.RecordEpisodeStatistics(SyncVectorEnv(bare, autoreset_mode=mode, copy=False))
    else:
        pool = (SyncVectorEnv if kind == "sync" else AsyncVectorEnv)(factories, autoreset_mode=mode)
    with as_vec_env(pool) as venv:
        assert venv.reports_episodes is True
        history = play(venv, 6, action=2)
        assert [(info["resets"], info["action_mask"].sum()) for info in venv.reset_infos] == [(4, 1), (3, 1)]
    for got, expected in zip(history, play(DummyVecEnv(factories), 6, action=2), strict=True):
        np.testing.assert_equal(got[:3], expected[:3])
        for key in ("count", "terminal_observation", "TimeLimit.truncated"):
            np.testing.assert_equal([info.get(key) for info in got[3]], [info.get(key) for info in expected[3]])
    assert (episodes(history, 0), episodes(history, 1)) == ([(4, 2)] * 3, [(6, 3)] * 2)


def test_nested_spaces_pass_through_a_vector_env():
    def observations(venv):
        venv.seed(1)
        return [venv.reset()] + [venv.step({"push": np.array([1, 2])})[:3] for _ in range(20)]

    venv = as_vec_env(SyncVectorEnv([Nested] * 2))
    assert venv.reports_episodes is False
    np.testing.assert_equal(observations(venv), observations(DummyVecEnv([Nested] * 2)))


def test_the_array_implementation_of_cartpole_is_remade_or_refused():
    expected = play(DummyVecEnv([lambda: gymnasium.make("CartPole-v1", max_episode_steps=9)] * 3), 30)
    np.testing.assert_equal(play(as_vec_env(gymnasium.make_vec("CartPole-v1", 3, max_episode_steps=9)), 30), expected)
    with pytest.raises(UsageError, match="vectorization_mode='sync'"):
        play(as_vec_env(CartPoleVectorEnv(3)), 30)


def test_a_wrapper_that_cannot_reset_one_environment_is_refused():
    with pytest.raises(UsageError, match="normalize_observations=True"):
        as_vec_env(vector.NormalizeObservation(SyncVectorEnv([Counter] * 2)))


class Duck:
    num_envs, observation_space, action_space = 1, Counter().observation_space, Counter().action_space

    def reset(self):
        self.buffer = np.ones((1, 1))
        return self.buffer

    def step(self, actions):
        self.buffer += 1
        return self.buffer, [1], [False], ({},)


def test_a_duck_typed_vec_env_is_copied_from():
    duck = Duck()
    venv = as_vec_env(duck)
    assert [step[0].item() for step in play(venv, 2)] == [2, 3]
    assert (venv.venv, venv.reports_episodes, venv.reset_infos) == (duck, False, [{}])
    assert as_vec_env(type("VecMonitor", (Duck,), {})()).reports_episodes is True
    assert as_vec_env(venv) is venv
    venv.close()
    assert [is_vectorized(env) for env in (duck, Duck, Counter(), "CartPole-v1")] == [True, False, False, False]


@pytest.fixture
def envpool():
    return pytest.importorskip("envpool")


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_envpool_spends_no_step_on_a_reset(envpool):
    history = play(as_vec_env(envpool.make_gymnasium("CartPole-v1", num_envs=3, max_episode_steps=9)), 40)
    counts = np.zeros(3)
    for observations, rewards, dones, infos in history:
        counts += 1
        assert rewards.tolist() == [1] * 3
        assert [info["elapsed_step"] for info in infos] == counts.tolist()
        for index in np.flatnonzero(dones):
            assert abs(observations[index]).max() <= 0.05 < infos[index]["terminal_observation"][1]
        counts[dones] = 0
    assert sum(step[2].sum() for step in history) >= 12
    with pytest.raises(UsageError, match="batch_size"):
        as_vec_env(envpool.make_gymnasium("CartPole-v1", num_envs=3, batch_size=2))
    with pytest.raises(UsageError, match="make_gymnasium"):
        as_vec_env(envpool.make_dm("CartPole-v1"))


def test_envpool_atari_reports_raw_whole_games(envpool):
    pool = envpool.make_gymnasium("SpaceInvaders-v5", num_envs=1, episodic_life=True, reward_clip=True)
    history = play(as_vec_env(pool), 900)
    score, length = episodes(history)[0]
    game = history[:length]
    assert sum(step[2][0] for step in game) == 3
    assert score == sum(step[3][0]["reward"] for step in game) >= 5 * sum(step[1][0] for step in game) > 0


def test_envpool_atari_limits_whole_games(envpool):
    pool = envpool.make_gymnasium("Breakout-v5", num_envs=2, episodic_life=True, max_episode_steps=40)
    history = play(as_vec_env(pool), 80)
    assert episodes(history) == [(0, 40)] * 2
    assert [step[3][0]["TimeLimit.truncated"] for step in history if step[2][0]] == [False, True] * 2


@pytest.fixture
def ale_py():
    return pytest.importorskip("ale_py")


def test_ale_reports_raw_whole_games_in_both_modes(ale_py):
    settings = {"life_loss_info": True, "reward_clipping": False, "repeat_action_probability": 0.0}
    same = play(as_vec_env(gymnasium.make_vec("ALE/SpaceInvaders-v5", 2, autoreset_mode="SameStep", **settings)), 800)
    following = play(as_vec_env(gymnasium.make_vec("ALE/SpaceInvaders-v5", 2, **settings)), 800)
    for history in (same, following):
        score, length = episodes(history)[0]
        assert sum(step[2][0] for step in history[:length]) == 3
        assert score == sum(step[1][0] for step in history[:length]) > 50
        assert history[length][3][0]["lives"] == 3
    assert episodes(same) == episodes(following)


def test_ale_settings_that_hide_the_score_are_refused(ale_py):
    with pytest.raises(UsageError, match="reward_clipping=False"):
        as_vec_env(gymnasium.make_vec("ALE/Breakout-v5", 1, reward_clipping=True))
    with pytest.raises(UsageError, match="may hide the true scores"):
        as_vec_env(ale_py.AtariVectorEnv("space_invaders", 1))
