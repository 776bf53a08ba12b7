"""Many runs: python -m baselines.sweep --seeds 0 1 2 --grid lr=1e-3,3e-4 --out DIR -- FLAGS"""

import argparse
import json
import shlex
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tabulate import tabulate
from tqdm import tqdm

from baselines._commands import printing_notes, reporting_errors
from baselines._commands.jobs import Job, Point, plan, read_flags, run_jobs, sweep_cores, usage_error
from baselines.common import _runs
from baselines.common._curves import MONITOR_COLUMNS, CurveSettings, make_curves, save
from baselines.common._files import replacing
from baselines.common._machine import launcher_size
from baselines.common._runs import Run, environment_name
from baselines.common._secrets import masked_command
from baselines.common.errors import RunError, UsageError
from baselines.common.logger import note, write_csv
from baselines.common.settings import Parser

_PLOTS = ("curves.png", "curves.pdf", "curves.csv")
_COLUMNS = ("column", "seeds", "n", "mean", "std", "min", "max", "env_steps", "diverged")


def _runs_by_point(jobs: Sequence[Job], failures: dict[Path, str], metric: str | None) -> dict[Point, list[Run]]:
    """The runs that count. One whose settings differ from its first seed's joins the `failures`."""
    runs: dict[Point, list[Run]] = {job.point: [] for job in jobs}
    ignored = _runs.incidental_settings(metric or _runs.EVALUATION)
    for job in jobs:
        run, siblings = Run(job.path), runs[job.point]
        if job.path in failures and (run.finished or not job.has_same_flags()):
            continue  # the folder may hold another experiment
        first, *others = _runs.group_runs([*siblings[:1], run], ignored)
        if others:  # as when an upgrade has changed a default
            failures[job.path] = f"It is {others[0].label}, unlike {first.label}. Change --out."
        else:
            siblings.append(run)
    return runs


def summarise(jobs: Sequence[Job], failures: dict[Path, str], metric: str | None, out: Path) -> None:
    """Tabulate and plot the runs."""
    runs = _runs_by_point(jobs, failures, metric)
    table = list(_summary(runs, len(jobs) // len(runs), metric))
    grid = range(len(jobs[0].point))  # whose values are shown as they were typed
    print("", tabulate(table, "firstrow", "plain", ".5g", ",", disable_numparse=list(grid)), "", sep="\n")
    write_csv(out / "summary.csv", table)
    groups = [
        _runs.RunGroup(environment_name(found[0]), _label(point, found[0]), found)
        for point, found in runs.items()
        if found
    ]
    for name in _PLOTS:
        (out / name).unlink(missing_ok=True)  # an earlier sweep's must not pass for this one's
    written, settings = ["summary.csv"], CurveSettings(yaxis=metric or _runs.TRAINING)
    try:
        save(make_curves(groups, settings), settings, [out / name for name in _PLOTS])
        written += _PLOTS
    except UsageError as error:
        note(f"There is no plot. {error}")
    print(f"Wrote {', '.join(written)} in {out}")


def _summary(runs: dict[Point, list[Run]], seeds: int, metric: str | None) -> Iterator[list[object]]:
    """A header, and a row for each point of the grid."""
    tasks = {run: environment_name(run) for found in runs.values() for run in found}
    columns = {task: _runs.default_column(run for run in tasks if tasks[run] == task) for task in set(tasks.values())}
    yield [*dict(next(iter(runs))), *_COLUMNS]
    for point, found in runs.items():
        column = metric or (columns[tasks[found[0]]] if found else "")
        results = [_runs.final_score(run, column) for run in found]
        for run, result in zip(found, results, strict=True):
            if result.reason:
                note(f"{run.path} {result.reason}.")
        scores = [each.value for each in results if not each.reason]
        steps = min((round(each.steps) for each in results if not each.reason), default=None)
        numbers: list[float | None] = [None] * 4
        diverged = results.count(_runs.DIVERGED)
        if scores and not diverged:  # a mean of the survivors would be too good
            deviation = statistics.stdev(scores) if len(scores) > 1 else None
            numbers = [statistics.fmean(scores), deviation, min(scores), max(scores)]
        yield [*dict(point).values(), column, seeds, len(scores), *numbers, steps, diverged]


def _label(point: Point, run: Run) -> str:
    lead = "arm" if "arm" in dict(point) else "alg"
    settings = [f"{name}={value}" for name, value in point if name not in (lead, "env")]
    return ", ".join([dict(point).get(lead) or (run.record or {})["alg"], *settings])


def main(argv: Sequence[str] | None = None) -> None:
    """Run the sweep that the flags describe. Without `argv`, they are the command line's."""
    with reporting_errors(alone=True), printing_notes():
        _sweep(*read_flags(_parser(), argv))


def _sweep(flags: argparse.Namespace, run_words: Sequence[str]) -> None:
    """Train the runs that the flags ask for and that are not finished, then sum them up."""
    if (launcher_size() or 1) > 1 and flags.index is None:
        raise UsageError("Run a sweep without mpirun, or give each task an --index.")
    if flags.metric in MONITOR_COLUMNS:
        raise UsageError(f"--metric {flags.metric} is one episode's. Name a column like eprewmean.")
    jobs = plan(flags.grid, flags.seeds or [0], run_words, flags.out, flags.arm)
    if flags.index is not None and not 0 <= flags.index < len(jobs):
        raise UsageError(f"--index must be from 0 to {len(jobs) - 1}, not {flags.index}.")
    chosen = jobs if flags.index is None else [jobs[flags.index]]
    failures = _refused(chosen)
    # A --config file may have been edited since, which only the run itself can judge.
    done = {job.path for job in chosen if "config" not in job.flags and job.is_finished()}
    if flags.dry_run:
        for index, job in enumerate(chosen, flags.index or 0):
            state = "refused" if job.path in failures else "finished" if job.path in done else "to run"
            print(f"{shlex.join(masked_command(job.command()))}  # {index}: {state}")
    else:
        for folder, arm in {job.path.parent: dict(job.point).get("arm") for job in chosen if flags.arm}.items():
            with replacing(folder / _runs.ARM_FILE) as file:
                file.write(json.dumps({"name": arm}).encode())
        _run([job for job in chosen if job.path not in done | failures.keys()], len(done), flags.jobs, failures)
        if flags.index is None:
            summarise(jobs, failures, flags.metric, flags.out)
    if failures:
        outcome = "would be refused" if flags.dry_run else "failed"
        reasons = [f"  {job.name}: {failures[job.path]}" for job in chosen if job.path in failures]
        message = "\n".join([f"{len(failures)} of {len(chosen)} runs {outcome}:", *reasons])
        raise (UsageError if flags.dry_run else RunError)(message)


def _refused(jobs: Sequence[Job]) -> dict[Path, str]:
    """Why each run with bad flags cannot start. If none can, this raises."""
    flags = {job.point: job.flags for job in jobs}
    errors = {point: error for point in flags if (error := usage_error(flags[point]))}
    if len(errors) == len(flags):
        raise UsageError(next(iter(errors.values())))
    for point, error in errors.items():
        note(f"The runs with {' '.join(map('='.join, point))} cannot start. {error}")
    refused = {job.path: errors[job.point] for job in jobs if job.point in errors}
    for job in jobs:
        if dropped := job.dropped_flags():
            refused[job.path] = f"It was begun with --{dropped[0]}. Give that, or another --out."
    return refused


def _run(jobs: list[Job], finished: int, most: int | None, failures: dict[Path, str]) -> None:
    if not jobs:
        print(f"Runs: {finished} finished, none to do", flush=True)
        return
    slots = min(most or len(sweep_cores()), len(jobs))
    print(f"Runs: {finished} finished, {len(jobs)} to do, {slots} at a time", flush=True)
    ended: list[Job] = []

    def say(text: str) -> None:
        tqdm.write(text)
        sys.stdout.flush()

    def announced() -> Iterator[Job]:
        for job in jobs:
            say(f"{'resuming' if (job.path / 'checkpoints/latest').exists() else 'starting'} {job.name}")
            yield job

    def on_end(job: Job, reason: str | None) -> None:
        ended.append(job)
        bar.update()
        if reason:
            failures[job.path] = reason
        # A finished run accepts some changes, such as a new load_path, and then does nothing.
        outcome = "finished" if job.is_finished() else "finished earlier, when it had other flags"
        say(f"[{len(ended)}/{len(jobs)}] {job.name} {f'failed: {reason}' if reason else outcome}")

    with tqdm(total=len(jobs), unit="run", leave=False, disable=None) as bar:
        run_jobs(announced(), slots, on_end)


def _parser() -> Parser:
    parser = Parser(
        "sweep",
        "Train every combination of the grid with every seed, then write a table and a plot. "
        "The same command skips finished runs and resumes the others.",
        usage="%(prog)s --out DIR [--seeds N ...] [--grid NAME=A,B ...] [options] -- RUN FLAGS",
    )
    parser.add_list("--seeds", "N", "Default: 0.", int)
    parser.add_list("--grid", "NAME=A,B", "Values of a run's flag: lr=1e-3,3e-4 or alg=ppo2,a2c.")
    parser.add_list("--arm", "NAME=FLAGS", 'An experiment with its own flags: a2c="--alg=a2c".')
    parser.add_argument("--metric", help=_runs.METRIC_HELP)
    parser.add_argument("--dry_run", action="store_true", help="Only print each command and index.")
    parser.add_argument("--index", type=int, metavar="N", help="Do only this run, in a job array.")
    return parser


if __name__ == "__main__":
    main()
