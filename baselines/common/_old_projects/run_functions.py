"""For `baselines.run`: the parts of the original's command, which scripts put together in their own way."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from baselines.common import logger
from baselines.common._resolution.algorithms import find_algorithm
from baselines.common.cmd_util import make_env, make_vec_env, parse_unknown_args
from baselines.common.environments import resolve_id
from baselines.common.models import build_network
from baselines.common.settings import EnvironmentSettings
from baselines.common.settings.fields import field_names
from baselines.common.settings.formulas import parse_value
from baselines.common.vec_env import VecFrameStack, VecNormalize, VecVideoRecorder

_PRESETS = {"atari": "atari", "retro": "atari", "mujoco": "mujoco"}  # the original had no others
# With `learn`, these are the environment's work, which `build_env` arranges.
_OF_THE_ENVIRONMENT = {*field_names(EnvironmentSettings), "normalize_observations", "normalize_rewards"}
_ATARI_STACK = 4


def get_learn_function(alg: str) -> Callable[..., Any]:
    """The algorithm's `learn`, or its `fit` if the original did not have it."""
    algorithm = find_algorithm(alg)
    return getattr(algorithm, "learn", algorithm.fit)


def get_default_network(env_type: str | None) -> str:
    """The network for a family whose defaults name none."""
    return "cnn" if _PRESETS.get(env_type or "") == "atari" else "mlp"


def get_learn_function_defaults(alg: str, env_type: str | None) -> dict[str, Any]:
    """The preset for Atari or MuJoCo, as arguments of `learn`. It has `network` only if that is not the default one."""
    config = find_algorithm(alg).Config
    preset = dict(config.presets.get(_PRESETS.get(env_type or ""), {}))
    network = preset.pop("network", None)
    options = {name: preset.pop(name) for name in preset.keys() - field_names(config)}
    if options or network not in (None, get_default_network(env_type)):
        preset["network"] = build_network(network, options) if options else network
    return {name: value for name, value in preset.items() if name not in _OF_THE_ENVIRONMENT}


def get_env_type(args: argparse.Namespace) -> tuple[str | None, str]:
    """The family of `args.env`, unless `args.env_type` names one, and the id."""
    return getattr(args, "env_type", None) or resolve_id(args.env).family, args.env


def build_env(args: argparse.Namespace) -> Any:
    """The environment for the flags of `common_arg_parser`, with the wrappers that the original gave it."""
    env_type, env_id = get_env_type(args)
    shared = {"seed": args.seed, "reward_scale": args.reward_scale, "gamestate": getattr(args, "gamestate", None)}
    if env_type != "atari":
        venv = make_vec_env(env_id, env_type, args.num_env or 1, flatten_dict_observations=args.alg != "her", **shared)
        return VecNormalize(venv) if env_type == "mujoco" else venv
    if args.alg in ("deepq", "trpo_mpi"):
        return make_env(env_id, env_type, wrapper_kwargs={"frame_stack": args.alg == "deepq"}, **shared)
    count = args.num_env or find_algorithm(args.alg).Config.presets.get("atari", {}).get("num_env", 1)
    return VecFrameStack(make_vec_env(env_id, env_type, count, **shared), _ATARI_STACK)


def parse_cmdline_kwargs(args: Sequence[str]) -> dict[str, Any]:
    """What a parser left over, by name. Nothing is run: all but literals stays text, as `learn` takes formulas."""
    return {name: parse_value(text) for name, text in parse_unknown_args(args).items()}


def train(args: argparse.Namespace, extra_args: Mapping[str, Any]) -> tuple[Any, Any]:
    """Call `learn` on `build_env`'s environment, and return the model and that environment."""
    env_type, _ = get_env_type(args)
    settings = {"network": get_default_network(env_type), **get_learn_function_defaults(args.alg, env_type)}
    settings |= {**extra_args, **({"network": args.network} if args.network else {})}
    env = build_env(args)
    if interval := getattr(args, "save_video_interval", 0):
        folder = f"{logger.get_current().get_dir() or '.'}/videos"
        env = VecVideoRecorder(env, folder, lambda step: step % interval == 0, args.save_video_length)
    learn = get_learn_function(args.alg)
    return learn(env=env, seed=args.seed, total_timesteps=int(args.num_timesteps), **settings), env
