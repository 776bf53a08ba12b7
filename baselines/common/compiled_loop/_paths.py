"""How much of a run can be compiled, and why no more."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import gymnasium

from baselines.common.callbacks import CallbackList
from baselines.common.environments import is_bookkeeping
from baselines.common.policy_model import PolicyModel
from baselines.common.runners import Actor, RolloutRunner
from baselines.common.tensor_env import OrdinaryEnv
from baselines.common.training import Training
from baselines.common.vec_env import DummyVecEnv
from baselines.common.wrappers import TimeLimit, layers

_COLLECTING = ("run", "collect", "record_steps", "learning_rewards", "experience_rewards", "take_counts")
_ACTING = ("sample_actions", "sample_and_evaluate", "evaluate", "forward_now")
_LEARNING = ("update", "finish_update", "_follow", "_descend")
_LIMITS = {gymnasium.wrappers.TimeLimit: "_max_episode_steps", TimeLimit: "_limit"}


def steps_tensor_envs(run: Training[Any]) -> bool:
    """Whether the run made its environments from a TensorEnv, whatever it has wrapped them in."""
    with contextlib.suppress(AttributeError):
        return run.source.kind != "vector" and run.stepper.venv.get_attr("is_tensor_env", 0)[0] is True
    return False


def time_limit(env: gymnasium.Env) -> float:
    """The shortest of its wrappers' limits."""
    return min((getattr(each, _LIMITS[type(each)]) for each in layers(env) if type(each) in _LIMITS), default=math.inf)


def needs_python_to_step(
    model: PolicyModel[Any], runner: RolloutRunner, run: Training[Any], stock: tuple[type, type]
) -> Iterator[str]:
    """Each reason to take the ordinary path. `stock` is the algorithm's own Model and Runner."""
    config, venv = run.config, run.stepper.venv
    if config.films_training:
        yield "training is filmed"
    if type(venv) is not DummyVecEnv:
        yield "frames are stacked" if (config.frame_stack or 1) > 1 else "workers step the environments"
        return
    for layer in (layer for env in venv.envs for layer in layers(env)):
        if type(layer) not in (OrdinaryEnv, *_LIMITS) and not is_bookkeeping(layer):
            yield f"{type(layer).__name__} wraps the environment"
            return
    if len({(env.unwrapped.dynamics, time_limit(env)) for env in venv.envs}) > 1:  # type: ignore[attr-defined]
        yield "the copies of the environment are not all alike"
    if any(CallbackList([each]).has("on_step") for each in config.callbacks):
        yield "a callback has on_step"
    yield from _own_methods(runner, stock[1], _COLLECTING)
    yield from _own_methods(model, stock[0], _ACTING)
    if type(runner.actor) is not Actor:
        yield "the Runner has its own Actor"
    if not model.xla:
        yield "XLA is off, by the setting xla or for this network"


def needs_python_to_learn(model: PolicyModel[Any], runner: RolloutRunner, stock: tuple[type, type]) -> Iterator[str]:
    """Each reason to leave the compiled call between a rollout and its update."""
    if model.ranks.size > 1:
        yield "ranks meet for each gradient"
    yield from _own_methods(model, stock[0], _LEARNING)
    yield from _own_methods(runner, stock[1], ("_batch_of",))


def _own_methods(thing: object, stock: type, names: tuple[str, ...]) -> Iterator[str]:
    for name in names:
        if name in vars(thing) or getattr(type(thing), name, None) is not getattr(stock, name, None):
            yield f"{type(thing).__name__} has its own {name}"
