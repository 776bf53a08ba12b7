"""Atari as it was in 2019: gym 0.15 with atari-py."""

import numpy as np
import pytest

from baselines import bench, logger
from baselines.common.atari_wrappers import make_atari, wrap_deepmind
from baselines.common.environments import open_environment
from baselines.common.settings.config import EnvironmentSettings


def test_the_wrappers_keep_the_old_api_and_obey_seed():
    def frames(seed):
        env = wrap_deepmind(make_atari("gym:PongNoFrameskip-v4"), frame_stack=True)
        env.seed(seed)
        assert env.reset().shape == (84, 84, 4)
        return np.array([observation for observation, _, _, _ in (env.step(2) for _ in range(20))])

    assert np.array_equal(frames(0), frames(0))
    assert not np.array_equal(frames(0), frames(1))


@pytest.mark.parametrize(
    ("name", "shape", "sticky", "frame_limit"),
    [("PongNoFrameskip-v4", (84, 84, 4), 0, 400_000), ("Pong-ram-v0", (512,), 0.25, 30_000)],
)
def test_a_step_is_four_frames_of_atari_py(name, shape, sticky, frame_limit):
    settings = EnvironmentSettings(env_kwargs={"render_mode": "rgb_array"})
    opened = open_environment(f"gym:{name}", settings, seed=0, cores=1)
    assert opened.venv.reset().shape == (1, *shape)
    game = opened.venv.envs[0].unwrapped.env.unwrapped
    assert type(game.ale).__module__.startswith("atari_py")
    before = game.ale.getEpisodeFrameNumber()
    opened.venv.step(np.array([0]))
    assert game.ale.getEpisodeFrameNumber() == before + 4
    assert game.ale.getFloat(b"repeat_action_probability") == sticky
    assert f"Sticky-action probability: {sticky}" in opened.notes
    assert game.spec.max_episode_steps == frame_limit
    assert opened.venv.get_images()[0].shape == (210, 160, 3)


def test_a_game_scores_raw_points_over_all_lives():
    venv = open_environment("gym:SpaceInvadersNoFrameskip-v4", EnvironmentSettings(), seed=0, cores=1).venv
    venv.reset()
    infos = [{}]
    while "episode" not in infos[-1]:
        infos += venv.step(np.array([1]))[3]
    assert sum("life_lost" in info for info in infos) == 2
    assert infos[-1]["episode"]["r"] == sum(info["raw_reward"] for info in infos[1:]) > 100


def test_a2c_trains_on_pong_in_workers(tmp_path):
    from baselines import a2c

    settings = {"num_env": 2, "num_workers": 2, "total_timesteps": 2400, "seed": 0}
    model = a2c.fit("cnn_small", "gym:PongNoFrameskip-v4", log_path=tmp_path, **settings)
    assert model.config.preset == "atari"
    model.close()
    last = logger.read_csv(tmp_path / "progress.csv").iloc[-1]
    assert last["env_steps"] == 2400 and np.isfinite(last["value_loss"])
    scores = bench.load_results(tmp_path)["r"]
    assert len(scores) and scores.between(-21, -17).all()
