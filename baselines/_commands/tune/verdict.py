"""From the best trials to one choice, and a score for it that no choosing has flattered."""

import json
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from baselines._commands.sweep.plan import Job
from baselines._commands.sweep.processes import run_jobs
from baselines._commands.tune.study import Result
from baselines._commands.tune.task import Task
from baselines.common._plotting.runs import Run
from baselines.common._system.files import replacing

_BASE = "untuned"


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
