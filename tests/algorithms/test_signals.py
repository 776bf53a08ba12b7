"""Real commands, stopped from outside as a terminal or a scheduler stops them."""

import os
import signal
import subprocess
import time

import pytest

from baselines import logger, run
from baselines.common._checkpoints import read_checkpoint
from tests.support.mpi import command, environment, is_open_mpi, is_open_mpi_5, survivors

FLAGS = [
    "--alg=acktr",
    "--env=CartPole-v1",
    "--num_env=2",
    "--kfac_cold_steps=1",
    "--log_interval=1",
    "--xla=False",
    "--plot_curves=False",
]


def stop(ranks, folder, send, *flags):
    """Start an endless run, call `send` once K-FAC's thread is at work, and return the exit code and stderr."""
    arguments = command(ranks, "-m", "baselines.run", *FLAGS, "--num_timesteps=1e9", f"--log_path={folder}", *flags)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    variables, progress = environment() | {"JOB_MARK": str(folder)}, folder / "progress.csv"
    with subprocess.Popen(arguments, env=variables, text=True, start_new_session=True, **pipes) as job:
        try:
            while not (progress.exists() and progress.read_text().count("\n") > 10):
                assert job.poll() is None, job.stderr.read()
                time.sleep(0.1)
            send(job)
            errors = job.communicate(timeout=60)[1]
        finally:
            job.terminate()
    assert not survivors(folder)
    return job.returncode, errors


def assert_resumes(folder, saved):
    steps = read_checkpoint(folder)["run"]["tally"]["env_steps"]
    run.main([*FLAGS, f"--max_iters={saved + 2}", f"--log_path={folder}", "--resume"])
    logged = logger.read_csv(folder / "progress.csv")
    assert list(logged["nupdates"]) == list(range(1, saved + 3)) and logged["env_steps"].iloc[-1] == steps + 80


def assert_stopped_cleanly(folder, errors, messages=(1,)):
    saved = read_checkpoint(folder)["run"]["tally"]["updates"]
    assert saved >= 9 and errors.count("Stopped by SIG") in messages and "Traceback" not in errors
    assert_resumes(folder, saved)


def test_ctrl_c_reaches_the_trainer_and_its_workers(tmp_path):
    code, errors = stop(0, tmp_path, lambda job: os.killpg(job.pid, signal.SIGINT), "--num_workers=2")
    assert code == 130 and len(errors.splitlines()) == 1
    assert_stopped_cleanly(tmp_path, errors)


def test_after_sigkill_latest_loads_and_no_worker_stays(tmp_path):
    stop(0, tmp_path, subprocess.Popen.kill, "--num_workers=1", "--checkpoint_seconds=1e-6")
    assert_resumes(tmp_path, read_checkpoint(tmp_path)["run"]["tally"]["updates"])


@pytest.mark.mpi
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1], ids=lambda number: number.name)
def test_a_signal_to_the_launcher_saves_and_another_number_of_ranks_resumes(tmp_path, number):
    code, errors = stop(2, tmp_path, lambda job: job.send_signal(number))
    is_killed = is_open_mpi() and number != signal.SIGUSR1
    assert code != 0 if is_killed else code == 128 + number
    # Once it has begun to end a job, Open MPI 5 passes on no more output.
    assert_stopped_cleanly(tmp_path, errors, (0, 1) if is_killed and is_open_mpi_5() else (1,))
    assert "ranks were 2 and are now 1" in (tmp_path / "log.txt").read_text()
