"""Which updates may follow each other with nothing in between."""

import dataclasses

from baselines.common.protocols import Progress
from baselines.common.settings.config import RunConfig
from baselines.common.training._budget import Budget
from baselines.common.training._tally import Tally


def later_updates(config: RunConfig, budget: Budget, tally: Tally, steps: int, most: int) -> list[Progress]:
    """Up to `most` updates after the present one, if nothing is due before them. This is for one rank."""
    is_foreseeable = not (config.max_episodes or config.max_seconds) and type(config).row_is_due is RunConfig.row_is_due
    if config.callbacks or not is_foreseeable:
        return []
    tally, found = dataclasses.replace(tally), list[Progress]()
    while len(found) < most:
        tally.updates += 1
        tally.env_steps += steps
        tally.budget_steps += steps
        remaining = 1 - budget.spent(tally)
        logs = tally.updates == 1 or config.row_is_due(tally.updates, range(0)) or not remaining
        saves = config.save_interval and tally.updates % config.save_interval == 0
        evaluates = config.eval_interval and tally.env_steps % config.eval_interval < steps
        if logs or saves or evaluates:
            break
        found.append(Progress(tally.updates + 1, remaining, tally.env_steps))
    return found
