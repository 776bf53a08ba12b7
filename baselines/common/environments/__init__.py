"""Turning an id, a factory or a ready-made environment into the VecEnv that a run steps."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, Protocol, TypeAlias, cast

import gymnasium

from baselines.common import vec_env, wrappers
from baselines.common._random_streams import generator, global_streams_kept, seed_global_streams
from baselines.common._validation import StepResult, with_raw_reward
from baselines.common.environments import _preprocessing as preprocessing
from baselines.common.environments._games import UNPLAYABLE, GameEnv, Opponent, Result, Turn, VecGame, random_play
from baselines.common.environments._ids import (
    ATARI_FAMILIES,
    EnvKwargs,
    ResolvedId,
    family_of,
    make_from_spec,
    resolve_id,
)
from baselines.common.environments._preprocessing import ATARI_SETTINGS, IMAGE_SETTINGS, Pipeline, make_game
from baselines.common.environments._teams import TeamEnv, as_team, is_module_id, is_standard_team
from baselines.common.environments._wrapping import KINDS, Rows, Statistics, Wrapping, pooled, wrapper_normalizes
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.settings import PROCGEN_SETTINGS, EnvironmentSettings
from baselines.common.settings.fields import field_names
from baselines.common.tensor_env import TensorEnv
from baselines.common.vec_env import VecEnv, vec_video_recorder
from baselines.common.vec_env.dummy_vec_env import Factory
from baselines.common.wrappers import Environment, layers, name_of

__all__ = ["EnvLike", "EnvironmentSettings", "open_environment"]

_ID_SETTINGS = (*ATARI_SETTINGS, *PROCGEN_SETTINGS)
_MAKING_SETTINGS = (*_ID_SETTINGS, "env_kwargs", "num_workers")
_UNUSABLE_SETTINGS: dict[str, tuple[str, ...]] = {
    "id": (),
    "factory": _ID_SETTINGS,
    "single": _MAKING_SETTINGS,
    "vector": (*_MAKING_SETTINGS, "wrappers", "frame_skip", "max_episode_steps", *IMAGE_SETTINGS),
    "none": _MAKING_SETTINGS,
}
_KIND_NAMES = {"factory": "a factory", "single": "one ready-made environment", "vector": "a ready-made vector"}
# From this many copies on, a family's step costs more than the messages to workers and back.
_COPIES_FOR_WORKERS = {"atari": 2, "atari_ram": 2, "mujoco": 64, "box2d": 64}
_in_training: list[set[int]] = []  # the `inner_ids` of each run in this process


def inner_ids(env: object) -> set[int]:
    """What stays the same, however an environment or a vector of them is wrapped."""
    chain = [layer for layer in layers(env) if hasattr(layer, "step")]  # `env` may be anything
    if not chain:
        return set()
    members = getattr(chain[-1], "__dict__", {}).get("envs")
    members = members if isinstance(members, list | tuple) else ()
    return {id(chain[-1])}.union(*map(inner_ids, members))


@contextlib.contextmanager
def reserving(envs: Iterable[object]) -> Iterator[None]:
    """In this block, `open_environment` refuses these, since a run is training in them."""
    _in_training.append(ids := {each for env in envs for each in inner_ids(env)})
    try:
        yield
    finally:
        _in_training.remove(ids)


def _require_free(env: object) -> None:
    if any(inner_ids(env) & ids for ids in _in_training):
        raise UsageError(
            "A run is training in this environment, and playing in it would join two episodes. "
            "Pass an id, a factory that makes a new one in each call, or a second environment."
        )


class _Steppable(Protocol):
    @property
    def step(self) -> Callable[..., object]: ...


EnvLike: TypeAlias = str | Callable[..., object] | _Steppable


@dataclasses.dataclass(frozen=True, eq=False)
class EnvSource:
    """An `env` argument, parsed once. Make one with `EnvSource.of`."""

    given: Any  # the id, factory or object; a PettingZoo environment is wrapped as a TeamEnv or a GameEnv
    kind: Literal["id", "factory", "single", "vector", "none"]
    family: str | None  # which chooses the preset and the preprocessing
    resolved: ResolvedId | None = None  # for an id

    @classmethod
    def of(
        cls, env: "EnvLike | EnvSource | None", env_type: str | None = None, env_kwargs: EnvKwargs | None = None
    ) -> "EnvSource":
        """Parse `env`, unless it is parsed already. The two settings can change the family."""
        if isinstance(env, EnvSource):
            return env
        checked = EnvironmentSettings(env_type=env_type, env_kwargs=cast(dict[str, Any], env_kwargs or {}))
        if env is None:
            return cls(None, "none", checked.env_type)
        if isinstance(env, str):
            resolved = resolve_id(env, checked.env_type, checked.env_kwargs)
            return cls(env, "id", resolved.family, resolved)
        env = as_team(env)
        if isinstance(env, TensorEnv):  # which holds no episode, so it serves any number of copies
            return cls(env, "factory", checked.env_type)
        if vec_env.is_vectorized(env):
            return cls(env, "vector", checked.env_type)
        if wrappers.is_environment(env):
            return cls(env, "single", checked.env_type)
        if callable(env):
            return cls(env, "factory", checked.env_type)
        raise UsageTypeError(f"env must be an id, a factory, an environment or a vector: {env!r}")

    def under(self, settings: Mapping[str, Any]) -> "EnvSource":
        """Parsed again, if these settings may change its family."""
        env_type, env_kwargs = settings.get("env_type"), settings.get("env_kwargs")
        return EnvSource.of(self.given, env_type, env_kwargs) if env_type or env_kwargs else self

    @property
    def is_ready_made(self) -> bool:
        """Whether it is one object. Only an id or a factory can make further copies."""
        return self.kind not in ("id", "factory")

    @property
    def has_levels(self) -> bool:
        """Whether it is the id of a Procgen game."""
        return self.resolved is not None and self.resolved.own_family == "procgen"

    @property
    def unusable_settings(self) -> tuple[str, ...]:
        """The settings that cannot apply to this kind of `env`, and must keep their defaults."""
        return _UNUSABLE_SETTINGS[self.kind]

    @property
    def settled_settings(self) -> tuple[str, ...]:
        """The settings that no preset or saved run may set, since the user has made `env`."""
        if self.is_ready_made:
            return (*field_names(EnvironmentSettings), "eval_interval")  # which needs a copy
        return self.unusable_settings

    def rendering_kwargs(self, env_kwargs: EnvKwargs, mode: str = "rgb_array") -> dict[str, Any]:
        """`env_kwargs` with `render_mode`, for an id or a factory that takes one."""
        vec_video_recorder.choose_backend()
        if mode == "rgb_array" and self.resolved and self.resolved.own_family == "mujoco":
            vec_video_recorder.require_opengl()
        takes_mode = self.kind == "id" or (self.kind == "factory" and _takes_render_mode(self.given))
        return {**env_kwargs, "render_mode": mode} if takes_mode else dict(env_kwargs)


def _takes_render_mode(factory: Callable[..., object]) -> bool:
    try:
        inspect.signature(factory).bind_partial(render_mode=None)
    except (TypeError, ValueError):
        return False
    return True


def is_bookkeeping(layer: object) -> bool:
    """Whether a wrapper is one of ours or Gymnasium's that changes nothing in an episode."""
    ours = preprocessing.ScoreKeeper, preprocessing.ScoreMonitor, preprocessing.KeepOpen
    checks = gymnasium.wrappers.OrderEnforcing, gymnasium.wrappers.PassiveEnvChecker
    return type(layer) in (*ours, *checks)


@dataclasses.dataclass
class OpenEnvironment:
    """The environments of a run, as `open_environment` made or adopted them."""

    venv: VecEnv  # seeded, not yet reset
    name: str
    notes: list[str]  # lines for the start-up summary
    close: Callable[[], None] = dataclasses.field(repr=False)  # what was made for the run, and nothing of the user's
    own_seed: str | None = None  # for an EnvPool pool, which the run cannot seed


def open_environment(
    env: EnvLike | EnvSource,
    settings: EnvironmentSettings,
    *,
    seed: int,
    cores: int,
    building_seed: int | None = None,
    spacing: int = 1,
) -> OpenEnvironment:
    """Open an id, a factory, an environment or anything vectorized. Copy i is seeded `seed + i`.

    A constructor may choose its task by `np.random`, which gets `building_seed + i * spacing`.
    """
    source = EnvSource.of(env, settings.env_type, settings.env_kwargs)
    if source.kind == "none":
        raise UsageTypeError("env must be an id, a factory, an environment or a vector, and is None.")
    _refuse_unusable_settings(source, settings)
    notes: list[str] = []
    with contextlib.ExitStack() as cleanup:
        if source.is_ready_made:
            venv, name = _adopt(source, settings, cleanup)
        else:
            seeds = itertools.count(seed if building_seed is None else building_seed, spacing)
            venv = cleanup.enter_context(_make_copies(source, settings, seeds, cores, notes))
            name = source.resolved.id if source.resolved else name_of(source.given).strip("<>")
        venv = _as_game(venv, settings)
        frame_stack = settings.frame_stack or (4 if source.resolved and source.family in ATARI_FAMILIES else 1)
        if frame_stack > 1:
            venv = preprocessing.with_frame_stack(venv, frame_stack)
        venv.seed(seed)
        if steps := _describe_steps(settings, frame_stack):
            notes.append(f"Preprocessing: {steps}")
        if own_seed := vec_env.envpool_seed(venv):
            notes.append(f"The run's seed does not reach EnvPool: this is a {own_seed}")
        return OpenEnvironment(venv, name, notes, cleanup.pop_all().close, own_seed)


def _as_game(venv: VecEnv, settings: EnvironmentSettings) -> VecEnv:
    """Copies of a turn-based game as a `VecGame`. With an `opponent`, agents that act at once are a game too."""
    copies = venv.envs if isinstance(venv, vec_env.DummyVecEnv) else []
    cores: list[Any] = [next(layer for layer in layers(env) if not is_bookkeeping(layer)) for env in copies]
    if settings.opponent is not None and cores and isinstance(cores[0], TeamEnv):
        from pettingzoo.utils import parallel_to_aec

        with warnings.catch_warnings(action="ignore"):  # of a missing render_mode
            cores = [GameEnv(parallel_to_aec(core.team)) for core in cores]
    if not (cores and isinstance(cores[0], GameEnv)):
        if settings.opponent is not None:
            raise UsageError("opponent needs a PettingZoo game with no wrappers of ours, and no workers.")
        return venv
    if (settings.frame_stack or 1) > 1:
        raise UsageError(UNPLAYABLE)
    return VecGame(cores, getattr(venv, "spec", None))


def require_own_streams(own_seeds: list[str | None]) -> None:
    """Refuse ranks whose pools were made alike, given each rank's `OpenEnvironment.own_seed`."""
    for rank, pool in enumerate(own_seeds):
        if pool is not None and (first := own_seeds.index(pool)) < rank:
            raise UsageError(
                f"Ranks {first} and {rank} both have a {pool}, and would meet the same episodes. "
                "A run cannot seed an EnvPool pool: make each with seed=seed + 10000 * rank."
            )


def _refuse_unusable_settings(source: EnvSource, settings: EnvironmentSettings) -> None:
    names, what = source.unusable_settings, _KIND_NAMES.get(source.kind)
    if source.resolved:
        what = source.resolved.id
        names += () if source.family == "procgen" else PROCGEN_SETTINGS
        names += {"atari": (), "atari_ram": IMAGE_SETTINGS}.get(source.family or "", ATARI_SETTINGS)
    for name in names:
        value = getattr(settings, name)
        # A setting that is False asks for something too: the environment may have that step built in.
        if value is not None if name in _ID_SETTINGS else value and (name, value) != ("frame_skip", 1):
            raise UsageError(f"{name} cannot apply to {what}. Drop it.")


def _describe_steps(settings: EnvironmentSettings, frame_stack: int) -> str:
    steps = {name: getattr(settings, name) for name in ("frame_skip", "max_episode_steps", *IMAGE_SETTINGS)}
    steps["wrappers"] = ",".join(each if isinstance(each, str) else name_of(each) for each in settings.wrappers)
    factors = {"reward_scale": settings.reward_scale, "frame_stack": frame_stack}
    steps |= {name: factor for name, factor in factors.items() if factor != 1}
    return ", ".join(f"{name}={value}" for name, value in steps.items() if value)


def _adopt(source: EnvSource, settings: EnvironmentSettings, cleanup: contextlib.ExitStack) -> tuple[VecEnv, str]:
    """A VecEnv over a ready-made environment or vector, and its name."""
    env = source.given
    _require_free(env)
    if source.kind == "vector":
        venv, name = vec_env.as_vec_env(env), type(env).__name__
        if settings.reward_scale != 1:
            venv = _VecRewardScaler(venv, settings.reward_scale)
    else:
        cleanup.callback(preprocessing.remove_score_keeper, env)
        build = functools.partial(_build, lambda: env, Pipeline.of(settings), 0, keep_open=True)
        venv, core = cleanup.enter_context(vec_env.DummyVecEnv([build])), getattr(env, "unwrapped", env)
        name = getattr(getattr(core, "spec", None), "id", None) or type(core).__name__
    if settings.num_env not in (None, venv.num_envs):
        raise UsageError(f"num_env={settings.num_env} cannot apply: env has {venv.num_envs}. Drop it.")
    return venv, name


class _VecRewardScaler(vec_env.VecEnvWrapper):
    def __init__(self, venv: VecEnv, scale: float) -> None:
        super().__init__(venv)
        self._scale = scale

    def step_wait(self) -> StepResult:
        observations, rewards, dones, infos = super().step_wait()
        return observations, rewards * self._scale, dones, [*map(with_raw_reward, infos, rewards)]


def _make_copies(
    source: EnvSource, settings: EnvironmentSettings, seeds: Iterable[int], cores: int, notes: list[str]
) -> VecEnv:
    """`num_env` copies of an id or a factory, in this process or in workers."""
    copies, pipeline, workers = settings.num_env or 1, Pipeline.of(settings), settings.num_workers
    if source.resolved:
        makers = _id_makers(source.resolved, settings, notes)
        if source.family in ATARI_FAMILIES:  # `AtariPipeline` has these in its own order
            pipeline = pipeline._replace(frame_skip=None, max_episode_steps=None, frame_size=None, grayscale=None)
    else:
        makers = [functools.partial(_call_factory, source.given, settings.env_kwargs)] * copies
    factories = [functools.partial(_build, make, pipeline, seed) for make, seed in zip(makers, seeds, strict=False)]
    if workers is None:
        are_slow = copies >= _COPIES_FOR_WORKERS.get(source.family or "", math.inf)
        workers = min(cores, copies) if cores > 1 and are_slow else 0
    if workers > copies:
        raise UsageError(f"num_workers={workers} exceeds num_env={copies}. Lower it.")
    if not workers:
        return vec_env.DummyVecEnv(factories)
    in_series = math.ceil(copies / workers)
    notes.append(f"Environment workers: {math.ceil(copies / in_series)}")
    return vec_env.SubprocVecEnv(factories, in_series=in_series)


def _id_makers(resolved: ResolvedId, settings: EnvironmentSettings, notes: list[str]) -> list[Factory]:
    """A function for each copy. They are pickled for workers, so they depend on no registry."""
    copies, options = settings.num_env or 1, settings.env_kwargs
    notes += [resolved.notice] if resolved.notice else []
    if settings.max_episode_steps and "max_episode_steps" in options:
        raise UsageError("max_episode_steps is given both as a setting and in env_kwargs. Drop one.")
    if resolved.family in ATARI_FAMILIES:
        atari = preprocessing.AtariPipeline.of(settings, resolved.spec)
        notes += atari.notes(resolved, options)
        return [functools.partial(atari.make, resolved, options)] * copies
    if settings.max_episode_steps:
        options = options | {"max_episode_steps": -1}  # the id's own limit could be the shorter
    each_copy = _procgen_options(settings, options, notes) if resolved.family == "procgen" else [options] * copies
    return [functools.partial(make_from_spec, resolved.spec, each) for each in each_copy]


def _procgen_options(
    settings: EnvironmentSettings, env_kwargs: dict[str, Any], notes: list[str]
) -> list[dict[str, Any]]:
    options = {name: value for name in PROCGEN_SETTINGS if (value := getattr(settings, name)) is not None}
    options |= env_kwargs
    mode, copies = options.get("distribution_mode", "easy"), settings.num_env or 1
    if str(mode).lower() == "exploration":  # which has one fixed level
        return [options] * copies
    ranges = [settings.levels_of_copy(index) for index in range(copies)]
    listed = (f"{each[0]:,} to {each[-1]:,} in {count}" for each, count in Counter(ranges).items())
    notes.append(f"Procgen, {mode}: levels {', and '.join(listed)} of the copies")
    return [options | {"start_level": each.start, "num_levels": len(each)} for each in ranges]


def _call_factory(factory: Callable[..., object] | TensorEnv, env_kwargs: EnvKwargs) -> Environment:
    if not isinstance(factory, TensorEnv):
        return preprocessing.single_environment(factory(**env_kwargs), factory)
    if env_kwargs:
        raise UsageError("env_kwargs cannot apply to a TensorEnv object. Pass its class as env.")
    return factory.as_gymnasium()


def _build(make: Factory, pipeline: Pipeline, seed: int, keep_open: bool = False) -> Environment:
    with global_streams_kept():  # a constructor may draw from them
        seed_global_streams(int(generator(seed, "constructor").integers(2**32)))
        env = make()
        _require_free(env)  # before anything wraps or closes it
        try:
            return pipeline.wrap(env, keep_open)
        except BaseException:
            if hasattr(env, "close") and not keep_open:
                env.close()
            raise
