"""Evaluation during a run, which leaves training exactly as it would have been."""

from statistics import fmean
from typing import Any

from baselines.common._system.random_streams import generator
from baselines.common.environments import EnvLike, is_ready_made, resolve_id
from baselines.common.errors import UsageError
from baselines.common.evaluation import Evaluator, global_streams_kept
from baselines.common.policy_model import BaseModel
from baselines.common.settings import LEVEL_LIMIT
from baselines.common.settings.config import RunConfig
from baselines.common.training._steppers import Steppers


def _unseen_levels(config: RunConfig, env: EnvLike) -> dict[str, Any]:
    """For Procgen, every level after the training ones; all of them, if training has all."""
    if not isinstance(env, str) or resolve_id(env).family != "procgen":
        return {}
    levels = {"start_level": config.training_levels().stop % LEVEL_LIMIT, "num_levels": 0}
    return {"env_kwargs": config.env_kwargs | levels}


class PeriodicEvaluation:
    """Plays the same seeds each time, so that scores compare. The ranks share the episodes out."""

    def __init__(self, model: BaseModel[Any], training_env: EnvLike, steppers: Steppers) -> None:
        self._config, self._ranks = config, ranks = model.config, model.ranks
        env = training_env if config.eval_env is None else config.eval_env
        mend = "Pass eval_env: an id, a factory that makes a new one in each call, or a second environment."
        if env is training_env and is_ready_made(env):
            raise UsageError(f"Evaluation needs environments of its own, and env is already made. {mend}")
        with global_streams_kept():
            self._evaluator = Evaluator(model, env, **_unseen_levels(config, env))
        if steppers.holds(self._evaluator.stepper.venv):
            raise UsageError(f"Evaluation was given an environment that training uses. {mend}")
        first = int(generator(ranks.broadcast(model.seed), "evaluation seeds").integers(2**30))
        start, stop = (config.eval_episodes * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))
        self._seeds = range(first + start, first + stop)

    def is_due(self, steps_before: int, steps_now: int, row_is_due: bool) -> bool:
        interval = self._config.eval_interval
        return steps_now // interval > steps_before // interval if interval else row_is_due

    def run(self) -> dict[str, float]:
        """Collective. Returns the columns to log."""
        with global_streams_kept():
            own = self._evaluator.play(self._seeds, self._config.eval_deterministic, self._config.eval_max_steps)
        outcomes = [outcome for each in self._ranks.gather(own) for outcome in each]
        return {
            "eval_eprewmean": fmean(outcome.score for outcome in outcomes),
            "eval_eplenmean": fmean(outcome.length for outcome in outcomes),
            "eval_unfinished": sum(not outcome.finished for outcome in outcomes),
        }

    def close(self) -> None:
        self._evaluator.close()
