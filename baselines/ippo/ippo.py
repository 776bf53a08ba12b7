"""IPPO's training loop."""

import statistics
import time
from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import Tally, Training
from baselines.ippo.defaults import Config
from baselines.ippo.model import Model
from baselines.ippo.runner import Runner


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train a team. `settings` are the fields of `Config` and the options of the network."""
    with Training(Config, network, env, settings, _columns) as run:
        model = Model(run.spaces, run.config, run.ranks)
        runner = Runner(run.stepper, model)
        for progress in run.updates(model, runner):
            for index, batch in runner.run().items():
                started, learner = time.perf_counter(), model.learners[index]
                columns = {name.partition("/")[2]: value for name, value in learner.update(batch, progress).items()}
                columns |= {"gradient_steps": learner.gradient_steps, "update_seconds": time.perf_counter() - started}
                for agent in model.seats[index].agents:
                    run.record({f"{agent}/{name}": value for name, value in columns.items()})
            run.record({f"{agent}/episodes": count for agent, count in runner.episodes.items()})
    return model


def _columns(tally: Tally) -> dict[str, float]:
    """Each agent's results in the last 100 finished episodes of the team."""
    columns: dict[str, float] = {}
    recent = [extras for _, _, extras in tally.recent]
    for agent in sorted({name.removesuffix("/r") for extras in recent for name in extras if name.endswith("/r")}):
        scores, lengths = ([each[key] for each in recent if key in each] for key in (f"{agent}/r", f"{agent}/l"))
        own = {
            "eprewmean": statistics.fmean(scores),
            "eprewmedian": statistics.median(scores),
            "eprewmin": min(scores),
            "eprewmax": max(scores),
            "eprewstd": statistics.pstdev(scores),
            "eplenmean": statistics.fmean(lengths),
        }
        if any(scores) and set(scores) <= {-1, 0, 1}:
            own["win_rate"] = scores.count(1) / len(scores)
        columns |= {f"{agent}/{name}": value for name, value in own.items()}
    return columns
