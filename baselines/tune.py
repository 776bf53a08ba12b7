"""Search for settings: python -m baselines.tune --trials=50 --out=DIR -- FLAGS"""

import contextlib
import dataclasses
import functools
import json
import shlex
import statistics
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from baselines._commands import jobs, printing_notes, reporting_errors
from baselines._commands.jobs import Job, resolved, run_jobs
from baselines.common._files import replacing
from baselines.common._runs import EVALUATION, Run, Score
from baselines.common.errors import RunError, UsageError
from baselines.common.settings import flag_words
from baselines.common.settings.fields import field_types, needs_of, older_spellings, require_within_limit, setting

if TYPE_CHECKING:
    from baselines._commands.study import Task

_USAGE = """python -m baselines.tune --out DIR [--trials N] [--search NAME=RANGE ...] -- RUN FLAGS

Searches for the best settings, checks the best few on new seeds, and writes DIR/best for --config.
The same command resumes a study, also from several machines at once."""
_STAGES = 5  # evaluations in a run, unless eval_interval says otherwise
_ONLY_AT_THE_END = 10**15  # as eval_interval
_say = functools.partial(print, flush=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Flags(jobs.BatchFlags):
    trials: int = setting(50, "The number of trials in the whole study.", minimum=1)
    search: list[str] = setting(
        [], "Change or extend the search space: lr=log:1e-5..1e-2, lam=0.8..1 or nsteps=64,128,256."
    )
    only: bool = setting(False, "Search nothing but what --search names.")
    metric: str = setting(EVALUATION, "The logged column that scores a trial.")
    minimize: bool = setting(False, "A lower value of that column is better.")
    no_pruning: bool = setting(False, "Let every trial run to its end.")
    finalists: int = setting(3, "How many of the best trials are run again.", minimum=1)
    seeds: int = setting(3, "The number of new seeds for each of them.", minimum=1)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the study that the flags describe. Without `argv`, they are the command line's."""
    with reporting_errors(alone=True), printing_notes():
        flags, run_flags = jobs.read_flags(argv, _Flags, _USAGE)
        if flags is None:
            return
        if find_spec("optuna") is None:
            raise UsageError("Tuning needs Optuna. Run: pip install 'baselines[tune]'")
        from baselines._commands import study  # and with it Optuna, which --help does not need

        require_within_limit("runs", flags.trials + (flags.finalists + 2) * flags.seeds)
        task = _task(flags, run_flags)
        with contextlib.closing(study.Study(flags.folder, task)) as trials:
            _say(f"Searching {' '.join(flag_words(task.recorded()['space']))}")
            _say(f"Trials: {len(trials.results())} of {flags.trials} begun before")
            run_jobs(trials.jobs(flags.trials), flags.slots, trials.end, trials.should_prune)
            results = trials.results()
        if running := sum(result.state == "running" for result in results):
            _say(f"Other processes are running {running} trials. The last will finish the study.")
            return
        complete = [result for result in results if result.state == "complete"]
        if not complete:
            raise RunError(f"All {len(results)} trials failed. The last: {results[-1].reason}")
        complete.sort(key=lambda result: result.ranked, reverse=not task.minimize)
        with study.locked(flags.folder, "verdict"):
            _conclude(flags, task, {each.name: each.values for each in complete[: flags.finalists]})


def _task(flags: _Flags, run_flags: dict[str, str | None]) -> "Task":
    """The search space is the algorithm's own, less what the flags fix or rule out, with --search over it."""
    from baselines._commands import study

    if "config" in run_flags:
        raise UsageError("A study cannot take --config, which fixes every setting. Give its flags.")
    config = resolved(run_flags)
    spellings, types = older_spellings(type(config)), field_types(type(config))
    fixed = {spellings.get(name, name) for name in run_flags}
    pairs = ((name.replace("-", "_"), text) for name, _, text in (word.partition("=") for word in flags.search))
    chosen = {spellings.get(name, name): text for name, text in pairs}
    jobs.refuse_reserved([*fixed, *chosen], "A study chooses its own seeds.")
    for name in fixed & chosen.keys():
        raise UsageError(f"{name} is searched, and is also given after the --. Give it once.")
    # The same flags can mean another preset after an upgrade.
    earlier = Run(flags.folder / "trials" / "0000").settings.get("preset", config.preset)
    if earlier != config.preset and not chosen.keys() & {"preset", "env"}:
        raise UsageError(f"The study has the preset {earlier}, not {config.preset}. Change --out.")
    interval = config.eval_interval or (config.total_timesteps or 0) // _STAGES or None
    if flags.metric.startswith("eval_") and not config.eval_interval:
        run_flags |= {"eval_interval": str(interval or _ONLY_AT_THE_END)}

    texts = {name: text for name, text in config.search_space.items() if name not in fixed and not flags.only}
    space = {name: study.dimension(name, text, types.get(name)) for name, text in (texts | chosen).items()}
    example = dict(run_flags)  # gains a value of each chosen setting, which may rule out others
    for name in sorted(space, key=lambda name: name not in chosen):
        errors = {value: jobs.usage_error(example | {name: value}) for value in space[name].extremes}
        usable = [value for value, error in errors.items() if not error]
        if name in chosen and not usable:
            raise UsageError(f"--search {name} cannot work: {errors.popitem()[1]}")
        if name in chosen:
            example[name] = usable[0]
        elif not (usable and _has_effect(name, example)):
            del space[name]
    if not space:
        raise UsageError("There is nothing to search. Add --search NAME=LOW..HIGH or NAME=A,B,C.")
    return study.Task(run_flags, space, flags.metric, flags.minimize, None if flags.no_pruning else interval)


def _has_effect(name: str, run_flags: Mapping[str, str | None]) -> bool:
    config = resolved(run_flags)
    try:
        return bool(needs_of(type(config))[name].is_met(config, None))
    except (KeyError, AttributeError):  # it needs nothing, or needs the environment's spaces
        return True


def _conclude(flags: _Flags, task: "Task", finalists: dict[str, dict[str, str]]) -> None:
    """Pick the winner on new seeds. Then score it, and the untuned flags, on further ones."""

    def rank(scores: list[Score | None]) -> tuple[int, float]:
        """Lower is better. Fewer failures count before any score."""
        mean = statistics.fmean([each.ranked(task.minimize) for each in scores if each is not None] or [0])
        return scores.count(None), mean if task.minimize else -mean

    winner, best = next(iter(finalists)), flags.folder / "best"
    if len(finalists) > 1:
        _say(f"Running the best {len(finalists)} trials on {flags.seeds} new seeds each")
        scores = _scores(flags, task, "finalists", finalists)
        winner = min(scores, key=lambda name: rank(scores[name]))
    _say(f"Scoring trial {winner}, and the untuned flags, on {flags.seeds} unseen seeds")
    fresh = _scores(flags, task, "fresh", {winner: finalists[winner], "untuned": {}})
    tuned, untuned = ([each and each.value for each in own] for own in fresh.values())

    run, values = Run(flags.folder / "trials" / winner), jobs.without_secrets(finalists[winner])
    settings = {name: value for name, value in run.settings.items() if name not in ("seed", "log_path", "resume")}
    outcome = {"trial": int(winner), "values": values, "metric": task.metric, "tuned": tuned, "untuned": untuned}
    if any(excesses := [each.excess if each else None for each in fresh[winner]]):
        outcome["above_cost_limit"] = excesses
        _say("Warning: the winner ends above its cost_limit on some of those seeds.")
    config = {name: run.record[name] for name in ("version", "alg", "env")} | {"settings": settings}
    for name, content in (("config.json", config), ("scores.json", outcome)):
        with replacing(best / name) as file:
            file.write(json.dumps(content, indent=2).encode())
    _say(f"Best: {' '.join(flag_words(values))}")
    _say(f"Next: python -m baselines.run --config {shlex.quote(str(best))}")


def _scores(
    flags: _Flags, task: "Task", phase: str, candidates: dict[str, dict[str, str]]
) -> dict[str, list[Score | None]]:
    """Run each candidate on the seeds of this phase, and print its scores. A run that fails has None."""
    found: dict[Path, Score | None] = {}

    def on_end(job: Job, reason: str | None) -> None:
        score = task.score(job.path)
        found[job.path] = None if reason or score.reason else score
        if found[job.path] is None:
            _say(f"  {job.name} failed: {reason or f'It {score.reason}.'}")

    runs = [task.job(flags.folder, phase, name, n, candidates[name]) for name in candidates for n in range(flags.seeds)]
    for job in filter(Job.is_finished, runs):
        on_end(job, None)
    run_jobs([job for job in runs if job.path not in found], flags.slots, on_end)
    scores = {name: [found[job.path] for job in runs if job.path.parent.name == name] for name in candidates}
    for name, own in scores.items():
        every = [each or Score() for each in own]
        mean = statistics.fmean(each.value for each in every)
        _say(f"  {name}: mean {task.metric} {mean:.5g} ({', '.join(map(str, every))})")
    return scores


if __name__ == "__main__":
    main()
