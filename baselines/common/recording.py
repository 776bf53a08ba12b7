"""Recording T steps in each of N environments, which are written to the disk as they are taken."""

import contextlib
import copy
import dataclasses
import functools
import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import optree
from gymnasium.spaces import Box, Space
from PIL import Image
from tqdm import tqdm

from baselines.common._files import checked_file, checked_folder, filling, replacing
from baselines.common._imports import import_reference
from baselines.common._random_streams import generator, global_streams_kept
from baselines.common._validation import checker, copied
from baselines.common.demonstrations import info_to_json, without_library_entries
from baselines.common.distributions import make_pdtype
from baselines.common.environments import EnvLike, EnvSource, open_environment, wrapper_normalizes
from baselines.common.errors import UsageError
from baselines.common.evaluation import Evaluator
from baselines.common.math_util import Tree, joined
from baselines.common.policy_model import PolicyModel
from baselines.common.settings import EnvironmentSettings
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import Settings, field_names, setting
from baselines.common.spaces import Spaces, is_channel_first, is_image
from baselines.common.stepper import Stepper, Transition
from baselines.common.vec_env import endings, frames_of
from baselines.common.vec_env.vec_env import map_leaves, put_in_batch
from baselines.common.wrappers import AnySpace, raw_reward

__all__ = ["record"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordingSettings(Settings):
    """What to record, and where to write it."""

    out: str | None = setting(None, "The .npz file to write.")
    num_timesteps: int = setting(1000, "Steps in each environment.", minimum=1, aliases=["total_timesteps"])
    width: int | None = setting(None, "With height, the size of the rendered views. None: no views.", minimum=1)
    height: int | None = setting(None, "With width, the size of the rendered views.", minimum=1)
    frames: str | None = setting(None, "A new folder for what the agent sees, as PNG files.")
    compress: bool = setting(False, "Compress the .npz file.")
    overwrite: bool = setting(False, "Replace the .npz file if it exists.")
    seed: int = setting(0, "Environment i gets seed + i. It also seeds the actions.", minimum=0)
    deterministic: bool = setting(False, "Take the model's most likely actions instead of sampled ones.")
    policy: str | Callable[..., Any] | None = setting(
        None, "In place of a model, a function from one observation to its action, or module:function."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.out or self.frames):
            raise UsageError("There is nowhere to record to. Give --out=FILE.npz, --frames=FOLDER or both.")
        if (self.width is None) != (self.height is None):
            raise UsageError("Views need both width and height. Give the other too.")
        if self.width and not self.out:
            raise UsageError("Views go into the .npz file. Give out, or drop width and height.")
        out = checked_file(self.out, "--out", self.overwrite) if self.out else None
        folder = checked_folder(self.frames, "--frames") if self.frames else None
        if out and folder and out.resolve().is_relative_to(folder):
            raise UsageError(f"The frames need a folder of their own. Put {self.out} elsewhere.")


def record(
    env: EnvLike, out: str | os.PathLike[str] | None = None, *, model: PolicyModel[Any] | None = None, **settings: Any
) -> dict[str, tuple[int, ...]]:
    """Record `model`, the function `policy`, or a random policy. Return each array's shape.

    `settings` are the fields of `RecordingSettings`, and of `EnvironmentSettings`, which replace
    the model's own.
    """
    names = {*field_names(EnvironmentSettings), "action_masks"} & settings.keys()
    environment_settings = {name: settings.pop(name) for name in names}
    options = RecordingSettings(out=None if out is None else os.fspath(out), **settings)
    if options.policy is not None and (model is not None or options.deterministic):
        raise UsageError("With the function policy, drop the model and deterministic.")
    if options.deterministic and model is None:
        raise UsageError("A random policy cannot be deterministic. Drop that, or give a model.")

    with global_streams_kept(), contextlib.ExitStack() as resources:
        stepper, start = _open(env, model, options, environment_settings, resources)
        images = add = None
        if options.frames:
            folder = resources.enter_context(filling(checked_folder(options.frames, "--frames")))
            frame_stack = environment_settings.get("frame_stack", model.config.frame_stack if model else None)
            images = _ImageWriter(folder, _by_name("obs", stepper.spaces.observation_parts), frame_stack)
        if options.out:
            path = checked_file(options.out, "--out", options.overwrite)
            env_id = getattr(getattr(stepper.venv, "spec", None), "id", None)
            origin = {"env": env_id, "normalized": sorted(wrapper_normalizes(stepper.venv))}
            add = resources.enter_context(_writing_npz(path, options.num_timesteps, options.compress, origin))
        steps = _recorded_steps(stepper, start(), options)
        for time in resources.enter_context(tqdm(range(options.num_timesteps), unit="step", leave=False, disable=None)):
            rows = next(steps)
            if add:
                add(rows)
            if images:
                images.add(time, rows)
    return {name: (options.num_timesteps, *row.shape) for name, row in rows.items()}


def _open(
    env: EnvLike,
    model: PolicyModel[Any] | None,
    options: RecordingSettings,
    environment_settings: dict[str, Any],
    resources: contextlib.ExitStack,
) -> tuple[Stepper, Callable[[], Callable[[], Transition]]]:
    """The stepper, and a function that resets it and returns the function that takes a step."""
    if model is not None:
        render_mode = "rgb_array" if options.width else None
        evaluator = resources.enter_context(Evaluator(model, env, render_mode, **environment_settings))
        return evaluator.stepper, functools.partial(evaluator.start, options.seed, options.deterministic)
    config = RunConfig(**environment_settings)
    source = EnvSource.of(env, config.env_type, config.env_kwargs)
    if options.width:
        config = dataclasses.replace(config, env_kwargs=source.rendering_kwargs(config.env_kwargs))
    environment = open_environment(source, config, seed=options.seed, cores=1)
    resources.callback(environment.close)
    stepper = Stepper(environment.venv, config)
    if (policy := options.policy) is None:
        return stepper, functools.partial(start_randomly, stepper, options.seed)
    policy = import_reference(policy, "the policy") if isinstance(policy, str) else policy
    return stepper, functools.partial(_start_with, stepper, options.seed, policy)


def _start_with(stepper: Stepper, seed: int, policy: Callable[..., Any]) -> Callable[[], Transition]:
    if (spaces := stepper.spaces).agents:
        raise UsageError("The function policy plays one agent, and this environment has several.")
    stepper.reset_with_seed(seed)

    def action_in(index: int) -> np.ndarray:
        given = policy(optree.tree_map(lambda part: part[index].copy(), stepper.observations))
        try:
            return spaces.checked_actions(map_leaves(lambda _, part: [part], spaces.action, given), slack=np.inf)
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"The policy gave {given!r}, which is no action of {spaces.action}. {error}") from None

    return lambda: stepper.step(np.concatenate([*map(action_in, range(stepper.num_envs))]))


def _recorded_steps(
    stepper: Stepper, step: Callable[[], Transition], options: RecordingSettings
) -> Iterator[dict[str, np.ndarray]]:
    """Take steps for ever, and yield each as a row of every array, in the spaces' own dtypes."""
    space = stepper.spaces.observation
    check, check_one = checker(space, stepper.num_envs), checker(space)
    while True:
        observations, optional = copied(check(stepper.raw_observations)), {}
        if stepper.action_masks is not None:
            optional["action_masks"] = stepper.action_masks.copy()
        if options.width and options.height:
            size = options.width, options.height
            views = (Image.fromarray(frame).resize(size, Image.Resampling.BOX) for frame in frames_of(stepper.venv))
            optional["views"] = np.stack([np.asarray(view) for view in views])
        rewards, dones, _, infos, actions = step()
        stepper.episodes.take()  # or they would pile up
        following, truncated = copied(check(stepper.raw_observations)), np.zeros(stepper.num_envs, bool)
        for index, last, is_timeout in endings(dones, infos):
            if last is None:
                raise UsageError('next_obs needs info["terminal_observation"] at each ending.')
            truncated[index] = is_timeout
            put_in_batch(following, index, check_one(last))
        for agent in stepper.spaces.agents:  # whose reward is 0 where it was absent
            optional[f"rewards/{agent}"] = np.array([info["agents"].get(agent, [0.0])[0] for info in infos])
        if isinstance(observations, dict) and "desired_goal" in observations:  # for hindsight's compute_reward
            optional["infos"] = np.array([info_to_json(without_library_entries(info)) for info in infos])
        yield {
            **_by_name("obs", observations),
            **_by_name("actions", stepper.spaces.valid_actions(actions)),
            "rewards": np.array([*map(raw_reward, rewards, infos)], np.float64),
            "terminated": dones & ~truncated,
            "truncated": truncated,
            **_by_name("next_obs", following),
            **optional,
        }


def _by_name(name: str, tree: Tree) -> dict[str, Any]:
    """Each part under a name such as "obs/joints/0"."""
    paths, parts, _ = optree.tree_flatten_with_path(tree)
    return {"/".join(map(str, (name, *path))): part for path, part in zip(paths, parts, strict=True)}


def start_randomly(stepper: Stepper, seed: int) -> Callable[[], Transition]:
    """Like `Evaluator.start`, with samples of the action space, or uniform allowed actions."""
    whole: AnySpace = copy.deepcopy(stepper.spaces.action)  # seeding the user's own would change it
    random = generator(seed, "random actions")
    whole.seed(int(random.integers(2**30)))
    stepper.reset_with_seed(seed)

    def draw(space: Space, spaces: Spaces, masks: np.ndarray | None) -> np.ndarray:
        samples: Tree = [space.sample() for _ in range(stepper.num_envs)]
        if masks is None and not spaces.action_parts:  # a stepper takes actions that count from zero
            return np.array(samples) - getattr(space, "start", 0)
        rows = spaces.flat_actions(joined(np.stack, samples)).reshape(stepper.num_envs, -1)
        if masks is not None:  # the choices lead a row
            chosen = make_pdtype(spaces.action_kinds[0]).uniform_choices(random.random(masks.shape), masks)
            rows[:, : len(spaces.choice_starts)] = chosen.reshape(len(rows), -1)
        return rows

    def step() -> Transition:
        if not (agents := stepper.spaces.agents):
            return stepper.step(draw(whole, stepper.spaces, stepper.action_masks))
        seen = stepper.observations.items()
        return stepper.step({agent: draw(whole[agent], agents[agent], own.get("action_mask")) for agent, own in seen})

    return step


@contextlib.contextmanager
def _writing_npz(path: Path, steps: int, compress: bool, origin: object) -> Iterator[Callable[..., None]]:
    """Give a function that takes a row of each array, `steps` times. Then the file appears."""
    # A zip is written one member at a time, so the arrays wait in nameless temporary files.
    waiting: dict[str, IO[bytes]] = {}

    def add(rows: Mapping[str, np.ndarray]) -> None:
        if not waiting:
            _require_disk_space(path, [steps * row.nbytes for row in rows.values()])
        for name, row in rows.items():
            if name not in waiting:
                waiting[name] = resources.enter_context(tempfile.TemporaryFile(dir=path.parent))  # noqa: SIM115
                header = {"descr": row.dtype.str, "fortran_order": False, "shape": (steps, *row.shape)}
                if name != "infos":  # lines of text, whose width is known only at the end
                    np.lib.format.write_array_header_1_0(waiting[name], header)
            waiting[name].write(b"\n".join([*row, b""]) if name == "infos" else row.tobytes())

    with contextlib.ExitStack() as resources:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield add
        method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        with replacing(path) as file, zipfile.ZipFile(file, "w", method) as archive:
            archive.comment = json.dumps(origin).encode()  # since every array has a row per step
            for name, content in waiting.items():
                with content, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    content.seek(0)
                    if name == "infos":
                        np.save(member, np.reshape(content.read().splitlines(), (steps, -1)))
                    else:
                        shutil.copyfileobj(content, member)


def _require_disk_space(path: Path, sizes: list[int]) -> None:
    needed = (sum(sizes) + max(sizes)) / 1e9  # one array at a time is there twice
    if needed > (free := shutil.disk_usage(path.parent).free / 1e9):
        raise UsageError(f"Writing {path} takes {needed:,.1f} GB, with only {free:,.1f} GB free.")


class _ImageWriter:
    """Writes `<part>-<environment>-<step>.png` for each part of an observation that is an image."""

    def __init__(self, folder: Path, parts: Mapping[str, Box], frame_stack: int | None) -> None:
        self._folder, self._frame_stack = folder, frame_stack
        self._parts = {name: space for name, space in parts.items() if is_image(space)}
        if not self._parts:
            raise UsageError("The observations hold no image. Give width and height, to render.")

    def add(self, step: int, rows: Mapping[str, np.ndarray]) -> None:
        for name, space in self._parts.items():
            stem = re.sub(r"[^\w-]", ".", name)
            for index, image in enumerate(rows[name]):
                Image.fromarray(self._picture(image, space)).save(self._folder / f"{stem}-{index}-{step:06}.png")

    def _picture(self, image: np.ndarray, space: Box) -> np.ndarray:
        """Grey or RGB bytes, with stacked frames side by side, oldest first."""
        if image.dtype != np.uint8 or space.high.max() < 255:
            shown = (space.low, space.high) if space.is_bounded() else (image, image)
            low, high = float(shown[0].min()), float(shown[1].max())
            image = np.rint(255 * np.clip((image - low) / (high - low or 1), 0, 1)).astype(np.uint8)
        if image.ndim == 2:
            return image
        image = np.moveaxis(image, 0, -1) if is_channel_first(space) else image
        channels = image.shape[-1]
        if channels % 3 == 0 and channels != self._frame_stack:
            return np.hstack(np.split(image, channels // 3, axis=-1))
        return np.hstack(list(np.moveaxis(image, -1, 0)))
