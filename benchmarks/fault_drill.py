"""Stop studies and runs of every algorithm by all kinds of fault, resume each, and count what finishes or is damaged.

Each run meets several faults in a row. The drill can be stopped and run again, and several can
share --out to use more cores.
"""

import argparse
import contextlib
import csv
import functools
import json
import math
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from baselines.common._checkpoints import read_checkpoint
from baselines.common._files import lock_alone
from benchmarks.machine import MPIEXEC
from benchmarks.pages import publish

IN_A_WRITE, LOST_RANK, LOST_NODE, FULL_DISK = "SIGKILL in a write", "a lost rank", "a lost node", "a full disk"
LOST_PARENT = "SIGKILL of the parent alone"  # a study's, which has neither ranks nor nodes to lose
FAULTS = ("SIGKILL", IN_A_WRITE, IN_A_WRITE, "SIGTERM", "SIGINT", "SIGHUP", FULL_DISK)
_KINDS = (*dict.fromkeys(FAULTS), LOST_RANK, LOST_NODE, LOST_PARENT)
TWO_NODES = [MPIEXEC, "-n", "2", "-launcher", "fork", "-hosts", "localhost,127.0.0.1"]  # a proxy for each rank
# A checkpoint after every update and a row of the log for each, so that many kills land in a write.
COMMON = ["--resume", "--checkpoint_seconds=1e-6", "--save_interval=5", "--keep_checkpoints=3"]
COMMON += ["--log_interval=1", "--eval_interval=2000", "--eval_episodes=2", "--num_env=2", "--xla=False"]
CARTPOLE, PENDULUM = ["--env=CartPole-v1"], ["--env=Pendulum-v1", "--max_episode_steps=20"]
PPO = ["--nsteps=32", "--noptepochs=1"]
REPLAY = ["--block_steps=16", "--learning_starts=32", "--batch_size=8", "--train_freq=8", "--buffer_size=500"]
STAGES = ["--encoder_settings.frames=32", "--encoder_settings.max_iters=2", "--q_settings.max_iters=2"]
SHOWN = "--demonstrations=tests/data/format-1/shown.npz"
GAME = "--env=pettingzoo.classic.tictactoe_v3"
LIMITED = ["--env=benchmarks.velocity:HopperVelocity-v0", "--cost_limit=1"]
# By algorithm, with any variant after a slash.
FLAGS = {
    **dict.fromkeys(("a2c", "acktr", "random"), CARTPOLE),
    **{name: [*CARTPOLE, *PPO] for name in ("ppo2", "ibac", "ibac_sni")},
    **{name: [*CARTPOLE, *REPLAY] for name in ("deepq", "sac_discrete")},
    **{name: [*PENDULUM, *REPLAY] for name in ("sac", "td3", "tqc", "crossq", "ddpg")},
    "pqn": [*CARTPOLE, *PPO],
    "mappo": ["--env=mpe2.simple_adversary_v3", *PPO],
    "acer": [*CARTPOLE, "--replay_start=40", "--buffer_size=200"],
    "her": ["--env=tests.support.goals:Reach-v0", "--n_batches=2", "--num_hidden=8", "--buffer_size=500"],
    "ppo1": [*CARTPOLE, "--timesteps_per_actorbatch=64", "--optim_epochs=1"],
    "trpo_mpi": [*CARTPOLE, "--timesteps_per_batch=64", "--vf_iters=1"],
    "acktr_cont": ["--env=InvertedPendulum-v5", "--timesteps_per_batch=64", "--vf_iters=2", "--num_workers=0"],
    "ippo": ["--env=mpe2.simple_adversary_v3", *PPO],
    "aup": [*CARTPOLE, *PPO, "--noop=0", *STAGES],  # with aup_encoder and aup_q as its stages
    "dist_match": [
        "--env=procgen-coinrun-v0",
        *PPO,
        "--network=cnn_small",
        "--num_val_envs=1",
        "--max_episode_steps=9",
    ],
    "ars": [*PENDULUM, "--num_directions=2", "--num_env=1"],
    "bc": [*CARTPOLE, SHOWN, "--patience=0", "--gradient_steps=4"],
    "iql": [*CARTPOLE, SHOWN, "--block_steps=4", "--batch_size=8"],
    "gail": [*CARTPOLE, SHOWN, "--timesteps_per_batch=64", "--vf_iters=1"],
    "gail_ppo2": [*CARTPOLE, SHOWN, *PPO],
    "deepq/quantiles": [*CARTPOLE, *REPLAY, "--num_quantiles=5"],
    "ppo2/self-play": [GAME, *PPO, "--snapshot_interval=200"],
    "deepq/self-play": [GAME, *REPLAY, "--snapshot_interval=200"],
    "ppo2/limit": [*LIMITED, *PPO],
    "sac/limit": [*LIMITED, *REPLAY],
}
STUDY = ["--only", "--search", "lr=log:1e-4..1e-2", "--finalists=1", "--seeds=1"]
STUDY += [
    "--",
    "--alg=a2c",
    *CARTPOLE,
    "--num_timesteps=20000",
    "--checkpoint_seconds=1e-6",
    "--xla=False",
    "--log_interval=1",
]


def _versions(folder: Path) -> set[tuple[Path, int]]:
    with contextlib.suppress(OSError):
        return {(path, path.stat().st_mtime_ns) for path in folder.rglob("config.json")}
    return set()


def _signal(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _freeze_in_a_write(job: psutil.Popen, everyone: list[psutil.Process], folder: Path) -> None:
    while job.poll() is None:
        if any(folder.rglob("*.partial")):
            _signal(everyone, signal.SIGSTOP)
            time.sleep(0.05)
            if any(folder.rglob("*.partial")):
                return
            _signal(everyone, signal.SIGCONT)
        time.sleep(0.0005)


def strike(command: list[str], folder: Path, fault: str, choices: random.Random) -> None:
    """Start the job, and bring the fault on it at a random moment after it has begun to write."""
    earlier = _versions(folder)
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as job:
        while not _versions(folder) - earlier and job.poll() is None:
            time.sleep(0.01)
        time.sleep(choices.uniform(0, 1.5))
        if job.poll() is not None:
            sys.exit(f"This command ended by itself: {' '.join(command)}\n{job.stderr.read()}")
        everyone = [job, *job.children(recursive=True)]
        if fault == IN_A_WRITE:
            _freeze_in_a_write(job, everyone, folder)
        if fault == FULL_DISK:  # for which a cap on the size of files stands, since that needs no root
            for process in everyone:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.rlimit(psutil.RLIMIT_FSIZE, (choices.randrange(2000),) * 2)
        elif fault in (LOST_RANK, LOST_NODE):
            rank = choices.choice([each for each in everyone if each.cmdline()[1:3] == ["-m", "baselines.run"]])
            _signal([rank.parent(), rank] if fault == LOST_NODE else [rank], signal.SIGKILL)
        elif fault == LOST_PARENT:
            job.kill()
        elif fault.startswith("SIGKILL"):
            _signal(everyone, signal.SIGKILL)
        else:
            job.send_signal(signal.Signals[fault])
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.communicate(timeout=90)
        if survivors := psutil.wait_procs(everyone, timeout=30)[1]:
            _signal(survivors, signal.SIGKILL)
            sys.exit(f"Processes outlived {fault} in {' '.join(command)}")


def damaged(folder: Path, *, finished: bool) -> Iterator[Path]:
    """Checkpoints must be whole at every moment, and logs once the run has been resumed."""
    for path in folder.rglob("[!.]*"):
        try:
            if ".old-" in path.parent.name:  # a resume may move aside only a run that was stopped before it began
                assert path.name != "progress.csv" or not path.stat().st_size
                assert not (path.name == "checkpoints" and any(path.glob("[!.]*")))
            elif path.suffix == ".npz":
                dict(np.load(path))
            elif path.parent.name == "checkpoints":
                read_checkpoint(path)
            elif path.suffix == ".json":
                json.loads(path.read_text())
            elif path.suffix == ".csv" and finished:
                _check_table(path)
        except Exception:
            yield path


def _check_table(path: Path) -> None:
    with path.open(newline="") as file:
        header, *rows = csv.reader(line for line in file if not line.startswith("#"))
    assert header not in rows and all(len(row) == len(header) for row in rows)
    if path.name == "progress.csv":
        tally = read_checkpoint(path.parent)["run"]["tally"]
        steps = [int(row[header.index("env_steps")]) for row in rows]
        assert steps == sorted(set(steps)) and (len(steps), steps[-1]) == (tally["updates"], tally["env_steps"])


def _repeat_run(case: str, launcher: list[str], folder: Path, *, to_finish: bool) -> list[str]:
    has_begun = (folder / "checkpoints" / "latest").exists()
    updates = read_checkpoint(folder)["run"]["tally"]["updates"] if has_begun else 0
    flags = [f"--alg={case.partition('/')[0]}", f"--log_path={folder}", *COMMON, *FLAGS[case]]
    return [
        *launcher,
        sys.executable,
        "-m",
        "baselines.run",
        *flags,
        f"--max_iters={updates + 3 if to_finish else 10**6}",
    ]


def _repeat_study(folder: Path, *, to_finish: bool) -> list[str]:
    trials = len([*folder.glob("trials/*")]) + 1 if to_finish else 100
    return [sys.executable, "-m", "baselines.tune", f"--out={folder}", f"--trials={trials}", "--no_pruning", *STUDY]


def _has_finished(folder: Path) -> bool:
    """A study has if it names a winner, and every trial that it began has a score."""
    if not (folder / "trials").exists():
        return read_checkpoint(folder)["run"]["finished"]
    with (folder / "trials.csv").open(newline="") as file:
        states = [row["state"] for row in csv.DictReader(file)]
    return states == ["complete"] * len([*folder.glob("trials/*")]) and (folder / "best" / "config.json").exists()


def drill(case: str, count: int, has_two_ranks: bool, choices: random.Random) -> Counter[str]:
    counts, launcher = Counter[str](), TWO_NODES if has_two_ranks and case != "tune" else []
    repeat = _repeat_study if case == "tune" else functools.partial(_repeat_run, case, launcher)
    kinds = [*FAULTS, *([LOST_RANK, LOST_NODE] if launcher else [LOST_PARENT] if case == "tune" else [])]
    faults = choices.sample(kinds * math.ceil(count / len(kinds)), count)
    with tempfile.TemporaryDirectory() as parent:
        folder, faulty = Path(parent, "run"), set()
        command = repeat(folder, to_finish=False)
        for fault in faults:
            strike(command, folder, fault, choices)
            faulty.update(damaged(folder, finished=False))
            counts.update(
                {"faults": 1, fault: 1, "on 2 ranks": bool(launcher), "left a draft": any(folder.rglob("*.partial"))}
            )
        resumed = subprocess.run(repeat(folder, to_finish=True), stdout=subprocess.DEVNULL, timeout=600)
        finished = resumed.returncode == 0 and _has_finished(folder)
        faulty.update(damaged(folder, finished=True))
    counts.update({"runs": 1, "finished": finished, "damaged": len(faulty)})
    print(
        case, 2 if launcher else 1, faults, "finished" if finished else "FAILED", *faulty, file=sys.stderr, flush=True
    )
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--each", type=int, default=8, help="faults for each run")
    parser.add_argument("--algorithms", nargs="+", choices=[*FLAGS, "tune"], default=[*FLAGS, "tune"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/drill"), help="a folder for each run's counts")
    arguments = parser.parse_args()
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup, which the runs must not inherit
        signal.signal(signal.SIGHUP, lambda number, frame: None)
    arguments.out.mkdir(parents=True, exist_ok=True)
    counts, cases = Counter[str](), arguments.algorithms
    for index, start in enumerate(range(0, arguments.kills, arguments.each)):
        rounds, place = divmod(index, len(cases))
        case, count = cases[place], min(arguments.each, arguments.kills - start)
        name = f"{arguments.seed}-{arguments.each}-{start}-{count}-{case.replace('/', '-')}"
        with (arguments.out / f"{name}.json").open("a+") as file:
            if lock_alone(file) and not file.tell():
                # Each case has two ranks in every third round.
                json.dump(drill(case, count, (rounds + place) % 3 == 0, random.Random(name)), file)
            file.seek(0)
            counts.update(json.loads(file.read() or "{}"))
    names = "faults", *_KINDS, "on 2 ranks", "left a draft", "runs", "finished", "damaged"
    is_whole = counts["faults"] == arguments.kills >= 1000 and cases == [*FLAGS, "tune"]
    publish("faults", [[counts[name] for name in names]], *names, is_whole=is_whole)
    sys.exit(counts["finished"] != counts["runs"] or counts["damaged"] > 0)


if __name__ == "__main__":
    main()
