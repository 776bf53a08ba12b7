"""Continuous ACKTR's training loop."""

import math
import statistics
from typing import Any

from baselines.acktr_cont.defaults import Config
from baselines.acktr_cont.model import Model
from baselines.acktr_cont.runner import Runner
from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import Tally, Training, fit_variant, loop_for

__all__ = ["fit"]


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train continuous ACKTR. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Collect whole episodes, then fit the critic and take one natural-gradient step."""
    for progress in run.updates(model, runner, _columns):
        batch = runner.run(progress)
        run.record(model.update(batch, progress))


def _columns(tally: Tally) -> dict[str, float]:
    """Over the episodes of the latest batch, or its last 100."""
    latest = list(tally.recent)[-tally.new_episodes :] if tally.new_episodes else []
    scores = [score for score, _, _ in latest]
    if not scores:
        return dict.fromkeys(("EpRewMean", "EpRewSEM", "EpLenMean"), math.nan)
    return {
        "EpRewMean": tally.mean_score(len(scores)),
        "EpRewSEM": statistics.pstdev(scores) / math.sqrt(len(scores)),
        "EpLenMean": tally.mean_length(len(scores)),
    }
