import gc
import os
import signal
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

from baselines.common.errors import RunError, UsageError
from baselines.common.vec_env import DummyVecEnv, SubprocVecEnv
from tests.common.vec_env.environments import Counter, Faulty, Nested, Reporter

# Forking is what makes these tests quick, and their workers touch none of the test process's threads.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def start_script(directory, text):
    path = directory / "script.py"
    path.write_text(text)
    variables = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])}
    return subprocess.Popen(
        [sys.executable, path], env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize(("context", "in_series", "workers"), [("spawn", 2, 2), ("fork", 1, 3)])
def test_results_equal_those_of_dummy_vec_env(context, in_series, workers):
    def play(venv):
        venv.seed(3)
        history = [venv.reset(), list(venv.reset_infos)]
        for step in range(30):
            history += [venv.step({"push": np.arange(3) + step % 5}), list(venv.reset_infos)]
        return history

    with SubprocVecEnv([Nested] * 3, context=context, in_series=in_series) as venv:
        assert len(venv.remotes) == workers
        history = play(venv)
    np.testing.assert_equal(history, play(DummyVecEnv([Nested] * 3)))


def test_workers_are_light_ignore_interrupts_and_close_their_environments(tmp_path, monkeypatch):
    monkeypatch.setenv("PMI_RANK", "1")
    with SubprocVecEnv([partial(Reporter, tmp_path / "closed")]) as venv:
        venv.reset()
        info = venv.reset_infos[0]
        assert (info["rank"], info["heavy"], os.environ["PMI_RANK"]) == (None, [], "1")
        os.kill(info["pid"], signal.SIGINT)
        assert venv.step([4])[1].tolist() == [4]
        assert venv.render().shape == (2, 2, 3)
        venv.step_async([0])
    assert (tmp_path / "closed").exists()
    assert not psutil.pid_exists(info["pid"])


@pytest.mark.parametrize(
    ("fault", "context", "error", "words"),
    [
        ("constructor", "fork", RunError, "(?s)worker 1 .*Traceback.*broken constructor"),
        ("reset", "fork", RunError, "(?s)worker 1 .*Traceback.*broken reset"),
        ("step", "fork", RunError, "(?s)worker 1 .*Traceback.*broken step"),
        ("exit", "fork", RunError, "worker 1 .*exit code 3"),
        ("exit", "spawn", RunError, "worker 1 .*exit code 3"),
        ("usage", "fork", UsageError, "^No such level. Use level 1.$"),
    ],
)
def test_a_failing_worker_is_named_and_none_is_left(fault, context, error, words):
    before = set(psutil.Process().children())
    with pytest.raises(error, match=words), SubprocVecEnv([Counter, partial(Faulty, fault)], context=context) as venv:
        venv.reset()
        venv.step([0, 0])
    assert set(psutil.Process().children()) <= before


def test_close_ends_a_worker_that_hangs(monkeypatch):
    monkeypatch.setattr("baselines.common.vec_env.subproc_vec_env._CLOSE_SECONDS", 0.1)
    before = set(psutil.Process().children())
    with SubprocVecEnv([partial(Faulty, "hang")], context="fork") as venv:
        venv.step_async([0])
    assert set(psutil.Process().children()) <= before
    with pytest.raises(RunError, match="closed"):
        venv.reset()


def test_idle_and_stuck_workers_go_quietly_with_a_killed_parent(tmp_path):
    script = """
from baselines.common.vec_env import SubprocVecEnv
from tests.common.vec_env.environments import Counter, Faulty
venv = SubprocVecEnv([Counter, lambda: Faulty("hang")])
venv.step([0, 0])
"""
    with start_script(tmp_path, script) as parent:
        assert parent.stdout.readline() == "hanging\n"
        try:
            workers = [
                child for child in psutil.Process(parent.pid).children() if "outlive_parent" not in child.cmdline()
            ]
            assert len(workers) == 2
            if hasattr(os, "memfd_create"):  # memory without a name cannot outlive its users
                assert any(region.path.startswith("/memfd:baselines") for region in workers[0].memory_maps())
        finally:
            parent.kill()
        # The pipes close only when every worker has gone.
        assert parent.communicate(timeout=20) == ("", "")


def test_a_script_needs_no_main_guard_and_may_register_its_own_id(tmp_path):
    script = """
import gymnasium
from baselines.common.vec_env import SubprocVecEnv
print("main")

class Mine(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(9)
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 7, {}

gymnasium.register("Mine-v0", Mine)
venv = SubprocVecEnv([lambda: gymnasium.make("Mine-v0")] * 2, in_series=2)
print(venv.reset())
"""
    with start_script(tmp_path, script) as parent:
        assert parent.communicate(timeout=60) == ("main\n[7 7]\n", "")
        assert parent.returncode == 0


def test_no_descriptors_leak():
    gc.collect()
    before, kept = psutil.Process().num_fds(), []
    for context in ["fork"] * 10 + ["spawn"]:
        with SubprocVecEnv([Nested], context=context) as venv:
            kept += [venv, venv.reset()]
    assert psutil.Process().num_fds() <= before


def test_a_factory_that_cannot_be_pickled_leaves_no_worker():
    lock, before = threading.Lock(), set(psutil.Process().children())
    with pytest.raises(TypeError, match="cannot pickle"):
        SubprocVecEnv([lambda: Counter(lock)])
    assert set(psutil.Process().children()) <= before
