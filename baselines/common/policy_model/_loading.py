"""Rebuilding a model from its checkpoint alone."""

import os
from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any

from baselines.common._checkpoints.archive import read_checkpoint
from baselines.common._checkpoints.weights import read_weights, space_mismatch, spaces_from_record
from baselines.common._resolution.algorithms import BUILT_IN, find_algorithm
from baselines.common._resolution.records import as_json, missing_object, same_record
from baselines.common._resolution.settings import resolve
from baselines.common._system.archives import blaming_file
from baselines.common.environments import wrapper_normalizes
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.models import NetworkLike, network_options, registered_names, values_without_import
from baselines.common.protocols import Model
from baselines.common.ranks import Ranks
from baselines.common.settings.fields import describe, field_names
from baselines.common.vec_env.vec_env import VecEnv


def load(
    path: str | os.PathLike[str], *, network: NetworkLike = None, alg: str | ModuleType | None = None, **settings: Any
) -> Any:
    """The model in a checkpoint or run directory, ready for `predict`.

    No module that the file names is imported, so a network or algorithm of your own must be registered or passed.
    `settings` replace the saved ones.
    """
    checkpoint = read_weights(path)
    if "original" in checkpoint:
        raise UsageError(
            f"{path} was written by the original Baselines, and records no spaces. "
            "Load it with fit(network, env, total_timesteps=0, load_path=...), and save that model."
        )
    with blaming_file(path):
        return _rebuilt(checkpoint, path, network, alg, settings)


def load_for(
    model: Model, venv: VecEnv, path: str | os.PathLike[str], alg: str, known: Mapping[str, Any] | None = None
) -> Any:
    """A frozen model of `alg` that helps `model` learn in `venv`, and so must suit it. Every rank must call it.

    What the file only names, such as a network of the user's, is taken from `model`'s settings or from `known`.
    """
    checkpoint = model.ranks.from_first(lambda: read_checkpoint(path))
    with blaming_file(path):
        return _helper(model, venv, checkpoint, path, alg, known)


def _helper(
    model: Model, venv: VecEnv, checkpoint: dict[str, Any], path: object, alg: str, known: Mapping[str, Any] | None
) -> Any:
    if checkpoint["algorithm"] != alg:
        raise UsageError(f"{path} was saved by {checkpoint['algorithm']}, and one of {alg} is needed here.")
    if mismatch := space_mismatch(spaces_from_record(checkpoint["spaces"]), model.spaces, "the file"):
        raise UsageError(f"{path} does not suit this environment: {mismatch}.")
    saved, config = checkpoint["settings"] | checkpoint["settings"]["network_kwargs"], model.config
    networks = {name: getattr(config, name, None) for name in ("network", "value_network")}
    at_hand = networks | config.network_kwargs | dict(known or {})
    names = {*networks, *saved["network_kwargs"]} & at_hand.keys() & saved.keys()
    same = {name: at_hand[name] for name in names if same_record(as_json(at_hand[name]), saved[name])}
    helper = _rebuilt(checkpoint, path, same.pop("network", None), None, same, model.ranks)
    there = "obs_rms" in helper.wrapping.statistics
    here = "observations" in wrapper_normalizes(venv)
    if there != here:
        raise UsageError(
            f"{path} learned {'inside' if there else 'without'} a VecNormalize or NormalizeObservation, and this run "
            f"{'is inside one' if here else 'has none'}. Train both in the same way, or use normalize_observations."
        )
    return helper


def _rebuilt(
    checkpoint: dict[str, Any],
    path: object,
    network: NetworkLike,
    alg: str | ModuleType | None,
    settings: dict[str, Any],
    ranks: Ranks | None = None,
) -> Any:
    if alg is None and checkpoint["algorithm"] not in BUILT_IN:
        raise UsageError(f"{path} was saved by the algorithm {checkpoint['algorithm']!r}. Pass that module as alg=.")
    algorithm = find_algorithm(alg or checkpoint["algorithm"])

    saved = {name: value for name, value in checkpoint["settings"].items() if name in field_names(algorithm.Config)}
    saved_network, options = saved.pop("network"), saved.pop("network_kwargs")
    if network is None:
        _require_available(path, "network", saved_network, [None, *registered_names()])
        network = saved_network
    else:
        accepted, takes_any = network_options(network)
        options = {name: value for name, value in options.items() if takes_any or name in accepted}
    if "value_network" not in settings:
        _require_available(path, "value_network", saved.get("value_network"), values_without_import())
    for name, value in options.items():
        if name not in settings and missing_object(value):
            _require_available(path, name, value, [])
    for name in saved.keys() - settings.keys():
        if describe(algorithm.Config, name).holds_settings:
            saved[name] = {key: _for_the_model(path, name, own, saved) for key, own in saved[name].items()}
    # What else is missing, such as a schedule or a wrapper, served training and not the model.
    only_named = {name: value for name, value in saved.items() if missing_object(value) and name not in settings}
    env_kwargs = {key: value for key, value in saved["env_kwargs"].items() if not missing_object(value)}
    saved = {name: value for name, value in saved.items() if not missing_object(value)} | {"env_kwargs": env_kwargs}

    # An option can have the name of a field, as layer_norm has in DQN, and must not take that field's place.
    saved["network_kwargs"] = {name: options.pop(name) for name in options.keys() & field_names(algorithm.Config)}
    config = resolve(algorithm.Config, network, None, saved | options | {"preset": "none", "device": "auto"} | settings)
    model = algorithm.Model(spaces_from_record(checkpoint["spaces"]), config, ranks)
    model.identity["settings"] |= only_named  # so that evaluation, an export and a new checkpoint still name them
    model.restore_alone(checkpoint)
    return model


def _for_the_model(path: object, holder: str, own: dict[str, Tree], fields: Collection[str]) -> dict[str, Tree]:
    """Settings inside a setting, less the schedules that the file only names. Their networks must be at hand."""
    kept = {}
    for name, value in own.items():
        is_network = name.startswith(("network", "value_network"))
        if missing_object(value) and name in fields and not is_network:
            continue
        if name.endswith("network") or missing_object(value):
            _require_available(path, holder, value, values_without_import())
        kept[name] = value
    return kept


def _require_available(path: object, name: str, value: Any, available: list[Any]) -> None:
    if value not in available:
        mend = "Import the module that registers it, or pass" if isinstance(value, str) and ":" not in value else "Pass"
        raise UsageError(f"{path} needs your own {name}, {missing_object(value) or value}. {mend} it as {name}=.")
