"""The compiled loop, with the ordinary path as its oracle."""

import contextlib
import dataclasses
import itertools
import signal
import subprocess
import time
from unittest import mock

import gymnasium
import numpy as np
import optree
import pandas
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal

from baselines import a2c, bench, logger, ppo2
from baselines.common._checkpoints import read_checkpoint
from baselines.common._machine import launcher_rank
from baselines.common.callbacks import Callback
from baselines.common.compiled_loop import CompiledRunner, _CompiledUpdates
from baselines.common.distributions import PdType
from baselines.common.errors import NotFiniteError, RunError
from baselines.common.tensor_env import OrdinaryEnv
from examples import extra_loss
from tests.support.mpi import command, environment, run_ranks
from tests.support.tensor_envs import Breaking, Wander

NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}
SMALL = {"preset": "none", "seed": 0, "num_env": 3, "nsteps": 12, "plot_curves": False}
SCHEDULED = {"lr": "lambda f: f * 1e-3", "ent_coef": 0.1, "entropy_decay_time": 3}
NO_BOOTSTRAP = {"bootstrap_timeouts": False, "max_episode_steps": 5, "rescale_actions": True, "noptepochs": 2}
WHOLE, APART = "Loop: compiled, with", "Loop: compiled rollouts, with each update apart, because"


class EachStep(Callback):
    def on_step(self, run, transition):
        pass


class OwnUpdate(ppo2.Model):
    def update(self, batch, progress):
        return super().update(batch, progress)


class OwnRewards(ppo2.Runner):
    def learning_rewards(self, inputs, actions, rewards, dones):
        return -rewards


def variant(model=ppo2.Model, runner=ppo2.Runner):
    return lambda network, env, **settings: ppo2.fit_variant(ppo2.Config, model, runner, network, env, settings)


def outcome(folder):
    """All that a run leaves, less its clock."""
    rows = logger.read_csv(folder / "progress.csv").drop(columns=["fps", "misc/time_elapsed"], errors="ignore")
    episodes = pandas.concat([pandas.read_csv(path, skiprows=1) for path in sorted(folder.glob("*monitor.csv"))])
    return rows.sort_index(axis=1), episodes[["r", "l"]], read_checkpoint(folder)["model"]


def assert_same_run(first, second, **tolerances):
    (rows, episodes, model), (other_rows, other_episodes, other_model) = outcome(first), outcome(second)
    assert list(rows) == list(other_rows) and len(episodes) > 5
    for ours, theirs in [(rows, other_rows), (episodes, other_episodes)]:
        assert_allclose(np.float64(ours), np.float64(theirs), **tolerances)
    optree.tree_map(lambda ours, theirs: assert_allclose(ours, theirs, **tolerances), model, other_model)


@contextlib.contextmanager
def interrupted_in_call(number):
    """By a real signal, once that call has come back and before its steps are counted."""
    calls, count_steps = itertools.count(1), CompiledRunner.count_steps

    def signalled(*arguments):
        if next(calls) == number:
            signal.raise_signal(signal.SIGINT)
        count_steps(*arguments)

    with mock.patch.object(CompiledRunner, "count_steps", signalled), pytest.raises(KeyboardInterrupt):
        yield


def summary(folder):
    return (folder / "log.txt").read_text()


@pytest.mark.parametrize(
    ("fit", "network", "actions", "settings", "path"),
    [
        (extra_loss.fit, "mlp", MultiDiscrete([2, 3]), SCHEDULED | {"nminibatches": 5, "target_kl": 0.002}, WHOLE),
        (a2c.fit, "lstm", Discrete(3, start=-1), {"nlstm": 4}, WHOLE),
        (variant(OwnUpdate), "mlp", Box(0, 3, (2,)), NO_BOOTSTRAP, f"{APART} OwnUpdate has its own update"),
    ],
    ids=["ppo2", "a2c", "apart"],
)
def test_it_trains_as_the_ordinary_path_does(tmp_path, fit, network, actions, settings, path):
    for name, own in [("compiled", {}), ("ordinary", {"callbacks": [EachStep], "xla": False})]:
        options = SMALL | NORMALIZED | {"max_iters": 7, "log_interval": 3, "log_path": tmp_path / name}
        fit(network, Wander(actions), **options | settings | own).close()
    assert path in summary(tmp_path / "compiled")
    assert "Loop: ordinary, because a callback has on_step" in summary(tmp_path / "ordinary")
    assert_same_run(tmp_path / "compiled", tmp_path / "ordinary", rtol=1e-3, atol=2e-5)


def test_neither_a_resume_nor_the_updates_in_a_call_change_a_bit(tmp_path):
    calls, take = [], _CompiledUpdates.take
    settings = (
        SMALL
        | NORMALIZED
        | {
            "max_iters": 20,
            "log_interval": 8,
            "save_interval": 11,
            "eval_interval": 36 * 14,
            "nlstm": 4,
            "value_network": None,
        }
    )
    with (
        mock.patch.object(_CompiledUpdates, "take", lambda loop, updates: calls.append(updates) or take(loop, updates)),
        mock.patch("baselines.common.compiled_loop._SECONDS_OF_A_CALL", 1e6),
    ):
        a2c.fit("lstm", Wander, log_path=tmp_path / "whole", **settings).close()
    assert [updates[-1].update for updates in calls] == [1, 8, 11, 14, 16, 20]

    with interrupted_in_call(9):  # with a callback, a call takes one update
        a2c.fit("lstm", Wander, log_path=tmp_path / "broken", callbacks=[lambda run: None], **settings)
    a2c.fit("lstm", Wander, log_path=tmp_path / "broken", resume=True, **settings).close()
    assert "episodes go on" in summary(tmp_path / "broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken", rtol=0)


@dataclasses.dataclass
class Unlike(Wander):
    number: int

    __hash__ = object.__hash__


@pytest.mark.parametrize(
    ("fit", "settings", "reason"),
    [
        (ppo2.fit, {"wrappers": [gymnasium.wrappers.ClipAction]}, "ClipAction wraps the environment"),
        (a2c.fit, {"reward_scale": 2}, "RewardScaler wraps the environment"),
        (ppo2.fit, {"num_workers": 1}, "workers step the environments"),
        (ppo2.fit, {"xla": False}, "XLA is off"),
        (variant(runner=OwnRewards), {}, "OwnRewards has its own learning_rewards"),
        (ppo2.fit, {"env": lambda numbers=iter(range(9)): Unlike(next(numbers))}, "the copies of the environment are"),  # noqa: B008
    ],
)
def test_what_needs_python_takes_the_ordinary_path(tmp_path, fit, settings, reason):
    fit("mlp", **{"env": Wander} | settings, total_timesteps=0, log_path=tmp_path, **SMALL).close()
    assert f"Loop: ordinary, because {reason}" in summary(tmp_path)


@pytest.mark.parametrize(
    ("what", "error", "message"),
    [
        ("reward", NotFiniteError, "The reward from environment 0 holds nan at its step 5"),
        ("count", NotFiniteError, "The observation from environment 0 holds inf at its step 5"),
        ("kind", RunError, "The observation from environment 0 holds 2 at its step 5"),
    ],
)
def test_a_fault_is_named_and_its_update_is_not_saved(tmp_path, what, error, message):
    with pytest.raises(error, match=message):
        a2c.fit("mlp", Breaking(what), preset="none", nsteps=2, max_iters=9, log_path=tmp_path)
    checkpoint = read_checkpoint(tmp_path)
    assert WHOLE in summary(tmp_path) and checkpoint["run"]["tally"]["updates"] <= 2
    assert all(np.isfinite(weights).all() for weights in checkpoint["model"]["parameters"].values())


def train_on_some_of_four(environments, folder, **settings):
    """With the same noise for each environment, whoever holds it."""
    reset, draw, seeds, calls = OrdinaryEnv.reset, PdType.noise, iter(environments), iter(range(99))

    def matched_noise(pdtype, random, steps, count):
        return draw(pdtype, np.random.default_rng(next(calls)), steps, 4)[:, environments]

    settings |= SMALL | NORMALIZED | {"num_env": len(environments), "nminibatches": 1, "max_iters": 4}
    with (
        mock.patch.object(PdType, "noise", matched_noise),
        mock.patch.object(OrdinaryEnv, "reset", lambda env, seed, options=None: reset(env, seed=next(seeds))),
    ):
        return ppo2.fit("mlp", Wander, log_path=folder, **settings).theta


def on_ranks(folder):
    settings = SMALL | NORMALIZED | {"max_iters": 4, "resume": True}
    whole = a2c.fit("mlp", Wander, log_path=folder / "whole", **settings).theta
    with interrupted_in_call(3):
        a2c.fit("mlp", Wander, log_path=folder / "broken", **settings)
    resumed = a2c.fit("mlp", Wander, log_path=folder / "broken", **settings | {"max_seconds": 1e9}).theta
    return train_on_some_of_four([[0], [1, 2, 3]][launcher_rank()], folder / "joined"), whole, resumed


@pytest.mark.mpi
def test_ranks_equal_one_large_batch_and_resume_exactly(tmp_path):
    (joined, whole, resumed), _ = run_ranks(2, on_ranks, tmp_path)
    assert f"{APART} ranks average" in summary(tmp_path / "joined")
    assert_allclose(joined, train_on_some_of_four([0, 1, 2, 3], tmp_path / "alone"), atol=2e-5)
    assert_array_equal(whole, resumed)


def test_a_signal_stops_it_however_far_off_the_next_row_is(tmp_path):
    flags = ["--alg=a2c", "--env=tensor/CartPole-v1", "--num_timesteps=1e10", "--log_interval=100000000"]
    arguments = command(0, "-m", "baselines.run", *flags, f"--log_path={tmp_path}")
    with subprocess.Popen(arguments, env=environment(), stdout=subprocess.DEVNULL) as job:
        try:
            while sum(path.stat().st_size for path in tmp_path.glob("*monitor.csv")) < 20_000:
                assert job.poll() is None
                time.sleep(0.1)
        finally:
            job.terminate()
    assert job.returncode == 128 + signal.SIGTERM
    tally = read_checkpoint(tmp_path)["run"]["tally"]
    assert tally["updates"] > 1 and 0 < tally["episodes"] <= len(bench.load_results(tmp_path))
