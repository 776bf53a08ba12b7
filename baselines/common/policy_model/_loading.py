"""Rebuilding a model from its checkpoint alone."""

import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from baselines.common._checkpoints.archive import read_checkpoint
from baselines.common._checkpoints.weights import read_weights, space_mismatch, spaces_from_record
from baselines.common._resolution.algorithms import find_algorithm
from baselines.common._resolution.records import as_json, missing_object, same_record
from baselines.common._resolution.saved import NETWORKS, SavedRun
from baselines.common._resolution.settings import resolve
from baselines.common._system.archives import blaming_file
from baselines.common.environments import wrapper_normalizes
from baselines.common.errors import UsageError
from baselines.common.models import NetworkLike
from baselines.common.protocols import Model
from baselines.common.ranks import Ranks
from baselines.common.settings.fields import field_names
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
    saved = SavedRun.of(checkpoint, path)
    saved.require(saved.gaps({"alg": alg}, ["alg"]))
    algorithm = find_algorithm(alg or saved.alg)
    fields = field_names(algorithm.Config)
    given = {"preset": "none", "device": "auto"} | ({} if network is None else {"network": network}) | settings
    # What else is missing, such as a schedule or a wrapper, served training and not the model.
    optional = {*fields} - {*NETWORKS, "network_kwargs"}
    recalled = saved.recall(algorithm.Config, given, fields, optional)
    config = resolve(algorithm.Config, network, None, given, recalled)
    model = algorithm.Model(spaces_from_record(checkpoint["spaces"]), config, ranks)
    # So that evaluation, an export and a new checkpoint still name what is missing, and the preset.
    only_named = {name: value for name, value in saved.settings.items() if missing_object(value) or name == "preset"}
    model.identity["settings"] |= {name: only_named[name] for name in only_named.keys() & optional - settings.keys()}
    model.restore_alone(checkpoint)
    return model
