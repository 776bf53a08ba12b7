"""PPO for teams: a PPO2 learner for each PettingZoo agent, and if wanted a central critic."""

import statistics
from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import Tally, Training, fit_variant, loop_for
from baselines.ippo.defaults import Config
from baselines.ippo.model import Model
from baselines.ippo.runner import Runner

__all__ = ["Config", "Model", "Runner", "fit"]


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train a team. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """The team plays together, then each learner takes a PPO2 update on its agents' steps."""
    for progress in run.updates(model, runner, _columns):
        batches = runner.run(progress)
        run.record(model.update(batches, progress))
        run.record({f"{agent}/episodes": count for agent, count in runner.episodes.items()})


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
