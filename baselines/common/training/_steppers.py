"""A rank's environments: one stepper as a rule, more for algorithms that act in several threads."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from baselines.common.environments import EnvLike, OpenEnvironment, is_ready_made, open_environment
from baselines.common.errors import UsageError
from baselines.common.settings.config import RunConfig
from baselines.common.stepper import Stepper, Transition
from baselines.common.vec_env import VecEnv
from baselines.common.wrappers import Episode, StepTotals


class Steppers:
    """Environments are numbered through all steppers, which gives each its own seed and monitor file."""

    def __init__(self, env: EnvLike, config: RunConfig, seed: int, cores: int) -> None:
        self._cleanup = contextlib.ExitStack()
        self._env, self._config, self._seed, self._cores = env, config, seed, cores
        self.environments: list[OpenEnvironment] = []
        self._counted_steps: dict[Stepper, int] = {}

    @property
    def num_envs(self) -> int:
        return sum(stepper.num_envs for stepper in self._counted_steps)

    def open(self) -> Stepper:
        env, mend = self._env, "Pass an id, or a factory that makes a new one in each call."
        if self.environments and is_ready_made(env):
            raise UsageError(f"Each worker needs its own environment, but env is one that is already made. {mend}")
        environment = open_environment(env, self._config, seed=self._seed + self.num_envs, cores=self._cores)
        self._cleanup.callback(environment.close)
        if self.holds(environment.venv):
            raise UsageError(f"Each worker needs its own environment, but the factory returned one twice. {mend}")
        self.environments.append(environment)
        stepper = Stepper(environment.venv, self._config)
        self._counted_steps[stepper] = 0
        return stepper

    def holds(self, venv: VecEnv) -> bool:
        """Whether training already steps any of these environments."""
        return any(_identities(venv) & _identities(other.venv) for other in self.environments)

    def watch(self, on_step: Callable[[Transition], None]) -> None:
        for stepper in self._counted_steps:
            stepper.on_step = on_step

    def reset(self) -> None:
        for stepper in self._counted_steps:
            stepper.reset()

    def close(self) -> None:
        self._cleanup.close()

    def take(self, only: Stepper | None = None) -> tuple[int, list[Episode], StepTotals]:
        """The steps, in each of a stepper's environments, and the episodes that no earlier call has counted."""
        steps, episodes, totals = 0, [], []
        for position, (stepper, counted) in enumerate(self._counted_steps.items()):
            if only not in (None, stepper):
                continue
            steps += stepper.steps - counted
            self._counted_steps[stepper] = stepper.steps
            totals.append(stepper.episodes.take_totals())
            first = position * stepper.num_envs
            episodes += [
                dataclasses.replace(each, env_index=first + each.env_index) for each in stepper.episodes.take()
            ]
        return steps, episodes, StepTotals._make(map(sum, zip(*totals, strict=True)))


def _identities(venv: VecEnv) -> set[int]:
    """Of the environments that live in this process."""
    envs: list[Any] = getattr(venv.unwrapped, "envs", [venv])
    return {id(getattr(env, "unwrapped", env)) for env in envs}
