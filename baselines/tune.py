"""Search for settings: python -m baselines.tune --trials=50 --out=DIR -- <run flags>. See --help."""

import argparse
import contextlib
import functools
import importlib.util
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from baselines._commands.exits import printing_notes, reporting_errors
from baselines._commands.sweep.plan import mistake_in, refuse_reserved, resolved
from baselines._commands.sweep.processes import run_jobs, sweep_cores
from baselines._commands.tune.space import distributions, extremes, search_space
from baselines._commands.tune.study import Study, alone
from baselines._commands.tune.task import STAGES, Task
from baselines._commands.tune.verdict import conclude
from baselines.common._system.files import expanded_path, require_writable
from baselines.common._system.limits import require_within_limit
from baselines.common.errors import RunError, UsageError
from baselines.common.settings import Parser, split_flags
from baselines.common.settings.fields import needs_of

__all__ = ["main"]

_ONLY_AT_THE_END = 10**15  # as eval_interval
_say = functools.partial(print, flush=True)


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
