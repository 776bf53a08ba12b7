"""Every stop ends every process, even one that is stuck in C."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import subprocess
import time
from pathlib import Path

import gymnasium
import psutil
import pytest

from baselines.common import _signals
from baselines.common._checkpoints import read_checkpoint
from baselines.common.errors import RunError
from baselines.common.vec_env import SubprocVecEnv
from tests.support.algorithms import UNCOMPILED
from tests.support.mpi import command, environment, launch, survivors
from tests.support.probes import Drift

RANDOM = UNCOMPILED["random"]
AT_RANDOM = ["--alg=random", "--block_steps=100", "--plot_curves=False"]


class Deadlocking(Drift):
    """Its 150th step takes one lock twice. A PyDLL keeps the interpreter's lock meanwhile, and a CDLL lets it go."""

    def __init__(self, library, mark, only_rank=None):
        super().__init__()
        _signals._SECONDS_TO_FINISH = 2.0  # only launched programs build it, and they need not wait the usual five
        self.library, self.mark, self.steps = getattr(ctypes, library)(None), Path(mark), 0
        self.is_spared = only_rank is not None and os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) != str(
            only_rank
        )

    def step(self, action):
        self.steps += 1
        if self.steps == 150:
            self.library.pthread_mutex_lock(lock := ctypes.create_string_buffer(64))
            self.mark.with_suffix(f".{os.getpid()}").touch()
            if not self.is_spared:
                self.library.pthread_mutex_lock(lock)
        return super().step(action)


if "Deadlocking-v0" not in gymnasium.registry:
    gymnasium.register("Deadlocking-v0", "tests.test_stopping:Deadlocking")


@contextlib.contextmanager
def stuck(folder, ranks, *flags, program="baselines.run"):
    words = ["--env=tests.test_stopping:Deadlocking-v0", f"--env_kwargs.mark={folder}/stuck", *flags]
    arguments = command(ranks, "-m", program, *words, *[f"--log_path={folder}/run"] * (program == "baselines.run"))
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, env=environment() | {"JOB_MARK": str(folder)}, text=True, **pipes) as job:
        try:
            # A spared rank leaves its mark too. On a busy machine it may still be in the update before.
            while len(list(folder.glob("stuck.*"))) < max(ranks, 1):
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


def terminate_twice(job):
    # As a scheduler does, since Open MPI's launcher takes a second signal as the order to kill.
    everyone = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
    programs = [each for each in everyone if each.cmdline()[1] == "-m"]
    for _ in range(2):
        for program in programs:
            with contextlib.suppress(psutil.NoSuchProcess):
                program.terminate()
        time.sleep(0.5)


@pytest.mark.parametrize(
    ("ranks", "flags", "saved"),
    [
        (0, ["--env_kwargs.library=CDLL"], 1),
        (0, ["--env_kwargs.library=PyDLL", "--num_workers=1"], 1),
        pytest.param(2, ["--env_kwargs.library=PyDLL", "--env_kwargs.only_rank=1"], 1, marks=pytest.mark.mpi),
    ],
)
def test_a_repeated_signal_ends_a_deadlock(tmp_path, ranks, flags, saved):
    with stuck(tmp_path, ranks, *AT_RANDOM, *flags) as job:
        terminate_twice(job)
    assert job.returncode and read_checkpoint(tmp_path / "run")["run"]["tally"]["updates"] == saved


def test_a_repeated_signal_ends_a_deadlock_in_a_thread(tmp_path):
    trpo = ["--alg=trpo_mpi", "--async_workers=2", "--timesteps_per_batch=200", "--xla=False"]
    with stuck(tmp_path, 0, *trpo, "--env_kwargs.library=CDLL") as job:
        terminate_twice(job)
    assert job.returncode == 143


def test_a_repeated_signal_ends_a_deadlock_outside_training(tmp_path):
    RANDOM.briefly(Drift, log_path=tmp_path / "run")
    flags = [f"--load_path={tmp_path}/run", "--episodes=500", "--env_kwargs.library=CDLL"]
    with stuck(tmp_path, 0, *flags, program="baselines.evaluate") as job:
        terminate_twice(job)
    assert job.returncode == -signal.SIGKILL


def test_a_stuck_worker_dies_with_its_parent(tmp_path):
    with stuck(tmp_path, 0, *AT_RANDOM, "--env_kwargs.library=PyDLL", "--num_workers=1") as job:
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


class Forking(Drift):
    def step(self, action):
        simulator = multiprocessing.get_context("fork").Process(target=time.sleep, args=(25,))
        simulator.start()
        time.sleep(0.1)
        simulator.terminate()
        simulator.join()
        assert simulator.exitcode == -signal.SIGTERM
        return super().step(action)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_signals_to_a_forked_simulator_are_its_own(tmp_path, capfd, workers):
    RANDOM.briefly(Forking, steps=1, num_env=1, num_workers=workers, log_path=tmp_path)
    assert read_checkpoint(tmp_path)["run"]["finished"] and "Stopped by" not in capfd.readouterr().err


def test_the_simulator_of_a_worker_that_crashes_is_ended(tmp_path):
    class Crashing(Drift):
        def step(self, action):
            subprocess.Popen(["sleep", "25"], env=os.environ | {"JOB_MARK": str(tmp_path / "simulator")})
            os._exit(1)

    with pytest.raises(RunError, match="died with exit code 1"):
        RANDOM.briefly(Crashing, num_workers=1)
    assert not survivors(tmp_path / "simulator")


def test_a_launcher_that_gives_only_a_port_is_asked_through_mpi():
    script = "from baselines.common.ranks import Ranks; print(Ranks.join().size)"
    arguments = command(2, "-c", script)
    finished = subprocess.run(
        [arguments[0], "-pmi-port", *arguments[1:]], env=environment(), text=True, capture_output=True
    )
    assert finished.stdout.replace("\n", "") == "22", finished.stderr  # the ranks' lines may interleave


def test_tasks_of_srun_without_a_plugin_are_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    finished = launch(0, "-m", "baselines.run", cwd=tmp_path)
    assert finished.returncode == 2 and "4 ranks, but MPI sees 1. Start them with srun --mpi=pmi2" in finished.stderr
