"""Try an environment before training on it: python -m baselines.check --env=ID. See --help."""

import contextlib
import dataclasses
import re
import shlex
import time
import traceback
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium
import numpy as np
import optree
from gymnasium.utils.env_checker import check_env

from baselines._commands import reporting_errors
from baselines.common._random_streams import global_streams_kept
from baselines.common.environments import EnvLike, EnvSource, GameEnv, TeamEnv, open_environment
from baselines.common.errors import RunError, UsageError
from baselines.common.math_util import Tree, joined
from baselines.common.recording import start_randomly
from baselines.common.settings import read_command
from baselines.common.settings.config import EnvironmentSettings, RunConfig
from baselines.common.settings.fields import field_names, setting
from baselines.common.stepper import Stepper
from baselines.common.training.diagnosis import ENDLESS_STEPS, equal_scores, is_known_task, no_ending
from baselines.common.vec_env.vec_env import VecEnv
from baselines.common.wrappers import Episode, innermost

__all__ = ["Report", "check", "main"]

_USAGE = """python -m baselines.check --env=ID [--name=value ...]

Plays at random, and says what it saw, what is wrong and how to train. A fault exits with 1."""
_REPLAYED_STEPS = 100
_ENOUGH_EPISODES = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Flags(EnvironmentSettings):
    env: str | None = setting(None, "A Gymnasium id, or module:Id. It may be positional.")
    episodes: int = setting(20, "Episodes to play.", minimum=1)
    max_seconds: float = setting(3.0, "Stop playing after this long.", above=0)
    seed: int = setting(0, "Seeds the environment and the actions.", minimum=0)


@dataclasses.dataclass
class Report:
    """What `check` found. Printing it gives what the command prints."""

    facts: list[str] = dataclasses.field(default_factory=list)
    faults: list[str] = dataclasses.field(default_factory=list)  # each would stop a run
    advice: list[str] = dataclasses.field(default_factory=list)  # each may keep one from learning
    command: str = ""  # to train with

    def __str__(self) -> str:
        found = [*(f"Fault: {text}" for text in self.faults), *(f"Advice: {text}" for text in self.advice)]
        last = "Fix the faults, check again, and then train with:" if self.faults else "Train with:"
        return "\n".join([*self.facts, "", *(found or ["Nothing is wrong."]), "", last, f"  {self.command}"])


class _Play:
    """Random play from a seed, with the range of all that it has seen."""

    def __init__(self, stepper: Stepper, seed: int) -> None:
        self._stepper, self._step = stepper, start_randomly(stepper, seed)
        self.steps, self.seconds = 0, 0.0
        self.start: list[Tree] = []  # the first steps, to compare with another play's
        self.episodes: list[Episode] = []
        self.extremes = joined(np.concatenate, [stepper.observations] * 2)  # the lowest and the highest

    def step(self) -> None:
        started, stepper = time.perf_counter(), self._stepper
        rewards = self._step().rewards
        self.seconds += time.perf_counter() - started
        self.steps += 1
        self.episodes += stepper.episodes.take()
        seen = joined(np.concatenate, [self.extremes, stepper.observations])
        self.extremes = optree.tree_map(lambda part: np.stack([part.min(axis=0), part.max(axis=0)]), seen)
        if self.steps <= _REPLAYED_STEPS:
            self.start += [rewards.copy(), *map(np.array, optree.tree_leaves(stepper.observations))]


def check(env: EnvLike, *, episodes: int = 20, max_seconds: float = 3.0, seed: int = 0, **settings: Any) -> Report:
    """Play at random in any `env` that `fit` takes, without TensorFlow. Print and return a report.

    `settings` are those of the environment, such as `env_kwargs` and `wrappers`.
    """
    flags = _Flags(episodes=episodes, max_seconds=max_seconds, seed=seed, **settings)
    config = RunConfig(**{name: getattr(flags, name) for name in field_names(EnvironmentSettings)})
    source, report = EnvSource.of(env, config.env_type, config.env_kwargs), Report()
    options: dict[str, object] = {"alg": "ppo2"}
    with contextlib.ExitStack() as resources, warnings.catch_warnings(record=True) as remarks, global_streams_kept():
        try:
            environment = open_environment(source, config, seed=seed, cores=1)
            resources.callback(environment.close)
            report.facts += [f"Environment: {environment.name}", *(f"  {note}" for note in environment.notes)]
            options = _examine(Stepper(environment.venv, config), source, config, flags, report)
        except (UsageError, RunError) as error:
            report.faults.append(str(error))
        except Exception as error:  # from the environment's own code
            place = traceback.extract_tb(error.__traceback__)[-1]
            report.faults.append(f"{place.filename}, line {place.lineno}, raised {error!r}.")
        else:
            _ask_gymnasium(environment.venv)
    report.advice += _remarks_worth_reading(remarks)
    report.command = _command(source, {name: getattr(config, name) for name in settings} | options)
    print(report, flush=True)
    return report


def _examine(
    stepper: Stepper, source: EnvSource, config: RunConfig, flags: _Flags, report: Report
) -> dict[str, object]:
    """Fill in the report. Returns the settings to train with."""
    spaces, is_known = stepper.spaces, is_known_task(source, stepper.venv)
    report.facts += [f"Observations: {spaces.observation}", f"Actions: {spaces.action}"]
    statistics = stepper.wrapping.statistics
    stepper.wrapping.write(statistics, stepper.venv)  # here too, as it may change their precision
    play = _Play(stepper, flags.seed)
    while len(play.episodes) < flags.episodes and play.seconds < flags.max_seconds:
        play.step()
        if not play.episodes and play.steps == ENDLESS_STEPS:
            break
    stepper.wrapping.write(statistics, stepper.venv)
    again = _Play(stepper, flags.seed)
    while again.steps < min(play.steps, _REPLAYED_STEPS):
        again.step()
    repeats = all(map(np.array_equal, play.start, again.start))

    scores, lengths = [each.score for each in play.episodes], [each.length for each in play.episodes]
    for path, extremes in zip(*optree.tree_flatten_with_path(play.extremes)[:2], strict=True):
        report.facts.append(f"Seen in observation{''.join(f'[{key!r}]' for key in path)}: {_ranges(*extremes)}")
    report.facts += [
        f"Episodes: {len(scores)} ended" + (f", after {min(lengths):,} to {max(lengths):,} steps" if scores else ""),
        f"Random score: {np.mean(scores):.4g} ± {np.std(scores):.2g}" if scores else "Random score: none",
        f"Speed: {play.steps * stepper.num_envs / play.seconds:,.0f} steps a second",
        f"Seeds: the same seed {'repeats' if repeats else 'does not repeat'} the first {again.steps} steps",
    ]

    endless = None if scores or is_known else no_ending(play.steps, stepper.venv, config)
    if endless and play.steps < ENDLESS_STEPS:
        report.advice.append(f"No episode ended in {play.steps:,} steps. Raise max_seconds.")
        endless = None
    advice = [
        endless,
        None if is_known or len(scores) < _ENOUGH_EPISODES else equal_scores(scores),
        None if repeats else "Runs will not repeat. Call super().reset(seed=seed), and draw only from self.np_random.",
    ]
    report.advice += filter(None, advice)
    options: dict[str, object] = {"alg": "ippo" if spaces.agents else "ppo2"}
    return options | ({"max_episode_steps": 1000} if endless else {})


def _ranges(lowest: np.ndarray, highest: np.ndarray) -> str:
    """Each entry's, if there are few."""
    pairs = zip(lowest.flat, highest.flat, strict=True) if lowest.size <= 8 else [(lowest.min(), highest.max())]
    return ", ".join(f"{low:.4g} to {high:.4g}" for low, high in pairs)


def _ask_gymnasium(venv: VecEnv) -> None:
    """Its checker refuses some things that train well here, so its errors become warnings."""
    for env in getattr(venv.unwrapped, "envs", [])[:1]:
        if isinstance(core := innermost(env), gymnasium.Env) and not isinstance(core, TeamEnv | GameEnv):
            try:
                check_env(core, skip_render_check=True, skip_close_check=True)
            except Exception as error:
                warnings.warn(f"WARN: {error}", stacklevel=1)


def _remarks_worth_reading(remarks: Iterable[warnings.WarningMessage]) -> list[str]:
    """Gymnasium's, less those on the bounds of a Box, which the default preset scales."""
    found = (re.search(r"WARN: (.*?)(\x1b\[0m)?$", str(remark.message), re.DOTALL) for remark in remarks)
    texts = dict.fromkeys(match[1] for match in found if match)
    return [f"Gymnasium says: {text}" for text in texts if not re.search("Box (observation|action) space", text)]


def _as_python(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_as_python, value))}]"
    return getattr(value, "__name__", None) or repr(value)


def _command(source: EnvSource, options: dict[str, object]) -> str:
    alg = options.pop("alg")
    if source.kind != "id":
        listed = "".join(f", {name}={_as_python(value)}" for name, value in options.items())
        return f"baselines.{alg}.fit(None, env{listed})"
    flags = (f"--{name}={list(value) if isinstance(value, tuple) else value}" for name, value in options.items())
    return shlex.join(["python", "-m", "baselines.run", f"--alg={alg}", f"--env={source.given}", *flags])


def main(argv: Sequence[str] | None = None) -> None:
    """Check as the flags say."""
    with reporting_errors():
        if (flags := read_command(argv, _Flags, _USAGE, unnamed="env")) is None:
            return
        if flags.env is None:
            raise UsageError("Name an environment: python -m baselines.check --env=module:Id")
        changed = {name: value for name, value in vars(flags).items() if value != getattr(_Flags(), name)}
        report = check(**changed)
    if report.faults:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
