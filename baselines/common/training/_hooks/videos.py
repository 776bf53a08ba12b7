"""The videos of a run, which leave training as it would have been."""

import contextlib
import dataclasses
import time
from pathlib import Path
from typing import Any, Protocol, TypeVar

from baselines.common._system.random_streams import generator
from baselines.common.environments import EnvLike, is_ready_made, rendering_kwargs
from baselines.common.errors import UsageError
from baselines.common.evaluation import Evaluator, global_streams_kept
from baselines.common.policy_model import BaseModel
from baselines.common.settings import EnvironmentSettings
from baselines.common.stepper import Stepper
from baselines.common.vec_env import EpisodeRecorder, VecEnvWrapper, VideoFile, frame_rate, frames_of, unused_path
from baselines.common.vec_env.vec_env import StepResult
from baselines.common.vec_env.vec_video_recorder import VecVideoRecorder

SettingsType = TypeVar("SettingsType", bound=EnvironmentSettings)


class _Counts(Protocol):
    updates: int
    serial_steps: int
    episodes: int


def _films_training(config: Any) -> bool:
    return bool(config.save_video_interval or config.save_video_episodes)


def with_rendering(config: SettingsType, env: EnvLike) -> SettingsType:
    """The settings to open the training environments with. The run keeps its own, so a resume may change videos."""
    if not _films_training(config):
        return config
    return dataclasses.replace(config, env_kwargs=rendering_kwargs(env, config.env_kwargs))


class _StreamsKept(VecEnvWrapper):
    """Keeps a render() that draws random numbers from changing what the steps draw."""

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> StepResult:
        return self.venv.step_wait()

    def get_images(self) -> Any:
        with global_streams_kept():
            return self.venv.get_images()


class TrainingVideos:
    """Films on rank 0. Make it once `stepper` is reset; it checks that there are frames, and writes nothing yet."""

    def __init__(
        self, model: BaseModel[Any], env: EnvLike, stepper: Stepper, run_path: Path | None, so_far: _Counts
    ) -> None:
        self._model, self._config, self._first_update = model, model.config, so_far.updates
        self._evaluator: Evaluator | None = None
        with contextlib.ExitStack() as self._resources:
            # Ranks may have been given different flags, so all of them take part whatever theirs say.
            model.ranks.from_first(lambda: self._open(env, stepper, run_path, so_far))
            self._resources = self._resources.pop_all()

    def film_checkpoint(self, update: int) -> float:
        """One episode of the present policy, from the same start each time. Returns the seconds that it took."""
        if self._evaluator is None or update == self._first_update:
            return 0.0
        started = time.perf_counter()
        config, venv = self._config, self._evaluator.stepper.venv
        seed = int(generator(self._model.seed, "videos").integers(2**30))
        path = unused_path(self._directory / f"checkpoint{update:05}.mp4")
        with global_streams_kept(), VideoFile(path, frame_rate(venv)) as clip:
            self._evaluator.play(
                [seed], config.eval_deterministic, config.save_video_length, lambda: clip.add(frames_of(venv)[0])
            )
        return time.perf_counter() - started

    def close(self) -> None:
        """Finish the clips that are under way."""
        self._resources.close()

    def _open(self, env: EnvLike, stepper: Stepper, run_path: Path | None, so_far: _Counts) -> None:
        if not (_films_training(self._config) or self._config.save_video_checkpoints):
            return
        if run_path is None:
            raise UsageError("Videos go into the run directory, and there is none. Set log_path.")
        self._directory = run_path / "videos"
        if _films_training(self._config):
            self._wrap(stepper, so_far.serial_steps, so_far.episodes // (stepper.num_envs * self._model.ranks.size))
        if self._config.save_video_checkpoints:
            self._open_evaluator(env)

    def _wrap(self, stepper: Stepper, steps: int, episodes: int) -> None:
        config = self._config
        envs = getattr(stepper.venv.unwrapped, "envs", ())
        if getattr(config, "async_workers", 0) and any(hasattr(env.unwrapped, "mujoco_renderer") for env in envs):
            raise UsageError(
                "MuJoCo cannot render in the threads of async_workers. Use save_video_checkpoints, or num_workers=1."
            )
        venv: Any = _StreamsKept(stepper.venv)
        frames_of(venv)
        if interval := config.save_video_interval:
            venv = VecVideoRecorder(venv, self._directory, lambda step: step % interval == 0, config.save_video_length)
            venv.step_id = steps
            self._resources.callback(venv.close_video_recorder)
        if config.save_video_episodes:
            venv = EpisodeRecorder(venv, self._directory, config.save_video_episodes, episodes, config.eval_max_steps)
            self._resources.callback(venv.close_video_recorder)
        stepper.venv = venv

    def _open_evaluator(self, env: EnvLike) -> None:
        def is_made(env: Any) -> bool:
            return is_ready_made(env)

        if is_made(env):
            training_env, env = env, self._config.eval_env
            if env is None or env is training_env:
                raise UsageError(
                    "save_video_checkpoints needs an environment of its own, and env is already made. "
                    "Pass an id or a factory, or a second environment as eval_env."
                )
        options = {} if is_made(env) else {"env_kwargs": rendering_kwargs(env, self._config.env_kwargs)}
        with global_streams_kept():
            self._evaluator = self._resources.enter_context(Evaluator(self._model, env, **options))
            self._evaluator.stepper.reset()
            frames_of(self._evaluator.stepper.venv)
