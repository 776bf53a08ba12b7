import tracemalloc

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from PIL import Image

from baselines.common.recording import record
from tests.support.probes import Constant, Faulty, Masked, NestedIdentity


def recorded(tmp_path, env, **settings):
    record(env, tmp_path / "a.npz", overwrite=True, **settings)
    return dict(np.load(tmp_path / "a.npz"))


@pytest.mark.parametrize(("name", "limit"), [("CartPole-v1", 18), ("InvertedPendulum-v5", 5)])
def test_against_gymnasium_by_hand(name, limit, tmp_path):
    settings = {"env_kwargs": {"max_episode_steps": limit}, "reward_scale": 3, "compress": limit == 5}
    data = recorded(tmp_path, name, num_env=3, num_timesteps=60, seed=4, **settings)
    assert list(data) == ["obs", "actions", "rewards", "terminated", "truncated", "next_obs"]
    assert data["terminated"].any() and data["truncated"].any()
    for index in range(3):
        env = gymnasium.make(name, max_episode_steps=limit)
        observation, _ = env.reset(seed=4 + index)
        for time in range(60):
            action = data["actions"][time, index]
            following, reward, terminated, truncated, _ = env.step(action)
            expected = [observation, action, reward, terminated, truncated and not terminated, following]
            np.testing.assert_equal([array[time, index] for array in data.values()], expected)
            observation = env.reset()[0] if terminated or truncated else following


@pytest.mark.parametrize(
    "space", [Discrete(3, start=-1), MultiDiscrete([2, 3], start=[5, -1]), MultiBinary(2), Box(3, 5, (2, 1), np.int32)]
)
def test_random_actions_are_seeded_and_cover_the_space(space, tmp_path):
    def actions(seed):
        return recorded(tmp_path, lambda: Constant(space), num_env=2, num_timesteps=50, seed=seed)["actions"]

    first = actions(0)
    assert first.dtype == space.dtype and first.shape == (50, 2, *space.shape)
    assert np.array_equal(first, actions(0)) and not np.array_equal(first, actions(1))
    assert not np.array_equal(first[:, 0], first[:, 1])
    assert set(first.ravel()) == set(np.ravel([space.sample() for _ in range(300)]))


@pytest.mark.parametrize(("space", "starts"), [(Discrete(4), [0]), (MultiDiscrete([3, 4]), [0, 3])])
def test_random_actions_obey_the_recorded_masks(space, starts, tmp_path):
    data = recorded(tmp_path, lambda: Masked(space), num_env=2, num_timesteps=40)
    chosen = data["actions"].reshape(40, 2, -1) + starts
    assert np.take_along_axis(data["action_masks"], chosen, axis=2).all() and not data["action_masks"].all()
    assert set(chosen.ravel()) == set(range(data["action_masks"].shape[2]))


def test_dict_observations_and_their_frames(tmp_path):
    env = NestedIdentity(Discrete(2), [0, 1])
    data = recorded(tmp_path, lambda: NestedIdentity(Discrete(2), [0, 1]), num_timesteps=8, frames=tmp_path / "png")
    observation, _ = env.reset(seed=0)
    for time in range(8):
        for name, expected in {"obs": observation, "next_obs": env.step(0)[0]}.items():
            parts = [data[f"{name}/{part}"][time, 0] for part in ("image", "rest/0", "rest/1")]
            np.testing.assert_equal(parts, [expected["image"], *expected["rest"]])
        picture = Image.open(tmp_path / "png" / f"obs.image-0-{time:06}.png")
        np.testing.assert_array_equal(picture, observation["image"][..., 0])
        observation, _ = env.reset()


class Camera(Constant):
    def __init__(self, space, image):
        super().__init__()
        self.observation_space, self.observe = space, lambda: image


@pytest.mark.parametrize("form", ["channels first", "floats", "stacked"])
def test_frames_of_other_images(form, tmp_path):
    image = expected = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
    if form == "stacked":
        image, expected = image[..., :1], np.hstack([np.zeros((6, 16)), image[..., 0]])
    else:
        image = np.float32(image / 127.5 - 1) if form == "floats" else np.moveaxis(image, 2, 0)
    space = Box(-1, 1, image.shape) if form == "floats" else Box(0, 255, image.shape, np.uint8)
    record(lambda: Camera(space, image), frames=tmp_path, num_timesteps=1, frame_stack=3 if form == "stacked" else 1)
    np.testing.assert_array_equal(Image.open(tmp_path / "obs-0-000000.png"), expected)


def test_memory_stays_bounded(tmp_path):
    image = np.zeros((100, 100, 3), np.uint8)
    env = Camera(Box(0, 255, image.shape, np.uint8), image)
    tracemalloc.start()
    try:
        record(env, tmp_path / "a.npz", num_timesteps=700)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4e6 and (tmp_path / "a.npz").stat().st_size > 40e6


def test_a_failure_leaves_the_earlier_file(tmp_path):
    (tmp_path / "a.npz").write_text("earlier")
    with pytest.raises(ZeroDivisionError):
        recorded(tmp_path, lambda: Faulty("raise", 9), num_timesteps=20)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
