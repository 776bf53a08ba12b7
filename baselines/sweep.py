"""Many runs: python -m baselines.sweep --seeds 0 1 2 --grid lr=1e-3,3e-4 --out DIR -- FLAGS"""

import dataclasses
import hashlib
import itertools
import json
import math
import re
import shlex
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tabulate import tabulate

from baselines._commands import printing_notes, reporting_errors
from baselines._commands.jobs import (
    BatchFlags,
    Job,
    Point,
    read_flags,
    read_values,
    refuse_reserved,
    run_jobs,
    usage_error,
)
from baselines.common import _curves, _runs
from baselines.common._files import replacing
from baselines.common._machine import launcher_size
from baselines.common._runs import Run
from baselines.common._secrets import masked, masked_command
from baselines.common.errors import RunError, UsageError
from baselines.common.logger import note, write_csv
from baselines.common.settings import split_flags
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import older_spellings, require_within_limit, setting

_USAGE = """python -m baselines.sweep --out DIR [--seeds N ...] [--grid NAME=A,B ...] -- RUN FLAGS

Trains every combination of the grid with every seed, then writes a table and a plot.
The same command skips finished runs and resumes the others."""
_PLOTS = ("curves.png", "curves.pdf", "curves.csv")
_COLUMNS = ("column", "seeds", "n", "mean", "std", "min", "max", "env_steps", "diverged")
_LONGEST_NAME = 120  # of a folder
_SPELLINGS = older_spellings(RunConfig)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Flags(BatchFlags):
    seeds: list[int] = setting([0], "The seeds, as in --seeds 0 1 2.")
    grid: list[str] = setting([], "Values of the runs' flags, as in --grid lr=1e-3,3e-4 alg=ppo2,a2c.")
    arm: list[str] = setting([], 'Experiments with flags of their own, as in --arm a2c="--alg=a2c".')
    metric: str | None = setting(None, _runs.METRIC_HELP)
    dry_run: bool = setting(False, "Only print each command and its index.")
    index: int | None = setting(None, "Train only the run with this index, as one task of a job array.", minimum=0)


def plan(
    grid: Sequence[str], seeds: list[int], shared: Mapping[str, str | None], out: Path, arm_flags: Sequence[str] = ()
) -> list[Job]:
    """The runs, seed by seed, so that the grid is covered early and a new seed moves no index."""
    if len(set(seeds)) < len(seeds) or min(seeds) < 0:
        raise UsageError(f"--seeds must all differ and be at least 0, not {seeds}.")
    axes, arms = [read_values(word, "--grid") for word in grid], _arms(arm_flags)
    given = itertools.chain((name for name, _ in axes), shared, *arms.values())
    names = [_SPELLINGS.get(name, name) for name in given]
    refuse_reserved(names, "Give --seeds, before the --.")
    for name in names[: len(axes)]:
        if names.count(name) > 1:
            raise UsageError(f"{name} is in the grid and is given again. Give it once.")
    require_within_limit("runs", len(seeds) * len(arms) * math.prod(len(values) for _, values in axes))
    points = list(itertools.product(*([(name, value) for value in values] for name, values in axes)))
    jobs = []
    for seed, (arm, own), point in itertools.product(seeds, arms.items(), points):
        merged = {name: value for name, value in shared.items() if name not in own} | own  # the last wins
        merged |= {name: dict(axes)[name][shown] for name, shown in point}
        # A whole dict must come before its single entries, or it would replace them.
        flags = dict(sorted(merged.items(), key=lambda flag: "." in flag[0]))
        point = (("arm", arm), *point) if arm else point
        jobs.append(Job(point, seed, flags, out / _folder(point) / f"seed-{seed}"))
    return jobs


def _arms(words: Sequence[str]) -> dict[str, dict[str, str | None]]:
    """Without any, there is one that has no name and no flags."""
    arms: dict[str, dict[str, str | None]] = {}
    for word in words:
        name, has_flags, text = word.partition("=")
        if not (name.strip() and has_flags) or name in arms:
            raise UsageError(f'--arm takes NAME="FLAGS" with a new name, not {masked(word)!r}.')
        try:
            arms[name] = split_flags(shlex.split(text))
        except ValueError as error:
            raise UsageError(f"--arm {name}: {error}") from None
    return arms or {"": {}}


def _folder(point: Point) -> str:
    """A safe folder name. Where it had to be changed, a digest keeps different values apart."""
    pairs = sorted(point)  # so that reordering the grid finds the same runs
    name = ",".join(f"{name}={re.sub(r'[^A-Za-z0-9_.+-]', '_', value)}" for name, value in pairs)
    is_faithful = name == ",".join(map("=".join, pairs)) and len(name) <= _LONGEST_NAME
    if is_faithful and not _runs.SKIPPED_FOLDER.fullmatch(name):
        return name
    return f"{name[:_LONGEST_NAME]}_{hashlib.sha256(json.dumps(pairs).encode()).hexdigest()[:8]}"


def main(argv: Sequence[str] | None = None) -> None:
    """Run the sweep that the flags describe. Without `argv`, they are the command line's."""
    with reporting_errors(alone=True), printing_notes():
        flags, run_flags = read_flags(argv, _Flags, _USAGE)
        if flags is None:
            return
        if (launcher_size() or 1) > 1 and flags.index is None:
            raise UsageError("Run a sweep without mpirun, or give each task an --index.")
        if flags.metric in _curves.MONITOR_COLUMNS:
            raise UsageError(f"--metric {flags.metric} is one episode's. Name a column like eprewmean.")
        jobs = plan(flags.grid, flags.seeds, run_flags, flags.folder, flags.arm)
        if flags.index is not None:
            if flags.index >= len(jobs):
                raise UsageError(f"--index must be from 0 to {len(jobs) - 1}, not {flags.index}.")
            jobs = [jobs[flags.index]]
        _sweep(jobs, flags)


def _sweep(jobs: list[Job], flags: _Flags) -> None:
    """Train the runs that are not finished, then sum all up."""
    failures = _refused(jobs)
    # A --config file may have been edited since, which only the run itself can judge.
    done = {job.path for job in jobs if "config" not in job.flags and job.is_finished()}
    if flags.dry_run:
        for index, job in enumerate(jobs, flags.index or 0):
            state = "refused" if job.path in failures else "finished" if job.path in done else "to run"
            print(f"{shlex.join(masked_command(job.command()))}  # {index}: {state}")
    else:
        for folder, arm in {job.path.parent: job.point[0][1] for job in jobs if flags.arm}.items():
            with replacing(folder / _runs.ARM_FILE) as file:
                file.write(json.dumps({"name": arm}).encode())
        waiting = [job for job in jobs if job.path not in done and job.path not in failures]
        print(f"Runs: {len(done)} finished, {len(waiting) or 'none'} to do", flush=True)
        _train(waiting, flags.slots, failures)
        if flags.index is None:
            _summarise(jobs, failures, flags)
    if failures:
        outcome = "would be refused" if flags.dry_run else "failed"
        reasons = [f"  {job.name}: {failures[job.path]}" for job in jobs if job.path in failures]
        message = "\n".join([f"{len(failures)} of {len(jobs)} runs {outcome}:", *reasons])
        raise (UsageError if flags.dry_run else RunError)(message)


def _refused(jobs: Sequence[Job]) -> dict[Path, str]:
    """Why each run with bad flags cannot start. If none can, this raises."""
    errors = {point: usage_error(flags) for point, flags in {job.point: job.flags for job in jobs}.items()}
    if all(errors.values()):
        raise UsageError(errors[jobs[0].point])
    refused = {job.path: error for job in jobs if (error := errors[job.point])}
    harmless = set(_runs.incidental_settings(_runs.EVALUATION)) - {"preset"}
    for job in jobs:  # a resume would keep the value of a flag that has been dropped
        was, now = ({_SPELLINGS.get(name, name) for name in each} for each in (job.recorded_flags(), job.flags))
        for name in was - now:
            if not _runs.matches(name, harmless):
                refused[job.path] = f"It was begun with --{name}. Give that, or another --out."
    return refused


def _train(jobs: list[Job], slots: int, failures: dict[Path, str]) -> None:
    ended = itertools.count(1)

    def announced(job: Job) -> Job:
        print(f"{'resuming' if job.recorded_flags() else 'starting'} {job.name}", flush=True)
        return job

    def on_end(job: Job, reason: str | None) -> None:
        # A finished run accepts some changes, such as a new load_path, and then does nothing.
        outcome = "finished" if job.is_finished() else "finished earlier, when it had other flags"
        if reason:
            failures[job.path], outcome = reason, f"failed: {reason}"
        print(f"[{next(ended)}/{len(jobs)}] {job.name} {outcome}", flush=True)

    if jobs:
        run_jobs(map(announced, jobs), min(slots, len(jobs)), on_end)


def _summarise(jobs: Sequence[Job], failures: dict[Path, str], flags: _Flags) -> None:
    """Tabulate and plot the runs. One whose settings differ from its first seed's joins the `failures`."""
    runs: dict[Point, list[Run]] = {job.point: [] for job in jobs}
    ignored = _runs.incidental_settings(flags.metric or _runs.EVALUATION)
    for job in jobs:
        run, siblings = Run(job.path), runs[job.point]
        if job.path in failures and (run.finished or not job.has_same_flags()):
            continue  # the folder may hold another experiment
        first, *others = _runs.group_runs([*siblings[:1], run], ignored)
        if others:  # as when an upgrade has changed a default
            failures[job.path] = f"It is {others[0].label}, unlike {first.label}. Change --out."
        else:
            siblings.append(run)

    table, out = list(_table(runs, flags)), flags.folder
    grid = list(range(len(jobs[0].point)))  # whose values are shown as they were typed
    print("", tabulate(table, "firstrow", "plain", ".5g", ",", disable_numparse=grid), "", sep="\n")
    write_csv(out / "summary.csv", table)

    groups = [_runs.RunGroup(own[0].env, _label(point, own[0]), own) for point, own in runs.items() if own]
    for name in _PLOTS:
        (out / name).unlink(missing_ok=True)  # an earlier sweep's must not pass for this one's
    written, settings = ["summary.csv"], _curves.CurveSettings(yaxis=flags.metric or _runs.TRAINING)
    try:
        _curves.save(_curves.make_curves(groups, settings), settings, [out / name for name in _PLOTS])
        written += _PLOTS
    except UsageError as error:
        note(f"There is no plot. {error}")
    print(f"Wrote {', '.join(written)} in {out}")


def _table(runs: dict[Point, list[Run]], flags: _Flags) -> Iterator[list[object]]:
    """A header, and a row for each point of the grid."""
    columns = _runs.score_columns([run for own in runs.values() for run in own], flags.metric)
    yield [*dict(next(iter(runs))), *_COLUMNS]
    for point, own in runs.items():
        column = columns[own[0].env] if own else flags.metric or ""
        results = [run.final_score(column) for run in own]
        for run, result in zip(own, results, strict=True):
            if result.reason:
                note(f"{run.path} {result.reason}.")
        scores = [each.value for each in results if not each.reason]
        steps = min((round(each.steps) for each in results if not each.reason), default=None)
        numbers: list[float | None] = [None] * 4
        diverged = results.count(_runs.DIVERGED)
        if scores and not diverged:  # a mean of the survivors would be too good
            deviation = statistics.stdev(scores) if len(scores) > 1 else None
            numbers = [statistics.fmean(scores), deviation, min(scores), max(scores)]
        yield [*dict(point).values(), column, len(flags.seeds), len(scores), *numbers, steps, diverged]


def _label(point: Point, run: Run) -> str:
    lead = "arm" if "arm" in dict(point) else "alg"
    settings = [f"{name}={value}" for name, value in point if name not in (lead, "env")]
    return ", ".join([dict(point).get(lead) or run.record["alg"], *settings])


if __name__ == "__main__":
    main()
