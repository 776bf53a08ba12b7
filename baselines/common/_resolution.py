"""From what a user names to what runs: the algorithm, and one complete, checked Config."""

import contextlib
import contextvars
import dataclasses
import importlib
import inspect
import itertools
import math
import sys
from collections.abc import Collection, Mapping
from importlib.util import find_spec
from types import ModuleType
from typing import Any, TypeVar

import optree

from baselines.common._imports import import_module
from baselines.common.environments import ATARI_FAMILIES, EnvLike, EnvSource
from baselines.common.errors import UsageError, UsageTypeError, suggestion
from baselines.common.graph import holding
from baselines.common.models import Network, NetworkLike, build_network, get_network_builder, network_options
from baselines.common.settings import default_of
from baselines.common.settings.config import DEFAULT_TIMESTEPS, OTHER_BUDGETS, RunConfig
from baselines.common.settings.fields import coerced, field_names, needs_of, older_spellings
from baselines.common.spaces import Spaces, is_image, is_stack

_MAIN = ("ppo2", "ppo1", "trpo_mpi", "a2c", "acktr", "acktr_cont", "acer", "deepq", "pqn", "sac_discrete")
_CONTINUOUS = ("sac", "td3", "tqc", "crossq", "ddpg", "her")
_IMITATION = ("bc", "iql", "gail", "gail_ppo2")
_VARIANTS = ("ibac", "ibac_sni", "dist_match", "aup", "aup_encoder", "aup_q", "ippo", "mappo")
BUILT_IN: tuple[str, ...] = (*_MAIN, *_CONTINUOUS, "ars", "random", *_IMITATION, *_VARIANTS)
_OTHER_NAMES = {"ppo": "ppo2", "trpo": "trpo_mpi", "dqn": "deepq", "random_agent": "random"}
# A folder named random would hide the standard library's from a script that is run beside it.
_PACKAGES = {"random": "random_agent"}
_EXPORTS = ("Config", "Model", "Runner", "fit")

_chosen: contextvars.ContextVar[ModuleType | None] = contextvars.ContextVar("chosen_algorithm", default=None)
_SCHEDULE = 'a schedule reads the share of the budget that is left, as in "lambda f: 3e-4 * f"'
# Stable-Baselines3's and CleanRL's names, each with ours and any difference in meaning.
# An error suggests the first of ours that the algorithm has. A name that resembles ours needs no entry.
_SPELLINGS: dict[str, dict[str, str]] = {
    "learning_rate": {
        "optim_stepsize": "",
        "vf_stepsize": "which moves only the value network",
        "alpha_lr": "for α, policy_lr for the actor and lr for the critics: set all three",
        "policy_lr": "for the actor, and lr for the critics: set both",
        "lr": "",
    },
    "anneal_lr": {"lrschedule": "", "lr": f"where {_SCHEDULE}"},
    "q_lr": {"lr": ""},
    "gae_lambda": {"lam": ""},
    "n_steps num_steps": {
        "nsteps": "",
        "timesteps_per_batch": "which counts all environments of a rank together",
        "n_step": "the rewards in each target",
    },
    "batch_size minibatch_size": {
        "optim_batchsize": "",
        "nminibatches": "which counts the minibatches: it is nsteps × num_env / their size",
    },
    "n_epochs update_epochs": {"noptepochs": "", "optim_epochs": "", "vf_iters": "which are the value network's alone"},
    "n_critic_updates": {"vf_iters": ""},
    "clip_range clip_coef": {"cliprange": "", "clip_param": ""},
    "clip_range_vf clip_vloss": {"clip_vf": "a switch that is on unless a preset says otherwise, and uses cliprange"},
    "target_kl": {"max_kl": ""},
    "cg_max_steps": {"cg_iters": ""},
    "rms_prop_eps": {"epsilon": ""},
    "n_envs num_envs": {"num_env": "which counts those of each rank"},
    "net_arch": {"num_hidden": "a list of widths; value_network=copy gives the values a network of their own"},
    "policy_kwargs": {"num_hidden": "beside the network's other options, such as activation, each a setting itself"},
    "activation_fn": {"activation": "a name such as relu"},
    "share_features_extractor": {"value_network": "which is shared or copy"},
    "features_extractor_class": {"network": "a name or a function of tensors"},
    "log_std_init": {"initial_deviation": "which is σ itself, and not its logarithm"},
    "tau": {"polyak": "which is 1 − tau"},
    "target_update_interval target_network_frequency": {"target_network_update_freq": ""},
    "target_policy_noise policy_noise": {"target_noise": ""},
    "action_noise exploration_noise": {"noise_type": "a text such as normal_0.1 or ou_0.2"},
    "ent_coef": {"alpha": "the first weight of the entropy; tune_alpha is their auto"},
    "autotune": {"tune_alpha": ""},
    "top_quantiles_to_drop_per_net": {"dropped_quantiles": ""},
    "end_e": {"exploration_final_eps": ""},
    "max_grad_norm": {"grad_norm_clipping": "which clips each variable's gradient apart"},
    "replay_buffer_class goal_selection_strategy": {"her": "which is future, final or episode"},
    "n_sampled_goal": {"replay_k": ""},
    "norm_obs normalize": {"normalize_observations": "beside normalize_rewards"},
    "tensorboard_log": {"log_formats": "as log_formats=tensorboard, with log_path for the folder"},
    "track wandb_project_name": {"wandb_project": ""},
    "capture_video": {"save_video_episodes": "a number of episodes"},
    "callback": {"callbacks": "a list"},
    "eval_freq": {"eval_interval": "which counts the steps of all environments"},
    "progress_bar": {"verbose": "where 1 is one live line"},
    "env_id": {"env": ""},
    "cuda": {"device": "which is auto, cpu or gpu"},
}
OTHER_SPELLINGS = {name: ours for names, ours in _SPELLINGS.items() for name in names.split()}
ConfigType = TypeVar("ConfigType", bound=RunConfig)

_SMALLEST_CNN_IMAGE = 36
# What makes learning independent of a task's units. An algorithm's own "general" is laid over it.
_GENERAL = dict.fromkeys(
    ("normalize_observations", "normalize_rewards", "center_rewards", "rescale_actions", "scale_images"), True
)
_GAME_NETWORK = {"activation": "relu", "num_hidden": 128}
_MOST_STICKY_SHARE = 0.05  # of a budget, since sticky noise biases an on-policy gradient


def find_algorithm(name: str | ModuleType) -> ModuleType:
    """The module of a built-in algorithm, or of a user's own. Refuses one that lacks any of the four exports."""
    if isinstance(name, ModuleType):
        module = name
    elif (built_in := _OTHER_NAMES.get(name, name)) in BUILT_IN:
        module = importlib.import_module(f"baselines.{_PACKAGES.get(built_in, built_in)}")
    elif (package := name.partition(".")[0]).isidentifier() and (package in sys.modules or find_spec(package)):
        module = import_module(name, "the algorithm")
    else:
        raise UsageError(
            f"Unknown algorithm {name!r}.{suggestion(name, BUILT_IN)} "
            f"Choose from {', '.join(BUILT_IN)}, or name a module of your own."
        )
    missing = [export for export in _EXPORTS if not hasattr(module, export)]
    if missing:
        raise UsageError(f"Module {module.__name__!r} is not an algorithm: it lacks {', '.join(missing)}.")
    if not (isinstance(module.Config, type) and issubclass(module.Config, RunConfig)):
        raise UsageError(f"{module.__name__}.Config must be a subclass of baselines.common.settings.config.RunConfig.")
    return module


def running(algorithm: ModuleType) -> contextlib.AbstractContextManager[object]:
    """Record runs under this module's name. A variant that reuses PPO2's Model would otherwise pass for PPO2."""
    return holding(_chosen, algorithm)


def algorithm_name(model: object) -> str:
    """The name under which `find_algorithm` finds this model's module."""
    chosen = _chosen.get()
    if chosen is not None and type(model) is chosen.Model:
        name = chosen.__name__
    else:
        name = type(model).__module__
        name = ".".join(name.split(".")[:2]) if name.startswith("baselines.") else name.removesuffix(".model")
    return next((short for short in BUILT_IN if name == f"baselines.{_PACKAGES.get(short, short)}"), name)


class UnknownSettingError(UsageTypeError):
    """A setting that does not exist. It keeps its parts, so that the command line can say the same in flags."""

    def __init__(self, name: str, known: list[str], prefix: str = "") -> None:
        hint = suggestion(name, known, prefix)
        for ours, difference in OTHER_SPELLINGS.get(name, {}).items():
            if ours in known:
                hint = f" Here it is {prefix}{ours}{f', {difference}' if difference else ''}."
                break
        super().__init__(f"Unknown setting {prefix}{name}.{hint}")
        self.name, self.known = name, known

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.name, self.known)


def source_of(env: EnvLike | EnvSource | None, given: Mapping[str, Any]) -> EnvSource:
    return EnvSource.of(env, given.get("env_type"), given.get("env_kwargs"))


def resolve(
    config_class: type[ConfigType],
    network: NetworkLike,
    env: EnvLike | EnvSource | None,
    given: Mapping[str, Any],
    recalled: Mapping[str, Any] | None = None,
) -> ConfigType:
    """Lay `given` over the preset for `env`. Settings that are not fields become options of the network.

    `recalled` is `given` with the settings of a saved run beneath it.
    """
    fields, completed = field_names(config_class), config_class._completed(given)
    is_recorded = "preset" in (recalled or ()) and "preset" not in given
    given = {**(recalled or given), **{name: completed[name] for name in completed if name not in given}}
    for alias, name in older_spellings(config_class).items():
        if alias in given:
            raise UsageTypeError(f"fit spells {alias} as {name}.")
    # Checking the given fields alone first puts their types right before the preset is chosen from them.
    early = RunConfig(
        **{name: given[name] for name in ("preset", "env_type", "env_kwargs", "network_kwargs") if name in given}
    )
    if is_recorded and early.preset not in (None, *all_presets(config_class)):
        preset_name, preset = early.preset, dict[str, Any]()  # it may be gone, but the run recorded all that it set
    else:
        preset_name, preset = choose_preset(config_class, None if env is None else source_of(env, given), early)
    preset_network = preset.pop("network", None)
    options = {name: preset.pop(name) for name in list(preset) if name not in fields}
    if network is None:
        network = given.get("network", preset_network)
    if network != preset_network or network is None:
        options = {}  # they were meant for another network, or `_with_network` gives them to an mlp
    if isinstance(network, Network) and network.name:
        options, network = dict(network.options), network.name
    options |= early.network_kwargs | {name: value for name, value in given.items() if name not in fields}
    if network in ("mlp", None) and isinstance(given.get("num_hidden"), list | tuple) and "num_layers" not in given:
        options.pop("num_layers", None)  # it was meant for other widths
    if any(given.get(limit) for limit in OTHER_BUDGETS):
        preset.pop("total_timesteps", None)
    settings = preset | {name: value for name, value in given.items() if name in fields}
    settings.update(network=network, network_kwargs=options, preset=preset_name)
    config = _built(config_class, settings, preset.keys() - given.keys() if preset_name == "general" else ())
    if network is None:
        _refuse_unknown(config, [*network_options("mlp")[0], *network_options("cnn")[0]])
    else:
        config = _with_network(config, network)
    if config.total_timesteps is None and not any(getattr(config, limit) for limit in OTHER_BUDGETS):
        config = dataclasses.replace(config, total_timesteps=DEFAULT_TIMESTEPS)
    return config


def _built(config_class: type[ConfigType], settings: dict[str, Any], optional: Collection[str]) -> ConfigType:
    """The Config. If one of the `optional` settings conflicts with the others, it keeps its default."""
    try:
        return config_class(**settings)
    except UsageError:
        for dropped in sorted(optional):
            with contextlib.suppress(UsageError):
                return config_class(**{name: value for name, value in settings.items() if name != dropped})
        raise


def without_unused(config: ConfigType, spaces: Spaces, given: Collection[str]) -> ConfigType:
    """Refuse a given setting that would have no effect, and put any other such setting back to its default."""
    config_class = type(config)
    for name, need in needs_of(config_class).items():
        default = default_of(config_class, name)
        if getattr(config, name) != default and not need.is_met(config, spaces):
            if name in given:
                raise UsageError(f"{name} has no effect {need.otherwise}.")
            config = dataclasses.replace(config, **{name: default})
    return config


def with_default_network(config: ConfigType, spaces: Spaces) -> ConfigType:
    """Where no network is set, choose "cnn" for images that are large enough, and otherwise "mlp"."""
    if config.network is not None or spaces.agents:  # whose agents may each need another
        return config
    return _with_network(config, "cnn" if _smallest_image(spaces) >= _SMALLEST_CNN_IMAGE else "mlp")


def _smallest_image(spaces: Spaces) -> int:
    """Its shorter side, or 0 without images."""
    parts = optree.tree_leaves(spaces.observation_parts)
    images = [*filter(is_image, parts)] or [*filter(is_stack, parts)]
    return min((sorted(image.shape)[-2] for image in images), default=0)


def suited_to(config: ConfigType, spaces: Spaces, num_envs: float, settled: Collection[str]) -> ConfigType:
    """Add what the general preset derives from the task. The `settled` settings stay."""
    if config.preset != "general" or spaces.agents:
        return config
    # A wide search pays with one action to choose. With several it finds little, and leads to poor gaits.
    derived = dict(config.single_action_preset) if spaces.action.shape in ((), (1,)) else {}
    if config.opponent is not None:
        derived = dict(config.game_preset)
        if "nsteps" in derived:
            derived["nsteps"] = math.ceil(derived["nsteps"] / num_envs)
    left_out = {*settled, *_declared(type(config))}
    if spaces.action.shape:  # a Gaussian's entropy has no bound
        left_out.add("ent_coef")
    harmless = _MOST_STICKY_SHARE * (config.total_timesteps or DEFAULT_TIMESTEPS), getattr(config, "learning_starts", 0)
    if config.max_iters or derived.get("sticky_noise_steps", 0) * num_envs > max(harmless):
        left_out.add("sticky_noise_steps")
    has_small_image = 0 < _smallest_image(spaces) < _SMALLEST_CNN_IMAGE
    if has_small_image and config.opponent is None and "scale_images" not in settled:
        derived |= config.small_image_preset
    if "ent_coef" in left_out:
        left_out.add("entropy_decay_time")
    derived = {name: value for name, value in derived.items() if name not in left_out}
    if config.network is None and config.opponent is not None and _smallest_image(spaces) < _SMALLEST_CNN_IMAGE:
        derived["network_kwargs"] = _GAME_NETWORK | config.network_kwargs
    elif config.network is None and has_small_image:
        derived["network_kwargs"] = {"activation": "relu"} | config.network_kwargs  # tanh learns sparse pixels slowly
    return dataclasses.replace(config, **derived)


def _with_network(config: ConfigType, network: NetworkLike) -> ConfigType:
    defaults, takes_any = network_options(network)
    if not takes_any:
        _refuse_unknown(config, list(defaults))
    own_defaults = config.network_defaults.get(network, {}) if isinstance(network, str) else {}
    preset = all_presets(type(config)).get(config.preset or "", {}) if network == "mlp" else {}
    if "network" not in preset:  # such a preset sizes only an mlp, and leaves images their convolutions
        names = (preset.keys() & defaults.keys()) - {*field_names(config)}
        own_defaults = {**own_defaults, **{name: preset[name] for name in names}}
    given = {**own_defaults, **config.network_kwargs}
    if isinstance(config.network_kwargs.get("num_hidden"), list | tuple) and "num_layers" not in config.network_kwargs:
        given.pop("num_layers", None)  # it was meant for other widths
    options = defaults | given
    # Only here can a given number of layers be told from the default.
    if network == "mlp" and isinstance(widths := given.get("num_hidden"), list | tuple):
        if given.get("num_layers", len(widths)) != len(widths):
            raise UsageError(f"num_hidden lists {len(widths)} layers, so num_layers cannot be {given['num_layers']}.")
        options |= {"num_layers": len(widths), "num_hidden": coerced("num_hidden", widths, tuple[int, ...])}
    elif network == "mlp" and "num_hidden" in given:
        options["num_hidden"] = coerced("num_hidden", options["num_hidden"], int)
    for name, parameter in inspect.signature(get_network_builder(network)).parameters.items():
        # Otherwise layer_norm="no" would count as true.
        if parameter.annotation in (bool, int, float) and options.get(name) is not None:
            options[name] = coerced(name, options[name], parameter.annotation)
    build_network(network, options)  # a builder checks its options, and builds no graph yet
    return dataclasses.replace(config, network=network, network_kwargs=options)


def _refuse_unknown(config: RunConfig, options: list[str]) -> None:
    for name in config.network_kwargs:
        if name not in options:
            raise UnknownSettingError(name, [*field_names(config), *options])


def _declared(config_class: type[RunConfig]) -> set[str]:
    """The defaults that a subclass's author has chosen, with no thought of the presets that it inherits."""
    subclasses = itertools.takewhile(lambda base: "presets" not in vars(base), config_class.__mro__)
    return {name for subclass in subclasses for name in vars(subclass)}


def all_presets(config_class: type[RunConfig]) -> dict[str, Mapping[str, Any]]:
    """An algorithm's presets, with `general` completed and one for Atari RAM derived from that for pixels."""
    general, declared = {**_GENERAL, **config_class.presets.get("general", {})}, _declared(config_class)
    presets = {**config_class.presets, "general": {name: general[name] for name in general if name not in declared}}
    if "atari" in presets:  # RAM takes the same settings for learning, and an MLP on standardised bytes
        learning = {name: value for name, value in presets["atari"].items() if name in field_names(config_class)}
        presets.setdefault("atari_ram", learning | {"network": "mlp", "normalize_observations": True})
    return presets


def choose_preset(
    config_class: type[RunConfig], source: EnvSource | None, given: RunConfig
) -> tuple[str, dict[str, Any]]:
    """The name of the preset that applies, and those of its settings that `source` can take."""
    presets, name = all_presets(config_class), given.preset
    # Any family may be named, but a misspelt one would silently lose its preset.
    if given.env_type not in (None, *presets, *ATARI_FAMILIES) and (hint := suggestion(str(given.env_type), presets)):
        raise UsageError(f"Unknown env_type {given.env_type!r}.{hint}")
    family = source.family if source else given.env_type
    task = source.resolved.task if source and source.resolved else ""
    if name == "task" and task in config_class.task_presets:
        presets["task"] = {**presets.get(family or "", presets["general"]), **config_class.task_presets[task]}
    elif name in (None, "task"):
        name = family if family is not None and family in presets else "general"
    if name not in (*presets, "none"):
        raise UsageError(
            f"Unknown preset {name!r}.{suggestion(name, presets)} Choose from {', '.join([*presets, 'task', 'none'])}."
        )
    unusable = source.settled_settings if source else ()
    return name, {setting: value for setting, value in presets.get(name, {}).items() if setting not in unusable}
