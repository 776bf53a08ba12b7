"""A model's policy as a SavedModel or an ONNX file, neither of which needs anything of this package."""

import os
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gymnasium.spaces import Discrete

from baselines.common._resolution.records import shown
from baselines.common._system.files import checked_file, checked_folder, filling, replacing
from baselines.common.errors import UsageError
from baselines.common.exporting._onnx import as_onnx, require_converter
from baselines.common.exporting._saved_model import write_saved_model
from baselines.common.policy_model import PolicyModel
from baselines.common.wrappers import effect_of, is_harmless, label_of

__all__ = ["export"]

_PREPROCESSING = {"frame_skip": "actions", **dict.fromkeys(("frame_size", "grayscale", "frame_stack"), "observations")}


def export(
    model: PolicyModel[Any],
    out: str | os.PathLike[str],
    *,
    action_masks: bool | None = None,
    without_wrappers: bool = False,
    overwrite: bool = False,
) -> dict[str, str]:
    """Write ONNX if `out` ends with .onnx, or else a SavedModel into that new folder.

    Return a description of each signature or file. `action_masks` says whether the policy takes masks, which by
    default it does if training had them. `without_wrappers` accepts that the caller applies the wrappers that change
    actions or observations, and prints each. `overwrite` lets it replace a file.
    """
    path, left_out = checked_output(out, overwrite), [*_left_out(model)]
    if left_out and not without_wrappers:
        raise UsageError(
            f"An export cannot hold {'; nor '.join(left_out)}. If the program that runs it will do their work, "
            "accept that with --without_wrappers."
        )
    if is_onnx(out):
        described = _write_onnx(model, path, action_masks, overwrite)
    elif model.spaces.agents:
        described = _write_team(model, path, action_masks)
    else:
        described = write_saved_model(model, path, action_masks)
    for line in left_out:
        print(f"Left out: {line}.")
    return described


def is_onnx(out: str | os.PathLike[str]) -> bool:
    """Whether this name asks for ONNX."""
    return Path(out).suffix.lower() == ".onnx"


def checked_output(out: str | os.PathLike[str], overwrite: bool) -> Path:
    """Refuse what `export` could not write, without loading TensorFlow."""
    if not is_onnx(out):
        return checked_folder(out, "--out")
    require_converter()
    return checked_file(out, "--out", overwrite)


def _write_team(team: Any, folder: Path, action_masks: bool | None) -> dict[str, str]:
    """A SavedModel for each agent, in a folder of its name."""
    described: dict[str, str] = {}
    with filling(folder) as draft:
        for agent, model in team.agents.items():
            own = write_saved_model(model, draft / (name := _file_name(agent)), action_masks)
            described |= {f"{name}/{key}": text for key, text in own.items()}
    return described


def _write_onnx(model: Any, path: Path, action_masks: bool | None, overwrite: bool) -> dict[str, str]:
    """For a team, a file for each agent. None is written until all have passed their check."""
    policies = {} if model.spaces.agents else {path: (model, model.needs_action_mask)}
    for agent in model.spaces.agents:
        own, file = model.agents[agent], checked_output(path.with_stem(f"{path.stem}.{_file_name(agent)}"), overwrite)
        policies[file] = (
            own,
            own.needs_action_mask or (own.config.action_masks and isinstance(own.spaces.action, Discrete)),
        )
    converted = {
        file: as_onnx(own, had_masks if action_masks is None else action_masks)
        for file, (own, had_masks) in policies.items()
    }
    for file, (content, _) in converted.items():
        with replacing(file) as draft:
            draft.write(content)
    return {file.name: text for file, (_, text) in converted.items()}


def _file_name(agent: str) -> str:
    return urllib.parse.quote(agent, safe="").replace(".", "%2E")


def _left_out(model: PolicyModel[Any]) -> Iterator[str]:
    """What stood between the policy and its task in training."""
    layers, settings = model.wrapping.layers_left_out(), model.identity["settings"]
    if (rule := model.wrapping.observation_rule()) and rule[1]:
        yield "the statistics of the normalising wrapper, since observations are changed again outside it"
    for layer in layers or ():
        if not is_harmless(layer):
            yield f"the wrapper {label_of(layer)}, which {effect_of(layer)}"
    if layers is None:  # the first release recorded only settings
        for wrapper in settings["wrappers"]:
            yield f"the wrapper {shown(wrapper)}, which may change actions or observations"
        for name, changed in _PREPROCESSING.items():
            if settings[name] is True or (settings[name] or 0) > 1:
                yield f"{name}={settings[name]}, which changes {changed}"
