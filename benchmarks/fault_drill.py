"""Stop runs of every algorithm by all kinds of fault, resume each, and count what finishes and what is damaged.

Each run meets several faults in a row. Run it from the root of a clone. It can be stopped and run again.
"""

import argparse
import contextlib
import csv
import itertools
import json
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
from machine import MPIEXEC, hardware

from baselines.common._checkpoints import read_checkpoint

IN_A_WRITE, LOST_RANK, LOST_NODE, FULL_DISK = "SIGKILL in a write", "a lost rank", "a lost node", "a full disk"
FAULTS = ("SIGKILL", "SIGKILL", *[IN_A_WRITE] * 3, "SIGTERM", "SIGINT", "SIGHUP", LOST_RANK, LOST_NODE, FULL_DISK)
TWO_NODES = [MPIEXEC, "-n", "2", "-launcher", "fork", "-hosts", "localhost,127.0.0.1"]  # a proxy for each rank
# A checkpoint after every update and a row of the log for each, so that many kills land in a write.
COMMON = ["--resume", "--checkpoint_seconds=1e-6", "--save_interval=5", "--keep_checkpoints=3"]
COMMON += ["--log_interval=1", "--eval_interval=2000", "--eval_episodes=2", "--num_env=2", "--xla=False"]
CARTPOLE, PENDULUM = ["--env=CartPole-v1"], ["--env=Pendulum-v1", "--max_episode_steps=20"]
PPO = ["--nsteps=32", "--noptepochs=1"]
REPLAY = ["--block_steps=16", "--learning_starts=32", "--batch_size=8", "--train_freq=8", "--buffer_size=500"]
STAGES = ["--encoder_settings.frames=32", "--encoder_settings.max_iters=2", "--q_settings.max_iters=2"]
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
}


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
        rank = choices.choice([each for each in everyone if each.cmdline()[1:3] == ["-m", "baselines.run"]])
        if fault == IN_A_WRITE:
            _freeze_in_a_write(job, everyone, folder)
        if fault == FULL_DISK:  # for which a cap on the size of files stands, since that needs no root
            for process in everyone:
                process.rlimit(psutil.RLIMIT_FSIZE, (choices.randrange(2000),) * 2)
        elif fault in (LOST_RANK, LOST_NODE):
            _signal([rank.parent(), rank] if fault == LOST_NODE else [rank], signal.SIGKILL)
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
            if path.suffix == ".npz":
                dict(np.load(path))
            elif path.parent.name == "checkpoints":
                read_checkpoint(path)
            elif path.suffix == ".json":
                json.loads(path.read_text())
            elif path.suffix == ".csv" and finished:
                _check_table(path, read_checkpoint(path.parent)["run"]["tally"])
        except Exception:
            yield path


def _check_table(path: Path, tally: dict[str, int]) -> None:
    with path.open(newline="") as file:
        header, *rows = csv.reader(line for line in file if not line.startswith("#"))
    assert header not in rows and all(len(row) == len(header) for row in rows)
    if path.name == "progress.csv":
        steps = [int(row[header.index("env_steps")]) for row in rows]
        assert steps == sorted(set(steps)) and (len(steps), steps[-1]) == (tally["updates"], tally["env_steps"])


def drill(alg: str, faults: list[str], choices: random.Random) -> Counter[str]:
    counts, needs_two = Counter[str](), {LOST_RANK, LOST_NODE} & set(faults)
    launcher = TWO_NODES if needs_two or choices.random() < 0.2 else []
    with tempfile.TemporaryDirectory() as parent:
        folder, faulty = Path(parent, "run"), set()
        command = [*launcher, sys.executable, "-m", "baselines.run", f"--alg={alg}", f"--log_path={folder}"]
        command += [*COMMON, *FLAGS[alg]]
        for fault in faults:
            strike([*command, "--max_iters=1000000"], folder, fault, choices)
            faulty.update(damaged(folder, finished=False))
            counts.update(
                {"faults": 1, fault: 1, "on 2 ranks": bool(launcher), "left a draft": any(folder.rglob("*.partial"))}
            )
        has_begun = (folder / "checkpoints" / "latest").exists()
        updates = read_checkpoint(folder)["run"]["tally"]["updates"] if has_begun else 0
        resumed = subprocess.run([*command, f"--max_iters={updates + 3}"], stdout=subprocess.DEVNULL, timeout=600)
        finished = resumed.returncode == 0 and read_checkpoint(folder)["run"]["finished"]
        faulty.update(damaged(folder, finished=True))
    counts.update({"runs": 1, "finished": finished, "damaged": len(faulty)})
    print(alg, 2 if launcher else 1, faults, "finished" if finished else "FAILED", *faulty, file=sys.stderr, flush=True)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--each", type=int, default=4, help="faults for each run")
    parser.add_argument("--algorithms", nargs="+", choices=FLAGS, default=list(FLAGS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/drill"), help="a folder for each run's counts")
    arguments = parser.parse_args()
    cycle, counts = itertools.islice(itertools.cycle(FAULTS), arguments.kills), Counter[str]()
    faults = random.Random(arguments.seed).sample([*cycle], arguments.kills)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup, which the runs must not inherit
        signal.signal(signal.SIGHUP, lambda number, frame: None)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for alg, start in zip(itertools.cycle(arguments.algorithms), range(0, len(faults), arguments.each)):
        name = f"{arguments.seed}-{arguments.kills}-{arguments.each}-{start}-{alg}"
        if not (path := arguments.out / f"{name}.json").exists():
            path.write_text(json.dumps(drill(alg, faults[start : start + arguments.each], random.Random(name))))
        counts.update(json.loads(path.read_text()))
    print("Hardware:", hardware())
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))
    sys.exit(counts["finished"] != counts["runs"] or counts["damaged"] > 0)


if __name__ == "__main__":
    main()
