import random

import gymnasium
import numpy as np
import pytest

from baselines import bench, logger
from baselines.common import cmd_util, set_global_seeds
from baselines.common.errors import UsageError
from tests.common.vec_env.environments import Nested


def first_observation(name, seed):
    return gymnasium.make(name).reset(seed=seed)[0]


@pytest.mark.parametrize("force_dummy", [True, False])
def test_copies_are_seeded_by_rank_and_index_and_write_raw_scores(tmp_path, monkeypatch, force_dummy):
    monkeypatch.setenv("PMI_RANK", "2")
    options = {"env_kwargs": {"max_episode_steps": 3}, "start_index": 4, "reward_scale": 0.5}
    with (
        logger.scoped_configure(str(tmp_path), []),
        cmd_util.make_vec_env("CartPole-v1", "classic_control", 2, 1, force_dummy=force_dummy, **options) as venv,
    ):
        first = venv.reset()
        np.testing.assert_equal(first, [first_observation("CartPole-v1", seed) for seed in (20005, 20006)])
        steps = [venv.step([0, 1]) for _ in range(3)]
    assert steps[-1][1].tolist() == [0.5, 0.5]
    assert not np.array_equal(steps[-1][0], first)
    assert sorted(path.name for path in tmp_path.glob("*.csv")) == ["2.4.monitor.csv", "2.5.monitor.csv"]
    assert bench.load_results(tmp_path)["r"].tolist() == [3, 3]


def test_atari_takes_the_options_of_wrap_deepmind():
    venv = cmd_util.make_atari_env("BreakoutNoFrameskip-v4", 1, 0, {"frame_stack": True})
    assert venv.reset().shape == (1, 84, 84, 4)
    infos = [venv.step([0])[3][0] for _ in range(130)]
    last = next(index for index, info in enumerate(infos) if "episode" in info)
    assert sum("life_lost" in info for info in infos[:last]) == 4


def test_mujoco_under_a_retired_id():
    env = cmd_util.make_mujoco_env("Reacher-v2", 3, reward_scale=2)
    np.testing.assert_equal(env.reset()[0], first_observation("Reacher-v5", 3))
    _, reward, _, _, info = env.step(np.zeros(2))
    assert reward == 2 * info["raw_reward"] != 0


def test_dicts_are_flattened_unless_declined(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Nested-v0", gymnasium.envs.registration.EnvSpec("Nested-v0", Nested))
    expected = gymnasium.wrappers.FlattenObservation(Nested()).reset(seed=5)[0]
    np.testing.assert_equal(cmd_util.make_env("Nested-v0", None, subrank=1, seed=4).reset()[0], expected)
    assert "pair" in cmd_util.make_env("Nested-v0", None, flatten_dict_observations=False).reset()[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("Airstriker-Genesis", "retro", 1, 0), "make_retro"),
        (("CartPole-v1", "classic_control", 1, 0, {"scale": True}), "wrapper_kwargs"),
        (("Pong-ramNoFrameskip-v4", "atari", 1, 0), "gives RAM"),
    ],
)
def test_what_cannot_apply_is_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        cmd_util.make_vec_env(*arguments)


def test_flags():
    words = ["--num-timesteps", "2e3", "--lr=3e-4", "--load_path=a=b", "--dueling", "--nsteps", "8"]
    known, rest = cmd_util.atari_arg_parser().parse_known_args(words)
    assert (known.env, known.num_timesteps, known.alg) == ("BreakoutNoFrameskip-v4", 2000, "ppo2")
    assert cmd_util.parse_unknown_args(rest) == {"lr": "3e-4", "load_path": "a=b", "dueling": "True", "nsteps": "8"}


def test_global_seeds_differ_between_ranks(monkeypatch):
    monkeypatch.setenv("PMI_RANK", "2")
    set_global_seeds(5)
    assert (np.random.rand(), random.random()) == (np.random.RandomState(2005).rand(), random.Random(2005).random())
