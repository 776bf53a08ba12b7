"""What `python -m baselines.evaluate --test` does."""

from typing import Any

from baselines._commands.evaluate import EvaluationFlags
from baselines._commands.flags import expanded_path
from baselines._commands.rebuild import rebuild
from baselines.common._checkpoints.archive import read_checkpoint
from baselines.common._system.destinations import checked_file
from baselines.common.evaluation import play_levels, require_levels, summarize, write_results


def level_report(flags: EvaluationFlags) -> dict[str, Any]:
    """Its "mean", "std" and "returns" are those of the test levels."""
    path = expanded_path(str(flags.load_path), "load_path")
    checkpoint = read_checkpoint(path)
    require_levels(flags.env or checkpoint["env"], "--test")
    beside = path / "test.csv" if path.is_dir() else path.with_name(f"{path.name}.test.csv")
    table = checked_file(flags.out or beside, "--out", flags.overwrite)
    checked_file(table.with_suffix(".png"), "--out", flags.overwrite)
    model, env, settings = rebuild(path, checkpoint, flags)
    with model:
        results = play_levels(model, env, model.config.level_splits(flags.test_levels), flags.deterministic, **settings)
    write_results(results, env, table)
    summary = summarize(results)
    return {name: summary["test"][name] for name in ("mean", "std", "returns")} | summary | {"table": str(table)}
