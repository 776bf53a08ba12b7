import os
import signal

import numpy as np
import pytest

from baselines.common.callbacks import Callback
from baselines.common.errors import UsageError
from baselines.common.vec_env.vec_video_recorder import is_filmed
from tests.support.algorithms import UNCOMPILED, each_algorithm
from tests.support.filming import SCREEN, Screen, screen_kwargs, times_in

PPO2 = UNCOMPILED["ppo2"]


def clips(run, pattern):
    """The steps that each clip shows, by the number in its name."""
    return {int(path.stem[-5:]): times_in(path) for path in (run / "videos").glob(pattern)}


def test_the_episode_schedule():
    assert [episode for episode in range(95) if is_filmed(episode, 30)] == [0, 1, 4, 9, 16, 25, 30, 60, 90]


@each_algorithm(lambda algorithm: algorithm.name in ("ppo2", "sac"), among=UNCOMPILED)
def test_every_kind_of_video_leaves_training_as_it_was(algorithm, tmp_path):
    def train(name, **videos):
        np.random.seed(0)
        settings = {"env_kwargs": screen_kwargs(algorithm, noisy=True), "save_interval": 2, "num_env": 2}
        with algorithm.briefly(SCREEN, log_path=tmp_path / name, **settings, **videos) as model:
            rows = (tmp_path / name / "0.0.monitor.csv").read_text().splitlines()[2:]
            return model.theta, [row.split(",")[0] for row in rows]

    plain = train("plain")
    filmed = train(
        "filmed", save_video_interval=20, save_video_length=4, save_video_episodes=5, save_video_checkpoints=True
    )
    np.testing.assert_equal(filmed, plain)
    assert len(plain[1]) == 6 and not (tmp_path / "plain" / "videos").exists()
    assert clips(tmp_path / "filmed", "vecenv*") == {0: [0, 1, 2, 3], 20: [6, 0, 1, 2], 40: [5, 6]}
    assert clips(tmp_path / "filmed", "episode*") == {episode: list(range(7)) for episode in (0, 1, 4, 5)}
    assert clips(tmp_path / "filmed", "checkpoint*") == {2: [0, 1, 2, 3], 3: [0, 1, 2, 3]}


def test_a_signal_flushes_the_clip_and_a_resume_keeps_it(tmp_path):
    class Interrupt(Callback):
        def on_step(self, run, transition):
            if run.stepper.steps == 17:
                os.kill(os.getpid(), signal.SIGTERM)

    settings = {"log_path": tmp_path / "run", "save_video_interval": 14, "save_video_length": 5, "max_iters": 2}
    with pytest.raises(SystemExit):
        PPO2.briefly(Screen, callbacks=[Interrupt], save_video_episodes=2, **settings)
    before = {path: path.read_bytes() for path in (tmp_path / "run" / "videos").iterdir()}
    assert clips(tmp_path / "run", "vecenv*") == {0: [0, 1, 2, 3, 4], 14: [0, 1, 2]}
    assert clips(tmp_path / "run", "episode*")[2] == [0, 1, 2]

    PPO2.briefly(Screen, resume=True, save_video_episodes=2, **settings).close()
    assert all(path.read_bytes() == content for path, content in before.items())
    new = {path.name[-12:]: times_in(path) for path in (tmp_path / "run" / "videos").iterdir() if path not in before}
    assert new == {"000014-2.mp4": [0, 1, 2, 3, 4], "000002-2.mp4": list(range(7))}

    PPO2.briefly(Screen, **settings).close()
    assert len(list((tmp_path / "run" / "videos").iterdir())) == 2
    assert len(list((tmp_path / "run.old-1" / "videos").iterdir())) == len(before) + len(new)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (lambda: Screen(), {"save_video_interval": 5}, "render_mode"),
        (lambda: Screen(), {"save_video_checkpoints": True}, "render_mode"),
        (Screen(render_mode="rgb_array"), {"save_video_checkpoints": True}, "eval_env"),
        (Screen, {"save_video_episodes": 5, "log_path": None}, "log_path"),
    ],
)
def test_what_cannot_be_filmed_is_refused_before_training(env, settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        PPO2.briefly(env, **{"log_path": tmp_path / "run"} | settings)
    assert not list(tmp_path.iterdir())
