"""Scoring a model on whole episodes, apart from its training."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from baselines.common.checkpoints.compatibility import space_mismatch
from baselines.common.environments import EnvLike, open_environment
from baselines.common.environments.building import is_environment
from baselines.common.errors import UsageError
from baselines.common.policy_model import PolicyModel
from baselines.common.random_streams import generator
from baselines.common.runners import Actor
from baselines.common.stepper import Stepper
from baselines.common.vec_env.adapters import is_vectorized


class Outcome(NamedTuple):
    score: float
    length: int
    finished: bool  # false where the step cap cut the episode; the score is then what it had so far


class Evaluator:
    """Environments of its own, built with the model's settings unless others are given."""

    def __init__(self, model: PolicyModel[Any], env: EnvLike, **environment_settings: Any) -> None:
        settings: dict[str, Any] = {"num_env": None, "num_workers": None}
        if not isinstance(env, type) and is_vectorized(env):
            settings |= {"env_kwargs": {}, "wrappers": ()}
        elif is_environment(env):
            settings["env_kwargs"] = {}
        config = dataclasses.replace(model.config, **settings | environment_settings)
        self._model = model
        with contextlib.ExitStack() as cleanup:
            environment = cleanup.enter_context(contextlib.closing(open_environment(env, config, seed=0, cores=1)))
            self.stepper = Stepper(environment.venv, config)
            if mismatch := space_mismatch(model.spaces, self.stepper.spaces, "the model"):
                raise UsageError(f"The model cannot be evaluated on {environment.name}: {mismatch}.")
            self.close = cleanup.pop_all().close

    def play(self, seeds: Sequence[int], deterministic: bool, max_steps: int) -> list[Outcome]:
        """One episode for each seed.

        Each environment plays one episode a round, since taking the first to finish would favour short ones.
        """
        size = self.stepper.num_envs
        rounds = (seeds[start : start + size] for start in range(0, len(seeds), size))
        return [outcome for each in rounds for outcome in self._round(each[0], len(each), deterministic, max_steps)]

    def _round(self, seed: int, count: int, deterministic: bool, max_steps: int) -> list[Outcome]:
        stepper, pdtype = self.stepper, self._model.policy.pdtype
        stepper.venv.seed(seed)
        stepper.reset()
        actor, random = Actor(stepper, self._model), None if deterministic else generator(seed, "evaluation")
        outcomes: dict[int, Outcome] = {}
        so_far = np.zeros(stepper.num_envs)
        for _ in range(max_steps):
            _, (rewards, _, _, infos) = actor.step(pdtype.noise(random, stepper.num_envs))
            so_far += [info.get("raw_reward", reward) for reward, info in zip(rewards, infos, strict=True)]
            for episode in stepper.episodes.take():
                if episode.env_index < count:
                    outcomes.setdefault(episode.env_index, Outcome(episode.score, episode.length, True))
            if len(outcomes) == count:
                break
        return [outcomes.get(index, Outcome(float(so_far[index]), max_steps, False)) for index in range(count)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def evaluate(
    model: PolicyModel[Any],
    env: EnvLike,
    *,
    episodes: int = 10,
    deterministic: bool = False,
    seed: int = 0,
    max_steps: int = 100_000,
    **environment_settings: Any,
) -> list[float]:
    """The raw scores of whole episodes, seeded `seed`, `seed + 1`, …"""
    with Evaluator(model, env, **environment_settings) as evaluator:
        outcomes = evaluator.play(range(seed, seed + episodes), deterministic, max_steps)
    if not all(outcome.finished for outcome in outcomes):
        raise UsageError(f"An episode did not end within max_steps={max_steps:,}. Raise that, or add a time limit.")
    return [outcome.score for outcome in outcomes]
