"""Environments that draw what they are doing, and readers for videos and for commands' errors."""

import os
import subprocess
import sys
from typing import ClassVar

import cv2
import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

from tests.support.probes import Drift


class Screen(Drift):
    """Its grey level is 20 times the step of its episode. It draws from the global stream, in render() too."""

    metadata: ClassVar = {"render_modes": ["rgb_array", "human"], "render_fps": 12}
    shown = 0

    def __init__(self, action_space=None, render_mode=None, length=7, continuous=False, noisy=False):
        super().__init__(Box(-1, 1, (2,)) if continuous else action_space, length=length)
        self.render_mode, self.noisy = render_mode, noisy

    def step(self, action):
        observation, reward, *rest = super().step(action)
        Screen.shown += self.render_mode == "human"
        return observation, reward + (np.random.random() if self.noisy else 0), *rest

    def render(self):
        np.random.random()
        return np.full((15, 21, 3), 20 * self.time, np.uint8)


SCREEN = "ScreenProbe-v0"
gymnasium.register(SCREEN, Screen)


def screen_kwargs(algorithm, **others):
    return {"continuous": isinstance(algorithm.action_space, Box), **others}


def read_video(path):
    """RGB frames and their rate, through OpenCV, which had no part in writing them."""
    capture, frames = cv2.VideoCapture(str(path)), []
    while (result := capture.read())[0]:
        frames.append(result[1][..., ::-1])
    return np.array(frames), capture.get(cv2.CAP_PROP_FPS)


def times_in(path):
    """The steps that a video of Screen shows in its first environment."""
    return [round(frame[4, 4].mean() / 20) for frame in read_video(path)[0]]


def refusal(main, capsys, *words):
    """The one message with which a command exits 2."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main([str(word) for word in words])
    message = capsys.readouterr().err
    assert stop.value.code == 2 and message.startswith("error: ") and message.count("\n") == 1, message
    return message


def run_python(code, *arguments, **variables):
    """In a new process without a display."""
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
    environment = {name: value for name, value in os.environ.items() if name not in hidden} | variables
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=False)
