"""T steps in each of N environments, written as they are taken."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from baselines.common._resolution.settings import UnknownSettingError
from baselines.common._system.files import checked_file, checked_folder, filling
from baselines.common._video.rendering import frames_of
from baselines.common.environments import EnvLike, open_environment, rendering_kwargs
from baselines.common.errors import UsageError
from baselines.common.evaluation import Evaluator
from baselines.common.policy_model import PolicyModel
from baselines.common.recording._arrays import writing_npz
from baselines.common.recording._pictures import Pictures
from baselines.common.recording._transitions import TransitionRecorder, start_randomly
from baselines.common.settings import EnvironmentSettings
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import Settings, field_names, setting
from baselines.common.stepper import Stepper


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordingSettings(Settings):
    out: str | None = setting(None, "The .npz file to write.")
    num_timesteps: int = setting(1000, "Steps in each environment.", minimum=1, aliases=["total_timesteps"])
    width: int | None = setting(None, "With height, the size of the rendered views. None: no views.", minimum=1)
    height: int | None = setting(None, "With width, the size of the rendered views.", minimum=1)
    frames: str | None = setting(None, "A new folder for what the agent sees, as PNG files.")
    compress: bool = setting(False, "Compress the .npz file.")
    overwrite: bool = setting(False, "Replace the .npz file if it exists.")
    seed: int = setting(0, "Environment i gets seed + i. It also seeds the actions.", minimum=0)
    deterministic: bool = setting(False, "Take the model's most likely actions instead of sampled ones.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.out or self.frames):
            raise UsageError("There is nowhere to record to. Give --out=FILE.npz, --frames=FOLDER or both.")
        if (self.width is None) != (self.height is None):
            raise UsageError("Views need both width and height. Give the other too.")
        if self.width and not self.out:
            raise UsageError("Views go into the .npz file. Give out, or drop width and height.")
        if self.out:
            out = checked_file(self.out, "--out", self.overwrite)
        if self.frames:
            folder = checked_folder(self.frames, "--frames")
        if self.out and self.frames and out.resolve().is_relative_to(folder):
            raise UsageError(f"The frames need a folder of their own. Put {self.out} elsewhere.")


def record(
    env: EnvLike, out: str | os.PathLike[str] | None = None, *, model: PolicyModel[Any] | None = None, **settings: Any
) -> dict[str, tuple[int, ...]]:
    """Record `model`, or a random policy, and return the shape of each array.

    `settings` are the fields of `RecordingSettings` and `EnvironmentSettings`; the latter beat the model's own.
    """
    own, others = field_names(RecordingSettings), [*field_names(EnvironmentSettings), "action_masks"]
    for name in settings:
        if name not in (*own, *others):
            raise UnknownSettingError(name, [*own, *others])
    environment_settings = {name: settings.pop(name) for name in others if name in settings}
    options = RecordingSettings(out=None if out is None else os.fspath(out), **settings)
    if options.deterministic and model is None:
        raise UsageError("A random policy has no most likely action. Drop deterministic, or give a model.")
    if options.width:
        env_kwargs = environment_settings.get("env_kwargs", model.config.env_kwargs if model else {})
        if "render_mode" in (env_kwargs := rendering_kwargs(env, env_kwargs)):
            environment_settings["env_kwargs"] = env_kwargs

    with contextlib.ExitStack() as resources:
        stepper, start = _open(env, model, options, environment_settings, resources)
        tap = stepper.venv = TransitionRecorder(stepper)
        pictures = add = None
        if options.frames:
            folder = resources.enter_context(filling(checked_folder(options.frames, "--frames")))
            frame_stack = environment_settings.get("frame_stack", model.config.frame_stack if model else None)
            pictures = Pictures(folder, tap.parts, frame_stack)
        if options.out:
            path = checked_file(options.out, "--out", options.overwrite)
            add = resources.enter_context(writing_npz(path, options.num_timesteps, options.compress))
        step = start()
        for time in resources.enter_context(tqdm(range(options.num_timesteps), unit="step", leave=False, disable=None)):
            before = _before_step(stepper, options)
            step()
            stepper.episodes.take()  # or they would pile up
            rows = tap.rows | before
            if add:
                add(rows)
            if pictures:
                pictures.add(time, rows)
    return {name: (options.num_timesteps, *row.shape) for name, row in rows.items()}


def _open(
    env: EnvLike,
    model: PolicyModel[Any] | None,
    options: RecordingSettings,
    environment_settings: dict[str, Any],
    resources: contextlib.ExitStack,
) -> tuple[Stepper, Callable[[], Callable[[], object]]]:
    if model is not None:
        evaluator = resources.enter_context(Evaluator(model, env, **environment_settings))
        return evaluator.stepper, functools.partial(evaluator.start, options.seed, options.deterministic)
    config = RunConfig(**environment_settings)
    environment = resources.enter_context(contextlib.closing(open_environment(env, config, seed=0, cores=1)))
    stepper = Stepper(environment.venv, config)
    return stepper, functools.partial(start_randomly, stepper, options.seed)


def _before_step(stepper: Stepper, options: RecordingSettings) -> dict[str, np.ndarray]:
    rows = {} if stepper.action_masks is None else {"action_masks": stepper.action_masks.copy()}
    if options.width and options.height:
        size = options.width, options.height
        views = (Image.fromarray(frame).resize(size, Image.Resampling.BOX) for frame in frames_of(stepper.venv))
        rows["views"] = np.stack([np.asarray(view) for view in views])
    return rows
