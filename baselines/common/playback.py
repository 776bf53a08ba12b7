"""The original's `--play`: watching a model until Ctrl-C."""

import contextlib
import signal
import sys
from typing import NoReturn

from baselines.common._system.signals import Interrupted
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.evaluation import Evaluator
from baselines.common.protocols import Model
from baselines.common.vec_env import explaining_missing_libraries, has_display

__all__ = ["play"]


def play(model: Model, env: EnvLike, *, deterministic: bool = False, seed: int | None = None) -> None:
    """Print the raw score of one episode after another, in a window where there can be one. Ctrl-C returns."""
    try:
        _play(model, env, deterministic, model.seed if seed is None else seed)
    except KeyboardInterrupt:
        pass
    except Interrupted as interruption:  # the form that Ctrl-C takes inside a command
        if interruption.number != signal.SIGINT:
            raise


def _play(model: Model, env: EnvLike, deterministic: bool, seed: int) -> NoReturn:
    with contextlib.ExitStack() as resources:
        step, reason = None, "There is no display."
        if has_display():
            try:
                with explaining_missing_libraries():
                    evaluator = resources.enter_context(Evaluator(model, env, "human"))
                    step = evaluator.start(seed, deterministic)
            except UsageError as error:  # if the window was not the cause, the second try raises it again
                resources.close()
                reason = str(error)
        if step is None:
            evaluator = resources.enter_context(Evaluator(model, env))
            step = evaluator.start(seed, deterministic)
            print(f"Playing without a window, until Ctrl-C. {reason}", file=sys.stderr, flush=True)
        while True:
            step()
            for episode in evaluator.stepper.episodes.take():
                print(f"episode_rew={episode.score}", flush=True)
