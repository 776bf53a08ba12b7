"""Scoring a model on whole episodes, apart from its training."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from baselines.common.environments import EnvLike, open_environment
from baselines.common.episodes import Episode
from baselines.common.errors import UsageError
from baselines.common.policy_model import PolicyModel
from baselines.common.random_streams import generator
from baselines.common.runners import Actor
from baselines.common.stepper import Stepper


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
    """The raw score of each episode, in one copy of `env` built with the model's settings unless others are given."""
    config = dataclasses.replace(model.config, **{"num_env": None, "num_workers": None} | environment_settings)
    with contextlib.closing(open_environment(env, config, seed=seed, cores=1)) as environment:
        random = None if deterministic else generator(seed, "evaluation")
        played = play_episodes(model, Stepper(environment.venv, config), episodes, random, max_steps)
    if len(played) < episodes:
        raise UsageError(f"An episode did not end within max_steps={max_steps:,}. Raise that, or add a time limit.")
    return [episode.score for episode in played]


def play_episodes(
    model: PolicyModel[Any], stepper: Stepper, episodes: int, random: np.random.Generator | None, max_steps: int
) -> list[Episode]:
    """Play from a reset, greedily if `random` is None. It gives up once no episode has ended for `max_steps`.

    Each environment has a fixed quota, since taking the first to finish would favour short episodes.
    """
    quotas = [len(range(index, episodes, stepper.num_envs)) for index in range(stepper.num_envs)]
    stepper.reset()
    actor, pdtype = Actor(stepper, model), model.policy.pdtype
    played: list[Episode] = []
    last_ending = stepper.steps
    while any(quotas) and stepper.steps - last_ending < max_steps:
        actor.step(pdtype.noise(random, stepper.num_envs))
        for episode in stepper.episodes.take():
            if quotas[episode.env_index]:
                quotas[episode.env_index] -= 1
                played.append(episode)
                last_ending = stepper.steps
    return played
