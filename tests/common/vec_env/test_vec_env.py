from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import RecordEpisodeStatistics

from baselines.common.errors import UsageError
from baselines.common.vec_env import DummyVecEnv, VecEnvObservationWrapper, VecFrameStack
from tests.common.vec_env.environments import Counter, Nested, Reporter


@pytest.mark.parametrize(("terminates", "truncates"), [(True, False), (False, True), (True, True)])
def test_an_ending_resets_in_the_same_step_and_nothing_is_overwritten(terminates, truncates):
    venv = DummyVecEnv([partial(Counter, 2, terminates, truncates), Counter])
    first = venv.reset()
    observations, rewards, dones, infos = zip(*[venv.step([step, 4]) for step in range(3)], strict=True)
    assert first.tolist() == [[1], [1]]
    assert np.squeeze(observations).tolist() == [[2, 2], [1, 3], [2, 1]]
    assert np.array(rewards).tolist() == [[0, 4], [1, 4], [2, 4]]
    assert np.array(dones).tolist() == [[False, False], [True, False], [False, True]]
    assert infos[1][0]["terminal_observation"].tolist() == [3]
    assert infos[1][0]["TimeLimit.truncated"] is (not terminates)
    assert set(infos[2][0]) == {"count", "action_mask"}


def test_seeds_masks_and_reset_infos_show_through_wrappers():
    venv = VecFrameStack(DummyVecEnv([lambda: gymnasium.Wrapper(Counter(1)), Counter]), 2)
    venv.seed(7)
    venv.reset()
    assert [info["seed"] for info in venv.reset_infos] == [7, 8]
    infos = venv.step([0, 0])[3]
    assert [info["action_mask"].sum() for info in infos] == [2, 2]
    assert [(info["resets"], info["action_mask"].sum()) for info in venv.reset_infos] == [(2, 1), (1, 1)]
    venv.reset()
    assert [info["seed"] for info in venv.reset_infos] == [-1, -1]
    assert venv.envs is venv.unwrapped.envs


def test_nested_observations_take_the_dtypes_of_the_space():
    venv = DummyVecEnv([Nested] * 2)
    venv.reset()
    observations, rewards, _, _ = venv.step({"push": np.array([3, 6])})
    assert rewards.tolist() == [1, 2]
    assert observations["position"].dtype == np.float32
    assert [(part.shape, part.dtype) for part in observations["pair"]] == [((2,), np.int64), ((2, 2, 3), np.uint8)]


def test_frame_stack_pads_with_zeros_and_stacks_the_terminal_observation():
    venv = VecFrameStack(DummyVecEnv([partial(Counter, 2), Counter]), 3)
    first, second, third = venv.reset(), venv.step([0, 0]), venv.step([0, 0])
    assert first.tolist() == [[0, 0, 1]] * 2
    assert first[0] in venv.observation_space
    assert second[0].tolist() == [[0, 1, 2]] * 2
    assert third[0].tolist() == [[0, 0, 1], [1, 2, 3]]
    assert third[3][0]["terminal_observation"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("nstack", [1, 4])
def test_frame_stack_keeps_pixels_and_channels_apart(nstack):
    image = spaces.Box(0, 255, (2, 2, 3), np.uint8)
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    make = lambda: gymnasium.wrappers.TransformObservation(Counter(9), lambda x: pixels * int(x[0]), image)  # noqa: E731
    venv = VecFrameStack(DummyVecEnv([make] * 2), nstack)
    venv.reset()
    stacks = [venv.step([0, 0])[0] for _ in range(4)][-1]
    np.testing.assert_array_equal(stacks, [np.concatenate([pixels * k for k in range(6 - nstack, 6)], -1)] * 2)


def test_an_observation_wrapper_transforms_the_terminal_observation():
    class Named(VecEnvObservationWrapper):
        def process(self, obs):
            return {"tens": obs[:, 0] * 10}

    venv = Named(DummyVecEnv([partial(Counter, 1)]))
    venv.reset()
    observations, _, _, infos = venv.step(0)
    assert observations["tens"].tolist() == [10]
    assert infos[0]["terminal_observation"] == {"tens": 20}


def test_episodes_are_reported_only_if_every_environment_records_them():
    recorded = lambda: gymnasium.Wrapper(RecordEpisodeStatistics(Counter()))  # noqa: E731
    assert VecFrameStack(DummyVecEnv([recorded] * 2), 2).reports_episodes is True
    assert VecFrameStack(DummyVecEnv([recorded, Counter]), 2).reports_episodes is False
    assert DummyVecEnv([lambda: RecordEpisodeStatistics(Counter(), stats_key="other")]).reports_episodes is False


def test_render_tiles_the_frames():
    frame = DummyVecEnv([partial(Counter, length) for length in (1, 2, 3)]).render()
    assert frame[::2, ::2, 0].tolist() == [[1, 2], [3, 0]]


def test_a_refused_batch_closes_the_environments_it_made(tmp_path):
    with pytest.raises(UsageError, match="Environment 1 has the observation_space"):
        DummyVecEnv([partial(Reporter, tmp_path / "closed"), Nested])
    assert (tmp_path / "closed").exists()


def declaring(space):
    env = Counter()
    env.observation_space = space
    return DummyVecEnv([lambda: env])


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: DummyVecEnv([lambda: None]), "not an environment"),
        (lambda: DummyVecEnv([partial(lambda env: env, Counter())] * 2), "same environment"),
        (lambda: DummyVecEnv([Counter] * 2).step([0]), "each of 2 environments"),
        (lambda: declaring(spaces.Box(0, 9, (4,))).reset(), r"shape \(1,\).*shape \(4,\)"),
        (lambda: declaring(spaces.Text(3)), "no fixed shape"),
        (lambda: VecFrameStack(DummyVecEnv([Nested]), 2), "needs Box"),
        (lambda: VecFrameStack(DummyVecEnv([Counter]), 0), "nstack"),
        (lambda: VecFrameStack(Counter(), 2), "wraps a VecEnv"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(UsageError, match=words):
        mistake()


def test_a_last_observation_is_not_rounded_to_a_space_that_an_inner_wrapper_has_left_undeclared():
    class Halved(VecEnvObservationWrapper):
        def process(self, obs):
            return (obs + 0.5) / 2

    venv = Halved(
        Halved(DummyVecEnv([lambda: gymnasium.make("FrozenLake-v1", is_slippery=False, max_episode_steps=1)]))
    )
    first = venv.reset()
    _, _, _, (info,) = venv.step([0])  # into the wall
    assert info["terminal_observation"] == first[0] == 0.375
