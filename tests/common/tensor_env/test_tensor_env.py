"""A TensorEnv as an ordinary environment, and the mistakes that are easy to make in one."""

import pickle

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.utils.env_checker import check_env

from baselines import evaluate, record, run
from baselines.check import check
from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import tf
from baselines.common.tensor_env import TensorEnv
from tests.support.algorithms import each_algorithm
from tests.support.tensor_envs import Wander


def played(env, seed):
    steps = [env.reset(seed=seed)[0]["place"].tolist()]
    for _ in range(100):
        _, *result, _ = env.step([0.5, 0])
        steps.append(result)
        if any(result[1:]):
            env.reset()
    return steps


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_it_is_a_gymnasium_environment_that_a_seed_repeats():
    env = Wander().as_gymnasium()
    check_env(env.unwrapped, skip_render_check=True)
    steps = played(env, 1)
    assert steps == played(pickle.loads(pickle.dumps(env)), 1) != played(env, 2)
    assert {(True, False), (False, True)} <= {tuple(step[1:]) for step in steps[1:]}


@pytest.mark.parametrize("env", [Wander, Wander(), lambda: Wander(Discrete(2)), "examples.stock:Stock-v0"])
def test_check_takes_it_in_every_form(env):
    report = check(env, episodes=3)
    assert not report.faults and "the same seed repeats" in str(report)


@each_algorithm(lambda algorithm: algorithm.name in ("trpo_mpi", "sac"))
def test_other_algorithms_step_it_from_python(algorithm):
    with algorithm.briefly(Wander(algorithm.action_space), xla=False) as model:
        assert model.predict({"place": [4, 4], "day": 1})[0] in algorithm.action_space


def test_its_run_is_filmed_evaluated_and_recorded(tmp_path, capsys):
    flags = ["--env=tensor/CartPole-v1", "--max_iters=1", "--nsteps=8", "--xla=False", f"--log_path={tmp_path}"]
    run.main([*flags, "--save_video_interval=100", "--save_video_length=5"])
    assert "Loop: ordinary, because training is filmed" in capsys.readouterr().out
    assert len(list(tmp_path.glob("videos/*.mp4"))) == 1
    evaluate.main([str(tmp_path), "--episodes=2"])
    assert "tensor/CartPole-v1" in capsys.readouterr().out
    record.main(["--env=tensor/CartPole-v1", f"--out={tmp_path}/steps.npz", "--num_timesteps=200"])
    assert np.load(tmp_path / "steps.npz")["obs"].shape == (200, 1, 4)


class Sound(TensorEnv):
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, noise):
        return noise

    def step(self, state, action, noise):
        return noise, 0.0, False


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"noise_size": 0}, "noise_size must be a whole number from 1 up"),
        ({"reset": lambda env, noise: tf.zeros(3)}, r"reset gives float32\(3,\) for 1 rows"),
        ({"reset": lambda env, noise: tf.random.uniform((1, 1))}, "Take all randomness from noise"),
        ({"reset": lambda env, noise: np.random.random((1, 1))}, "Take all randomness from noise"),
        ({"step": lambda env, state, *rest: (state > 0, 0.0, False)}, "turn the state float32.* into bool"),
        ({"step": lambda env, state, *rest: (state, state, False)}, r"not the shape \(1, 1\)"),
        ({"step": lambda env, state, *rest: (state, 0.0, 0.0)}, "one boolean.*float32"),
        ({"step": lambda env, state, *rest: setattr(env, "clock", 1)}, "clock cannot be set"),
        ({"observe": lambda env, state: {"a": state}}, "which is not Box"),
        ({"observe": lambda env, state: state[:, 0]}, r"observe gives float32\(1,\) for Box"),
        ({"observe": lambda env, state: state[:, 0], "observation_space": Discrete(2)}, "Reshape or cast it"),
    ],
)
def test_a_mistake_is_named(change, message):
    def play(kind):
        env = kind().as_gymnasium()
        env.reset()
        return env.step(0)

    assert play(Sound)[1:] == (0, False, False, {})
    with pytest.raises(UsageError, match=message):
        play(type("Mistaken", (Sound,), change))
