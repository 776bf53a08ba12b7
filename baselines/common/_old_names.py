"""The original's import paths and names that have no file of their own here."""

import functools
import importlib
import importlib.machinery
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn, TypeVar, cast

from baselines.common.errors import UsageError

Learn = TypeVar("Learn", bound=Callable[..., Any])

_GRAPHS, _CALLS, _HELPERS = (f"baselines.common._old_{name}" for name in ("graphs", "calls", "helpers"))
_PRESETS = ("atari", "mujoco", "retro")  # functions of each `<alg>.defaults`

# Each of our modules, with the original's that are aliases of it.
_SERVING = {
    _GRAPHS: "common.tf_util common.mpi_adam_optimizer",
    _CALLS: "ppo2.policies a2c.policies deepq.models",
    _HELPERS: "common.retro_wrappers common.dataset common.console_util common.segment_tree "
    "trpo_mpi.nosharing_cnn_policy",
    "baselines.acer.acer": "acer.runner",
    "baselines.acktr.acktr": "acktr.acktr_disc",
    "baselines.bench": "bench.monitor",
    "baselines.common": "common.misc_util",
    "baselines.common.math_util": "common.tile_images",
    "baselines.common.mpi_util": "common.mpi_moments",
    "baselines.common.vec_env.subproc_vec_env": "common.vec_env.shmem_vec_env",
    "baselines.common.vec_env.vec_wrappers": "common.vec_env.vec_frame_stack common.vec_env.vec_monitor "
    "common.vec_env.vec_normalize common.vec_env.vec_remove_dict_obs",
    "baselines.ppo1.pposgd_simple": "ppo1.mlp_policy ppo1.cnn_policy",
}
MODULES = {f"baselines.{old}": module for module, names in _SERVING.items() for old in names.split()}
# For each module, the names that it takes from another, at their first use.
NAMES = {
    "baselines.common": {_HELPERS: "colorize fmt_row timed Dataset"},
    "baselines.common.input": {_GRAPHS: "encode_observation observation_input observation_placeholder"},
    "baselines.common.runners": {_HELPERS: "AbstractEnvRunner"},
    "baselines.a2c.utils": {
        _GRAPHS: "batch_to_seq lnlstm lstm seq_to_batch cat_entropy find_trainable_variables mse sample",
        _HELPERS: "Scheduler discount_with_dones make_path",
    },
    "baselines.ppo2.ppo2": {_HELPERS: "constfn safemean sf01"},
    "baselines.ppo2.runner": {_HELPERS: "sf01"},
    "baselines.run": {
        _CALLS: "build_env get_default_network get_env_type get_learn_function get_learn_function_defaults "
        "parse_cmdline_kwargs train"
    },
}

OWN_VARIABLES = (
    "This library's models keep their weights outside the default graph. "
    "Use model.parameters(), model.save(path) and model.load(path) on what learn returns."
)
OWN_CONSTRUCTORS = "Get a model from learn(total_timesteps=0), or pass subclasses to fit_variant."
_OWN_POLICY = "Get a policy from learn(total_timesteps=0), or from baselines.load."
OWN_DQN = "Use deepq.fit with callbacks, or pass a subclass of deepq.Model to fit_variant."
# These can be imported, as projects often import more than they use, but not be called.
LEFT_OUT_NAMES = {
    "baselines.common.policies.build_policy": _OWN_POLICY,
    "baselines.common.policies.PolicyWithValue": _OWN_POLICY,
    "baselines.deepq.build_train": OWN_DQN,
    "baselines.deepq.build_act": OWN_DQN,
    "baselines.deepq.models.build_q_func": "Give deepq.learn a network, with hiddens and dueling.",
    "baselines.common.cmd_util.make_robotics_env": "Use make_vec_env with an id of gymnasium_robotics.",
    "baselines.common.cmd_util.robotics_arg_parser": "Use common_arg_parser.",
}
_TF1 = "baselines.tf1"


def not_provided(what: str, advice: str) -> str:
    return f"The original's {what} is not provided. {advice}"


def old_names(module: str) -> Callable[[str], Any]:
    """A `__getattr__` that gives this module the rest of the names that it had in the original."""

    def find(name: str) -> Any:
        for file, names in NAMES.get(module, {}).items():
            if name in names.split():
                return getattr(importlib.import_module(file), name)
        if (path := f"{module}.{name}") in MODULES:
            return importlib.import_module(path)
        if path in LEFT_OUT_NAMES:
            return _refusing_class(name, not_provided(name, LEFT_OUT_NAMES[path]))
        if name in _PRESETS and module.endswith(".defaults"):
            defaults = importlib.import_module(_CALLS).get_learn_function_defaults
            return functools.partial(defaults, module.split(".")[1], name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}", name=name, obj=sys.modules.get(module))

    return find


def _refusing_class(name: str, message: str) -> Any:
    """A class that can be named and subclassed, and raises when it is called."""

    def refuse(cls: type, /, *arguments: object, **options: object) -> NoReturn:
        raise UsageError(message)

    return type(name, (), {"__new__": refuse, "__doc__": message})


def with_older_form(learn: Learn) -> Learn:
    """Let a `learn` take the call that it had before August 2018 as well."""

    @functools.wraps(learn)
    def either(*arguments: object, **options: object) -> Any:
        translate = importlib.import_module(_CALLS).TRANSLATIONS[learn.__module__.split(".")[1]]
        arguments, options = translate(arguments, options)
        return learn(*arguments, **options)

    return cast(Learn, either)


class OldModules:
    """An import finder and loader. It comes last, so it is asked only for modules with no file."""

    def find_spec(self, name: str, path: object, target: object = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, cast(Any, self)) if name in MODULES else None

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MODULES[module.__name__])


def tf1_is_on() -> bool:
    """Whether this process runs under `baselines.tf1`."""
    return _TF1 in sys.modules


def tf1_began_here() -> bool:
    """Whether `baselines.tf1` was turned on in this process, and not in one that started it."""
    return tf1_is_on() and str(os.getpid()) == sys.modules[_TF1].FIRST_PROCESS
