import json
import os
import shlex
import signal
import subprocess
import time

import pandas
import psutil
import pytest

from baselines import compare, sweep
from baselines._commands.jobs import Job, run_jobs, split_cores
from baselines.common._secrets import masked_command
from baselines.common.settings import split_flags
from tests.support import mpi
from tests.support.logs import write_run

# Waits, once, in its second update until it is interrupted. With broken=True it cannot be made.
LAB = """
import json, os, pathlib, time
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

def make(broken):
    if broken:
        raise OSError("no licence")
    return CartPoleEnv()

def spoil(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: float("nan"))

def wait(run):
    if run.tally.updates == 2 and not pathlib.Path("waiting").exists():
        pathlib.Path("draft").write_text(json.dumps([os.getpid(), run.ranks.host.cores, os.environ["OMP_NUM_THREADS"]]))
        os.rename("draft", "waiting")
        time.sleep(500)

gymnasium.register("Pole-v0", make)
"""


def plan(grid, seeds, words, out, arms=()):
    return sweep.plan(grid, seeds, split_flags(words), out, arms)


def test_a_sweep_is_interrupted_resumes_survives_a_failure_and_skips(tmp_path, monkeypatch, capsys):
    (tmp_path / "lab.py").write_text(LAB)
    monkeypatch.setattr(sweep, "usage_error", lambda flags: None)  # which would import lab into this process
    run = "--env=lab:Pole-v0 --callbacks=lab:wait --alg=tests.support.jobs"
    run += " --block_steps=64 --max_iters=3 --plot_curves=False"
    arguments = ["-m", "baselines.sweep", "--out=out", "--grid", "env_kwargs.broken=True,False", "--", *run.split()]
    options = {"cwd": tmp_path, "env": mpi.environment(), "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(mpi.command(0, *arguments), start_new_session=True, **options) as process:
        while not (tmp_path / "waiting").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        errors = process.communicate()[1]
    child, cores, threads = json.loads((tmp_path / "waiting").read_text())
    assert process.returncode == 130 and "Traceback" not in errors and not psutil.pid_exists(child)
    assert cores == int(threads) == max(1, len(os.sched_getaffinity(0)) // 2)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", mpi.environment()["PYTHONPATH"])
    with pytest.raises(SystemExit, match="1"):
        sweep.main(arguments[2:])
    assert "1 of 2 runs failed" in (errors := capsys.readouterr().err) and "no licence" in errors
    folder = tmp_path / "out" / "env_kwargs.broken=False" / "seed-0"
    assert "Resuming after update 1" in (folder / "output.txt").read_text()
    progress, table = pandas.read_csv(folder / "progress.csv"), pandas.read_csv(tmp_path / "out" / "summary.csv")
    assert progress["env_steps"].tolist() == [64, 128, 192]
    assert table["n"].tolist() == [0, 1] and table["mean"][1] == pytest.approx(progress["eprewmean"][2])
    assert (tmp_path / "out" / "curves.png").exists()

    sweep.main(["--index=1", *arguments[2:]])
    assert capsys.readouterr().out == "Runs: 1 finished, none to do\n"


def test_the_runs_of_a_killed_sweep_save_and_end(tmp_path):
    (tmp_path / "lab.py").write_text(LAB)
    run = "--alg=tests.support.jobs --env=CartPole-v1 --callbacks=lab:wait --max_iters=3 --plot_curves=False"
    command = mpi.command(0, "-m", "baselines.sweep", "--out=out", "--", *run.split())
    with subprocess.Popen(command, cwd=tmp_path, env=mpi.environment() | {"JOB_MARK": str(tmp_path)}) as process:
        while not (tmp_path / "waiting").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    assert not mpi.survivors(tmp_path)
    assert "Update 1 is saved" in next(tmp_path.rglob("output.txt")).read_text()


def finished_sweep(out):
    for job in plan(["lr=0.1,0.2"], [0, 1], ["--env=CartPole-v1"], out):
        score = float(job.flags["lr"]) * 10 + 4 * job.seed
        write_run(job.path, [0, score], command=job.command(), seed=job.seed, lr=job.flags["lr"])
    return ["--out", str(out), "--seeds", "0", "1", "--grid", "lr=0.1,0.2"]


def test_the_table_has_only_this_sweeps_runs(tmp_path, capsys):
    flags = finished_sweep(tmp_path)
    write_run(tmp_path / "lr=0.1" / "seed-0.old-1", [99], seed=0)
    write_run(tmp_path / "lr=0.1" / "seed-2", [99], seed=2)
    sweep.main([*flags, "--", "--env=CartPole-v1"])
    table = pandas.read_csv(tmp_path / "summary.csv")
    assert table[["lr", "n", "mean", "min", "max"]].to_numpy().tolist() == [[0.1, 2, 3, 1, 5], [0.2, 2, 4, 2, 6]]
    assert table["std"].tolist() == pytest.approx([8**0.5] * 2)
    assert pandas.read_csv(tmp_path / "curves.csv")["mean"].tolist() == [0, 3, 0, 4]
    assert "0.1 eprewmean 2 2 3 2.8284 1 5 20 0" in " ".join(capsys.readouterr().out.split())


def test_the_table_has_the_numbers_of_compare(tmp_path):
    flags = finished_sweep(tmp_path)
    for log in tmp_path.rglob("progress.csv"):
        table = pandas.read_csv(log)
        table.assign(eval_eprewmean=10 * table["eprewmean"]).to_csv(log, index=False)
    sweep.main([*flags, "--", "--env=CartPole-v1"])
    compare.main([str(tmp_path), "--out", str(tmp_path / "compared.csv")])
    compared = pandas.read_csv(tmp_path / "compared.csv").query("statistic == 'mean'")["value"]
    assert pandas.read_csv(tmp_path / "summary.csv")["mean"].tolist() == compared.tolist() == [30, 40]


def failure_and_table(out, capsys, *words):
    with pytest.raises(SystemExit, match="1"):
        sweep.main(["--out", str(out), "--seeds", "0", "1", "--", "--env=CartPole-v1", *words])
    return capsys.readouterr().err, pandas.read_csv(out / "summary.csv")[["n", "mean"]].to_numpy().tolist()


def test_a_run_whose_flag_was_dropped_is_refused_and_shares_no_mean(tmp_path, capsys):
    for seed, more in enumerate([["--lr=1e-7", "--log_interval=1"], []]):
        (job,) = plan([], [seed], ["--env=CartPole-v1", *more], tmp_path)
        write_run(job.path, [10 * seed], command=job.command(), seed=seed, lr=1e-7 if more else 3e-4)
    message, table = failure_and_table(tmp_path, capsys)
    assert "seed=0: It was begun with --lr." in message and table == [[1, 10]]


def test_runs_that_the_same_flags_gave_other_settings_share_no_mean(tmp_path, capsys):
    for job, preset in zip(plan([], [0, 1], ["--env=CartPole-v1"], tmp_path), ["none", "general"], strict=True):
        write_run(job.path, [job.seed], command=job.command(), seed=job.seed, preset=preset, nsteps=len(preset))
    message, table = failure_and_table(tmp_path, capsys)
    assert "seed=1: It is ppo2, preset=general" in message and table == [[1, 0]]


def test_no_secret_is_written_or_printed(tmp_path, capsys):
    grid, shared = "env_kwargs.url=x://me:hunter2@a,x://me:hunter2@b", ["--env_kwargs.api_key=hunter2"]
    for job in plan([grid], [0], shared, tmp_path):
        assert job.flags["env_kwargs.url"].startswith("x://me:hunter2@")
        write_run(job.path, [1], command=masked_command(job.command()))
    for more in ([], ["--dry_run"]):
        sweep.main(["--out", str(tmp_path), *more, "--grid", grid, "--", *shared])
    printed = "".join(capsys.readouterr())
    assert "2 finished, none to do" in printed and "hunter2" not in printed
    for path in tmp_path.rglob("*"):
        assert "hunter2" not in path.name and (path.is_dir() or b"hunter2" not in path.read_bytes())


def test_slots_share_the_gpus_out(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(Job, "command", lambda job: ["printenv", "CUDA_VISIBLE_DEVICES"])
    jobs = plan([], [0, 1, 2], [], tmp_path)
    run_jobs(jobs, 3, lambda job, reason: None)
    assert [(job.path / "output.txt").read_text() for job in jobs] == ["3\n", "5\n", "3\n"]


def test_a_finished_run_with_other_flags_is_not_skipped(tmp_path, capsys):
    flags = finished_sweep(tmp_path)
    for more, state in (([], "finished"), (["--gamma=0.5"], "to run")):
        sweep.main([*flags, "--dry_run", "--", "--env=CartPole-v1", *more])
        assert [line.rpartition(": ")[2] for line in capsys.readouterr().out.splitlines()] == [state] * 4


def test_a_dry_run_prints_commands_and_writes_nothing(tmp_path, capsys):
    grid = ["alg=ppo2,a2c", "env=CartPole-v1,Acrobot-v1", "lr=lambda f: min(f, 0.1)"]
    sweep.main(["--out", str(tmp_path / "out"), "--dry-run", "--index=5", "--seeds", "3", "4", "--grid", *grid])
    words = shlex.split(capsys.readouterr().out, comments=True)
    assert words[3:-1] == ["--alg=ppo2", "--env=Acrobot-v1", "--lr=lambda f: min(f, 0.1)", "--seed=4", "--resume"]
    assert not list(tmp_path.iterdir())


def test_values_stay_whole_and_inside_the_folder(tmp_path):
    values = ["../../x", ".._.._x", "/x", "$(x); `y`", "[1, 2]", "'a,b'", "it's", "x" * 300, "x" * 301, "a.old-1"]
    jobs = plan([f"env_kwargs.v={','.join(values)}"], [0], ["--env_kwargs={}"], tmp_path)
    assert [job.command()[3:5] for job in jobs] == [["--env_kwargs={}", f"--env_kwargs.v={each}"] for each in values]
    for job in jobs:
        job.path.mkdir(parents=True)  # raises for a name that is taken or too long
        assert job.path.resolve().parent.parent == tmp_path.resolve()


def test_cores_are_shared_only_when_there_are_too_few():
    assert split_cores([0, 2, 4, 6, 8], 2) == [[0, 2], [4, 6]]
    assert split_cores([0, 1], 3) == [[0], [1], [0]]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--grid lr", "name=value"),
        ("--grid ../lr=1", "name=value"),
        ("--grid lr=1e-3,0.001", "twice"),
        ("--grid env_kwargs.api_key=a,b", "value *** twice"),
        ("--grid lr=1,2 -- --lr=3", "given again"),
        ("--grid num_timesteps=1,2 -- --total-timesteps=3", "given again"),
        ("--grid lrr=1,2", "Did you mean lr?"),
        ("--grid log_path=a,b", "--out"),
        ("-- --seed=1", "--seeds"),
        ("--seeds 1 1", "must all differ"),
        ("--seeds x", "a whole number"),
        ("--jobs 0", "at least 1"),
        ("--index 1", "from 0 to 0"),
        ("--env=CartPole-v1", "-- RUN FLAGS"),
    ],
)
def test_bad_usage(tmp_path, capsys, flags, cause):
    with pytest.raises(SystemExit, match="2"):
        sweep.main(["--out", str(tmp_path / "out"), *flags.split()])
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert not list(tmp_path.iterdir())


def test_a_run_that_diverges_is_counted_and_gives_no_mean(tmp_path, capsys, monkeypatch):
    (tmp_path / "lab.py").write_text(LAB)
    run = "--alg=tests.support.jobs --env=CartPole-v1 --wrappers=lab:spoil --max_iters=3 --plot_curves=False"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", mpi.environment()["PYTHONPATH"])
    with pytest.raises(SystemExit, match="1"):
        sweep.main(["--out=out", "--", *run.split()])
    (row,) = pandas.read_csv(tmp_path / "out" / "summary.csv").itertuples()
    assert row.diverged == 1 and pandas.isna(row.mean)
    compare.main([str(tmp_path)])
    assert "1 of 1 diverged" in capsys.readouterr().out
