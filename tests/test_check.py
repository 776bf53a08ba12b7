"""`baselines.check`, on environments whose faults are known."""

import shlex

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from baselines import run
from baselines.check import check, main
from tests.support.filming import refusal, run_python
from tests.support.probes import Constant, Drift


class Overflowing(Constant):
    observation_space = Discrete(5)

    def observe(self):
        return 7 if self.time == 3 else 0


class FourValues(Drift):
    def step(self, action):
        return super().step(action)[:3] + ({},)  # noqa: RUF005


class Crashing(Drift):
    def step(self, action):
        return {}["speed"]


class Unseeded(Drift):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Wide(Drift):
    observation_space = Box(-5, 5, (3,))

    def observe(self):
        return np.float32(100 * np.tanh(self.position))


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "MountainCar-v0", "Hopper-v5", Drift])
def test_sound_environments_bring_no_remark(env):
    report = check(env, episodes=5)
    assert (report.faults, report.advice) == ([], []) and "the same seed repeats" in str(report)


def test_the_figures_are_those_of_the_episodes(capsys):
    check(lambda: Constant(length=4), episodes=3)
    printed = capsys.readouterr().out
    for fact in ("Seen in observation: 1 to 1", "Episodes: 3 ended, after 4 to 4 steps", "Random score: 4 ± 0"):
        assert fact in printed


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (Overflowing, ["7", "Discrete(5)", "step 3"]),
        (FourValues, ["truncated"]),
        (Crashing, ["KeyError('speed')", "test_check.py"]),
        (lambda: Drift(gymnasium.spaces.Text(3)), ["not supported"]),
    ],
)
def test_faults_are_named(env, words):
    (fault,) = check(env).faults
    assert all(word in fault for word in words), fault


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (lambda: Drift(length=None), "max_episode_steps"),
        (Constant, "All 20 episodes so far scored 5"),
        (Unseeded, "Runs will not repeat"),
        (Wide, "Gymnasium says"),
    ],
)
def test_advice_is_no_fault(env, words):
    report = check(env)
    assert not report.faults and any(words in text for text in report.advice), report


def test_a_ready_made_environment_stays_usable():
    env = gymnasium.make("CartPole-v1")
    assert check(env, episodes=2).command == "baselines.ppo2.fit(None, env)"
    env.reset(seed=0)
    assert env.step(0)[1] == 1


def test_exit_codes(capsys):
    gymnasium.register("Overflowing-v0", Overflowing)
    with pytest.raises(SystemExit) as stop:
        main(["Overflowing-v0"])
    assert stop.value.code == 1 and "Fault: " in capsys.readouterr().out
    assert "CartPole-v1" in refusal(main, capsys, "--env=CartPol-v1")
    assert "Name an environment" in refusal(main, capsys)


def test_it_loads_no_tensorflow_and_its_command_trains_with_the_same_flags(tmp_path):
    code = "import sys; from baselines.check import main; main(); assert 'tensorflow' not in sys.modules"
    flags = ["--env=Pendulum-v1", "--env_kwargs.g=3.5", "--wrappers=gymnasium.wrappers:FlattenObservation"]
    finished = run_python(code, *flags, "--episodes=2")
    assert finished.returncode == 0, finished.stderr
    words = shlex.split(finished.stdout.splitlines()[-1])
    config = run.main([*words[3:], "--num_timesteps=0", f"--log_path={tmp_path}"]).config
    assert (config.env_kwargs, config.wrappers) == ({"g": 3.5}, ("gymnasium.wrappers:FlattenObservation",))


def test_normalising_wrappers_repeat_and_are_named_in_the_command():
    report = check(Drift, wrappers=[gymnasium.wrappers.NormalizeObservation], episodes=5)
    assert "the same seed repeats" in str(report) and "wrappers=[NormalizeObservation]" in report.command


def test_an_environment_too_slow_to_end_gets_no_time_limit():
    report = check(lambda: Drift(length=2000), max_seconds=1e-3)
    assert "Raise max_seconds" in str(report) and "max_episode_steps" not in report.command
