import os

import numpy as np
import pytest

from baselines.common.errors import UsageError
from baselines.common.vec_env import DummyVecEnv
from baselines.common.vec_env.vec_video_recorder import VecVideoRecorder
from tests.support.filming import Screen, read_video, times_in


def film(folder, steps, copies=1, mode="rgb_array"):
    venv = DummyVecEnv([lambda: Screen(render_mode=mode)] * copies)
    with VecVideoRecorder(venv, folder, lambda step: step % 5 == 0, video_length=3) as recorder:
        recorder.reset()
        for _ in range(steps):
            recorder.step(np.zeros(copies, int))
    assert venv.closed


def test_clips_show_the_triggered_steps_and_the_last_is_flushed(tmp_path):
    film(tmp_path, 12, copies=2)
    paths = sorted(tmp_path.iterdir())
    assert [path.name for path in paths] == [f"vecenv.video.{os.getpid()}.video{step:06}.mp4" for step in (0, 5, 10)]
    assert [times_in(path) for path in paths] == [[0, 1, 2], [5, 6, 0], [3, 4]]
    frames, rate = read_video(paths[0])
    assert frames.shape == (3, 30, 22, 3) and rate == pytest.approx(12)


def test_an_earlier_clip_is_kept(tmp_path):
    film(tmp_path, 3)
    film(tmp_path, 2)
    assert sorted(map(times_in, tmp_path.iterdir())) == [[0, 1], [0, 1, 2]]


def test_an_environment_that_cannot_draw_is_refused_at_reset(tmp_path):
    with pytest.raises(UsageError, match='render_mode="rgb_array"'):
        film(tmp_path, 0, mode=None)
    assert not list(tmp_path.iterdir())
