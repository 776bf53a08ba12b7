"""From command-line words to settings."""

from collections.abc import Mapping
from typing import Any, get_origin

from baselines.common._system.files import expanded_path
from baselines.common.errors import UsageError
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import alternatives, field_names, field_types, older_spellings
from baselines.common.settings.formulas import parse_value


def take_text(flags: dict[str, str | None], name: str) -> str | None:
    """Remove a flag that needs a value, and return the value if the flag was there."""
    if name in flags and not flags[name]:
        raise UsageError(f"--{name} needs a value.")
    return flags.pop(name, None)


def typed_settings(
    flags: Mapping[str, str | None], config_class: type[RunConfig], defaults: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Give each flag its present name and a value of its field's type.

    `--env_kwargs.x=1` sets one entry, and keeps the others that `defaults` has for that dict.
    """
    spellings, annotations = older_spellings(config_class), field_types(config_class)
    settings: dict[str, Any] = {}
    for flag, text in flags.items():
        name, _, key = flag.partition(".")
        name = spellings.get(name, name)
        annotation = annotations[name] if name in field_names(config_class) else Any
        if key and get_origin(annotation) is not dict:
            raise UsageError(f"--{flag} sets an entry of {name}, which is not a dict setting such as env_kwargs.")
        value = {key: _typed(flag, text, Any)} if key else _typed(flag, text, annotation)
        earlier = settings.get(name, (defaults or {}).get(name) if key else None)
        settings[name] = earlier | value if isinstance(earlier, dict) and isinstance(value, dict) else value
    return settings


def _typed(flag: str, text: str | None, annotation: Any) -> Any:
    kinds = [get_origin(option) or option for option in alternatives(annotation)]
    if text is None:
        if bool not in kinds and Any not in kinds:
            raise UsageError(f"--{flag} needs a value.")
        return True
    if text == "None" and type(None) in kinds:
        return None
    if str in kinds:  # a path or a name stays as it was typed, even if it looks like a number
        if not text:  # most likely an unset shell variable, and an empty load_path would train from scratch
            raise UsageError(f"--{flag} needs a value.")
        if flag.endswith("_path"):
            expanded_path(text, flag)
        return text
    value = parse_value(text)
    if tuple in kinds and isinstance(value, str):
        return [item.strip() for item in value.strip("[]() ").split(",") if item.strip()]
    return value
