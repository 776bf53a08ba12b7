"""Search for settings: python -m baselines.tune --trials=50 --out=DIR -- FLAGS"""

import argparse
import contextlib
import functools
import importlib.util
import json
import math
import shlex
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from baselines._commands import printing_notes, reporting_errors
from baselines._commands.jobs import (
    Job,
    count,
    read_flags,
    refuse_reserved,
    resolved,
    run_jobs,
    sweep_cores,
    usage_error,
)
from baselines._commands.study import STAGES, Result, Study, Task, distributions, extremes, locked, search_space
from baselines.common._files import replacing
from baselines.common._runs import Run
from baselines.common.errors import RunError, UsageError
from baselines.common.settings import Parser, split_flags
from baselines.common.settings.fields import needs_of, require_within_limit

_BASE = "untuned"
_ONLY_AT_THE_END = 10**15  # as eval_interval
_say = functools.partial(print, flush=True)


def conclude(out: Path, task: Task, finalists: Sequence[Result], seeds: int, slots: int) -> None:
    """Pick the winner on new seeds. Then score it, and the untuned flags, on further ones."""

    def scores(phase: str, candidates: Mapping[str, Mapping[str, str]]) -> dict[str, list[float]]:
        jobs = {name: [task.job(out, phase, name, n, each) for n in range(seeds)] for name, each in candidates.items()}
        found = _final_scores(task, [job for own in jobs.values() for job in own], slots)
        return {name: [found[job.path] for job in own] for name, own in jobs.items()}

    winner = finalists[0]
    if len(finalists) > 1:
        _say(f"Running the best {len(finalists)} trials on {seeds} new seeds each")
        rerun = scores("finalists", {each.name: each.values for each in finalists})
        for each in finalists:
            _say(f"  trial {each.name}: {each.score:.5g} in the search, {_summed_up(rerun[each.name])}")
        winner = min(finalists, key=lambda each: _rank(rerun[each.name], task.minimize))
    _say(f"Scoring trial {winner.name}, and the untuned flags, on {seeds} unseen seeds")
    fresh = scores("fresh", {winner.name: winner.values, _BASE: {}})
    _write_best(out, task, winner, fresh)
    _say(f"Best: {' '.join(f'--{name}={value}' for name, value in winner.values.items())}")
    _say(f"  tuned {task.metric}: {_summed_up(fresh[winner.name])}")
    _say(f"  untuned {task.metric}: {_summed_up(fresh[_BASE])}")


def _final_scores(task: Task, jobs: list[Job], slots: int) -> dict[Path, float]:
    """NaN for a run that failed."""
    found = {}

    def on_end(job: Job, reason: str | None) -> None:
        score = task.score(job.path)
        found[job.path] = math.nan if reason else score.value
        if reason or score.reason:
            _say(f"  {job.name} failed: {reason or f'It {score.reason}.'}")

    for job in filter(Job.is_finished, jobs):
        on_end(job, None)
    run_jobs([job for job in jobs if job.path not in found], slots, on_end)
    return found


def _rank(scores: list[float], minimize: bool) -> tuple[int, float]:
    """Lower is better. Fewer failures count before any score."""
    finite = list(filter(math.isfinite, scores))
    return len(scores) - len(finite), statistics.fmean(finite or [0]) * (1 if minimize else -1)


def _summed_up(scores: list[float]) -> str:
    each = ", ".join("failed" if math.isnan(score) else f"{score:.5g}" for score in scores)
    return f"no mean ({each})" if any(map(math.isnan, scores)) else f"mean {statistics.fmean(scores):.5g} ({each})"


def _write_best(out: Path, task: Task, winner: Result, fresh: Mapping[str, list[float]]) -> None:
    record = Run(out / "trials" / winner.name).record or {}
    left_out = ("seed", "log_path", "resume")
    settings = {name: value for name, value in record["settings"].items() if name not in left_out}
    by_seed = [[None if math.isnan(score) else score for score in fresh[name]] for name in (winner.name, _BASE)]
    files = {
        "config.json": {name: record[name] for name in ("version", "alg", "env")} | {"settings": settings},
        "scores.json": {"trial": int(winner.name), "values": winner.values, "metric": task.metric}
        | dict(zip(("tuned", _BASE), by_seed, strict=True)),
    }
    for name, content in files.items():
        with replacing(out / "best" / name) as file:
            file.write(json.dumps(content, indent=2).encode())


def main(argv: Sequence[str] | None = None) -> None:
    """Run the study that the flags describe. Without `argv`, they are the command line's."""
    with reporting_errors(alone=True), printing_notes():
        _tune(*read_flags(_parser(), argv))


def _tune(flags: argparse.Namespace, run_words: Sequence[str]) -> None:
    """Run this process's share of the trials. The last process to finish runs the finalists."""
    require_within_limit("runs", flags.trials + (flags.finalists + 2) * flags.seeds)
    if importlib.util.find_spec("optuna") is None:
        raise UsageError("Tuning needs Optuna. Run: pip install 'baselines[tune]'")
    out, slots = flags.out, flags.jobs or len(sweep_cores())
    task, ranges = _checked_task(flags, split_flags(run_words))

    with contextlib.closing(Study(out, task, ranges)) as study:
        _say(f"Searching {' '.join(map('='.join, task.recorded()['space'].items()))}")
        _say(f"Trials: {len(study.results())} of {flags.trials} begun before; {slots} at a time")
        run_jobs(study.jobs(flags.trials), slots, study.end, study.should_prune)
        results = study.results()
        if running := sum(result.state == "running" for result in results):
            _say(f"Other processes are running {running} trials. The last will finish the study.")
            return
        complete = [result for result in results if result.state == "complete"]
        if not complete:
            raise RunError(f"All {len(results)} trials failed. The last: {results[-1].reason}")
        complete.sort(key=lambda result: result.score or 0.0, reverse=not task.minimize)
        with locked(out, "verdict"):
            conclude(out, task, complete[: flags.finalists], flags.seeds, slots)
    _say(f"Next: {shlex.join(['python', '-m', 'baselines.run', '--config', str(out / 'best')])}")


def _checked_task(flags: argparse.Namespace, run_flags: dict[str, str | None]) -> tuple[Task, dict[str, Any]]:
    if "config" in run_flags:
        raise UsageError("A study cannot take --config, which fixes every setting. Give its flags.")
    refuse_reserved([*run_flags, *(word.partition("=")[0] for word in flags.search)], "A study chooses its own seeds.")
    config = resolved(run_flags)
    steps = config.total_timesteps or 0
    interval = config.eval_interval or steps // STAGES or None
    if flags.metric.startswith("eval_") and not config.eval_interval:
        run_flags |= {"eval_interval": str(interval or _ONLY_AT_THE_END)}
    space = search_space(type(config), flags.search, run_flags, flags.only)
    # The same flags can mean another preset after an upgrade.
    earlier = Run(flags.out / "trials" / "0000").settings.get("preset", config.preset)
    if earlier != config.preset and not space.keys() & {"preset", "env"}:
        raise UsageError(f"The study has the preset {earlier}, not {config.preset}. Change --out.")
    chosen = {name for name in space if space[name] != config.search_space.get(name)}
    ranges = _usable(distributions(type(config), space), chosen, run_flags)
    space = {name: text for name, text in space.items() if name in ranges}
    return Task(run_flags, space, flags.metric, flags.minimize, None if flags.no_pruning else interval), ranges


def _usable(ranges: Mapping[str, Any], chosen: set[str], run_flags: Mapping[str, str | None]) -> dict[str, Any]:
    """Drop the settings that the other flags rule out. For one that the user chose, raise."""
    usable, flags = dict(ranges), dict(run_flags)
    for name in sorted(ranges, key=lambda name: name not in chosen):
        errors = {value: usage_error(flags | {name: value}) for value in map(str, extremes(ranges[name]))}
        if name not in chosen and not _has_effect(name, flags):
            del usable[name]
        elif all(errors.values()):
            del usable[name]
            if name in chosen or not usable:
                raise UsageError(f"--search {name} cannot work: {next(iter(errors.values()))}")
        elif name in chosen:
            flags[name] = next(value for value, error in errors.items() if not error)
    return usable


def _has_effect(name: str, run_flags: Mapping[str, str | None]) -> bool:
    config = resolved(run_flags)
    try:
        return bool(needs_of(type(config))[name].is_met(config, None))
    except (KeyError, AttributeError):  # it needs nothing, or needs the environment's spaces
        return True


def _parser() -> Parser:
    parser = Parser(
        "tune",
        "Search for the best settings, check the best few on new seeds, and write DIR/best for "
        "--config. The same command resumes a study, also from several machines at once.",
        usage="%(prog)s --out DIR [--trials N] [--search NAME=RANGE ...] [options] -- RUN FLAGS",
    )
    add = parser.add_argument
    add("--trials", type=count, default=50, metavar="N", help="In the whole study. Default: 50.")
    parser.add_list(
        "--search",
        "NAME=RANGE",
        "Change or extend the search space: lr=log:1e-5..1e-2, lam=0.8..1 or nsteps=64,128,256. "
        "A setting that is given after the -- is not searched.",
    )
    add("--only", action="store_true", help="Search nothing but what --search names.")
    add("--metric", default="eval_eprewmean", help="A logged column. Default: eval_eprewmean.")
    add("--minimize", action="store_true", help="A lower value of that column is better.")
    add("--no_pruning", action="store_true", help="Let every trial run to its end.")
    add("--finalists", type=count, default=3, metavar="N", help="Trials to run again. Default: 3.")
    add("--seeds", type=count, default=3, metavar="N", help="New seeds for each. Default: 3.")
    return parser


if __name__ == "__main__":
    main()
