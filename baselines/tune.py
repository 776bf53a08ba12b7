"""Search for settings: python -m baselines.tune --trials=50 --out=DIR -- <run flags>. See --help."""

import argparse
import contextlib
import functools
import importlib.util
import json
import math
import shlex
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from baselines._commands import printing_notes, reporting_errors
from baselines._commands.jobs import Job, mistake_in, refuse_reserved, resolved, run_jobs, sweep_cores
from baselines._commands.study import STAGES, Result, Study, Task, alone, distributions, extremes, search_space
from baselines.common._files import expanded_path, replacing, require_writable
from baselines.common._runs import Run
from baselines.common.errors import RunError, UsageError
from baselines.common.settings import Parser, split_flags
from baselines.common.settings.fields import needs_of, require_within_limit

__all__ = ["main"]

_BASE = "untuned"
_ONLY_AT_THE_END = 10**15  # as eval_interval
_say = functools.partial(print, flush=True)


def conclude(
    out: Path, task: Task, finalists: Sequence[Result], seeds: int, slots: int, say: Callable[[str], None]
) -> None:
    """Choose among the finalists on new seeds. Score the winner, and the untuned flags, on newer ones still."""

    def scores(phase: str, candidates: Mapping[str, Mapping[str, str]]) -> dict[str, list[float]]:
        jobs = {name: [task.job(out, phase, name, n, each) for n in range(seeds)] for name, each in candidates.items()}
        found = _final_scores(task, [job for own in jobs.values() for job in own], slots, say)
        return {name: [found[job.path] for job in own] for name, own in jobs.items()}

    winner = finalists[0]
    if len(finalists) > 1:
        say(f"Running the best {len(finalists)} trials on {seeds} new seeds each")
        rerun = scores("finalists", {each.name: each.values for each in finalists})
        for each in finalists:
            say(f"  trial {each.name}: {each.score:.5g} in the search, {_summed_up(rerun[each.name])}")
        winner = min(finalists, key=lambda each: _rank(rerun[each.name], task.minimize))
    say(f"Scoring trial {winner.name}, and the flags untuned, on {seeds} seeds that no choice has seen")
    fresh = scores("fresh", {winner.name: winner.values, _BASE: {}})
    _write_best(out, task, winner, fresh)
    say(f"Best: {' '.join(f'--{name}={value}' for name, value in winner.values.items())}")
    say(f"  tuned {task.metric}: {_summed_up(fresh[winner.name])}")
    say(f"  untuned {task.metric}: {_summed_up(fresh[_BASE])}")
    if not _rank(fresh[winner.name], task.minimize) < _rank(fresh[_BASE], task.minimize):
        say("  On these seeds, tuning did no better than the flags untuned.")


def _final_scores(task: Task, jobs: list[Job], slots: int, say: Callable[[str], None]) -> dict[Path, float]:
    """NaN for a run that failed."""
    found = {}

    def on_end(job: Job, reason: str | None) -> None:
        score = task.score(job.path)
        found[job.path] = math.nan if reason else score.value
        if reason or score.reason:
            say(f"  {job.name} failed: {reason or f'It {score.reason}.'}")

    for job in filter(Job.has_run_as_asked, jobs):
        on_end(job, None)
    run_jobs([job for job in jobs if job.path not in found], slots, lambda job: None, on_end)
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
        _tune(sys.argv[1:] if argv is None else argv)


def _tune(argv: Sequence[str]) -> None:
    """Do this process's share of the trials. Whichever process finds them all ended draws the conclusion."""
    split = argv.index("--") if "--" in argv else len(argv)
    flags = _parser().read(argv[:split], "The flags of the runs go after a lone --.")
    for name in ("trials", "jobs", "finalists", "seeds"):
        if (count := getattr(flags, name)) is not None and count < 1:
            raise UsageError(f"--{name} must be at least 1, not {count}.")
    require_within_limit("runs", flags.trials + (flags.finalists + 2) * flags.seeds)
    if not flags.out:
        raise UsageError("--out needs a folder.")
    if importlib.util.find_spec("optuna") is None:
        raise UsageError("Tuning needs Optuna. Run: pip install 'baselines[tune]'")
    out, slots = expanded_path(flags.out, "out"), flags.jobs or len(sweep_cores())
    require_writable(str(out / "study.log"), "--out")
    task, drawn_from = _checked_task(flags, split_flags(argv[split + 1 :]))

    with contextlib.closing(Study(out, task, drawn_from, _say)) as study:
        _say(f"Searching {' '.join(map('='.join, task.recorded()['space'].items()))}")
        _say(f"Trials: {len(study.results())} of {flags.trials} begun before; {slots} at a time")
        run_jobs(study.jobs(flags.trials), slots, lambda job: None, study.end, study.is_hopeless)
        results = study.results()
        if running := sum(result.state == "running" for result in results):
            _say(f"Other processes are running {running} trials. The last to finish will conclude the study.")
            return
        complete = [result for result in results if result.state == "complete"]
        if not complete:
            raise RunError(f"All {len(results)} trials failed. The last: {results[-1].reason}")
        complete.sort(key=lambda result: result.score or 0.0, reverse=not task.minimize)
        with alone(out, "verdict"):
            conclude(out, task, complete[: flags.finalists], flags.seeds, slots, _say)
    _say(f"Next: {shlex.join(['python', '-m', 'baselines.run', '--config', str(out / 'best')])}")


def _checked_task(flags: argparse.Namespace, run_flags: dict[str, str | None]) -> tuple[Task, dict[str, Any]]:
    if "config" in run_flags:
        raise UsageError("A study cannot take --config, which fixes every setting. Give its flags instead.")
    refuse_reserved([*run_flags, *(word.partition("=")[0] for word in flags.search)], "A study chooses its own seeds.")
    config = resolved(run_flags)
    steps = config.total_timesteps or 0
    interval = config.eval_interval or steps // STAGES or None
    if flags.metric.startswith("eval_") and not config.eval_interval:
        run_flags |= {"eval_interval": str(interval or _ONLY_AT_THE_END)}
    space = search_space(type(config), flags.search, run_flags, flags.only)
    chosen = {name for name in space if space[name] != config.search_space.get(name)}
    drawn_from = _usable(distributions(type(config), space), chosen, run_flags)
    space = {name: text for name, text in space.items() if name in drawn_from}
    return Task(run_flags, space, flags.metric, flags.minimize, None if flags.no_pruning else interval), drawn_from


def _usable(drawn_from: Mapping[str, Any], chosen: set[str], run_flags: Mapping[str, str | None]) -> dict[str, Any]:
    """Less the settings that the other flags rule out at every value, which is a mistake if the user chose one."""
    usable, flags = dict(drawn_from), dict(run_flags)
    for name in sorted(drawn_from, key=lambda name: name not in chosen):
        mistakes = {value: mistake_in(flags | {name: value}) for value in map(str, extremes(drawn_from[name]))}
        if name not in chosen and not _has_effect(name, flags):
            del usable[name]
        elif all(mistakes.values()):
            del usable[name]
            if name in chosen or not usable:
                raise UsageError(f"--search {name} cannot work: {next(iter(mistakes.values()))}")
        elif name in chosen:
            flags[name] = next(value for value, mistake in mistakes.items() if not mistake)
    return usable


def _has_effect(name: str, run_flags: Mapping[str, str | None]) -> bool:
    config = resolved(run_flags)
    try:
        return bool(needs_of(type(config))[name].is_met(config, None))
    except (KeyError, AttributeError):  # it needs nothing, or something of the environment's spaces
        return True


def _parser() -> Parser:
    parser = Parser(
        "tune",
        "Search for the settings that score best, check the best few on new seeds, and leave DIR/best for --config. "
        "The same command goes on with a study, also from several machines at once.",
        usage="%(prog)s --out DIR [--trials N] [--search NAME=RANGE ...] [options] -- FLAGS OF baselines.run",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="The study's folder.")
    parser.add_argument("--trials", type=int, default=50, metavar="N", help="Trials in the whole study. Default: 50.")
    parser.add_list(
        "--search",
        "NAME=RANGE",
        "Add to the algorithm's search space, or change it: lr=log:1e-5..1e-2, lam=0.8..1 or nsteps=64,128,256. "
        "A setting that is given after the -- is not searched.",
    )
    parser.add_argument("--only", action="store_true", help="Search nothing but what --search names.")
    parser.add_argument("--metric", default="eval_eprewmean", help="A column of progress.csv. Default: eval_eprewmean.")
    parser.add_argument("--minimize", action="store_true", help="A lower value of that column is better.")
    parser.add_argument("--no_pruning", action="store_true", help="Let every trial run to its end.")
    parser.add_argument("--finalists", type=int, default=3, metavar="N", help="Trials to run again. Default: 3.")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="New seeds for each of those. Default: 3.")
    parser.add_argument("--jobs", type=int, metavar="N", help="Runs at a time. Default: one for each core.")
    return parser


if __name__ == "__main__":
    main()
