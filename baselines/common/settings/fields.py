"""Dataclass fields that carry their own help and limits."""

import dataclasses
import functools
import math
import numbers
import os
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from baselines.common.errors import UsageError, UsageTypeError, suggestion
from baselines.common.settings.formulas import Formula

__all__ = ["setting"]

_BY_LIMIT = {
    256: "num_layers num_critics",
    1_024: "num_workers async_workers frame_stack num_q_aux num_quantiles max_backtracks",
    8_192: "frame_size",
    10_000: "n_step noptepochs optim_epochs steps_per_batch",
    32_768: "num_env num_val_envs",
    100_000: "num_hidden hiddens adversary_hidden_size nlstm depths convs emb_size num_maps latent_size channels runs",
    1_000_000: "cg_iters vf_iters gradient_steps nminibatches eval_episodes episodes test_levels analysis_levels",
    10_000_000: "batch_size optim_batchsize block_steps paths_per_batch paths_drawn",
}
LIMITS = {name: limit for limit, names in _BY_LIMIT.items() for name in names.split()}


def require_within_limit(name: str, value: object) -> None:
    """For a number, or for a list of sizes, which is also limited in its length as `num_layers` is."""
    if name not in LIMITS:
        return
    if isinstance(value, list | tuple):
        if len(value) > LIMITS["num_layers"]:
            raise UsageError(f"{name} lists {len(value):,} layers, and the limit is {LIMITS['num_layers']:,}.")
        for each in value:
            require_within_limit(name, each)
    elif isinstance(value, int | float) and value > LIMITS[name]:
        raise UsageError(f"{name} is {value:,}, and its limit is {LIMITS[name]:,}.")


@dataclasses.dataclass(frozen=True)
class FieldDescription:
    help: str = ""
    minimum: float | None = None
    above: float | None = None
    maximum: float | None = None
    choices: Sequence[object] = ()
    aliases: Sequence[str] = ()  # older spellings, which only the command line and `learn` accept
    holds_settings: bool = False  # a dict of dicts of further settings, which loading checks like the others
    may_change: bool = False  # a resumed run may give it another value


def setting(default: object, help: str, **limits: Any) -> Any:
    """Declare a field of a `Settings` class. `limits` are the other fields of `FieldDescription`."""
    metadata = {FieldDescription: FieldDescription(help, **limits)}
    if isinstance(default, dict | list):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


changeable = functools.partial(setting, may_change=True)  # a setting that a resumed run may change


def describe(settings_class: type, name: str) -> FieldDescription:
    """A field's description. A subclass that only changes the default inherits it."""
    base = _declaring_class(settings_class, name)
    return vars(base)["__dataclass_fields__"][name].metadata[FieldDescription] if base else FieldDescription()


def _declaring_class(settings_class: type, name: str) -> type | None:
    fields = ((base, vars(base).get("__dataclass_fields__", {}).get(name)) for base in settings_class.__mro__)
    return next((base for base, field in fields if field and FieldDescription in field.metadata), None)


def _field_types(settings_class: type) -> dict[str, Any]:
    """A subclass that changes a default often narrows its type, so the declared type is allowed too."""
    hints = _hints(settings_class)
    declared = {name: _hints(_declaring_class(settings_class, name) or settings_class)[name] for name in hints}
    return {name: own if own == declared[name] else declared[name] | own for name, own in hints.items()}


_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)
field_types: Callable[[type], dict[str, Any]] = functools.cache(_field_types)


class Need(NamedTuple):
    """What a setting needs in order to have any effect."""

    otherwise: str  # the rest of the sentence "lr has no effect ...", and the remedy
    is_met: Callable[[Any, Any], object]  # of the run's Config and its Spaces


# By the names of settings, joined by spaces. A name stands for "this other setting is on", and None for nothing.
Needs: TypeAlias = Mapping[str, Need | str | None]
UNUSED = Need("in this algorithm. Drop it", lambda config, spaces: False)


def needs_of(settings_class: type) -> dict[str, Need]:
    """What each setting needs, by the `needs` of this class and of its bases."""

    def switch(name: str) -> Need:
        return Need(f"without {name}. Drop it, or set {name}", lambda config, spaces: getattr(config, name))

    tables = (vars(base).get("needs", {}) for base in reversed(settings_class.__mro__))
    needs = {name: need for table in tables for names, need in table.items() for name in names.split()}
    return {name: switch(need) if isinstance(need, str) else need for name, need in needs.items() if need}


def field_names(settings_class: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(settings_class)]


def older_spellings(config_class: type) -> dict[str, str]:
    """Each older name of a setting, with its present one."""
    return {alias: name for name in field_names(config_class) for alias in describe(config_class, name).aliases}


def alternatives(annotation: object) -> tuple[Any, ...]:
    """The members of a union, or the annotation alone."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Base of frozen dataclasses whose values are checked against their types and limits."""

    # A run refuses a given setting that would have no effect. Each class adds to the table of its bases.
    needs: ClassVar[Needs] = {}

    def __post_init__(self) -> None:
        annotations = field_types(type(self))
        for field in dataclasses.fields(self):
            value = coerced(field.name, getattr(self, field.name), annotations[field.name])
            description = describe(type(self), field.name)
            _check_limits(field.name, value, description)
            require_within_limit(field.name, value)
            # A formula has no side effects, so it can be tried out. A user's function may count its calls.
            for percent in range(100, 0, -1) if isinstance(value, Formula) else ():
                _check_limits(f"{field.name} at f={percent / 100}", value(percent / 100), description)
            object.__setattr__(self, field.name, value)


_MISMATCH = object()
_TYPE_WORDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a finite number",
    str: "text",
    tuple: "a list",
    list: "a list",
    dict: "a dict",
    Iterable: "arrays",
    Callable: "a function",
    type(None): "None",
}


def coerced(name: str, value: object, annotation: object) -> Any:
    """`value` as the type that `annotation` names, such as 1e6 as a whole number."""
    for option in alternatives(annotation):
        if (converted := _converted(name, value, option)) is not _MISMATCH:
            return converted
    kinds = (typing.get_origin(option) or option for option in alternatives(annotation))
    expected = " or ".join(_TYPE_WORDS.get(kind, f"a {kind.__name__}") for kind in kinds).replace("Saveable", "model")
    raise UsageTypeError(f"{name} must be {expected}, not {value!r}.")


def _is_finite(number: float | numbers.Real) -> bool:
    # math.isfinite raises for a whole number beyond the range of floats.
    return abs(number) <= sys.float_info.max if isinstance(number, int) else math.isfinite(number)


def _converted(name: str, value: Any, option: Any) -> object:
    kind = typing.get_origin(option) or option
    is_flag = isinstance(value, bool | np.bool_)
    is_number = isinstance(value, numbers.Real) and not is_flag and _is_finite(value)
    if kind is Any:
        return value
    if kind is bool:
        return bool(value) if is_flag or (is_number and value in (0, 1)) else _MISMATCH
    if kind is int:
        return int(value) if is_number and value == int(value) else _MISMATCH
    if kind is float:
        return float(value) if is_number else _MISMATCH
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if option == Callable[[float], float] and isinstance(value, str) and value.lstrip().startswith("lambda"):
        return Formula(value)
    if kind is dict:
        return dict(value) if isinstance(value, Mapping) else _MISMATCH
    if kind in (tuple, list) and typing.get_args(option) and value is not None:
        items = value if isinstance(value, list | tuple) else [value]
        return kind(coerced(f"Each of {name}", item, typing.get_args(option)[0]) for item in items)
    return value if isinstance(value, kind) else _MISMATCH


def _check_limits(name: str, value: object, description: FieldDescription) -> None:
    if description.choices and value is not None and value not in description.choices:
        choices = [str(choice) for choice in description.choices]
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}.{suggestion(str(value), choices)}")
    if not isinstance(value, int | float):
        return
    if description.minimum is not None and value < description.minimum:
        raise UsageError(f"{name} must be at least {description.minimum}, not {value}.")
    if description.above is not None and value <= description.above:
        raise UsageError(f"{name} must be above {description.above}, not {value}.")
    if description.maximum is not None and value > description.maximum:
        raise UsageError(f"{name} must be at most {description.maximum}, not {value}.")
