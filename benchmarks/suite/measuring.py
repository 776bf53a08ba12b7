"""Running our commands and the peers', and what is read from their curves."""

import math
import sys
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.pages import origin
from benchmarks.suite.peer import ZOO
from benchmarks.suite.records import PEER_CURVES
from benchmarks.suite.tasks import FLAGS, TASKS, env_id
from benchmarks.suite.watching import watch

_LATER = 3  # a score is read again after this many times the steps that the peer needs
_MARKS = 20  # scores that are kept of a peer's curve
_SECONDS_FOR_A_RATE = 6


class Steps(NamedTuple):
    """The median over a peer's seeds."""

    steps: float
    reached: bool  # otherwise its runs were stopped, and it needs more than those steps
    seeds: int


def _peer_command(python, task, alg, peer, seed):
    return lambda folder: [python, "-m", "benchmarks.suite.peer", str(folder), task, alg, peer, str(seed)]


def _has_taken(curve, steps):
    return len(curve.steps) > 0 and curve.steps[-1] >= steps


def _marks(last_step):
    return np.linspace(0, last_step, _MARKS + 1)[1:]


def run_ours(task, alg, seed, most_seconds, flags=(), later=0.0):
    """The steps and seconds to the target, and the score there, or instead the score after `later` steps."""
    target = TASKS[task].target_for(alg)
    flags = [f"--{flag}" for flag in (*FLAGS.get(alg, [f"alg={alg}"]), f"env={env_id(task)}", f"seed={seed}", *flags)]
    curve = watch(
        lambda folder: [sys.executable, "-m", "baselines.run", *flags, f"--log_path={folder}"],
        TASKS[task].window,
        lambda curve: _has_taken(curve, later or curve.reaching(target)[0]),
        most_seconds,
    )
    steps, seconds = curve.reaching(target)
    score = float(f"{curve.score_at(later or min(steps, curve.steps[-1])):.4g}")
    ending = {"score": score, "last_step": curve.steps[-1], "origin": origin()}
    return {"steps": steps, "seconds": round(seconds, 2)} | ending


def record_peer(python, task, alg, peer, seed, most_seconds):
    """The first seed runs on after the target, for the score that it has later."""
    target, factor = TASKS[task].target_for(alg), 1 if seed else _LATER

    def is_enough(curve):
        return _has_taken(curve, factor * curve.reaching(target)[0])

    curve = watch(_peer_command(python, task, alg, peer, seed), TASKS[task].window, is_enough, most_seconds)
    scores = [float(f"{curve.score_at(mark):.4g}") for mark in _marks(curve.steps[-1])]
    return {"steps": curve.reaching(target)[0], "last_step": curve.steps[-1], "curve": scores}


def peer_steps(task, alg):
    """By each peer that is on record."""
    found = {}
    for peer in sorted({run["peer"] for run in PEER_CURVES.rows(task=task, alg=alg)}):
        runs = PEER_CURVES.rows(task=task, alg=alg, peer=peer)
        at_least = median(min(run["steps"], run["last_step"]) for run in runs)
        found[peer] = Steps(at_least, at_least == median(run["steps"] for run in runs), len(runs))
    return found


def thriftiest_peer(task, alg):
    """Of those that reach the target, the one with the fewest steps, or None."""
    reaching = {peer: own.steps for peer, own in peer_steps(task, alg).items() if own.reached}
    return min(reaching, key=reaching.get, default=None)


def _longest_run(task, alg, peer):
    return max(PEER_CURVES.rows(task=task, alg=alg, peer=peer), key=lambda run: run["last_step"])


def later_steps(task, alg):
    """Where scores are compared again. It is sooner if the peer's record ends before, and 0 if that is too soon."""
    if not (peer := thriftiest_peer(task, alg)):
        return 0
    steps, last_step = peer_steps(task, alg)[peer].steps, _longest_run(task, alg, peer)["last_step"]
    return min(_LATER * steps, last_step) if last_step > _LATER / 2 * steps else 0


def later_score(task, alg):
    """The peer's, at `later_steps`."""
    run = _longest_run(task, alg, thriftiest_peer(task, alg))
    return float(np.interp(later_steps(task, alg), _marks(run["last_step"]), run["curve"]))


def time_peer(python, task, alg, peer, steps):
    """How long the peer needs for these steps today. Its start is timed, and the rest follows from its rate."""
    settings = ZOO[f"{alg}/{task}"] if peer.endswith("zoo") else {}
    # PPO learns only between its rollouts, so the rate is taken over whole rounds of the two.
    period = settings.get("n_envs", 1) * settings.get("n_steps", 2048) if alg == "ppo2" else 1
    first = settings.get("learning_starts", 100) + max(2 * period, 1000)

    def seconds_at(curve, steps):
        return float(np.interp(steps, curve.steps, curve.seconds))

    def is_enough(curve):
        if not _has_taken(curve, first + 2 * period):
            return _has_taken(curve, steps)
        return curve.seconds[-1] > seconds_at(curve, first) + _SECONDS_FOR_A_RATE or _has_taken(curve, steps)

    curve = watch(_peer_command(python, task, alg, peer, 0), 1, is_enough, math.inf)
    # A curve has a point at the end of each episode, and the one before `first` may lie before the compilation.
    first = curve.steps[np.searchsorted(curve.steps, min(first, curve.steps[-1]))] if period == 1 else first
    if _has_taken(curve, steps):
        seconds = seconds_at(curve, steps)
    else:
        last = first + (curve.steps[-1] - first) // period * period
        rate = (last - first) / (seconds_at(curve, last) - seconds_at(curve, first))
        seconds = seconds_at(curve, last) + (steps - last) / rate
    return {"seconds": round(seconds, 1), "origin": origin()}
