"""Watching a model: in a window until Ctrl-C, as the original's `--play` did, or as a video."""

import base64
import contextlib
import dataclasses
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any, NoReturn

from baselines.common._files import replacing
from baselines.common._random_streams import global_streams_kept
from baselines.common._signals import Interrupted
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.evaluation import Evaluator
from baselines.common.protocols import Model
from baselines.common.settings.fields import coerced
from baselines.common.vec_env import has_display

__all__ = ["Video", "film", "play"]


@dataclasses.dataclass(frozen=True)
class Video:
    """One episode as an MP4 in memory, which a notebook plays."""

    data: bytes = dataclasses.field(repr=False)
    score: float  # so far, if `max_steps` cut the episode
    steps: int

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to a file."""
        with replacing(Path(path).expanduser()) as file:
            file.write(self.data)

    def _repr_html_(self) -> str:
        return f'<video controls loop muted src="data:video/mp4;base64,{base64.b64encode(self.data).decode()}"></video>'


def film(
    model: Model, env: EnvLike, *, deterministic: bool = False, seed: int = 0, max_steps: int = 1000, **settings: Any
) -> Video:
    """Film an episode. `settings` are those of the environment, and replace the model's own."""
    if coerced("max_steps", max_steps, int) < 1:
        raise UsageError(f"max_steps must be at least 1, not {max_steps}.")
    with tempfile.TemporaryDirectory() as folder, global_streams_kept():
        path = Path(folder, "episode.mp4")
        with Evaluator(model, env, "rgb_array", **settings) as evaluator, evaluator.filming(path) as add_frame:
            (outcome,) = evaluator.play([seed], deterministic, int(max_steps), add_frame)
        return Video(path.read_bytes(), outcome.score, outcome.length)


def play(model: Model, env: EnvLike, *, deterministic: bool = False, seed: int | None = None) -> None:
    """Print each episode's raw score, and show it in a window if possible, until Ctrl-C."""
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
                evaluator = resources.enter_context(Evaluator(model, env, "human"))
                step = evaluator.start(seed, deterministic)
            except Exception as error:  # if the window was not the cause, the second try raises too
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
