"""Many runs: python -m baselines.sweep --seeds 0 1 2 --grid lr=1e-3,3e-4 --out DIR -- <run flags>. See --help."""

import json
import shlex
import statistics
import sys
from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from baselines._commands import printing_notes, reporting_errors
from baselines._commands.jobs import Job, Point, mistake_in, plan, run_jobs, sweep_cores
from baselines.common._curves import MONITOR_COLUMNS, CurveSettings, make_curves, save
from baselines.common._files import expanded_path, replacing, require_writable
from baselines.common._machine import launcher_size
from baselines.common._runs import (
    ARM_FILE,
    DIVERGED,
    MEANINGS,
    TRAINING,
    Run,
    RunGroup,
    default_column,
    environment_name,
    final_score,
)
from baselines.common._secrets import masked_command
from baselines.common.errors import RunError, UsageError
from baselines.common.logger import aligned, as_cell, encode, note
from baselines.common.settings import Parser

__all__ = ["main"]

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


def main(argv: Sequence[str] | None = None) -> None:
    """Run the sweep that the flags describe. Without `argv`, they are the command line's."""
    with reporting_errors(alone=True), printing_notes():
        _sweep(sys.argv[1:] if argv is None else argv)


def _sweep(argv: Sequence[str]) -> None:
    """Train the runs that the flags ask for and that are not finished, then sum them up."""
    split = argv.index("--") if "--" in argv else len(argv)
    flags = _parser().read(argv[:split], "The flags of the runs go after a lone --.")
    if (launcher_size() or 1) > 1 and flags.index is None:
        raise UsageError("A sweep starts its own processes. Run it without mpirun, or give each task an --index.")
    if flags.jobs is not None and flags.jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {flags.jobs}.")
    if flags.metric in MONITOR_COLUMNS:
        raise UsageError(f"--metric {flags.metric} would be one episode's. Name a column such as eprewmean.")
    if not flags.out:
        raise UsageError("--out needs a folder.")
    out = expanded_path(flags.out, "out")
    require_writable(str(out / "summary.csv"), "--out")
    jobs = plan(flags.grid, flags.seeds or [0], argv[split + 1 :], out, flags.arm)
    if flags.index is not None and not 0 <= flags.index < len(jobs):
        raise UsageError(f"--index must be from 0 to {len(jobs) - 1} for these {len(jobs)} runs, not {flags.index}.")
    chosen = jobs if flags.index is None else [jobs[flags.index]]
    failures = _refused(chosen)
    # A --config file may have been edited since, which only the run itself can judge.
    done = {job.path for job in chosen if "config" not in job.flags and job.has_run_as_asked()}
    if flags.dry_run:
        for index, job in enumerate(chosen, flags.index or 0):
            state = "refused" if job.path in failures else "finished" if job.path in done else "to run"
            print(f"{shlex.join(masked_command(job.command()))}  # {index}: {state}")
    else:
        for folder, arm in {job.path.parent: dict(job.point).get("arm") for job in chosen if flags.arm}.items():
            with replacing(folder / ARM_FILE) as file:
                file.write(json.dumps({"name": arm}).encode())
        _run([job for job in chosen if job.path not in done | failures.keys()], len(done), flags.jobs, failures)
        if flags.index is None:
            summarise(jobs, failures, flags.metric, out)
    if failures:
        outcome = "would be refused" if flags.dry_run else "failed, and the same command tries them again"
        reasons = [f"  {job.name}: {failures[job.path]}" for job in chosen if job.path in failures]
        message = "\n".join([f"{len(failures)} of {len(chosen)} runs {outcome}:", *reasons])
        raise (UsageError if flags.dry_run else RunError)(message)


def _refused(jobs: Sequence[Job]) -> dict[Path, str]:
    """A mistake that stops every run is the command's. One in part of the grid is only those runs'."""
    flags = {job.point: job.flags for job in jobs}
    mistakes = {point: mistake for point in flags if (mistake := mistake_in(flags[point]))}
    if len(mistakes) == len(flags):
        raise UsageError(next(iter(mistakes.values())))
    for point, mistake in mistakes.items():
        note(f"The runs with {' '.join(map('='.join, point))} cannot start. {mistake}")
    return {job.path: mistakes[job.point] for job in jobs if job.point in mistakes}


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

    def on_start(job: Job) -> None:
        say(f"{'resuming' if (job.path / 'checkpoints' / 'latest').exists() else 'starting'} {job.name}")

    def on_end(job: Job, reason: str | None) -> None:
        ended.append(job)
        bar.update()
        if reason:
            failures[job.path] = reason
        # A finished run accepts some other settings, such as a new load_path, and then has nothing to do.
        remark = "" if reason or job.has_run_as_asked() else " earlier, when it had other flags"
        say(f"[{len(ended)}/{len(jobs)}] {job.name} {f'failed: {reason}' if reason else f'finished{remark}'}")

    with tqdm(total=len(jobs), unit="run", leave=False, disable=None) as bar:
        run_jobs(jobs, slots, on_start, on_end)


def _parser() -> Parser:
    parser = Parser(
        "sweep",
        "Train every combination of the grid with every seed, then write a table and a plot. "
        "The same command skips finished runs and resumes the others.",
        usage="%(prog)s --out DIR [--seeds N ...] [--grid NAME=A,B ...] [options] -- FLAGS OF baselines.run",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="Runs go to DIR/<settings>/seed-<N>.")
    parser.add_list("--seeds", "N", "Default: 0.", int)
    parser.add_list(
        "--grid",
        "NAME=A,B",
        "Values of any flag of baselines.run, such as lr=1e-3,3e-4, alg=ppo2,a2c or env_kwargs.g=3,10.",
    )
    parser.add_list(
        "--arm",
        "NAME=FLAGS",
        'An experiment with flags of its own, which win over the shared ones: --arm tuned="--config=study/best".',
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="Runs at a time. Default: one for each core.")
    parser.add_argument("--metric", help="A column of progress.csv. Default: evaluations, or else training scores.")
    parser.add_argument("--dry_run", action="store_true", help="Print each run's command and index, and start none.")
    parser.add_argument("--index", type=int, metavar="N", help="Do only this run, from 0, as a task of a job array.")
    return parser


if __name__ == "__main__":
    main()
