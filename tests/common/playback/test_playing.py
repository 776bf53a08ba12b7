import os
import signal

import pytest

from baselines.common._signals import raising_on_signals
from baselines.common.playback import play
from tests.support.algorithms import UNCOMPILED, each_algorithm, some
from tests.support.filming import Screen


def until_ctrl_c(action_space, scores):
    """Three episodes and a bit, whose rewards are added up in `scores`."""

    class Impatient(Screen):
        def __init__(self, render_mode=None):
            super().__init__(action_space, render_mode)

        def step(self, action):
            if self.time == 0:
                scores.append(0.0)
            if len(scores) == 4:
                os.kill(os.getpid(), signal.SIGINT)
            result = super().step(action)
            scores[-1] += result[1]
            return result

    return Impatient


@each_algorithm(among=some("random", among=UNCOMPILED))
def test_it_prints_each_score_until_ctrl_c(algorithm, capsys, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    scores = []
    with algorithm.briefly(algorithm.factory(Screen), total_timesteps=0, reward_scale=3) as model, raising_on_signals():
        capsys.readouterr()
        play(model, until_ctrl_c(algorithm.action_space, scores))
    printed = [float(line.removeprefix("episode_rew=")) for line in capsys.readouterr().out.splitlines()]
    assert printed == pytest.approx(scores[:3])


def test_it_renders_where_there_is_a_display(monkeypatch):
    monkeypatch.setenv("DISPLAY", "unused")  # Screen only counts what it would show
    monkeypatch.setattr(Screen, "shown", 0)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with UNCOMPILED["ppo2"].briefly(Screen, total_timesteps=0) as model:
            play(model, until_ctrl_c(None, []))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert Screen.shown == 21
