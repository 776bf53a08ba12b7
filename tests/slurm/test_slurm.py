"""Jobs under a real SLURM of two nodes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from baselines import bench, logger
from baselines.common._checkpoints import read_checkpoint
from tests.support.mpi import ROOT, environment

SMALL = ["--nsteps=14", "--nminibatches=1", "--noptepochs=1", "--log_interval=1", "--xla=False", "--plot_curves=False"]
TRAIN = ["python", "-m", "baselines.run", "--env=CartPole-v1", "--max_iters=2", *SMALL]


@pytest.fixture
def slurm(tmp_path):
    def call(*words):
        variables = environment() | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
        return subprocess.run(words, cwd=tmp_path, env=variables, text=True, capture_output=True, timeout=500)

    return call


def test_the_job_script_trains_on_two_nodes_saves_at_its_limit_and_requeues_itself(slurm, tmp_path):
    # SLURM looks every 30 seconds, so each life is warned after 60 to 90, and the second is over by then.
    job = ["--ntasks=2", "--time=3", "--signal=USR1@90", "--output=job.txt", ROOT / "examples/slurm_job.sh"]
    flags = ["--env=tests.slurm.tasks:SlowAtFirst-v0", "--max_iters=100", "--num_env=1", "--log_path=run", *SMALL]
    submitted = slurm("sbatch", "--wait", "--parsable", *job, *flags)
    output, run = (tmp_path / "job.txt").read_text(), tmp_path / "run"
    record = slurm("scontrol", "show", "job", submitted.stdout.strip()).stdout
    assert {"JobState=COMPLETED", "Restarts=1", "NodeList=node[1-2]"} <= set(record.split()), record + output

    assert output.count("Stopped by SIGUSR1. Update") == output.count("Resuming after update") == 1
    assert "Resuming after update 0" not in output and "Traceback" not in output
    assert list(logger.read_csv(run / "progress.csv")["env_steps"]) == list(range(28, 2801, 28))
    assert len(bench.load_results(run)) == 400 and read_checkpoint(run)["run"]["finished"]
    assert [path.name for path in tmp_path.glob("run*")] == ["run"]


def test_the_job_script_does_not_requeue_a_mistake(slurm):
    submitted = slurm("sbatch", "--wait", "--parsable", "--ntasks=2", ROOT / "examples/slurm_job.sh", "--lrr=1")
    record = slurm("scontrol", "show", "job", submitted.stdout.strip()).stdout
    assert submitted.returncode == 2 and {"JobState=FAILED", "Restarts=0"} <= set(record.split())


def test_tasks_that_mpi_does_not_see_are_refused(slurm, tmp_path):
    finished = slurm("srun", "--ntasks=2", "--mpi=none", *TRAIN)
    assert finished.returncode == 2 and "started 2 ranks, but MPI sees 1" in finished.stderr
    assert "srun --mpi=pmi2" in finished.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("start", "ranks"), [("srun --ntasks=1 --nodes=1", 1), ("", 1), ("mpiexec -launcher slurm -n 2", 2)]
)
def test_one_task_and_plain_python_run_alone_and_mpiexec_starts_its_own(slurm, tmp_path, start, ranks):
    job = " ".join([start, *TRAIN, "--log_path=run"])
    assert slurm("sbatch", "--wait", "--nodes=2", "--output=job.txt", f"--wrap={job}").returncode == 0, (
        tmp_path / "job.txt"
    ).read_text()
    assert json.loads((tmp_path / "run/config.json").read_text())["ranks"] == ranks


def test_a_sweep_is_a_job_array(slurm, tmp_path):
    sweep = "python -m baselines.sweep --out=sweep --seeds 0 1 {} -- " + " ".join(TRAIN[3:])
    task = "srun " + sweep.format("--index=$SLURM_ARRAY_TASK_ID")
    assert slurm("sbatch", "--wait", "--array=0-1", f"--wrap={task}").returncode == 0
    assert "Runs: 2 finished, none to do" in slurm(*sweep.format("").split()).stdout


def test_mpi_starts_whatever_the_heap_holds(slurm):
    """Freed bytes get into the wheel's UCX address, and SLURM then rejects it."""
    script = (
        "import os; litter = [os.urandom(size) for size in range(520, 9000)]; del litter;"
        "from baselines.common.ranks import Ranks; print(Ranks.join().gather(1))"
    )
    for _ in range(5):
        finished = slurm("timeout", "60", "srun", "--nodes=2", "--mpi=pmi2", "python", "-c", script)
        assert (finished.returncode, finished.stdout) == (0, "[1, 1]\n" * 2), finished.stderr
