"""The suite's tables and its chart, in the manual and the README."""

import math
from statistics import geometric_mean, median
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.pages import BENCHMARKS, README, captioned, fill, table
from benchmarks.suite import measuring
from benchmarks.suite.records import RESULTS
from benchmarks.suite.tasks import HELD_OUT, OTHERS, RACED, TASKS, TUNING

_CHART = "docs/images/time_to_score.png"
_NAMES = {"ppo2": "PPO", "sac": "SAC", "td3": "TD3", "deepq": "DQN"}
_KINDS = {"defaults": "the peer at its defaults", "zoo": "the peer at the Zoo's settings"}


class Race(NamedTuple):
    task: str
    alg: str
    ours: list[dict]  # by seed
    peers: dict[str, dict]  # the quickest of each kind

    def median(self, key):
        return median(run[key] for run in self.ours)

    def ratio(self, kind):
        return self.peers[kind]["seconds"] / self.median("seconds")


def _races(half):
    for alg, task in ((alg, task) for alg in RACED for task in half):
        rows = RESULTS.rows(stage="race", task=task, alg=alg)
        # A timing holds for the steps that are on record now. One for fewer steps is a lower bound.
        timed = [
            row | {"reached": steps.reached and row["steps"] == steps.steps}
            for peer, steps in measuring.peer_steps(task, alg).items()
            for row in RESULTS.rows(stage="race", task=task, alg=alg, peer=peer)[-1:]
            if row["steps"] <= steps.steps
        ]
        timed.sort(key=lambda row: (row["reached"], -row["seconds"]))
        if ours := [row for row in rows if "peer" not in row]:
            yield Race(task, alg, ours, {row["peer"].partition("/")[2]: row for row in timed})


def _row(race):
    task, alg = race.task, race.alg
    cells = [task, alg, ", ".join(f"{run['seconds']:.1f}".replace("inf", "stopped") for run in race.ours)]
    for kind in _KINDS:
        if peer := race.peers.get(kind):
            bound, seeds = "" if peer["reached"] else "over ", f" ({peer['seeds']})" * (peer["seeds"] < 3)
            cells += [
                f"{bound}{peer['seconds']:.0f}{seeds}",
                f"{bound}{race.ratio(kind):.1f}×" * (race.ratio(kind) > 0),
            ]
        else:
            cells += ["", ""]
    if peer := measuring.thriftiest_peer(task, alg):
        steps = measuring.peer_steps(task, alg)[peer].steps
        cells.append(f"{race.median('steps') / steps:.2f}".replace("inf", ""))
        for run in RESULTS.rows(stage="later", task=task, alg=alg, after=measuring.later_steps(task, alg)):
            cells.append(f"{run['score']:.4g} / {measuring.later_score(task, alg):.4g} at {run['after'] / steps:.1f}×")
    return [cell.replace("-", "−") for cell in cells] + [""] * (9 - len(cells))


def _mean_ratio(races, kind):
    races = [race for race in races if kind in race.peers]
    solved = [race for race in races if race.ratio(kind)]
    if not solved:
        return ""
    bound = "" if all(race.peers[kind]["reached"] for race in solved) else "over "
    return f"{bound}{geometric_mean(race.ratio(kind) for race in solved):.1f}× on {len(solved)} of {len(races)} tasks"


def _outcome(runs):
    def cell(run):
        if run["steps"] < math.inf:
            return f"{run['steps'] / 1000:.0f}k"
        return f"only {run['score']:.4g} at {run['last_step'] / 1000:.0f}k"

    return ", ".join(map(cell, runs))


def _means(races, alg):
    return [_mean_ratio([race for race in races if race.alg == alg], kind) for kind in _KINDS]


def _reached(alg):
    runs = RESULTS.rows(stage="others", alg=alg)
    tasks, missed = {run["task"] for run in runs}, {run["task"] for run in runs if run["steps"] == math.inf}
    return [alg, f"{len(tasks - missed)} of {len(tasks)}", ", ".join(sorted(missed))]


def _with_origin(text, stage):
    return captioned(text, ". ".join(sorted({row["origin"] for row in RESULTS.rows(stage=stage)})))


def write_tables():
    """The manual gets the means and the held-out tasks. The other details are printed."""
    held_out, tuning = list(_races(HELD_OUT)), list(_races(TUNING))
    sooner = [f"sooner than {peer}" for peer in _KINDS.values()]
    fill(
        README, "time to a score", table([[_NAMES[alg], *_means(held_out, alg)] for alg in RACED], "algorithm", *sooner)
    )
    halves = {"held out": held_out, "tuning": tuning}
    means = [[name, alg, *_means(races, alg)] for name, races in halves.items() for alg in RACED]
    fill(BENCHMARKS, "means", _with_origin(table(means, "half", "algorithm", *sooner), "race"))
    columns = ("our seconds", "the peer's defaults", "sooner", "the Zoo's", "sooner", "steps", "later scores")
    fill(BENCHMARKS, "held out", table(map(_row, held_out), "task", "algorithm", *columns))
    reached = table(map(_reached, OTHERS), "algorithm", "targets reached", "not reached in that time")
    fill(BENCHMARKS, "others", _with_origin(reached, "others"))

    print("The tuning half", table(map(_row, tuning), "task", "algorithm", *columns), sep="\n\n", end="\n\n")
    rows = [[task, *(_outcome(RESULTS.rows(stage="others", task=task, alg=alg)) for alg in OTHERS)] for task in TASKS]
    print("Steps to the target", table(rows, "task", *OTHERS), sep="\n\n")


def draw_chart():
    races = list(_races(HELD_OUT))
    figure = Figure((8, 1.3 + 0.22 * len(races)), layout="constrained")
    axes = figure.subplots()
    ours = [race.median("seconds") for race in races]
    axes.plot(ours, range(len(races)), "o", color="tab:blue", markersize=8, label="baselines, with no flags")
    for (kind, label), color in zip(_KINDS.items(), ("tab:orange", "tab:gray"), strict=True):
        axes.plot([], [], "s", color=color, label=label)
        for row, race in enumerate(races):
            if peer := race.peers.get(kind):
                axes.plot(peer["seconds"], row, "s" if peer["reached"] else ">", color=color)
    axes.plot([], [], ">", color="black", label="stopped there, short of the score")
    labels = [
        f"{_NAMES[race.alg]}, {race.task}{' (we never reach it)' * (race.median('seconds') == math.inf)}"
        for race in races
    ]
    axes.set_yticks(range(len(races)), labels)
    axes.set(xscale="log", xlabel="seconds from the command to the target score, on held-out tasks")
    axes.set_xticks(ticks := [3, 10, 30, 100, 300], map(str, ticks))
    axes.set_ylim(len(races) - 0.5, -0.5)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(_CHART, dpi=100)
