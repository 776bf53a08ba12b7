"""From an environment id, current or retired, to an environment."""

import contextlib
import dataclasses
import importlib
import inspect
import re
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, load_env_creator, parse_env_id
from gymnasium.spaces import Box, Discrete

from baselines.common._imports import import_module
from baselines.common.environments._teams import is_module_id, team_spec
from baselines.common.errors import UsageError, suggestion
from baselines.common.settings.fields import coerced
from baselines.common.tensor_env import classic_control
from baselines.common.vec_env import vec_video_recorder
from baselines.common.wrappers import Environment, Info, Reset, Step, TimeLimit

GAMES = (
    *("bigfish", "bossfight", "caveflyer", "chaser", "climber", "coinrun", "dodgeball", "fruitbot"),
    *("heist", "jumper", "leaper", "maze", "miner", "ninja", "plunder", "starpilot"),
)
_PROCGEN_ID = re.compile(r"(procgen:)?procgen-(?P<game>\w+)(-v0)?")
EnvKwargs = Mapping[str, Any]  # keyword arguments for an environment's constructor or factory

ATARI_FAMILIES = ("atari", "atari_ram")
_FAMILIES = ("mujoco", "classic_control", "box2d", "toy_text", "procgen")
_RETIRED_ATARI = re.compile(r"(?P<game>(ALE/)?\w+?)(?P<ram>-ram)?(?P<skip>NoFrameskip|Deterministic)?(?P<version>-v\d)")
# What gym's own Atari class does where an id says nothing.
_ATARI_PY_DEFAULTS = {"frameskip": (2, 5), "repeat_action_probability": 0.0}


class ProcgenEnv(gymnasium.Env):
    """Plays `num_levels` levels from `start_level`, or all for 0.

    With `level_from_seed`, seed k plays level k. `info` has "level_seed" and "is_success".
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        distribution_mode: str = "easy",
        level_from_seed: bool = False,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        try:
            import envpool

            self._envpool, self._task = envpool, f"{game.capitalize()}{distribution_mode.capitalize()}-v0"
            if self._task not in envpool.list_all_envs():
                raise UsageError(f"{game} has no distribution_mode {distribution_mode!r}. Choose easy or hard.")
            defaults = envpool.make_spec(self._task).config
        except ImportError as error:
            advice = "Run: pip install 'baselines[envpool]'; apt install libqt5gui5"
            raise UsageError(f"Procgen needs EnvPool and Qt ({error}). {advice}") from None
        allowed = set(defaults._fields) - {"seed", "num_envs", "num_threads", "channel_first"}
        if options.get("use_sequential_levels"):
            raise UsageError("EnvPool ignores use_sequential_levels. Leave it out.")
        if distribution_mode.lower() == "exploration" and (options.get("num_levels") or level_from_seed):
            # EnvPool would abort the process.
            raise UsageError("The mode exploration has one fixed level. Set num_levels=0, with no test.")
        for name, value in options.items():
            if name not in allowed:
                raise UsageError(f"Procgen has no option {name} to set.{suggestion(name, allowed)}")
            if isinstance(default := getattr(defaults, name), int):
                options[name] = coerced(name, value, type(default))
        self._options = options | {"num_envs": 1, "num_threads": 1, "channel_first": False}
        self._level_from_seed, self.render_mode = level_from_seed, render_mode
        self._pool: Any = None
        self.observation_space, self.action_space = Box(0, 255, (64, 64, 3), np.uint8), Discrete(15)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        if seed is not None or self._pool is None:  # a pool is seeded only as it is made
            self.close()
            level = {"start_level": seed, "num_levels": 1} if self._level_from_seed and seed is not None else {}
            pool_seed = int(self.np_random.integers(2**30))
            self._pool = self._envpool.make_gymnasium(self._task, seed=pool_seed, **self._options | level)
        frames, infos = self._pool.reset()
        self._frame = frames[0]
        return self._frame, {"level_seed": int(infos["level_seed"][0])}

    def step(self, action: int) -> Step:
        frames, rewards, terminated, truncated, infos = self._pool.step(np.array([action], np.int32))
        info: Info = {"level_seed": int(infos["level_seed"][0])}
        info["is_success"] = bool(infos["prev_level_complete"][0] and terminated[0])
        self._frame = frames[0]
        return self._frame, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        return self._frame if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None


@dataclasses.dataclass(frozen=True)
class ResolvedId:
    """An id, with the specification that makes its environment."""

    id: str  # today's id, with its `module:` prefix; it resolves to the same environment again
    family: str | None
    own_family: str | None  # whatever env_type and env_kwargs say
    notice: str | None  # what a retired id was replaced by
    spec: EnvSpec = dataclasses.field(repr=False, compare=False)

    @property
    def task(self) -> str:
        """The id that presets know it by."""
        return self.spec.id.removeprefix(classic_control.NAMESPACE)


def resolve_id(env_id: str, env_type: str | None = None, env_kwargs: EnvKwargs | None = None) -> ResolvedId:
    """Look up `Id` or `module:Id`. `env_type` overrides the family, and so may `obs_type="ram"`."""
    if match := _PROCGEN_ID.fullmatch(env_id):
        if (game := match["game"]) not in GAMES:
            raise UsageError(f"Procgen has no game {game!r}. Choose from {', '.join(GAMES)}.")
        spec = EnvSpec(f"procgen-{game}-v0", f"{__name__}:ProcgenEnv", kwargs={"game": game})
        return ResolvedId(spec.id, "procgen", "procgen", None, spec)
    if is_module_id(env_id):
        return ResolvedId(env_id, "pettingzoo", "pettingzoo", None, team_spec(env_id))
    module, colon, name = env_id.rpartition(":")
    if colon:
        import_module(module, f"the environment {name}")
    spec, notice = _find_in_gym(name) if module.partition(".")[0] == "gym" else _find(name)
    if str(spec.entry_point).startswith("__main__:"):
        # A worker cannot import the user's script, but it can be sent the script's class.
        spec = dataclasses.replace(spec, entry_point=_creator(spec))
    family = env_type or family_of(spec)
    if family == "atari" and {**spec.kwargs, **(env_kwargs or {})}.get("obs_type") == "ram":
        family = "atari_ram"
    # No current id means RAM, so the old one is the only id that says so.
    keeps_name = "-ram" in name or "Deterministic" in name
    return ResolvedId(module + colon + (name if keeps_name else spec.id), family, family_of(spec), notice, spec)


def _creator(spec: EnvSpec) -> Any:
    """The class or function that makes the environment."""
    return load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point


def _find_in_gym(name: str) -> tuple[EnvSpec, str]:
    spec = _find_gym_spec(name)
    if spec is None:
        raise UsageError(f"gym has no environment {name!r}.{suggestion(name, _gym_registry())}")
    return spec, f"{name} comes from gym {sys.modules['gym'].__version__}."


def _is_users_own_in_gym(name: str) -> bool:
    """Whether the user registered this id with gym alone. Gymnasium's must then not replace it."""
    in_gym, in_gymnasium = _find_gym_spec(name), gymnasium.registry.get(name)
    if in_gym is None or _home_module(in_gym).startswith(("gym.", "ale_py")):
        return False
    return in_gymnasium is None or _home_module(in_gymnasium).startswith("gymnasium.")


def _find(name: str) -> tuple[EnvSpec, str | None]:
    registry = gymnasium.registry
    if _is_users_own_in_gym(name):
        return _find_in_gym(name)
    if name in registry and not _is_unusable(registry[name]):
        return registry[name], None
    try:
        namespace, base, version = parse_env_id(name)
    except gymnasium.error.Error:
        raise UsageError(f"{name!r} is not an environment id, such as CartPole-v1.") from None
    if find_highest_version(namespace, base) is None:
        with contextlib.suppress(ImportError):
            _import_ale()
        if name in registry:
            return registry[name], None
        if found := _find_retired_atari(name):
            return found
    newest = find_highest_version(namespace, base)
    if newest is not None and (version is None or version < newest):
        spec = registry[get_env_id(namespace, base, newest)]
        if version is None:
            return spec, f"{name} names no version; using {spec.id}."
        return spec, f"{name} is retired; using {spec.id}, whose scores may differ."
    with contextlib.suppress(ImportError):
        import gym  # noqa: F401
    if name in _gym_registry():
        return _find_in_gym(name)
    known = [*(each for each, spec in registry.items() if not _is_unusable(spec)), *_gym_registry()]
    hint = suggestion(name, known) or (
        f" If a module registers it, name it as module:{name}. A class needs gymnasium.register first, and a"
        " PettingZoo module is named as package.module, module:env or module:parallel_env."
    )
    if not sys.modules.get("ale_py"):
        hint += " Atari games need: pip install ale-py"
    raise UsageError(f"Unknown environment {name!r}.{hint}")


def _is_unusable(spec: EnvSpec) -> bool:
    """Gymnasium keeps the mujoco-py ids registered, with an entry point that only raises."""
    if spec.id == "Pusher-v4":  # which refuses MuJoCo 3 and later
        return _home_module(spec).startswith("gymnasium.")
    return getattr(spec.entry_point, "__name__", "") == "_raise_mujoco_py_error"


def _find_retired_atari(name: str) -> tuple[EnvSpec, str] | None:
    match = _RETIRED_ATARI.fullmatch(name)
    if not match:
        return None
    spec = gymnasium.registry.get(match["game"] + ("NoFrameskip" if match["skip"] else "") + match["version"])
    if spec is None or family_of(spec) != "atari":
        return None
    changes: dict[str, object] = {"obs_type": "ram"} if match["ram"] else {}
    if match["skip"] == "Deterministic":
        # With a skip of 4, the lasers of Space Invaders are unseen.
        changes["frameskip"] = 3 if match["game"].endswith("SpaceInvaders") else 4
    listed = " and ".join(f"{key}={value!r}" for key, value in changes.items())
    notice = f"{name} is retired; using {spec.id} with {listed}."
    return dataclasses.replace(spec, kwargs={**spec.kwargs, **changes}), notice


def family_of(spec: EnvSpec) -> str | None:
    """By the package that makes the environment."""
    parts = _home_module(spec).split(".")
    if parts[0] == "ale_py" or parts[:3] == ["gym", "envs", "atari"]:
        return "atari"
    return next((family for family in _FAMILIES if family in parts), None)


def _import_ale() -> None:
    """Register the Atari ids, and silence the banner that the first emulator prints."""
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def make_from_spec(spec: EnvSpec, env_kwargs: EnvKwargs, frame_by_frame: bool = False) -> Environment:
    """Make one environment. `frame_by_frame` turns off an Atari game's own frame skip."""
    family = family_of(spec)
    options = dict(env_kwargs)
    if frame_by_frame and (family == "atari" or "frameskip" in spec.kwargs):
        options["frameskip"] = 1
    try:
        if isinstance(spec, _GymSpec):
            return _make_with_gym(_counting_frames(spec) if frame_by_frame else spec, options)
        if options.get("render_mode") not in (None, "human"):
            if family == "mujoco":
                import mujoco  # noqa: F401  (first, or with MUJOCO_GL set a missing EGL fails it)
            vec_video_recorder.choose_backend()
        if family == "atari":
            _import_ale()
        with warnings.catch_warnings(), _without_model_deprecations(family):
            warnings.simplefilter("ignore", DeprecationWarning)
            spec = dataclasses.replace(spec, order_enforce=False)  # which would cost a call a step
            return gymnasium.make(spec, **{"disable_env_checker": True, **options})
    except UsageError:
        raise
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise UsageError(f"{spec.id} needs a package that cannot be imported. {error}") from error
    except (TypeError, ValueError, AssertionError, RuntimeError, OSError, KeyError, gymnasium.error.Error) as error:
        if not env_kwargs:
            raise
        # Gymnasium appends all the arguments, which may be secret.
        cause = str(error).partition(" was raised from the environment creator")[0]
        raise UsageError(f"{spec.id} cannot be made with {', '.join(env_kwargs)}: {cause}") from error


@contextlib.contextmanager
def _without_model_deprecations(family: str | None) -> Iterator[None]:
    """MuJoCo complains of Gymnasium's own model files, on screen and in the working folder."""
    if family != "mujoco":
        yield
        return
    import mujoco

    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda text: "is deprecated" in text or print(f"MuJoCo: {text}", file=sys.stderr))
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(previous)


class _GymSpec(EnvSpec):
    """A copy of an entry in gym's registry, so that a worker needs no registry to make it."""


def _home_module(spec: EnvSpec) -> str:
    entry_point = spec.entry_point
    return entry_point.partition(":")[0] if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")


def _gym_registry() -> Mapping[str, Any]:
    """The entries of gym's registry, or none if nothing has imported gym."""
    if not hasattr(sys.modules.get("gym"), "envs"):
        return {}
    registry = importlib.import_module("gym.envs").registry
    return getattr(registry, "env_specs", registry)


def _find_gym_spec(name: str) -> _GymSpec | None:
    if name not in _gym_registry():
        return None
    entry = _gym_registry()[name]
    # Early versions keep these two private.
    entry_point, kwargs = (vars(entry).get(key, vars(entry).get(f"_{key}")) for key in ("entry_point", "kwargs"))
    defaults = _ATARI_PY_DEFAULTS if entry_point == "gym.envs.atari:AtariEnv" else {}
    return _GymSpec(
        name,
        entry_point,
        reward_threshold=entry.reward_threshold,
        max_episode_steps=entry.max_episode_steps,
        kwargs={**defaults, **(kwargs or {})},
    )


def _counting_frames(spec: _GymSpec) -> _GymSpec:
    """gym limits Atari games in steps, so the limit must grow when the id's frame skip is off."""
    skip = spec.kwargs.get("frameskip", 1)
    frames = statistics.mean(range(*skip)) if isinstance(skip, tuple) else skip
    return dataclasses.replace(spec, max_episode_steps=spec.max_episode_steps and int(spec.max_episode_steps * frames))


def _make_with_gym(spec: _GymSpec, env_kwargs: EnvKwargs) -> Environment:
    """An environment in its own step API. It avoids `gym.make`, whose checks fail on NumPy 2."""
    creator, options = _creator(spec), {**spec.kwargs, **env_kwargs}
    limit = options.pop("max_episode_steps", None) or spec.max_episode_steps
    if options.get("render_mode") == "rgb_array" and not _takes_render_mode(creator):
        del options["render_mode"]  # it is told the mode at each call of render()
    env = creator(**options)
    env.unwrapped.spec = dataclasses.replace(spec, max_episode_steps=None if limit == -1 else limit)
    return env if limit in (None, -1) else TimeLimit(env, limit)


def _takes_render_mode(creator: Callable[..., object]) -> bool:
    parameters = inspect.signature(creator).parameters
    passes_on = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return "render_mode" in parameters or (passes_on and hasattr(importlib.import_module("gym").Env, "render_mode"))
