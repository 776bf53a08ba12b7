"""Scoring a model on whole episodes, apart from its training."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np

from baselines.common._checkpoints.weights import space_mismatch
from baselines.common._system.random_streams import generator, global_streams_kept, seed_global_streams
from baselines.common.environments import EnvLike, EnvSource, Wrapping, open_environment
from baselines.common.errors import UsageError
from baselines.common.evaluation._likeness import check_likeness
from baselines.common.math_util import Tree
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel, wrapper_function
from baselines.common.protocols import Model
from baselines.common.runners import Actor
from baselines.common.settings import EnvironmentSettings
from baselines.common.spaces import Spaces
from baselines.common.stepper import Stepper, Transition
from baselines.common.vec_env import VideoFile, frame_rate, frames_of
from baselines.common.wrappers import Info, keyword_names, with_failures


class Outcome(NamedTuple):
    """How one episode of an evaluation went."""

    score: float
    length: int
    finished: bool  # false where the step cap cut the episode; the score is then what it had so far
    extras: Mapping[str, Any] = {}  # as in `Episode`


def measures(outcomes: Sequence[Outcome], info_keywords: Sequence[str]) -> dict[str, dict[str, Any]]:
    """By name, each keyword's "values", with None where an episode lacks it, and their "mean" if they are numbers."""
    found, extras = {}, with_failures([outcome.extras for outcome in outcomes])
    for name in keyword_names(info_keywords):
        values = [each.get(name) for each in extras]
        present = [value for value in values if value is not None]
        are_numbers = present and not any(isinstance(value, str) for value in present)
        found[name] = {"mean": sum(present) / len(present) if are_numbers else None, "values": values}
    return found


def _mismatch(trained: Spaces, here: Spaces) -> str | None:
    """A team's are compared agent by agent, since a `TeamEnv`'s own parts mean nothing to their policies."""
    is_same_team = trained.agents and trained.agents.keys() == here.agents.keys()
    pairs = [(own, here.agents[agent]) for agent, own in trained.agents.items()] if is_same_team else [(trained, here)]
    return next(filter(None, (space_mismatch(*pair, "the model") for pair in pairs)), None)


class Evaluator:
    """Lets a model play in environments of its own, built with the model's settings unless others are given.

    With a `render_mode`, "rgb_array" or "human", those that can be told to render are made that way.
    """

    def __init__(
        self, model: Model, env: EnvLike | EnvSource, render_mode: str | None = None, /, **settings: Any
    ) -> None:
        if isinstance(env, functools.partial) and "env_kwargs" not in settings:  # whose own arguments come first
            inherited = model.config.env_kwargs.items()
            settings["env_kwargs"] = {name: value for name, value in inherited if name not in env.keywords}
        given = vars(model.config) | settings
        source = EnvSource.of(env, given["env_type"], given["env_kwargs"])
        defaults = EnvironmentSettings()
        dropped = {name: getattr(defaults, name) for name in ("num_env", "num_workers", *source.unusable_settings)}
        config = dataclasses.replace(model.config, **dropped | settings)
        if render_mode:
            config = dataclasses.replace(config, env_kwargs=source.rendering_kwargs(config.env_kwargs, render_mode))
        self._model, self._needs_masks = model, getattr(model, "had_action_masks", False) and config.action_masks
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(global_streams_kept())
            environment = open_environment(source, config, seed=0, cores=1, building_seed=model.seed)
            cleanup.callback(environment.close)
            self.stepper = Stepper(environment.venv, dataclasses.replace(config, bootstrap_timeouts=False))
            if mismatch := _mismatch(model.spaces, self.stepper.spaces):
                raise UsageError(f"The model cannot be evaluated on {environment.name}: {mismatch}.")
            check_likeness(model, self.stepper, config, source, settings)
            self._lent_statistics = cleanup.enter_context(contextlib.ExitStack())
            self.close = cleanup.pop_all().close

    def start(self, seed: int, deterministic: bool) -> Callable[[], Transition]:
        """Reset environment i with `seed + i`. Each call of the result lets the model take a step in all of them."""
        stepper, model = self.stepper, self._model
        self._lent_statistics.close()  # first, since the model reads this very wrapper if it was trained in it
        trained = getattr(model, "wrapping", Wrapping())  # a user's own Model may lack it
        self._lent_statistics.enter_context(stepper.wrapping.frozen_at(trained.statistics, stepper.venv))
        is_wrapped = "obs_rms" in stepper.wrapping.statistics
        self._normalize = (None if is_wrapped else wrapper_function(trained, model.spaces)) or (lambda raw: raw)
        stepper.venv.seed(seed)
        seed_global_streams(seed)
        stepper.reset()
        if self._needs_masks and stepper.action_masks is None:
            raise UsageError(
                "The model learned with action masks, and here are none. Give them, or action_masks=False."
            )
        actor, stream = Actor(stepper, model), None if deterministic else generator(seed, "evaluation")
        return lambda: actor.step(model.noise(stream, stepper.num_envs), self._choose)

    def _choose(self, inputs: Inputs, noise: np.ndarray) -> tuple[Tree, np.ndarray | None]:
        return self._model.sample_actions(inputs._replace(observations=self._normalize(inputs.observations)), noise)

    def play(
        self, seeds: Sequence[int], deterministic: bool, max_steps: int, before_step: Callable[[], None] | None = None
    ) -> list[Outcome]:
        """One episode for each seed.

        Each environment plays one episode a round, since taking the first to finish would favour short ones.
        """
        size, outcomes = self.stepper.num_envs, []
        for start in range(0, len(seeds), size):
            step = self.start(seeds[start], deterministic)
            outcomes += self._round(step, len(seeds[start : start + size]), max_steps, before_step)
        return outcomes

    def add_values(self, values: list[float]) -> None:
        """A `before_step` for `play`, which adds the model's value of each present observation."""
        observations = self._normalize(self.stepper.observations)
        values += cast(PolicyModel[Any], self._model).evaluate(Inputs(observations))[0].tolist()

    @contextlib.contextmanager
    def filming(self, path: Path) -> Iterator[Callable[[], None]]:
        """Give a `before_step` for `play` that films the first environment into an MP4 file."""
        venv = self.stepper.venv
        with VideoFile(path, frame_rate(venv)) as clip:
            yield lambda: clip.add(frames_of(venv)[0])

    def _round(
        self, step: Callable[[], Transition], count: int, max_steps: int, before_step: Callable[[], None] | None
    ) -> list[Outcome]:
        stepper = self.stepper
        outcomes: dict[int, Outcome] = {}
        infos: Sequence[Info] = []
        for _ in range(max_steps):
            if before_step is not None:
                before_step()
            infos = step().infos
            for episode in stepper.episodes.take():
                if episode.env_index < count:
                    outcomes.setdefault(episode.env_index, Outcome(episode.score, episode.length, True, episode.extras))
            if len(outcomes) == count:
                break
        running = stepper.episodes.running[:count]
        for each, info in zip(running, infos, strict=False):
            each.note_success(info)
        cut = (Outcome(each.score, max_steps, False, dict(each.extras)) for each in running)
        return [outcomes.get(index, outcome) for index, outcome in enumerate(cut)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def evaluate(
    model: Model,
    env: EnvLike,
    *,
    episodes: int = 10,
    deterministic: bool = False,
    seed: int = 0,
    max_steps: int = 100_000,
    **environment_settings: Any,
) -> list[float]:
    """Play whole episodes, seeded `seed`, `seed + 1`, …, and return their raw scores.

    `environment_settings` replace the model's own. An episode longer than `max_steps` is an error.
    """
    with Evaluator(model, env, **environment_settings) as evaluator:
        outcomes = evaluator.play(range(seed, seed + episodes), deterministic, max_steps)
    if not all(outcome.finished for outcome in outcomes):
        raise UsageError(f"An episode did not end within max_steps={max_steps:,}. Raise that, or add a time limit.")
    return [outcome.score for outcome in outcomes]
