"""The wrappers inside a vector's copies, which may live in other processes."""

import re

from gymnasium.vector import AsyncVectorEnv

from baselines.common.vec_env.subproc_vec_env import SubprocVecEnv
from baselines.common.vec_env.vec_env import VecEnv
from baselines.common.wrappers import Layer, class_names, layers, named_layers, wrapper_layers


def inner_layers(venv: VecEnv) -> list[list[Layer]]:
    """Each copy's wrappers, innermost first. A pool that is written in another language has none."""
    *_, core = layers(venv)
    if isinstance(core, SubprocVecEnv):
        return [core._visit(wrapper_layers, index) for index in range(core.num_envs)]  # type: ignore[arg-type]
    if isinstance(members := getattr(core, "__dict__", {}).get("envs"), list | tuple):
        return [*map(wrapper_layers, members)]
    # Other libraries' workers show their wrappers only in a description, "<Outer<Inner<Core>>>".
    descriptions = core.call("__str__") if isinstance(core, AsyncVectorEnv) else []
    if "SubprocVecEnv" in class_names(core) and hasattr(core, "env_method"):
        descriptions = core.env_method("__str__")
    return [named_layers(reversed(re.findall(r"<(\w+)[^<>]*(?=<\w+[ <,])", text))) for text in descriptions]
