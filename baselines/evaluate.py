"""Score a saved model: python -m baselines.evaluate RUN_OR_CHECKPOINT. See --help."""

import contextlib
import dataclasses
import json
import math
import statistics
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from baselines._commands import PlayFlags, rebuild, rebuild_model, reporting_errors
from baselines.common import evaluation
from baselines.common._checkpoints import Checkpoint, read_checkpoint
from baselines.common._files import checked_file, expanded_path, reporting_damage
from baselines.common._records import as_json
from baselines.common.environments import Result
from baselines.common.errors import UsageError
from baselines.common.evaluation import Evaluator, Outcome
from baselines.common.self_play import OUTCOMES
from baselines.common.settings import default_of, read_command
from baselines.common.settings.fields import setting
from baselines.common.vec_env import has_display
from baselines.common.wrappers import keyword_names, with_failures

_POLL_SECONDS = 0.5

Report = dict[str, Any]  # what --json prints
_USAGE = """python -m baselines.evaluate RUN_OR_CHECKPOINT [--name=value ...]

Plays whole episodes in the model's training environment, and reports their raw scores.
With --demonstrations, it plays none, and estimates the score from that log."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationFlags(PlayFlags):
    episodes: int = setting(10, "Episodes for each checkpoint, seeded seed, seed + 1, …", minimum=1)
    max_steps: int = setting(100_000, "An episode is cut here, and reported as unfinished.", minimum=1)
    info_keywords: tuple[str, ...] | None = setting(
        None, "Entries of info to report, as NAME (the last value) or sum:NAME. By default the run's."
    )
    opponent: str | None = setting(
        None, "In a game: random (the default), self, a checkpoint, or module:function of an observation and a mask."
    )
    all: bool = setting(False, "Go through all of the run's checkpoints, oldest first.")
    follow: bool = setting(False, "Score each new checkpoint of a live run, until it finishes.")
    json: bool = setting(False, "Print one line of JSON for each checkpoint.")
    video: str | None = setting(None, "An MP4 file. With several checkpoints, FILE-<update>.mp4.")
    overwrite: bool = setting(False, "Replace the video or table if it exists.")
    render: bool = setting(False, "Show the episodes in a window.")
    demonstrations: str | None = setting(None, "A log with rewards, from which to estimate the score without playing.")
    demonstration_columns: dict[str, Any] = setting({}, "That table's columns, as for training. By default the run's.")
    test: bool = setting(False, "Procgen: play each training and test level, and write a table.")
    test_levels: int | None = setting(None, "How many test levels. By default the run's.", minimum=1)
    out: str | None = setting(None, "The CSV file for --test. By default test.csv in the run.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.load_path is None:
            raise UsageError("Name a run or a checkpoint: python -m baselines.evaluate runs/my-run")
        unused = ("all", "follow", "video", "render", "episodes", "seed", "max_steps", "info_keywords", "opponent")
        of_playing = "env env_kwargs wrappers test all follow video render episodes info_keywords opponent".split()  # noqa: SIM905
        for switch, with_it, without_it in (
            ("test", unused, ("test_levels", "out")),
            ("demonstrations", of_playing, ("demonstration_columns",)),
        ):
            for name in with_it if (is_on := getattr(self, switch)) else without_it:
                if getattr(self, name) != default_of(type(self), name):
                    raise UsageError(f"--{name} has no effect {'with' if is_on else 'without'} --{switch}. Drop it.")
        keyword_names(self.info_keywords or ())
        if self.test and {"start_level", "num_levels"} & self.env_kwargs.keys():
            raise UsageError("--test plays the run's own levels. Drop start_level and num_levels.")
        if self.out and not self.out.lower().endswith(".csv"):
            raise UsageError(f"--out is a table, so it must end in .csv, unlike {self.out}.")
        if self.video and self.render:
            raise UsageError("An environment cannot draw both ways. Drop --render or --video.")
        if self.video and not self.video.lower().endswith(".mp4"):
            raise UsageError(f"--video must end in .mp4, unlike {self.video}.")


def evaluations(flags: EvaluationFlags) -> Generator[Report, None, None]:
    """A report for each checkpoint that the flags select. Every one plays the same seeds."""
    if flags.render and not has_display():
        raise UsageError("There is no display for --render. Set DISPLAY, or use --video=FILE.mp4.")
    render_mode = "human" if flags.render else "rgb_array" if flags.video else None
    with contextlib.ExitStack() as resources:
        built_for = None
        for path, checkpoint in _selected(flags):
            with reporting_damage(path):
                identity = checkpoint["algorithm"], checkpoint["settings"]
                position = {"update": _counter(checkpoint, "updates"), "env_steps": _counter(checkpoint, "env_steps")}
            video = _video_path(flags, position["update"])
            # A resume can change a run's settings between two checkpoints.
            if built_for != identity:
                built_for = identity
                resources.close()
                model, env, settings = rebuild(path, checkpoint, flags)
                resources.callback(model.close)
                keywords = model.config.info_keywords if flags.info_keywords is None else flags.info_keywords
                settings |= {"info_keywords": keywords}
                settings |= {"opponent": flags.opponent} if flags.opponent else {}
                evaluator = resources.enter_context(Evaluator(model, env, render_mode, **settings))
            model.restore(checkpoint)  # as it was read, though a live run may replace it
            if game := evaluator.game:
                game.results = []
            outcomes = _play(evaluator, flags, video)
            yield _scores(outcomes) | {
                **(_agents_means(outcomes) if model.spaces.agents else {}),
                **({"info": _measures(outcomes, keywords)} if keywords else {}),
                **(_costs(outcomes, model) if evaluator.stepper.episodes.take_totals().has_costs else {}),
                **({"match": _match(game.results or ()), "opponent": flags.opponent or "random"} if game else {}),
                "checkpoint": str(path),
                **position,
                "env": env,
                "env_kwargs": as_json(settings["env_kwargs"]),
                "seed": flags.seed,
                "deterministic": flags.deterministic,
                "video": video and str(video),
            }


def level_report(flags: EvaluationFlags) -> Report:
    """Report on all levels. "mean", "std" and "returns" are those of the test levels."""
    path = expanded_path(str(flags.load_path), "load_path")
    checkpoint = read_checkpoint(path, flags)
    with reporting_damage(path):
        evaluation.require_levels(flags.env or checkpoint["env"], "--test")
    beside = path / "test.csv" if path.is_dir() else path.with_name(f"{path.name}.test.csv")
    table = checked_file(flags.out or beside, "--out", flags.overwrite)
    checked_file(table.with_suffix(".png"), "--out", flags.overwrite)
    model, env, settings = rebuild(path, checkpoint, flags)
    with model:
        splits = model.config.level_splits(flags.test_levels)
        summary = evaluation.score_levels(model, env, splits, flags.deterministic, table, **settings)
    return {name: summary["test"][name] for name in ("mean", "std", "returns")} | summary | {"table": str(table)}


def estimate_report(flags: EvaluationFlags) -> Report:
    from baselines.common.off_policy.estimation import estimate  # and with it SciPy

    path = expanded_path(str(flags.load_path), "load_path")
    with rebuild_model(path, read_checkpoint(path, flags), flags) as model:
        is_table = Path(str(flags.demonstrations)).suffix.lower() not in ("", ".npz")
        columns = flags.demonstration_columns or (is_table and getattr(model.config, "demonstration_columns", None))
        horizon = None if flags.max_steps == type(flags).max_steps else flags.max_steps
        options: Report = {"deterministic": flags.deterministic, "seed": flags.seed}
        report = estimate(model, flags.demonstrations, columns=columns, horizon=horizon, **options)
    return report | options | {"checkpoint": str(path), "demonstrations": flags.demonstrations}


def estimate_as_text(report: Report) -> str:
    actions = "most likely" if report["deterministic"] else "sampled"
    lines = [
        f"{report['checkpoint']} for up to {report['horizon']:,} steps, with {actions} actions, from the "
        f"{report['episodes']:,} episodes of {report['demonstrations']}, of {report['logged_length']:.5g} steps each"
    ]
    for name in (name for name in ("return", "cost") if f"logged_{name}" in report):
        value, interval = report[f"estimated_{name}"], report[f"estimated_{name}_interval"]
        found = "none" if value is None else "{:.5g}, 95% interval {:.5g} to {:.5g}".format(value, *interval)
        lines.append(f"  estimated_{name}: {found}; the log's own mean is {report[f'logged_{name}']:.5g}")
    return "\n".join([*lines, *([f"  {report['reason']}"] if report["reason"] else [])])


def as_text(report: Report) -> str:
    """A report from `evaluations`, as lines for people."""
    position = "" if report["update"] is None else f" (update {report['update']:,}, {report['env_steps']:,} steps)"
    options = "".join(f", {name}={value!r}" for name, value in report["env_kwargs"].items())
    actions = "most likely" if report["deterministic"] else "sampled"
    lines = [
        f"{report['checkpoint']}{position} on {report['env']}{options}; {actions} actions, seed {report['seed']}",
        f"  mean {report['mean']:.6g}, std {report['std']:.6g}, min {report['min']:.6g}, max {report['max']:.6g} "
        f"over {len(report['returns'])} episodes of {statistics.fmean(report['lengths']):.6g} steps on average",
        f"  returns: {' '.join(f'{score:.6g}' for score in report['returns'])}",
        *([f"  mean cost {report['mean_cost']:.6g}{_beside_limit(report)}"] if "costs" in report else []),
        *(f"  {name}: {_measure_as_text(measure)}" for name, measure in report.get("info", {}).items()),
        *(f"  {agent}: mean {mean:.6g}" for agent, mean in report.get("agents", {}).items()),
        *(f"  against {report['opponent']}, {_match_as_text(*each)}" for each in report.get("match", {}).items()),
    ]
    return "\n".join([*lines, *([f"  video: {report['video']}"] if report["video"] else [])])


def _beside_limit(report: Report) -> str:
    if (limit := report["cost_limit"]) is None:
        return ""
    return f", {'within' if report['mean_cost'] <= limit else 'above'} the cost_limit of {limit:g}"


def _match_as_text(seat: str, shares: Report) -> str:
    parts = (
        "{} {:.1%} ({:.1%} to {:.1%})".format(name, shares[name], *shares[f"{name}_interval"]) for name in OUTCOMES
    )
    return f"{shares['games']:,} games {'in all' if seat == 'all' else f'as {seat}'}: {', '.join(parts)}"


def _measure_as_text(measure: Report) -> str:
    found = [value for value in measure["values"] if value is not None]
    if measure["mean"] is None:
        return " ".join(map(repr, found)) or "in no episode's info. Check --info_keywords."
    return f"mean {measure['mean']:.6g} over {len(found)} episodes: {' '.join(f'{value:.6g}' for value in found)}"


def _selected(flags: EvaluationFlags) -> Iterator[tuple[Path, Checkpoint]]:
    path = expanded_path(str(flags.load_path), "load_path")
    if flags.all or flags.follow:
        with reporting_damage(path, "a run directory"):
            yield from checkpoints_of(path, from_first=flags.all, follow=flags.follow)
    else:
        yield path / "checkpoints" / "latest" if path.is_dir() else path, read_checkpoint(path, flags)


def _video_path(flags: EvaluationFlags, update: int | None) -> Path | None:
    name = flags.video and (f"{flags.video[:-4]}-{update:05}.mp4" if flags.all or flags.follow else flags.video)
    return checked_file(name, "--video", flags.overwrite) if name else None


def _play(evaluator: Evaluator, flags: EvaluationFlags, video: Path | None) -> list[Outcome]:
    seeds = tqdm(range(flags.seed, flags.seed + flags.episodes), unit="episode", leave=False, disable=None)
    with seeds, evaluator.filming(video) if video else contextlib.nullcontext() as film:
        return [evaluator.play([seed], flags.deterministic, flags.max_steps, film)[0] for seed in seeds]


def _scores(outcomes: list[Outcome]) -> Report:
    returns = [outcome.score for outcome in outcomes]
    return {
        "mean": statistics.fmean(returns),
        "std": statistics.pstdev(returns),
        "min": min(returns),
        "max": max(returns),
        "returns": returns,
        "lengths": [outcome.length for outcome in outcomes],
        "unfinished": sum(not outcome.finished for outcome in outcomes),
    }


def _costs(outcomes: list[Outcome], model: Any) -> Report:
    costs = [outcome.cost for outcome in outcomes]
    return {"mean_cost": statistics.fmean(costs), "costs": costs, "cost_limit": model.config.limit_on_costs}


def _measures(outcomes: list[Outcome], info_keywords: Sequence[str]) -> Report:
    """Each keyword's "values", with None where an episode lacks it, and any numbers' "mean"."""
    found, extras = {}, with_failures([outcome.extras for outcome in outcomes])
    for name in keyword_names(info_keywords):
        values = [each.get(name) for each in extras]
        present = [value for value in values if value is not None]
        are_numbers = present and not any(isinstance(value, str) for value in present)
        found[name] = {"mean": sum(present) / len(present) if are_numbers else None, "values": values}
    return found


def _agents_means(outcomes: list[Outcome]) -> Report:
    """For a team, over the finished episodes that each agent took part in."""
    scores: dict[str, list[float]] = {}
    for name, score in (item for outcome in outcomes for item in outcome.extras.items() if item[0].endswith("/r")):
        scores.setdefault(name.removesuffix("/r"), []).append(score)
    return {"agents": {agent: statistics.fmean(own) for agent, own in scores.items()}} if scores else {}


def _match(results: Sequence[Result]) -> Report:
    """The shares of wins, draws and losses with their 95% Wilson intervals, in "all" games and by seat."""
    from scipy.stats import binomtest

    report: Report = {}
    for seat in ["all", *sorted({result.seat for result in results})] if results else []:
        outcomes = [result.outcome for result in results if seat in ("all", result.seat)]
        report[seat] = {"games": len(outcomes)}
        for name, outcome in OUTCOMES.items():
            test = binomtest(outcomes.count(outcome), len(outcomes))
            report[seat] |= {name: test.statistic, f"{name}_interval": [*test.proportion_ci(method="wilson")]}
    return report


def _counter(checkpoint: Checkpoint, name: str) -> Any:
    """One of the run's counters, or None for a file from `model.save`."""
    return int(checkpoint["run"]["tally"][name]) if "run" in checkpoint else None


def checkpoints_of(run: Path, *, from_first: bool, follow: bool) -> Iterator[tuple[Path, Checkpoint]]:
    """A run's checkpoints in order, each update once. Following ends when the run finishes."""
    if not run.is_dir():
        raise UsageError(f"{run} is not a run directory, which --all and --follow need.")
    folder = run / "checkpoints"
    if follow and not (folder / "latest").exists():
        print(f"Waiting for a checkpoint in {folder}. Ctrl-C stops.", file=sys.stderr, flush=True)
    done: int | None = None
    version = None
    while True:
        version = _next_version(folder / "latest", version) if follow else None
        latest = read_checkpoint(folder / "latest")
        if (newest := _counter(latest, "updates")) is None:
            raise UsageError(f"{folder / 'latest'} holds only a model. Drop --all and --follow.")
        if done is None:
            done = -1 if from_first else newest - 1
        if newest < done:
            raise UsageError(f"Another run has replaced the one in {run}. Start again to follow it.")
        # A follower leaves a `best` that is newer than `latest` for later, or would skip others.
        for path, checkpoint in _in_order(folder, latest, done, newest if follow else math.inf):
            done = _counter(checkpoint, "updates")
            yield path, checkpoint
        if not follow or latest["run"]["finished"]:
            return


def _in_order(folder: Path, latest: Checkpoint, after: int, last: float) -> Iterator[tuple[Path, Checkpoint]]:
    named = {"latest": latest} | ({"best": read_checkpoint(folder / "best")} if (folder / "best").exists() else {})
    names = {_counter(checkpoint, "updates") or 0: name for name, checkpoint in named.items()}
    names |= {int(path.name): path.name for path in folder.iterdir() if path.name.isdecimal()}
    for update, name in sorted(names.items()):
        if not after < update <= last:
            continue
        try:
            checkpoint = named.get(name) or read_checkpoint(folder / name)
        except UsageError:
            if (folder / name).exists():
                raise
            print(f"{folder / name} is skipped: the run has deleted it (keep_checkpoints).", file=sys.stderr)
        else:
            yield folder / name, checkpoint


def _next_version(latest: Path, seen: tuple[int, int] | None) -> tuple[int, int]:
    """Wait until the file exists and is not the version `seen`."""
    while True:
        with contextlib.suppress(FileNotFoundError):
            status = latest.stat()
            if (version := (status.st_ino, status.st_mtime_ns)) != seen:
                return version
        time.sleep(_POLL_SECONDS)


def main(argv: Sequence[str] | None = None) -> list[Report]:
    """Evaluate as the flags say, and return the report on each checkpoint."""
    reports, output = [], sys.stdout
    with reporting_errors():
        if (flags := read_command(argv, EvaluationFlags, _USAGE)) is None:
            return []
        if flags.test:
            report = level_report(flags)
            text = f"{evaluation.describe_levels(report)}\nEach level is in {report['table']}."
            print(json.dumps(report) if flags.json else text)
            return [report]
        if flags.demonstrations:
            report = estimate_report(flags)
            print(json.dumps(report) if flags.json else estimate_as_text(report))
            return [report]
        # What an environment prints must not get into the JSON.
        with contextlib.redirect_stdout(sys.stderr), contextlib.closing(evaluations(flags)) as series:
            for report in series:
                reports.append(report)
                print(json.dumps(report) if flags.json else as_text(report), file=output, flush=True)
                if cut := report["unfinished"]:
                    print(f"warning: {cut} episodes were cut at --max_steps, with their score so far.")
    return reports


if __name__ == "__main__":
    main()
