"""Refusing an evaluation whose environment differs from training's by mistake, and naming deliberate differences."""

import sys
import weakref
from collections.abc import Collection

from baselines.common._checkpoints.differences import differences_from, doubled_wrapper
from baselines.common._checkpoints.weights import spaces_record
from baselines.common._resolution.records import as_json
from baselines.common.environments import EnvSource
from baselines.common.errors import UsageError
from baselines.common.policy_model import ModelBase
from baselines.common.protocols import Model
from baselines.common.settings.config import RunConfig
from baselines.common.stepper import Stepper

_said: weakref.WeakKeyDictionary[ModelBase, set[str]] = weakref.WeakKeyDictionary()


def check_likeness(
    model: Model, stepper: Stepper, config: RunConfig, source: EnvSource, given: Collection[str]
) -> None:
    """`given` are the user's settings. Giving one accepts the differences that it stands for."""
    if not isinstance(model, ModelBase):
        return
    _check_wrappers(model, stepper, config, source, given)
    recorded = {} if source.is_ready_made else model.identity["settings"]["env_kwargs"]
    bound = getattr(source.given, "keywords", {})  # by a functools.partial
    if lost := ", ".join(name for name in recorded if name not in config.env_kwargs and name not in bound):
        if "env_kwargs" not in given:
            raise UsageError(
                f"Training had the env_kwargs {lost}, which a checkpoint does not hold. Pass env_kwargs= again, or "
                "env_kwargs={} to go without."
            )
        _note(model, f"Training had the env_kwargs {lost}, which are left out here.")


def _check_wrappers(
    model: ModelBase, stepper: Stepper, config: RunConfig, source: EnvSource, given: Collection[str]
) -> None:
    trained, here = model.wrapping, stepper.wrapping
    if "wrappers" not in given and (name := doubled_wrapper(trained.layers, here.layers or [])):
        raise UsageError(
            f"The environment is wrapped in {name} already, and the model's wrappers would add that again. "
            "Give the environment without them, or pass wrappers=[] to evaluate."
        )
    was_saved = trained.layers is not None or "depth" in here.statistics.get("obs_rms", ())
    if here.observation_rule() and was_saved and not trained.observation_rule():
        raise UsageError(
            "The model learned from observations that no wrapper normalised, so a VecNormalize or NormalizeObservation "
            "would give it others. Leave that wrapper out."
        )
    now = {
        "env": source.kind,
        "spaces": spaces_record(stepper.spaces),
        "settings": {"wrappers": as_json(config.wrappers)},
        "wrapping": {"layers": here.layers_left_out()},
    }
    before = model.identity | {"wrapping": {"layers": trained.layers_left_out()}}
    differences = differences_from(before, now, for_acting=True)
    if differences and "wrappers" not in given and source.given is not config.eval_env:
        raise UsageError(
            f"{' '.join(differences)} Give the environment as it was in training, or pass wrappers=, even an empty "
            "list, to accept that."
        )
    for difference in differences:
        _note(model, difference)
    envs = getattr(stepper.venv.unwrapped, "envs", [])[:1] if source.is_ready_made and "wrappers" not in given else []
    if any(inner is outer for env in envs for _, inner, outer in vars(env).get("wrapped_by", ())):
        raise UsageError(
            "A wrapper of the model's has changed this environment in place, perhaps for the second time. "
            "Pass a factory, or a new environment with wrappers= the ones that it still lacks."
        )


def _note(model: ModelBase, text: str) -> None:
    """Once for each model, since a callback may evaluate after every update."""
    said = _said.setdefault(model, set())
    if text not in said and model.ranks.rank == 0:
        said.add(text)
        print(f"note: {text}", file=sys.stderr, flush=True)
