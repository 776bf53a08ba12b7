"""Race our defaults against Stable-Baselines3 and SBX, from the command to a target score.

python -m benchmarks.suite peers   # record the peers' learning curves that the suite still lacks
python -m benchmarks.suite race    # time our runs, and the peers' rates beside them. Use an idle machine
python -m benchmarks.suite try --flags gamma=0.9   # our runs alone, for choosing defaults on the tuning half

The first two can be stopped and run again. Both Pythons need the packages in benchmarks/suite/requirements.txt.
"""

import argparse
import itertools
import json
import math
import sys
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from benchmarks.machine import hardware
from benchmarks.suite.peer import ZOO
from benchmarks.suite.tasks import HELD_OUT, TASKS, TUNING, env_id
from benchmarks.suite.watching import watch

_PEER_CURVES = Path(__file__).with_name("peer_curves.jsonl")
_RACES = Path("runs/suite.jsonl")  # delete it to race again
_PEERS = ("sb3/defaults", "sbx/defaults", "sb3/zoo", "sbx/zoo")
_MOST_SECONDS = 600
_LATER = 3  # a score is read again after this many times the steps that the peer needs
_SECONDS_FOR_A_RATE = 10


def _read(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def _append(path, row):
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        print(json.dumps(row), file=file)  # a target that was never reached has Infinity


def _matching(rows, **wanted):
    return [row for row in rows if wanted.items() <= row.items()]


def _our_command(task, alg, seed, flags=()):
    flags = [f"--{flag}" for flag in (f"alg={alg}", f"env={env_id(task)}", f"seed={seed}", *flags)]
    return lambda folder: [sys.executable, "-m", "baselines.run", *flags, f"--log_path={folder}"]


def _peer_command(python, task, alg, peer, seed):
    return lambda folder: [python, "-m", "benchmarks.suite.peer", str(folder), task, alg, peer, str(seed)]


def _cases(options):
    pairs = itertools.product(options.tasks, options.algs)
    return [(task, alg) for task, alg in pairs if alg in TASKS[task].algorithms()]


def _has_taken(curve, steps):
    return len(curve.steps) > 0 and curve.steps[-1] >= steps


def record_peer(python, task, alg, peer, seed, most_seconds):
    """The first seed runs on after the target, for the score that it has later."""
    target, factor = TASKS[task].target_for(alg), 1 if seed else _LATER

    def is_enough(curve):
        return _has_taken(curve, factor * curve.reaching(target)[0])

    curve = watch(_peer_command(python, task, alg, peer, seed), TASKS[task].window, is_enough, most_seconds)
    marks = np.linspace(0, curve.steps[-1], 21)[1:]
    scores = [float(f"{curve.score_at(mark):.4g}") for mark in marks]
    return {"steps": curve.reaching(target)[0], "last_step": curve.steps[-1], "curve": scores}


def peer_seconds(python, task, alg, peer, steps):
    """How long the peer needs for these steps today. Its start is timed, and the rest follows from its rate."""
    settings = ZOO[f"{alg}/{task}"] if peer.endswith("zoo") else {}
    # PPO learns only between its rollouts, so the rate is taken over whole rounds of the two.
    period = settings.get("n_envs", 1) * settings.get("n_steps", 2048) if alg == "ppo2" else 1
    first = settings.get("learning_starts", 100) + max(2 * period, 1000)

    def is_enough(curve):
        is_timed = (
            _has_taken(curve, first + 2 * period)
            and curve.seconds[-1] > _seconds_at(curve, first) + _SECONDS_FOR_A_RATE
        )
        return is_timed or _has_taken(curve, steps)

    curve = watch(_peer_command(python, task, alg, peer, 0), 1, is_enough, _MOST_SECONDS)
    if _has_taken(curve, steps):
        return _seconds_at(curve, steps)
    last = first + (curve.steps[-1] - first) // period * period
    rate = (last - first) / (_seconds_at(curve, last) - _seconds_at(curve, first))
    return _seconds_at(curve, last) + (steps - last) / rate


def _seconds_at(curve, steps):
    return float(np.interp(steps, curve.steps, curve.seconds))


def run_ours(task, alg, seed, flags=(), later=0.0, most_seconds=_MOST_SECONDS):
    """The steps and seconds to the target, and the score after `later` steps."""
    target = TASKS[task].target_for(alg)

    def is_enough(curve):
        return _has_taken(curve, max(curve.reaching(target)[0], later))

    curve = watch(_our_command(task, alg, seed, flags), TASKS[task].window, is_enough, most_seconds)
    steps, seconds = curve.reaching(target)
    return {
        "steps": steps,
        "seconds": round(seconds, 2),
        "score": curve.score_at(later or curve.steps[-1]),
        "last_step": curve.steps[-1],
    }


def race(python, task, alg, seeds):
    """Our runs, and for each peer that is on record, the median of its steps and the seconds that those take."""
    peers = {}
    for peer in _PEERS:
        if runs := _matching(_read(_PEER_CURVES), task=task, alg=alg, peer=peer):
            steps = median(run["steps"] for run in runs)
            if steps < math.inf:
                seconds = round(peer_seconds(python, task, alg, peer, steps), 1)
                peers[peer] = {"steps": steps, "seconds": seconds, "score": _later_score(runs, steps)}
    fastest = min(peers.values(), key=lambda peer: peer["seconds"], default={"steps": 0})
    ours = [run_ours(task, alg, seed, later=_LATER * fastest["steps"]) for seed in seeds]
    return {"hardware": hardware(), "ours": ours, "peers": peers}


def _later_score(runs, steps):
    def score(run):
        marks = np.linspace(0, run["last_step"], 21)[1:]
        return np.interp(_LATER * steps, marks, np.array(run["curve"], float))  # or its last, if it ended before

    return float(np.median([*map(score, runs)]))


def print_races():
    columns = [
        "task",
        "algorithm",
        "our seconds, by seed",
        "the peer's at its defaults",
        "sooner",
        "the Zoo's",
        "sooner",
    ]
    columns += ["steps, ours / the peer's", "later score, ours / the peer's"]
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    ratios = {}
    for row in _read(_RACES):
        seconds, cells = [run["seconds"] for run in row["ours"]], []
        for kind in ("defaults", "zoo"):
            times = {name: peer["seconds"] for name, peer in row["peers"].items() if name.endswith(kind)}
            if name := min(times, key=times.get, default=None):
                ratio = times[name] / median(seconds)
                ratios.setdefault((row["task"] in HELD_OUT, row["alg"], kind), []).append(ratio)
            cells += [f"{times[name]:.0f} ({name.partition('/')[0]})", f"{ratio:.1f}×"] if name else ["", ""]
        peer = min(row["peers"].values(), key=lambda peer: peer["seconds"], default=None)
        steps, score = (median(run[key] for run in row["ours"]) for key in ("steps", "score"))
        cells += [f"{steps / peer['steps']:.2f}", f"{score:.4g} / {peer['score']:.4g}"] if peer else ["", ""]
        print(
            f"| {row['task']} | {row['alg']} | {', '.join(f'{each:.1f}' for each in seconds)} | {' | '.join(cells)} |"
        )
    for (is_held_out, alg, kind), own in sorted(ratios.items()):
        mean = geometric_mean(own) if all(own) else 0
        print(
            f"{'Held-out' if is_held_out else 'Tuning'} half, {alg} against {kind}: {mean:.1f}× over {len(own)} tasks"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["peers", "race", "try"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, help="by default all, or for try the tuning half")
    parser.add_argument("--algs", nargs="+", default=["ppo2", "sac", "td3", "deepq"])
    parser.add_argument("--peers", nargs="+", choices=_PEERS, default=_PEERS)
    parser.add_argument("--seeds", nargs="+", type=int, help="by default 0, 1 and 2, or for try 10")
    parser.add_argument("--flags", nargs="*", default=[], help="for try: settings of ours, as name=value")
    parser.add_argument("--seconds", type=float, default=60, help="for try: the limit on each run")
    parser.add_argument("--peer_python", default=".venv-peers/bin/python", help="a Python with peers.txt installed")
    options = parser.parse_args()
    is_trial = options.action == "try"
    options.tasks, seeds = (
        options.tasks or list(TUNING if is_trial else TASKS),
        options.seeds or ([10] if is_trial else [0, 1, 2]),
    )

    for task, alg in _cases(options):
        case = {"task": task, "alg": alg}
        if is_trial:
            for seed in seeds:
                run = run_ours(task, alg, seed, options.flags, most_seconds=options.seconds)
                outcome = f"{run['seconds']:.1f} s" if run["steps"] < math.inf else f"only {run['score']:.4g}"
                print(
                    f"{task}, {alg}, seed {seed}: {outcome} at {min(run['steps'], run['last_step']):,.0f} steps",
                    flush=True,
                )
        elif options.action == "peers":
            peers = [peer for peer in options.peers if peer.endswith("defaults") or f"{alg}/{task}" in ZOO]
            for peer, seed in itertools.product(peers, seeds):
                if not _matching(_read(_PEER_CURVES), **case, peer=peer, seed=seed):
                    result = record_peer(options.peer_python, task, alg, peer, seed)
                    _append(_PEER_CURVES, case | {"peer": peer, "seed": seed} | result)
        elif _matching(_read(_PEER_CURVES), **case) and not _matching(_read(_RACES), **case):
            _append(_RACES, case | race(options.peer_python, task, alg, seeds))
    if options.action == "race":
        print_races()


if __name__ == "__main__":
    main()
