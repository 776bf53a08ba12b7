"""Turning an id, a factory or a ready-made environment into the VecEnv that a run steps."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, Protocol, TypeAlias, cast

import gymnasium

from baselines.common._imports import import_reference
from baselines.common._random_streams import generator, global_states, global_streams_kept, seed_global_streams
from baselines.common._validation import checked_batch, raw_reward, with_raw_reward
from baselines.common.environments._ids import (
    ATARI_FAMILIES,
    EnvKwargs,
    ResolvedId,
    family_of,
    make_from_spec,
    portable,
    resolve_id,
)
from baselines.common.environments._preprocessing import (
    ATARI_SWITCHES,
    IMAGE_SETTINGS,
    AtariSteps,
    GeneralSteps,
    ScoreKeeper,
    ScoreMonitor,
    insert_score_keeper,
    make_game,
    remove_score_keeper,
    with_frame_stack,
)
from baselines.common.environments._teams import TeamEnv, as_team, is_module_id, is_standard_team
from baselines.common.environments._wrapping import KINDS, Rows, Statistics, Wrapping, pooled, wrapper_normalizes
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.math_util import Tree
from baselines.common.settings import PROCGEN_SETTINGS, EnvironmentSettings
from baselines.common.settings.fields import field_names
from baselines.common.tensor_env import TensorEnv
from baselines.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    as_vec_env,
    choose_backend,
    is_vectorized,
    require_opengl,
    unseeded,
)
from baselines.common.vec_env.vec_env import StepResult
from baselines.common.wrappers import Environment, RewardScaler, TimeLimit, Wrapper, layers, name_of

__all__ = ["EnvLike", "EnvironmentSettings", "open_environment"]

_reserved: list[set[int]] = []
ID_SETTINGS = (*ATARI_SWITCHES, *PROCGEN_SETTINGS)
_MAKING_SETTINGS = (*ID_SETTINGS, "env_kwargs", "num_workers")
_UNUSABLE_SETTINGS: dict[str, tuple[str, ...]] = {
    "id": (),
    "factory": ID_SETTINGS,
    "single": _MAKING_SETTINGS,
    "vector": (*_MAKING_SETTINGS, "wrappers", "frame_skip", "max_episode_steps", *IMAGE_SETTINGS),
}
# From this many copies on, a family's step costs more than the messages to workers and back.
_COPIES_FOR_WORKERS: dict[str | None, int] = {**dict.fromkeys(ATARI_FAMILIES, 2), "mujoco": 64, "box2d": 64}
_DREW = "constructor_drew_globally"


def _cores(env: object) -> set[int]:
    """What stays the same, however an environment or a vector of them is wrapped."""
    chain = [layer for layer in layers(env) if hasattr(layer, "step")]  # a user's `env` or `envs` may be anything
    if not chain:
        return set()
    members = getattr(chain[-1], "__dict__", {}).get("envs")
    return {id(chain[-1])}.union(*map(_cores, members if isinstance(members, list | tuple) else ()))


def share_environments(first: object, second: object) -> bool:
    """Whether stepping one of these environments or vectors would also step some of the other."""
    return bool(_cores(first) & _cores(second))


@contextlib.contextmanager
def reserving(envs: Iterable[object]) -> Iterator[None]:
    """In this block, `require_free` refuses these."""
    cores = {core for env in envs for core in _cores(env)}
    _reserved.append(cores)
    try:
        yield
    finally:
        _reserved.remove(cores)


def require_free(env: object) -> None:
    """Refuse an environment or a vector that a run in this process is training in."""
    if any(_cores(env) & cores for cores in _reserved):
        raise UsageError(
            "A run is training in this environment, and playing in it now would join two episodes into one. "
            "Pass an id, a factory that makes a new one in each call, or a second environment."
        )


class _Steppable(Protocol):
    @property
    def step(self) -> Callable[..., object]: ...


EnvLike: TypeAlias = str | Callable[..., object] | _Steppable


def is_environment(thing: object) -> bool:
    """Whether `thing` is an environment object of any library."""
    needed = ("step", "reset", "observation_space", "action_space")
    return not isinstance(thing, type) and all(hasattr(thing, name) for name in needed)


@dataclasses.dataclass(frozen=True, eq=False)
class EnvSource:
    """An `env` argument, parsed once. Make one with `EnvSource.of`."""

    given: Any  # the id, factory or object; a PettingZoo environment is wrapped as a team
    kind: Literal["id", "factory", "single", "vector"]
    family: str | None  # which chooses the preset and the preprocessing
    resolved: ResolvedId | None = None  # for an id

    @classmethod
    def of(
        cls, env: "EnvLike | EnvSource", env_type: str | None = None, env_kwargs: EnvKwargs | None = None
    ) -> "EnvSource":
        """Parse `env`, unless it is parsed already. The two settings can change the family."""
        if isinstance(env, EnvSource):
            return env
        checked = EnvironmentSettings(env_type=env_type, env_kwargs=cast(dict[str, Any], env_kwargs or {}))
        if isinstance(env, str):
            resolved = resolve_id(env, checked.env_type, checked.env_kwargs)
            return cls(env, "id", resolved.family, resolved)
        if isinstance(env, TensorEnv):  # which holds no episode, so it serves for any number of copies
            return cls(env, "factory", checked.env_type)
        env = as_team(env)
        if is_vectorized(env):
            return cls(env, "vector", checked.env_type)
        if is_environment(env):
            return cls(env, "single", checked.env_type)
        if callable(env):
            return cls(env, "factory", checked.env_type)
        raise UsageTypeError(f"env must be an id, a factory, an environment or a vector of them, not {env!r}.")

    def under(self, settings: Mapping[str, Any]) -> "EnvSource":
        """Parsed again, if these settings may change its family."""
        env_type, env_kwargs = settings.get("env_type"), settings.get("env_kwargs")
        return EnvSource.of(self.given, env_type, env_kwargs) if env_type or env_kwargs else self

    @property
    def is_ready_made(self) -> bool:
        """Whether it is one object, of which no second copy can be opened, as one can of an id or a factory."""
        return self.kind in ("single", "vector")

    @property
    def has_levels(self) -> bool:
        """Whether it is the id of a Procgen game."""
        return self.resolved is not None and self.resolved.own_family == "procgen"

    @property
    def unusable_settings(self) -> tuple[str, ...]:
        """The settings that must keep their defaults, because the environment has settled those matters already."""
        return _UNUSABLE_SETTINGS[self.kind]

    @property
    def settled_settings(self) -> tuple[str, ...]:
        """The settings that neither a preset nor a saved run may bring, because the user has made the environment."""
        if self.is_ready_made:
            return (*field_names(EnvironmentSettings), "eval_interval")  # which would need a second environment
        return self.unusable_settings

    def rendering_kwargs(self, env_kwargs: EnvKwargs, mode: str = "rgb_array") -> dict[str, Any]:
        """`env_kwargs` with `render_mode`, for an id or a factory that takes one. The rest render as made."""
        choose_backend()
        if mode == "rgb_array" and self.resolved and self.resolved.own_family == "mujoco":
            require_opengl()
        takes_mode = self.kind == "id" or (self.kind == "factory" and _takes_render_mode(self.given))
        return {**env_kwargs, "render_mode": mode} if takes_mode else dict(env_kwargs)


def _takes_render_mode(factory: Callable[..., object]) -> bool:
    try:
        inspect.signature(factory).bind_partial(render_mode=None)
    except (TypeError, ValueError):
        return False
    return True


def _make_from_factory(factory: Callable[..., object] | TensorEnv, env_kwargs: EnvKwargs) -> Environment:
    if isinstance(factory, TensorEnv):
        if env_kwargs:
            raise UsageError("env_kwargs cannot apply to a TensorEnv that is made already. Pass its class as env.")
        return factory.as_gymnasium()
    return _call_for_environment("factory", factory, "Pass what it takes as env_kwargs.", (), env_kwargs)


def _call_for_environment(
    role: str, function: Callable[..., object], advice: str, arguments: tuple[object, ...], options: EnvKwargs
) -> Environment:
    if not callable(function):
        raise UsageTypeError(f"The {role} must be a class or a function, not {function!r}.")
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError as error:
        raise UsageTypeError(f"Cannot call the {role} {name_of(function)}: {error}. {advice}") from None
    except ValueError:
        pass  # compiled code may have no signature
    made = function(*arguments, **options)
    env = made.as_gymnasium() if isinstance(made, TensorEnv) else as_team(made)
    if is_vectorized(env):
        raise UsageError(f"The {role} {name_of(function)} must return one environment. Pass a vector itself as env.")
    if not is_environment(env):
        raise UsageTypeError(f"The {role} {name_of(function)} must return an environment, not {env!r}.")
    return env


class _Borrowed(Wrapper):
    """Lets the wrappers around a user's environment close, and leaves the environment open."""

    def close(self) -> None:
        pass


def is_bookkeeping(layer: object) -> bool:
    """Whether a wrapper is one that the library or Gymnasium adds, which changes nothing in an episode."""
    checks = gymnasium.wrappers.OrderEnforcing, gymnasium.wrappers.PassiveEnvChecker
    return type(layer) in (ScoreKeeper, ScoreMonitor, _Borrowed, *checks)


@dataclasses.dataclass(frozen=True)
class _Recipe:
    """Calling it builds one copy. It is pickled for workers, so it depends on no registry."""

    make: Callable[[], Environment]
    steps: GeneralSteps
    wrappers: tuple[Callable[..., object], ...]
    reward_scale: float
    borrowed: bool = False
    seed: int = 0

    def __call__(self) -> gymnasium.Env:
        with global_streams_kept():  # a constructor may draw from them
            seed_global_streams(int(generator(self.seed, "constructor").integers(2**32)))
            before, env = global_states(), self._built()
            vars(env)[_DREW] = global_states() != before
            return env

    def _built(self) -> gymnasium.Env:
        env = self.make()
        require_free(env)  # before anything wraps or closes it
        try:
            return self._wrapped(env)
        except BaseException:
            if hasattr(env, "close") and not self.borrowed:
                env.close()
            raise

    def _wrapped(self, env: Environment) -> gymnasium.Env:
        env, keeper = insert_score_keeper(self.steps.with_frame_skip(env))
        if self.borrowed:
            env = _Borrowed(env)
        # Above the keeper, which then reports the episodes that a recorder of the user's never sees ending.
        if self.steps.max_episode_steps:
            env = TimeLimit(env, self.steps.max_episode_steps)
        stages = [env]
        for wrapper in self.wrappers:
            env = _call_for_environment("wrapper", wrapper, "Bind its arguments with functools.partial.", (env,), {})
            stages.append(env)
        env = self.steps.with_resizing(env)
        if self.reward_scale != 1:
            env = RewardScaler(env, self.reward_scale)
        monitor = ScoreMonitor(env, keeper)
        monitor.wrapped_by = [*zip(self.wrappers, stages, stages[1:], strict=False)]
        return monitor


@dataclasses.dataclass
class OpenEnvironment:
    """The environments of a run, as `open_environment` made or adopted them."""

    venv: VecEnv  # seeded, not yet reset
    name: str
    notes: list[str]  # lines for the start-up summary
    _cleanup: contextlib.ExitStack = dataclasses.field(repr=False)
    own_seed: str | None = None  # what settles the streams of a pool that the run cannot seed

    def close(self) -> None:
        """Close what `open_environment` made, and nothing of the user's."""
        self._cleanup.close()


def open_environment(
    env: EnvLike | EnvSource,
    settings: EnvironmentSettings,
    *,
    seed: int,
    cores: int,
    building_seed: int | None = None,
    spacing: int = 1,
) -> OpenEnvironment:
    """Open an id, a factory, a Gymnasium or gym environment, or anything vectorized. Copy i is seeded `seed + i`.

    A constructor that draws from the global streams, and so may choose the task, gets `building_seed + i * spacing`.
    """
    building_seeds = itertools.count(seed if building_seed is None else building_seed, spacing)
    source = EnvSource.of(env, settings.env_type, settings.env_kwargs)
    if source.is_ready_made:
        require_free(source.given)
    notes: list[str] = []
    frame_stack, steps = settings.frame_stack, GeneralSteps.of(settings)
    with contextlib.ExitStack() as cleanup:
        if resolved := source.resolved:
            if resolved.family == "procgen":
                recipes = _procgen_recipes(resolved, settings, notes)
            else:
                _refuse(settings, PROCGEN_SETTINGS, f"{resolved.id}, which is not a Procgen game", "Drop it.")
                recipes = [_id_recipe(resolved, settings, notes, settings.env_kwargs)] * (settings.num_env or 1)
            venv, name = (
                _open_copies(recipes, building_seeds, resolved.family, settings, cores, notes, cleanup),
                resolved.id,
            )
            frame_stack, steps = frame_stack or (4 if resolved.family in ATARI_FAMILIES else 1), recipes[0].steps
        elif source.kind == "vector":
            venv, name = _adopt_vector(source, settings), type(source.given).__name__
        elif source.kind == "single":
            venv, name = _adopt_single(source, settings, cleanup), _name_of_environment(source.given)
        else:
            _refuse(settings, source.unusable_settings, "a factory", "Drop it, and wrap the game in the factory.")
            recipe = _recipe(functools.partial(_make_from_factory, source.given, settings.env_kwargs), steps, settings)
            recipes = [recipe] * (settings.num_env or 1)
            venv = _open_copies(recipes, building_seeds, source.family, settings, cores, notes, cleanup)
            name = name_of(source.given).strip("<>")
        notes += steps.notes()
        if settings.max_episode_steps:
            besides = "" if source.resolved else ", besides any of the environment's own"
            notes.append(f"Time limit: {settings.max_episode_steps:,} steps{besides}")
        if settings.wrappers:
            names = (wrapper if isinstance(wrapper, str) else name_of(wrapper) for wrapper in settings.wrappers)
            notes.append(f"Wrappers: {', '.join(names)}")
        if settings.reward_scale != 1:
            notes.append(f"Rewards are multiplied by {settings.reward_scale:g} for learning; scores stay raw")
        if frame_stack and frame_stack > 1:
            venv = with_frame_stack(venv, frame_stack)
            notes.append(f"Frame stack: {frame_stack}")
        venv.seed(seed)
        note, own_seed = unseeded(venv)
        return OpenEnvironment(venv, name, [*notes, note] if note else notes, cleanup.pop_all(), own_seed)


def require_own_streams(own_seeds: list[str | None]) -> None:
    """Refuse ranks whose pools were made alike, given each rank's `OpenEnvironment.own_seed`."""
    for rank, pool in enumerate(own_seeds):
        if pool is not None and (first := own_seeds.index(pool)) < rank:
            raise UsageError(
                f"Ranks {first} and {rank} both have a {pool}, so they would meet the same episodes. "
                "A run cannot seed an EnvPool pool: make each with seed=seed + 10000 * rank."
            )


def _name_of_environment(env: object) -> str:
    core = getattr(env, "unwrapped", env)
    return getattr(getattr(core, "spec", None), "id", None) or type(core).__name__


def _id_recipe(resolved: ResolvedId, settings: EnvironmentSettings, notes: list[str], options: EnvKwargs) -> _Recipe:
    resolved = portable(resolved)
    notes += [resolved.notice] if resolved.notice else []
    if settings.max_episode_steps and "max_episode_steps" in options:
        raise UsageError("max_episode_steps is given both as a setting and in env_kwargs. Drop the one in env_kwargs.")
    if resolved.family not in ATARI_FAMILIES:
        _refuse(settings, ATARI_SWITCHES, f"{resolved.id}, which is not an Atari game", "Drop it.")
        if settings.max_episode_steps:
            options = {**options, "max_episode_steps": -1}  # no limit of the id's own, which could be the shorter
        return _recipe(functools.partial(make_from_spec, resolved.spec, options), GeneralSteps.of(settings), settings)
    if resolved.family == "atari_ram":
        _refuse(settings, IMAGE_SETTINGS, "Atari RAM, which is not an image", "Drop it.")
    atari = AtariSteps.of(settings, resolved.spec)
    notes += atari.notes(resolved, options)
    return _recipe(functools.partial(atari.make, resolved, options), GeneralSteps(), settings)


def _procgen_recipes(resolved: ResolvedId, settings: EnvironmentSettings, notes: list[str]) -> list[_Recipe]:
    options = {name: value for name in PROCGEN_SETTINGS if (value := getattr(settings, name)) is not None}
    options |= settings.env_kwargs
    if str(options.get("distribution_mode")).lower() == "exploration":  # which has one fixed level
        return [_id_recipe(resolved, settings, notes, options)] * (settings.num_env or 1)
    ranges = [settings.levels_of_copy(index) for index in range(settings.num_env or 1)]
    listed = (f"{levels[0]:,} to {levels[-1]:,} in {count}" for levels, count in Counter(ranges).items())
    notes.append(f"Procgen, {options.get('distribution_mode', 'easy')}: levels {', and '.join(listed)} of the copies")
    each_copy = (options | {"start_level": levels.start, "num_levels": len(levels)} for levels in ranges)
    return [_id_recipe(resolved, settings, notes, each) for each in each_copy]


def _recipe(
    make: Callable[[], Environment], steps: GeneralSteps, settings: EnvironmentSettings, borrowed: bool = False
) -> _Recipe:
    wrappers = [import_reference(each, "a wrapper") if isinstance(each, str) else each for each in settings.wrappers]
    return _Recipe(make, steps, tuple(wrappers), settings.reward_scale, borrowed)


def _worker_count(family: str | None, copies: int, requested: int | None, cores: int) -> int:
    if requested is None:
        worthwhile = cores > 1 and family in _COPIES_FOR_WORKERS and copies >= _COPIES_FOR_WORKERS[family]
        return min(cores, copies) if worthwhile else 0
    if requested > copies:
        raise UsageError(f"num_workers={requested} exceeds num_env={copies}. Lower the first or raise the second.")
    return requested


def _open_copies(
    recipes: list[_Recipe],
    seeds: Iterable[int],
    family: str | None,
    settings: EnvironmentSettings,
    cores: int,
    notes: list[str],
    cleanup: contextlib.ExitStack,
) -> VecEnv:
    recipes = [dataclasses.replace(recipe, seed=seed) for recipe, seed in zip(recipes, seeds, strict=False)]
    copies = len(recipes)
    workers = _worker_count(family, copies, settings.num_workers, cores)
    venv: VecEnv
    if workers:
        in_series = -(-copies // workers)
        workers = -(-copies // in_series)
        venv = _in_workers(recipes, in_series)
    else:
        venv = DummyVecEnv(recipes)
    cleanup.callback(venv.close)
    notes.append(f"Environment workers: {workers or 'none, stepping in this process'}")
    if venv.get_attr(_DREW, 0)[0]:
        notes.append("Its constructor draws from Python's or NumPy's global stream, which the run seeds for each copy")
    return venv


def _in_workers(recipes: list[_Recipe], in_series: int) -> VecEnv:
    try:
        return SubprocVecEnv(recipes, in_series=in_series)
    except Exception:
        # If the cause is bad usage, building a copy here gives its one message in place of a worker's traceback.
        recipes[0]().close()
        raise


def _refuse(settings: EnvironmentSettings, names: Iterable[str], what: str, advice: str) -> None:
    for name in names:
        value = getattr(settings, name)
        # A game's switch that is off asks for something too: the environment may well have that step built in.
        asks = value is not None if name in ID_SETTINGS else bool(value) and (name, value) != ("frame_skip", 1)
        if asks:
            raise UsageError(f"{name} cannot apply to {what}. {advice}")


def _refuse_for_ready_made(source: EnvSource, settings: EnvironmentSettings, what: str, copies: int) -> None:
    advice = "Drop it, or pass an id or a factory as env."
    if settings.num_env not in (None, copies):
        raise UsageError(f"num_env={settings.num_env} cannot apply to {what}. {advice}")
    _refuse(settings, ATARI_SWITCHES, what, "Drop it, or pass an Atari id as env.")
    _refuse(settings, source.unusable_settings, what, advice)


def _adopt_single(source: EnvSource, settings: EnvironmentSettings, cleanup: contextlib.ExitStack) -> VecEnv:
    _refuse_for_ready_made(source, settings, "one ready-made environment", 1)
    cleanup.callback(remove_score_keeper, source.given)
    venv = DummyVecEnv([_recipe(lambda: source.given, GeneralSteps.of(settings), settings, borrowed=True)])
    cleanup.callback(venv.close)
    return venv


def _adopt_vector(source: EnvSource, settings: EnvironmentSettings) -> VecEnv:
    venv = as_vec_env(source.given)
    _refuse_for_ready_made(source, settings, f"a ready-made vector of {venv.num_envs} environments", venv.num_envs)
    return venv if settings.reward_scale == 1 else _VecRewardScaler(venv, settings.reward_scale)


class _VecRewardScaler(VecEnvWrapper):
    def __init__(self, venv: VecEnv, scale: float) -> None:
        super().__init__(venv)
        self._scale = scale

    def reset(self) -> Tree:
        return self.venv.reset()

    def step_wait(self) -> StepResult:
        observations, rewards, dones, infos = checked_batch(self.venv.step_wait(), self.num_envs)
        infos = list(map(with_raw_reward, infos, map(raw_reward, rewards, infos)))
        return observations, rewards * self._scale, dones, infos
