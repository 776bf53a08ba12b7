"""Every stop ends every process, even one that is stuck in C."""

import contextlib
import ctypes
import os
import signal
import subprocess
import time
from pathlib import Path

import gymnasium
import pytest

from baselines.common._checkpoints.archive import read_checkpoint
from baselines.common.vec_env import SubprocVecEnv
from tests.support.algorithms import UNCOMPILED
from tests.support.mpi import command, environment, launch, survivors
from tests.support.probes import Drift

RANDOM = UNCOMPILED["random"]


class Deadlocking(Drift):
    """Its 150th step takes one lock twice. A PyDLL keeps the interpreter's lock meanwhile, and a CDLL lets it go."""

    def __init__(self, library, mark, only_rank=None):
        super().__init__()
        self.library, self.mark, self.steps = getattr(ctypes, library)(None), Path(mark), 0
        self.is_spared = only_rank is not None and os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) != str(
            only_rank
        )

    def step(self, action):
        self.steps += 1
        if self.steps == 150 and not self.is_spared:
            self.library.pthread_mutex_lock(lock := ctypes.create_string_buffer(64))
            self.mark.touch()
            self.library.pthread_mutex_lock(lock)
        return super().step(action)


if "Deadlocking-v0" not in gymnasium.registry:
    gymnasium.register("Deadlocking-v0", "tests.test_stopping:Deadlocking")


@contextlib.contextmanager
def stuck(folder, ranks, *flags):
    words = ["--alg=random", "--env=tests.test_stopping:Deadlocking-v0", f"--env_kwargs.mark={folder}/stuck", *flags]
    arguments = command(ranks, "-m", "baselines.run", *words, "--block_steps=100", f"--log_path={folder}/run")
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, env=environment() | {"JOB_MARK": str(folder)}, text=True, **pipes) as job:
        try:
            while not (folder / "stuck").exists():
                assert job.poll() is None, job.stderr.read()
                time.sleep(0.1)
            time.sleep(0.3)
            yield job
            job.wait(40)
        finally:
            left = survivors(folder)
            for process in left:
                process.kill()
        assert not left


@pytest.mark.parametrize(
    ("ranks", "flags", "saved"),
    [
        (0, ["--env_kwargs.library=CDLL"], 1),
        (0, ["--env_kwargs.library=PyDLL"], 0),  # no thread can run, so only the earlier checkpoint is there
        (0, ["--env_kwargs.library=PyDLL", "--num_workers=1"], 1),
        pytest.param(2, ["--env_kwargs.library=PyDLL", "--env_kwargs.only_rank=1"], 1, marks=pytest.mark.mpi),
    ],
)
def test_a_repeated_signal_ends_a_deadlock(tmp_path, ranks, flags, saved):
    with stuck(tmp_path, ranks, *flags) as job:
        for _ in range(2):
            job.terminate()
            time.sleep(0.5)
    assert job.returncode and read_checkpoint(tmp_path / "run")["run"]["tally"]["updates"] == saved


def test_a_stuck_worker_dies_with_its_parent(tmp_path):
    with stuck(tmp_path, 0, "--env_kwargs.library=PyDLL", "--num_workers=1") as job:
        job.kill()


def sending(number):
    return [lambda run: os.kill(os.getpid(), number) if run.tally.updates == 3 else None]


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1], ids=lambda number: number.name)
def test_other_signals_save_unless_they_are_ignored_or_handled(tmp_path, number):
    heard, outer = [], signal.signal(number, signal.SIG_DFL)
    try:
        with pytest.raises(SystemExit, match=str(128 + number)):
            RANDOM.briefly(Drift, log_path=tmp_path, callbacks=sending(number))
        assert read_checkpoint(tmp_path)["run"]["tally"]["updates"] == 2
        for handler in (signal.SIG_IGN, lambda *arguments: heard.append(1)):
            signal.signal(number, handler)
            RANDOM.briefly(Drift, log_path=tmp_path, callbacks=sending(number))
            assert read_checkpoint(tmp_path)["run"]["finished"]
    finally:
        signal.signal(number, outer)
    assert heard == [1]


def test_a_workers_own_simulator_can_be_terminated():
    class Simulated(Drift):
        def stop_a_simulator(self):
            with subprocess.Popen(["sleep", "25"]) as simulator:
                simulator.terminate()
            return simulator.returncode

    with SubprocVecEnv([Simulated]) as venv:
        assert venv.env_method("stop_a_simulator") == [-signal.SIGTERM]


def test_a_launcher_that_gives_only_a_port_is_asked_through_mpi():
    script = "from baselines.common.ranks import Ranks; print(Ranks.join().size)"
    arguments = command(2, "-c", script)
    finished = subprocess.run(
        [arguments[0], "-pmi-port", *arguments[1:]], env=environment(), text=True, capture_output=True
    )
    assert finished.stdout.split() == ["2", "2"], finished.stderr


def test_tasks_of_srun_without_a_plugin_are_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    finished = launch(0, "-m", "baselines.run", cwd=tmp_path)
    assert finished.returncode == 2 and "4 ranks, but MPI sees 1. Start them with srun --mpi=pmi2" in finished.stderr
