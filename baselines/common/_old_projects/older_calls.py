"""From the calls that each `learn` took before August 2018 to its present one. Any other call passes unchanged."""

from typing import Any, TypeAlias

from baselines.common._old_projects.policy_classes import PolicyClass
from baselines.common._old_projects.q_functions import QFunction
from baselines.common.errors import UsageError, UsageTypeError

Arguments: TypeAlias = tuple[Any, ...]
Options: TypeAlias = dict[str, Any]
Call: TypeAlias = tuple[Arguments, Options]

_OWN_NETWORK = "Write the layers as a function from observations to features, and pass that as network=."
# Those that scripts gave by position.
_ACTOR_CRITIC = ("policy", "env", "seed")
_DEEPQ = ("env", "q_func", "lr", "max_timesteps", "buffer_size", "exploration_fraction", "exploration_final_eps")


def _named(names: tuple[str, ...], arguments: Arguments, options: Options) -> Options:
    if len(arguments) > len(names) or options.keys() & names[: len(arguments)]:
        raise UsageTypeError(f"This form of learn takes {', '.join(names)} by position, and the rest by name.")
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
        raise UsageError(f"policy must be one of the classes of ppo2.policies, not {policy!r}. {_OWN_NETWORK}")
    return (), kind.settings | getattr(policy, "keywords", {}) | options


def _deepq(arguments: Arguments, options: Options) -> Call:
    if not (isinstance(arguments[1], QFunction) if arguments[1:] else "q_func" in options and "network" not in options):
        return arguments, options
    options = _named(_DEEPQ, arguments, options)
    if not isinstance(q_function := options.pop("q_func"), QFunction):
        raise UsageError(f"q_func must come from deepq.models, and {q_function!r} does not. {_OWN_NETWORK}")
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
        raise UsageError(f"policy_fn must return one of this library's policies, not {policy!r}. {_OWN_NETWORK}")
    options["total_timesteps"] = options.pop("max_timesteps", 0)
    options["ent_coef"] = options.pop("entcoeff", 0.0)
    # PPO1's MlpPolicy brought its own filter of observations.
    return (), {"network": policy.network, "normalize_observations": True, **policy.settings, **options}


TRANSLATIONS = {"ppo2": _actor_critic, "a2c": _actor_critic, "acktr": _actor_critic, "deepq": _deepq, "trpo_mpi": _trpo}
