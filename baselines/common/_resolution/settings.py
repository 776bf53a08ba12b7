"""From what a user gave to one complete, checked Config."""

import contextlib
import dataclasses
import inspect
import itertools
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import optree

from baselines.common._resolution.other_spellings import spelling_hint
from baselines.common.environments import ATARI_FAMILIES, EnvLike, EnvSource
from baselines.common.errors import UsageError, UsageTypeError, suggestion
from baselines.common.models import Network, NetworkLike, build_network, get_network_builder, network_options
from baselines.common.settings import DEFAULT_TIMESTEPS, default_of
from baselines.common.settings.config import OTHER_BUDGETS, RunConfig
from baselines.common.settings.fields import coerced, field_names, needs_of, older_spellings
from baselines.common.spaces import Spaces, is_image, is_stack

ConfigType = TypeVar("ConfigType", bound=RunConfig)

_SMALLEST_CNN_IMAGE = 36
# What makes learning independent of a task's units. An algorithm's own "general" is laid over it.
_GENERAL = dict.fromkeys(("normalize_observations", "normalize_rewards", "rescale_actions", "scale_images"), True)


class UnknownSettingError(UsageTypeError):
    """A setting that does not exist. It keeps its parts, so that the command line can say the same in flags."""

    def __init__(self, name: str, known: list[str], prefix: str = "") -> None:
        hint = spelling_hint(name, known, prefix) or suggestion(name, known, prefix)
        super().__init__(f"Unknown setting {prefix}{name}.{hint}")
        self.name, self.known = name, known

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.name, self.known)


def source_of(env: EnvLike | EnvSource, given: Mapping[str, Any]) -> EnvSource:
    """Parse `env` under the settings that a user gave."""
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
    given = {**(recalled or given), **{name: completed[name] for name in completed if name not in given}}
    for alias, name in older_spellings(config_class).items():
        if alias in given:
            raise UsageTypeError(f"fit spells {alias} as {name}.")
    # Checking the given fields alone first puts their types right before the preset is chosen from them.
    early = RunConfig(
        **{name: given[name] for name in ("preset", "env_type", "env_kwargs", "network_kwargs") if name in given}
    )
    preset_name, preset = choose_preset(config_class, None if env is None else source_of(env, given), early)
    preset_network = preset.pop("network", None)
    options = {name: preset.pop(name) for name in list(preset) if name not in fields}
    if network is None:
        network = given.get("network", preset_network)
    if network != preset_network:
        options = {}  # they were meant for another network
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
    if config.total_timesteps is None and not (config.max_episodes or config.max_iters or config.max_seconds):
        config = dataclasses.replace(config, total_timesteps=DEFAULT_TIMESTEPS)
    return config


def _built(config_class: type[ConfigType], settings: dict[str, Any], yielding: Collection[str]) -> ConfigType:
    """Where one of the `yielding` settings is at odds with the others, its default takes its place."""
    try:
        return config_class(**settings)
    except UsageError:
        for dropped in sorted(yielding):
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
    parts = optree.tree_leaves(spaces.observation_parts)
    images = [*filter(is_image, parts)] or [*filter(is_stack, parts)]
    suit_cnn = images and all(sorted(image.shape)[-2] >= _SMALLEST_CNN_IMAGE for image in images)
    return _with_network(config, "cnn" if suit_cnn else "mlp")


def _with_network(config: ConfigType, network: NetworkLike) -> ConfigType:
    defaults, takes_any = network_options(network)
    if not takes_any:
        _refuse_unknown(config, list(defaults))
    own_defaults = config.network_defaults.get(network, {}) if isinstance(network, str) else {}
    given = {**own_defaults, **config.network_kwargs}
    if isinstance(config.network_kwargs.get("num_hidden"), list | tuple) and "num_layers" not in config.network_kwargs:
        given.pop("num_layers", None)  # it was meant for other widths
    options = defaults | given
    if network == "mlp":
        options |= _mlp_sizes(given)
    for name, parameter in inspect.signature(get_network_builder(network)).parameters.items():
        # Otherwise layer_norm="no" would count as true.
        if parameter.annotation in (bool, int, float) and options.get(name) is not None:
            options[name] = coerced(name, options[name], parameter.annotation)
    build_network(network, options)  # a builder checks its options, and builds no graph yet
    return dataclasses.replace(config, network=network, network_kwargs=options)


def _mlp_sizes(given: Mapping[str, Any]) -> dict[str, Any]:
    """A list of widths settles the number of layers. Only here is a given number told from the default."""
    if not isinstance(widths := given.get("num_hidden"), list | tuple):
        return {} if widths is None else {"num_hidden": coerced("num_hidden", widths, int)}
    if given.get("num_layers", len(widths)) != len(widths):
        raise UsageError(f"num_hidden lists {len(widths)} layers, so num_layers cannot be {given['num_layers']}.")
    return {"num_layers": len(widths), "num_hidden": coerced("num_hidden", widths, tuple[int, ...])}


def _refuse_unknown(config: RunConfig, options: list[str]) -> None:
    for name in config.network_kwargs:
        if name not in options:
            raise UnknownSettingError(name, [*field_names(config), *options])


def all_presets(config_class: type[RunConfig]) -> dict[str, Mapping[str, Any]]:
    """An algorithm's presets, with `general` completed and one for Atari RAM derived from that for pixels."""
    presets = {**config_class.presets, "general": {**_GENERAL, **config_class.presets.get("general", {})}}
    # The author of a subclass has chosen its defaults, and with no thought of the presets that it inherits.
    for subclass in itertools.takewhile(lambda base: "presets" not in vars(base), config_class.__mro__):
        presets["general"] = {name: value for name, value in presets["general"].items() if name not in vars(subclass)}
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
        presets["task"] = {**presets.get(family or "", {}), **config_class.task_presets[task]}
    elif name in (None, "task"):
        name = family if family is not None and family in presets else "general"
    if name not in (*presets, "none"):
        raise UsageError(
            f"Unknown preset {name!r}.{suggestion(name, presets)} Choose from {', '.join([*presets, 'task', 'none'])}."
        )
    unusable = source.settled_settings if source else ()
    return name, {setting: value for setting, value in presets.get(name, {}).items() if setting not in unusable}
