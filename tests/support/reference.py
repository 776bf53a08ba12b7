"""The original's recorded updates, in tests/data."""

import json
from pathlib import Path

import joblib
import numpy as np
from gymnasium.spaces import Box, Discrete

from baselines.common.spaces import Spaces

UPDATES = Path(__file__).parents[1] / "data" / "updates"


def read_case(name, module, **settings):
    """The case's description and batch, and a model with its settings."""
    case = json.loads((UPDATES / name / "case.json").read_text())
    options = dict(case["network_settings"])
    if "value_network" in options:
        settings["value_network"] = options.pop("value_network")
    config = module.Config(network=case["network"], network_kwargs=options, **case["settings"] | settings)
    actions = case["action_space"]
    action_space = Discrete(actions["Discrete"]) if "Discrete" in actions else Box(-1, 1, actions["Box"])
    model = module.Model(Spaces(Box(-np.inf, np.inf, case["observation_space"]["Box"]), action_space), config)
    return case, dict(np.load(UPDATES / name / "batch.npz")), model


def read_weights(name, when, model):
    arrays = {
        key.partition("/")[2].removesuffix(":0"): array for key, array in joblib.load(UPDATES / name / when).items()
    }
    assert {key: arrays[key].shape for key in model.layout.shapes} == model.layout.shapes
    return model.layout.flatten(arrays)
