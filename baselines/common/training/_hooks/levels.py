"""`test=True`: the level test at the end of a run."""

from pathlib import Path
from typing import Any

from baselines.common import logger
from baselines.common.evaluation import describe, play_levels, summarize, write_results
from baselines.common.policy_model import BaseModel


def run_final_test(model: BaseModel[Any], env: str, folder: Path | None, only_if_missing: bool) -> None:
    """Collective. A run that was killed during its test is finished, and takes the test when it is resumed."""
    ranks, config, table = model.ranks, model.config, folder / "test.csv" if folder else None
    levels = [level for each in config.level_splits().values() for level in each]
    if ranks.from_first(
        lambda: only_if_missing and table and table.exists() and list(logger.read_csv(table)["level"]) == levels
    ):
        return
    results = play_levels(model, env, config.level_splits(), config.eval_deterministic)
    ranks.from_first(lambda: write_results(results, env, table) if table else None)
    logger.get_current().log(describe(summarize(results)))
