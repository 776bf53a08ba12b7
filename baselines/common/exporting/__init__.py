"""A model's policy as a SavedModel or an ONNX file, neither of which needs anything of this package."""

import os
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from baselines.common._resolution.records import shown
from baselines.common._system.files import checked_file, checked_folder, filling, replacing
from baselines.common.exporting._onnx import as_onnx, require_converter
from baselines.common.exporting._saved_model import write_saved_model
from baselines.common.policy_model import PolicyModel
from baselines.common.wrappers import effect_of, label_of

__all__ = ["export"]

_PREPROCESSING = {"frame_skip": "actions", **dict.fromkeys(("frame_size", "grayscale", "frame_stack"), "observations")}


def export(
    model: PolicyModel[Any], out: str | os.PathLike[str], *, action_masks: bool | None = None, overwrite: bool = False
) -> dict[str, str]:
    """Write ONNX if `out` ends with .onnx, or else a SavedModel into that new folder. Print each wrapper left out.

    Return a description of each signature or file. `action_masks` says whether an ONNX file takes masks, which by
    default it does if training had them. `overwrite` lets it replace a file.
    """
    path = checked_output(out, overwrite)
    if is_onnx(out):
        described = _write_onnx(model, path, action_masks, overwrite)
    elif model.spaces.agents:
        described = _write_team(model, path)
    else:
        described = write_saved_model(model, path)
    for line in _left_out(model):
        print(line)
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


def _write_team(team: Any, folder: Path) -> dict[str, str]:
    """A SavedModel for each agent, in a folder of its name."""
    described: dict[str, str] = {}
    with filling(folder) as draft:
        for agent, model in team.agents.items():
            name = _file_name(agent)
            described |= {f"{name}/{key}": text for key, text in write_saved_model(model, draft / name).items()}
    return described


def _write_onnx(model: Any, path: Path, action_masks: bool | None, overwrite: bool) -> dict[str, str]:
    """For a team, a file for each agent. None is written until all have passed their check."""
    policies = {} if model.spaces.agents else {path: (model, model.had_action_masks)}
    for agent in model.spaces.agents:
        own, file = model.agents[agent], checked_output(path.with_stem(f"{path.stem}.{_file_name(agent)}"), overwrite)
        policies[file] = own, own.config.action_masks and "action_mask" in model.spaces.observation[agent].spaces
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
    layers, settings = model.wrapping.layers, model.identity["settings"]
    for layer in layers or ():
        kept = " Its statistics are in the checkpoint." if "obs_rms" in layer["statistics"] else ""
        yield f"Left out: the wrapper {label_of(layer)}. It {effect_of(layer)}.{kept}"
    if layers is None:
        for wrapper in settings["wrappers"]:
            yield f"Left out: the wrapper {shown(wrapper)}. Whether it changes actions or observations is not known."
        for name, changed in _PREPROCESSING.items():
            if settings[name] is True or (settings[name] or 0) > 1:
                yield f"Left out: {name}={settings[name]}. It changes {changed}."
        yield "This checkpoint does not record the wrappers that the environment itself had. Those are left out too."
