"""One episode on each training and test level: a table of the returns, and a picture of the gap."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from baselines.common._system.files import replacing
from baselines.common.environments import EnvLike, EnvSource
from baselines.common.errors import UsageError
from baselines.common.evaluation._evaluator import Evaluator
from baselines.common.logger import encode
from baselines.common.protocols import Model

_MOST_LEVELS = 1_000_000

Summary = dict[str, Any]  # the statistics of each set of levels by its name, and the "gap"


class LevelResult(NamedTuple):
    """The episode on one level."""

    split: str
    level: int
    score: float
    length: int
    completed: bool


def require_levels(env: EnvLike | EnvSource, setting: str) -> None:
    """Refuse `setting` unless `env` is a Procgen id."""
    if not EnvSource.of(env).has_levels:
        raise UsageError(f"{setting} needs the levels of a Procgen id, such as procgen-coinrun-v0. Drop it.")


def require_unseen(splits: Mapping[str, range]) -> None:
    """Refuse sets of levels that overlap the test set, or are too large to play through."""
    test = splits["test"]
    for name, levels in splits.items():
        if len(levels) > _MOST_LEVELS or (name != "test" and levels.start < test.stop and test.start < levels.stop):
            raise UsageError(
                f"The test plays every level, so it takes up to {_MOST_LEVELS:,} in each set, none of them in two. "
                f"Here {name} has {levels[0]:,} to {levels[-1]:,}, and test {test[0]:,} to {test[-1]:,}. "
                "Change num_levels or test_start_level."
            )


def level_evaluator(model: Model, env: EnvLike | EnvSource, **settings: Any) -> Evaluator:
    """An Evaluator whose episode with the seed k is on level k."""
    settings["env_kwargs"] = settings.get("env_kwargs", model.config.env_kwargs) | {"level_from_seed": True}
    return Evaluator(model, env, **settings)


def play_levels(
    model: Model, env: EnvLike | EnvSource, splits: Mapping[str, range], deterministic: bool, **settings: Any
) -> list[LevelResult]:
    """Play each level once, with the ranks sharing them out. Every rank must call it."""
    require_unseen(splits)
    ranks, results = model.ranks, []
    own = [(split, level) for split, levels in splits.items() for level in levels][ranks.rank :: ranks.size]
    with level_evaluator(model, env, **settings) as evaluator:
        bar = tqdm(own, unit="level", leave=False, disable=True if ranks.rank else None)
        for split, level in bar:
            (outcome,) = evaluator.play([level], deterministic, model.config.eval_max_steps)
            results.append(
                LevelResult(split, level, outcome.score, outcome.length, bool(outcome.extras.get("is_success")))
            )
    everyone = [result for each in ranks.gather(results) for result in each]
    return sorted(everyone, key=lambda result: (list(splits).index(result.split), result.level))


def summarize(results: list[LevelResult]) -> Summary:
    """The returns of each set with their statistics, and the gap between training and test."""
    summary: Summary = {}
    for split in dict.fromkeys(result.split for result in results):
        returns = [result.score for result in results if result.split == split]
        completed = statistics.fmean(result.completed for result in results if result.split == split)
        summary[split] = {"mean": statistics.fmean(returns), "std": statistics.pstdev(returns), "returns": returns}
        summary[split]["completed"] = completed
    return summary | {"gap": summary["train"]["mean"] - summary["test"]["mean"]}


def describe(summary: Summary) -> str:
    """A summary in one line of text."""
    parts = [
        f"{split} {each['mean']:.4g} over {len(each['returns']):,} levels ({each['completed']:.0%} completed)"
        for split, each in summary.items()
        if isinstance(each, dict) and "completed" in each
    ]
    return f"Mean return: {', '.join(parts)}. The gap is {summary['gap']:.4g}."


def write_results(results: list[LevelResult], env: str, table: Path) -> None:
    """Write the table, and a picture beside it. The table comes last, so that it marks a finished test."""
    from matplotlib.figure import Figure  # late, because training imports this file

    from baselines.common._plotting.figures import COLORS, styled

    summary = summarize(results)
    gap = summary.pop("gap")
    with styled(), replacing(table.with_suffix(".png")) as file:
        figure = Figure(figsize=(3.4, 2.5), layout="constrained")
        axes = figure.subplots()
        labels = [f"{split}\n{len(each['returns']):,} levels" for split, each in summary.items()]
        errors = [each["std"] / np.sqrt(max(1, len(each["returns"]) - 1)) for each in summary.values()]
        bars = axes.bar(labels, [each["mean"] for each in summary.values()], 0.6, yerr=errors, capsize=3, color=COLORS)
        axes.bar_label(bars, fmt="%.2f", padding=2)
        axes.set(title=f"{env}: gap {gap:.2f}", ylabel="Mean return ± standard error")
        axes.margins(y=0.15)
        axes.xaxis.grid(False)
        figure.savefig(file, format="png", dpi=200)
    rows = [(*result[:-1], int(result.completed)) for result in results]
    with replacing(table) as file:
        file.write(encode([("split", "level", "return", "length", "completed"), *rows]))
