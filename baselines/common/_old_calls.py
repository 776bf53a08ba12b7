"""The forms of `learn` before August 2018, and the parts of the original's `baselines.run`."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn, TypeAlias

from baselines.common import logger
from baselines.common._old_names import OWN_CONSTRUCTORS, not_provided, old_names
from baselines.common._resolution import find_algorithm
from baselines.common.cmd_util import make_env, make_vec_env, parse_unknown_args
from baselines.common.environments import resolve_id
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.models import (
    build_network,
    nature_cnn,  # noqa: F401 (which `a2c.policies` had)
)
from baselines.common.settings import EnvironmentSettings
from baselines.common.settings.fields import field_names
from baselines.common.settings.formulas import parse_value
from baselines.common.vec_env import VecFrameStack, VecNormalize, VecVideoRecorder

__getattr__ = old_names("baselines.deepq.models")
Arguments: TypeAlias = tuple[Any, ...]
Options: TypeAlias = dict[str, Any]
Call: TypeAlias = tuple[Arguments, Options]

_OWN_NETWORK = "Write a function from observations to features, and pass that as network=."
# Those that scripts gave by position.
_ACTOR_CRITIC = ("policy", "env", "seed")
_DEEPQ = ("env", "q_func", "lr", "max_timesteps", "buffer_size", "exploration_fraction", "exploration_final_eps")
_PRESETS = {"atari": "atari", "retro": "atari", "mujoco": "mujoco"}  # the original had no others
# With `learn`, these are the environment's work, which `build_env` arranges.
_OF_THE_ENVIRONMENT = {*field_names(EnvironmentSettings), "normalize_observations", "normalize_rewards"}
_ATARI_STACK = 4


class PolicyClass:
    """Stands for a network and its settings, which `learn` builds."""

    settings: ClassVar[dict[str, object]]

    def __init__(self, *arguments: object, **options: object) -> NoReturn:  # type: ignore[misc]
        raise UsageError(not_provided(f"constructor of {type(self).__name__}", OWN_CONSTRUCTORS))


class MlpPolicy(PolicyClass):
    """Two tanh layers of 64 for the policy, and two for the value."""

    settings: ClassVar = {"network": "mlp", "value_network": "copy"}


class CnnPolicy(PolicyClass):
    """The network of Mnih et al. (2015), under both heads."""

    settings: ClassVar = {"network": "cnn"}


class LstmPolicy(PolicyClass):
    """That network, and then an LSTM of 256 units."""

    settings: ClassVar = {"network": "cnn_lstm", "nlstm": 256}


class LnLstmPolicy(PolicyClass):
    """`LstmPolicy` with layer normalisation."""

    settings: ClassVar = {"network": "cnn_lnlstm", "nlstm": 256}


class QFunction(NamedTuple):
    """Stands for a network and its settings, which `learn` builds."""

    settings: dict[str, object]


def mlp(hiddens: Sequence[int] = (), layer_norm: bool = False) -> QFunction:
    """ReLU layers of these widths, and then a value for each action."""
    stream = {"hiddens": tuple(hiddens), "dueling": False, "layer_norm": layer_norm}
    return QFunction({"network": "mlp", "num_layers": 0, **stream})


def cnn_to_mlp(
    convs: Sequence[tuple[int, int, int]], hiddens: Sequence[int], dueling: bool = False, layer_norm: bool = False
) -> QFunction:
    """Padded convolutions, each (filters, size, stride), then `mlp`, or two of it if `dueling`."""
    streams = {"hiddens": tuple(hiddens), "dueling": bool(dueling), "layer_norm": layer_norm}
    return QFunction({"network": "conv_only", "convs": convs, **streams})


def _named(names: tuple[str, ...], arguments: Arguments, options: Options) -> Options:
    if len(arguments) > len(names) or options.keys() & names[: len(arguments)]:
        raise UsageTypeError(f"This form of learn takes only {', '.join(names)} by position.")
    return dict(zip(names, arguments, strict=False)) | options


def _is_policy_class(policy: object) -> bool:
    kind = getattr(policy, "func", policy)
    return isinstance(kind, type) and issubclass(kind, PolicyClass)


def _actor_critic(arguments: Arguments, options: Options) -> Call:
    if not (_is_policy_class(arguments[0]) if arguments else "policy" in options and "network" not in options):
        return arguments, options
    options = _named(_ACTOR_CRITIC, arguments, options)
    policy = options.pop("policy")
    kind: Any = getattr(policy, "func", policy)  # of a functools.partial
    if not _is_policy_class(kind) or any("__init__" in vars(base) for base in kind.__mro__[:-2]):
        raise UsageError(f"{policy!r} is not a class of ppo2.policies. {_OWN_NETWORK}")
    return (), kind.settings | getattr(policy, "keywords", {}) | options


def _deepq(arguments: Arguments, options: Options) -> Call:
    if not (isinstance(arguments[1], QFunction) if arguments[1:] else "q_func" in options and "network" not in options):
        return arguments, options
    options = _named(_DEEPQ, arguments, options)
    if not isinstance(q_function := options.pop("q_func"), QFunction):
        raise UsageError(f"{q_function!r} does not come from deepq.models. {_OWN_NETWORK}")
    if "max_timesteps" in options:
        options["total_timesteps"] = options.pop("max_timesteps")
    return (), q_function.settings | options


def _trpo(arguments: Arguments, options: Options) -> Call:
    if not (arguments[1:] or ("policy_fn" in options and "network" not in options)):
        return arguments, options
    options = _named(("env", "policy_fn"), arguments, options)
    env = options["env"]
    policy = options.pop("policy_fn")("pi", env.observation_space, env.action_space)
    if not (hasattr(policy, "network") and hasattr(policy, "settings")):
        raise UsageError(f"{policy!r} is not one of this library's policies. {_OWN_NETWORK}")
    options["total_timesteps"] = options.pop("max_timesteps", 0)
    options["ent_coef"] = options.pop("entcoeff", 0.0)
    # PPO1's MlpPolicy normalised observations itself.
    return (), {"network": policy.network, "normalize_observations": True, **policy.settings, **options}


TRANSLATIONS = {"ppo2": _actor_critic, "a2c": _actor_critic, "acktr": _actor_critic, "deepq": _deepq, "trpo_mpi": _trpo}


def get_learn_function(alg: str) -> Callable[..., Any]:
    """The algorithm's `learn`, or its `fit` if the original did not have it."""
    algorithm = find_algorithm(alg)
    return getattr(algorithm, "learn", algorithm.fit)


def get_default_network(env_type: str | None) -> str:
    """The network for a family whose defaults name none."""
    return "cnn" if _PRESETS.get(env_type or "") == "atari" else "mlp"


def get_learn_function_defaults(alg: str, env_type: str | None) -> dict[str, Any]:
    """The Atari or MuJoCo preset as arguments of `learn`, less a default `network`."""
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
    """The environment for the flags of `common_arg_parser`, with the original's wrappers."""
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
    """What a parser left over, by name. Nothing is run: all but literals stays text."""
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
