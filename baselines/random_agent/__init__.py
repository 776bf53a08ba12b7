"""Uniformly random actions, with the logs of a real run: the score that an algorithm must beat."""

import dataclasses
from typing import Any, ClassVar

from baselines.common.environments import EnvLike
from baselines.common.models import NetworkLike
from baselines.common.policies import Policy, UniformPolicy
from baselines.common.policy_model import PolicyModel
from baselines.common.runners import Actor
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig
from baselines.common.settings.fields import UNUSED, Needs, setting
from baselines.common.stepper import Stepper
from baselines.common.training import Progress, Training, fit_variant, loop_for

__all__ = ["Config", "Model", "Runner", "fit"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """The settings of the random agent, besides those that every algorithm has."""

    block_steps: int = setting(100, "Steps in each environment that count as an update.", minimum=1)
    log_interval: int = 100

    needs: ClassVar[Needs] = {"normalize_observations normalize_rewards initial_deviation bootstrap_timeouts": UNUSED}
    presets: ClassVar[Presets] = {"general": {"normalize_observations": False, "normalize_rewards": False}}
    column_help: ClassVar[ColumnHelp] = {"episodes": "The episodes so far, over all ranks."}


class Model(PolicyModel[Config]):
    """Draws each action uniformly from those allowed."""

    def make_policy(self) -> Policy:
        return UniformPolicy(self.spaces)


class Runner:
    """Takes blocks of steps."""

    def __init__(self, stepper: Stepper, model: Model) -> None:
        self._actor, self._steps = Actor(stepper, model), model.config.block_steps
        self.steps_per_update, self.take_counts = self._steps * stepper.num_envs, stepper.take_counts
        self.state, self.restore = self._actor.random.state, self._actor.random.restore

    def run(self, progress: Progress) -> None:
        """Take `block_steps` in each environment."""
        for _ in self._actor.play(self._steps):
            pass


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Act at random. `settings` are the fields of `Config`; the network is not used."""
    return fit_variant(Config, Model, Runner, network, env, settings)


@loop_for(Model)
def train(model: Model, runner: Runner, run: Training[Config]) -> None:
    """Act, and learn nothing."""
    for progress in run.updates(model, runner, lambda tally: {"episodes": tally.episodes}):
        runner.run(progress)
