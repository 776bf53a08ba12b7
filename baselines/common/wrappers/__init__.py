"""Single-environment wrappers that speak the step API of the environment they wrap."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

import numpy as np
from gymnasium.vector import VectorEnv

from baselines.common._secrets import masked
from baselines.common._validation import AGENT_SCORES, Info, Step, raw_reward
from baselines.common.errors import UsageError
from baselines.common.wrappers._atari import (
    ClipRewardEnv,
    EmulatorMaxAndSkip,
    EpisodicLifeEnv,
    FireResetEnv,
    FrameStack,
    LazyFrames,
    MaxAndSkipEnv,
    NoopResetEnv,
    ScaledFloatFrame,
    WarpFrame,
    action_meanings,
)
from baselines.common.wrappers._base import (
    EPISODE_RECORDERS,
    AnySpace,
    ClipActionsWrapper,
    Environment,
    FrameSkip,
    Observation,
    ObservationWrapper,
    Reset,
    RewardScaler,
    RewardWrapper,
    TimeLimit,
    Wrapper,
    as_gymnasium,
    as_gymnasium_space,
    class_names,
    innermost,
    is_environment,
    is_named,
    keeping_its_kind,
    layers,
    of_the_same_kind,
    offering_old_api,
    records_episodes,
)
from baselines.common.wrappers._episodes import (
    Episode,
    EpisodeCounter,
    Monitor,
    StepTotals,
    checked_columns,
    keyword_names,
    summed_keywords,
    with_failures,
)

__all__ = [
    "ClipActionsWrapper",
    "FrameSkip",
    "ObservationWrapper",
    "RewardScaler",
    "RewardWrapper",
    "TimeLimit",
    "Wrapper",
    "raw_reward",
]


# Classes go by name, to cover Gymnasium's, gym's and the copies that many projects keep.
_BASES = {"Wrapper", "VectorWrapper", "VecEnvWrapper"}
_WATCHERS = {
    *EPISODE_RECORDERS,
    *("OrderEnforcing", "PassiveEnvChecker", "TimeLimit", "DictInfoToList", "HumanRendering", "RenderCollection"),
    *("RecordVideo", "VecVideoRecorder", "OptionalOldApi"),
    "VecNormalize",  # which a model takes over
}
_POOLING = ("MaxAndSkipEnv", "EmulatorMaxAndSkip", "MaxAndSkipObservation", "AtariPreprocessing")
FRAME_SKIPPERS = ("FrameSkip", *_POOLING)
# These serve training and are no part of the task, so the score is counted inside them.
TRAINING_ONLY = ("EpisodicLifeEnv", "FireResetEnv", "RewardWrapper", "NormalizeReward")
_CHANGES = {
    **dict.fromkeys(("ActionWrapper", "VectorActionWrapper", "ClipActionsWrapper", "FrameSkip"), ("actions",)),
    **dict.fromkeys(("ObservationWrapper", "VectorObservationWrapper", "VecEnvObservationWrapper"), ("observations",)),
    **dict.fromkeys(("NormalizeObservation", "FrameStack", "FrameStackObservation"), ("observations",)),
    **dict.fromkeys(("VecFrameStack", "VecExtractDictObs", "_ChannelsLast"), ("observations",)),
    **dict.fromkeys(_POOLING, ("actions", "observations")),
    **dict.fromkeys(("RewardWrapper", "VectorRewardWrapper", "NormalizeReward", "EpisodicLifeEnv"), ()),
}
_STEPPING = {"step", "reset", "_step", "_reset", "step_async", "step_wait"}
_STATISTICS = {"NormalizeObservation": "obs_rms", "NormalizeReward": "return_rms"}
MOMENTS = ("mean", "var", "count")  # the attributes of those statistics
_INTERNAL_MODULES = ("baselines.common.environments", "baselines.common.vec_env._")


class Layer(TypedDict):
    """What a checkpoint records of one wrapper."""

    name: str  # of its class
    given_as: str | None  # the entry of the setting `wrappers` that made it
    options: dict[str, object]  # its arguments, as far as they are plain, on record and not secret
    changes: list[str]  # which of "actions" and "observations"
    is_opaque: bool  # it overrides step or reset, and so may change more
    statistics: list[str]  # its attributes that hold running statistics


def running_statistics(layer: object) -> dict[str, str]:
    """The attributes that hold this wrapper's running statistics, by Gymnasium's names for them."""
    own, attributes = getattr(layer, "__dict__", {}), {name: name for name in _STATISTICS.values()}
    if is_named(layer, "VecNormalize"):  # ours, or Stable-Baselines3's with its norm_obs and norm_reward
        attributes = {"obs_rms": "obs_rms" if "obs_rms" in own else "ob_rms"} if own.get("norm_obs", True) else {}
        attributes |= {"return_rms": "ret_rms"} if own.get("norm_reward", True) else {}
        if any(isinstance(own.get(attribute), dict) for attribute in attributes.values()):
            raise UsageError("A VecNormalize of Dict observations cannot be saved. Use normalize_observations instead.")
    plain = np.ndarray | np.generic | float | int
    return {
        name: attribute
        for name, attribute in attributes.items()
        if all(isinstance(getattr(own.get(attribute), "__dict__", {}).get(key), plain) for key in MOMENTS)
    }


def _named_layer(name: str, given_as: str | None = None) -> Layer:
    """A wrapper of which only the name is known."""
    return Layer(
        name=name,
        given_as=given_as,
        options={},
        changes=list(_CHANGES.get(name, ())),
        is_opaque=name not in _CHANGES,
        statistics=[_STATISTICS[name]] if name in _STATISTICS else [],
    )


def remote_wrapper_names(vector: Any) -> list[list[str]]:
    """The wrappers in each worker of another library's vector, innermost first.

    Such workers run none of our code, and show their wrappers only as "<Outer<Inner<Core>>>".
    """
    texts = []
    if is_named(vector, "AsyncVectorEnv") and isinstance(vector, VectorEnv):
        texts = vector.call("__str__")  # type: ignore[attr-defined]
    elif is_named(vector, "SubprocVecEnv") and hasattr(vector, "env_method"):
        texts = vector.env_method("__str__")
    return [re.findall(r"<(\w+)[^<>]*(?=<\w+[ <,])", text)[::-1] for text in texts]


def named_layers(names: Iterable[str]) -> list[Layer]:
    """`wrapper_layers`, from the names of the classes alone."""
    return [_named_layer(name) for name in names if name not in _WATCHERS]


def wrapper_layers(env: object) -> list[Layer]:
    """The wrappers of an environment or of a vector, innermost first, less those that only watch."""
    chain, unseen = [layer for layer in layers(env) if hasattr(layer, "step")], []
    makers: dict[int, object] = {}
    for maker, inner, outer in getattr(env, "__dict__", {}).get("wrapped_by", ()):
        added = {*map(id, layers(outer))} - {*map(id, layers(inner))}
        makers |= dict.fromkeys(added, maker)
        if not added and name_of(maker) not in _WATCHERS:  # it changed the environment in place
            unseen.append(_named_layer(name_of(maker), name_of(maker)))
    pairs = zip(chain, [*chain[1:], None], strict=False)
    described = (_described(layer, inner, makers.get(id(layer))) for layer, inner in pairs)
    return [*unseen, *reversed([layer for layer in described if layer])]


def _described(layer: object, inner: object, maker: object) -> Layer | None:
    names, known = class_names(layer), {*_BASES, *_WATCHERS, *_CHANGES}
    changes = {part for name in names for part in _CHANGES.get(name, ())}
    is_internal = type(layer).__module__.startswith(_INTERNAL_MODULES) and not changes
    if maker is None and (inner is None or is_internal or not _BASES.intersection(names)):
        return None
    for part, space in {"actions": "action_space", "observations": "observation_space"}.items():
        if names[0] not in _WATCHERS and getattr(layer, space, None) != getattr(inner, space, None):
            changes.add(part)
    first_known = next((index for index, name in enumerate(names) if name in known), None)
    is_opaque = any(_STEPPING.intersection(vars(kind)) for kind in type(layer).__mro__[:first_known])
    if maker is None and _WATCHERS.intersection(names) and not (changes or is_opaque):
        return None
    own = getattr(layer, "__dict__", {})
    options = {**own.get("_saved_kwargs", {}), **getattr(maker, "keywords", {})}
    options |= {"skip": own["_skip"]} if "FrameSkip" in names and "_skip" in own else {}
    return Layer(
        name=names[0],
        given_as=None if maker is None else name_of(maker),
        options={name: value for name, value in options.items() if _is_plain(value) and masked(value, name) == value},
        changes=sorted(changes),
        is_opaque=is_opaque,
        statistics=[] if "VecNormalize" in names else [*running_statistics(layer)],
    )


def _is_plain(value: object) -> bool:
    return type(value) in (bool, int, float, str) and value == value and len(str(value)) < 100


def name_of(maker: object) -> str:
    """Of a class, a function, a partial one or any other callable."""
    maker = maker.func if isinstance(maker, functools.partial) else maker
    return getattr(maker, "__name__", type(maker).__name__)


def is_harmless(layer: Layer) -> bool:
    """Whether a policy acts the same without it."""
    return not (layer["changes"] or layer["is_opaque"])


def label_of(layer: Layer) -> str:
    """Its name for people."""
    options: Mapping[str, object] = layer["options"]
    call = f"({', '.join(f'{name}={value!r}' for name, value in options.items())})" if options else ""
    origin = "" if layer["given_as"] in (None, layer["name"]) else f" from {layer['given_as']}"
    return f"{layer['name']}{call}{origin}"


def effect_of(layer: Layer) -> str:
    """What it does, as the rest of a sentence that starts with "It"."""
    if layer["is_opaque"] and len(layer["changes"]) < 2:
        return "may change actions or observations"
    return f"changes {' and '.join(layer['changes']) or 'neither actions nor observations'}"
