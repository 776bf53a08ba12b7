"""SAC-discrete's training loop."""

from typing import Any

from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.training import Training, fit_variant, loop_for
from baselines.sac_discrete.defaults import Config
from baselines.sac_discrete.model import Model
from baselines.sac_discrete.runner import Runner

__all__ = ["fit"]


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train SAC-discrete. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Soft actor-critic for discrete actions (Christodoulou 2019, algorithm 1)."""
    for progress in run.updates(model, runner, lambda tally: {"episodes": tally.episodes}):
        for due in runner.act(progress):  # sample an action from π, and store the transition
            for _ in range(due.gradient_steps):
                batch, slots = runner.draw()
                td_errors = model.update(batch, progress)  # step both critics, π and α, and average the target
                runner.prioritize(td_errors, slots)
            if due.target_copy:
                model.copy_to_target()
        run.record(model.take_statistics())
