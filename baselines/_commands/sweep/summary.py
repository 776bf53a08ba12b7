"""A sweep's table and plot."""

import statistics
from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import Path

from baselines._commands.sweep.plan import Job, Point
from baselines.common._plotting.curves import CurveSettings, make_curves
from baselines.common._plotting.figures import save
from baselines.common._plotting.runs import Run, RunGroup, environment_name
from baselines.common._plotting.scores import DIVERGED, MEANINGS, TRAINING, default_column, final_score
from baselines.common._system.files import replacing
from baselines.common.errors import UsageError
from baselines.common.logger import aligned, as_cell, encode, note

_PLOTS = ("curves.png", "curves.pdf", "curves.csv")


def summarise(jobs: Sequence[Job], failed: Collection[Path], metric: str | None, out: Path) -> None:
    """Tabulate and plot the runs. A failed job's folder may hold another run, which is left out."""
    runs: dict[Point, list[Run]] = {job.point: [] for job in jobs}
    for job in jobs:
        if job.path not in failed or (job.has_begun_as_asked() and not Run(job.path).finished):
            runs[job.point].append(Run(job.path))
    _write_table(runs, len(jobs) // len(runs), metric, out / "summary.csv")
    groups = [
        RunGroup(environment_name(found[0]), _label(point, found[0]), found) for point, found in runs.items() if found
    ]
    for name in _PLOTS:
        (out / name).unlink(missing_ok=True)  # an earlier sweep's must not pass for this one's
    written, settings = ["summary.csv"], CurveSettings(yaxis=metric or TRAINING)
    try:
        if groups:
            save(make_curves(groups, settings), settings, [out / name for name in _PLOTS])
            written += _PLOTS
    except UsageError as error:
        note(f"There is no plot. {error}")
    print(f"Wrote {', '.join(written)} in {out}")


def _write_table(runs: dict[Point, list[Run]], seeds: int, metric: str | None, path: Path) -> None:
    names, tasks = [name for name, _ in next(iter(runs))], {run: environment_name(run) for run in chain(*runs.values())}
    columns = {task: default_column(run for run in tasks if tasks[run] == task) for task in set(tasks.values())}
    saved: list[list[object]] = [[*names, "column", "seeds", "n", "mean", "std", "min", "max", "env_steps", "diverged"]]
    shown = [[*names, "n", "score", "min", "max", "steps", "from"]]
    for point, found in runs.items():
        column = metric or (columns[tasks[found[0]]] if found else "")
        results = [final_score(run, column) for run in found]
        scores, diverged = [each.value for each in results if not each.reason], results.count(DIVERGED)
        steps = sorted({round(each.steps) for each in results if not each.reason})
        spread = statistics.stdev(scores) if len(scores) > 1 else ""
        # A mean of the survivors would flatter.
        numbers = [statistics.fmean(scores), spread, min(scores), max(scores)] if scores and not diverged else [""] * 4
        values = [value for _, value in point]
        saved.append([*values, column, seeds, len(scores), *numbers, min(steps, default=""), diverged])
        mean, deviation, low, high = (number if number == "" else f"{number:.5g}" for number in numbers)
        score = f"{diverged} diverged" if diverged else f"{mean} ± {deviation}" if deviation else mean
        span = " to ".join(f"{each:,}" for each in dict.fromkeys(steps[:1] + steps[-1:]))
        shown.append([*values, f"{len(scores)}/{seeds}", score, low, high, span, MEANINGS.get(column, column)])
        for run, result in zip(found, results, strict=True):
            if result.reason:
                note(f"{run.path} {result.reason}.")
    print("", *aligned(shown), "", sep="\n")
    with replacing(path) as file:
        file.write(encode(map(as_cell, row) for row in saved))


def _label(point: Point, run: Run) -> str:
    lead = "arm" if "arm" in dict(point) else "alg"
    settings = [f"{name}={value}" for name, value in point if name not in (lead, "env")]
    return ", ".join([dict(point).get(lead) or (run.record or {})["alg"], *settings])
