"""The one way from anything a user calls an environment to a seeded VecEnv."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from gymnasium.envs.registration import load_env_creator

from baselines.common.environments.building import Recipe, is_environment, make_from_factory, make_from_id, name_of
from baselines.common.environments.ids import ATARI_FAMILIES, ResolvedId, resolve_id
from baselines.common.environments.scores import remove_tally
from baselines.common.environments.settings import EnvironmentSettings
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.settings.references import import_reference
from baselines.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper, VecFrameStack
from baselines.common.vec_env.adapters import as_vec_env, is_vectorized


class _Steppable(Protocol):
    @property
    def step(self) -> Callable[..., Any]: ...


EnvLike: TypeAlias = str | Callable[..., Any] | _Steppable

# Families whose step costs more than a message to a worker and back.
_COSTLY_FAMILIES = (*ATARI_FAMILIES, "mujoco", "box2d")


@dataclasses.dataclass
class OpenEnvironment:
    venv: VecEnv  # seeded, not yet reset
    name: str
    notes: list[str]  # lines for the start-up summary
    _cleanup: contextlib.ExitStack = dataclasses.field(repr=False)

    def close(self) -> None:
        """Close what `open_environment` made, and nothing of the user's."""
        self._cleanup.close()


def open_environment(env: EnvLike, settings: EnvironmentSettings, *, seed: int, cores: int) -> OpenEnvironment:
    """Open an id, a factory, a Gymnasium or gym environment, or anything vectorized. Copy i is seeded `seed + i`."""
    notes: list[str] = []
    frame_stack = settings.frame_stack
    with contextlib.ExitStack() as cleanup:
        if isinstance(env, str):
            resolved = resolve_id(env, settings.env_type, settings.env_kwargs)
            notes += _id_notes(resolved, settings)
            make = functools.partial(make_from_id, _portable(resolved), settings.env_kwargs)
            venv, name = _open_copies(make, resolved.family, settings, cores, notes, cleanup), resolved.id
            frame_stack = frame_stack or (4 if resolved.family == "atari" else 1)
        elif not isinstance(env, type) and is_vectorized(env):
            venv, name = _adopt_vector(env, settings), type(env).__name__
        elif is_environment(env):
            venv, name = _adopt_single(env, settings, cleanup), _name(env)
        elif callable(env):
            make = functools.partial(make_from_factory, env, settings.env_kwargs)
            venv, name = (
                _open_copies(make, settings.env_type, settings, cores, notes, cleanup),
                name_of(env).strip("<>"),
            )
        else:
            raise UsageTypeError(f"env must be an id, a factory, an environment or a vector of them, not {env!r}.")
        if settings.wrappers:
            names = (wrapper if isinstance(wrapper, str) else name_of(wrapper) for wrapper in settings.wrappers)
            notes.append(f"Wrappers: {', '.join(names)}")
        if settings.reward_scale != 1:
            notes.append(f"Rewards are multiplied by {settings.reward_scale:g} for learning; scores stay raw")
        if frame_stack and frame_stack > 1:
            venv = VecFrameStack(venv, frame_stack)
            notes.append(f"Frame stack: {frame_stack}")
        venv.seed(seed)
        return OpenEnvironment(venv, name, notes, cleanup.pop_all())


def _name(env: Any) -> str:
    core = getattr(env, "unwrapped", env)
    return getattr(getattr(core, "spec", None), "id", None) or type(core).__name__


def _portable(resolved: ResolvedId) -> ResolvedId:
    """A worker cannot import the user's script by name, but it can be sent the script's class."""
    entry_point = resolved.spec.entry_point
    if not (isinstance(entry_point, str) and entry_point.startswith("__main__:")):
        return resolved
    creator: Any = load_env_creator(entry_point)
    return dataclasses.replace(resolved, spec=dataclasses.replace(resolved.spec, entry_point=creator))


def _id_notes(resolved: ResolvedId, settings: EnvironmentSettings) -> list[str]:
    notes = [resolved.notice] if resolved.notice else []
    if resolved.family in ATARI_FAMILIES:
        view = "84×84 grey frames" if resolved.family == "atari" else "RAM"
        sticky = {**resolved.spec.kwargs, **settings.env_kwargs}.get("repeat_action_probability", 0.25)
        notes.append(f"Atari: up to 30 no-ops, 4 frames a step, {view}, an episode for each life, clipped rewards")
        notes.append(f"Sticky-action probability: {sticky:g}")
    return notes


def _recipe(make: Callable[[], Any], settings: EnvironmentSettings, borrowed: bool = False) -> Recipe:
    wrappers = [import_reference(each, "a wrapper") if isinstance(each, str) else each for each in settings.wrappers]
    return Recipe(make, tuple(wrappers), settings.reward_scale, borrowed)


def _worker_count(family: str | None, copies: int, requested: int | None, cores: int) -> int:
    if requested is None:
        useful = min(cores, copies)
        return useful if useful > 1 and family in _COSTLY_FAMILIES else 0
    if requested > copies:
        raise UsageError(f"num_workers={requested} exceeds num_env={copies}. Lower the first or raise the second.")
    return requested


def _open_copies(
    make: Callable[[], Any],
    family: str | None,
    settings: EnvironmentSettings,
    cores: int,
    notes: list[str],
    cleanup: contextlib.ExitStack,
) -> VecEnv:
    recipe = _recipe(make, settings)
    copies = settings.num_env or 1
    workers = _worker_count(family, copies, settings.num_workers, cores)
    venv: VecEnv
    if workers:
        in_series = -(-copies // workers)
        workers = -(-copies // in_series)
        venv = _in_workers(recipe, copies, in_series)
    else:
        venv = _in_process(recipe, copies)
    cleanup.callback(venv.close)
    notes.append(f"Environment workers: {workers or 'none, stepping in this process'}")
    return venv


def _in_process(recipe: Recipe, copies: int) -> VecEnv:
    envs: list[Any] = []
    with contextlib.ExitStack() as on_failure:
        for _ in range(copies):
            env = recipe.make()
            if any(getattr(env, "unwrapped", env) is other.unwrapped for other in envs):
                raise UsageError("The factory returned the same environment twice. Make a new one in each call.")
            on_failure.callback(getattr(env, "close", lambda: None))
            envs.append(recipe.wrap(env))
        venv = DummyVecEnv([functools.partial(envs.__getitem__, index) for index in range(copies)])
        on_failure.pop_all()
    return venv


def _in_workers(recipe: Recipe, copies: int, in_series: int) -> VecEnv:
    try:
        return SubprocVecEnv([recipe] * copies, in_series=in_series)
    except Exception:
        # If the cause is bad usage, building a copy here gives its one message in place of a worker's traceback.
        recipe().close()
        raise


def _refuse_unusable(settings: EnvironmentSettings, what: str, copies: int, *names: str) -> None:
    mend = "Drop it, or pass an id or a factory as env."
    if settings.num_env not in (None, copies):
        raise UsageError(f"num_env={settings.num_env} cannot apply to {what}. {mend}")
    for name in names:
        if getattr(settings, name):
            raise UsageError(f"{name} cannot apply to {what}. {mend}")


def _adopt_single(env: Any, settings: EnvironmentSettings, cleanup: contextlib.ExitStack) -> VecEnv:
    _refuse_unusable(settings, "one ready-made environment", 1, "env_kwargs", "num_workers")
    cleanup.callback(remove_tally, env)
    venv = DummyVecEnv([_recipe(lambda: env, settings, borrowed=True)])
    cleanup.callback(venv.close)
    return venv


def _adopt_vector(env: Any, settings: EnvironmentSettings) -> VecEnv:
    venv = as_vec_env(env)
    what = f"a ready-made vector of {venv.num_envs} environments"
    _refuse_unusable(settings, what, venv.num_envs, "wrappers", "env_kwargs", "num_workers")
    return venv if settings.reward_scale == 1 else _VecRewardScaler(venv, settings.reward_scale)


class _VecRewardScaler(VecEnvWrapper):
    def __init__(self, venv: VecEnv, scale: float) -> None:
        super().__init__(venv)
        self._scale = scale

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        infos = [{"raw_reward": float(reward), **info} for reward, info in zip(rewards, infos, strict=True)]
        return observations, np.asarray(rewards) * self._scale, dones, infos
