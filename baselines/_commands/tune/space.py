"""Search spaces, as an algorithm's Config and the flag --search write them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from baselines._commands.sweep.plan import read_axis
from baselines.common.errors import UsageError
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import alternatives, field_types, older_spellings
from baselines.common.settings.formulas import parse_value

_FORMS = "Write NAME=LOW..HIGH, NAME=log:LOW..HIGH or NAME=A,B,C."


def search_space(
    config_class: type[RunConfig], words: Sequence[str], fixed: Collection[str], only: bool
) -> dict[str, str]:
    """The algorithm's own, less the settings that are `fixed`, with --search laid over it."""
    spellings = older_spellings(config_class)
    fixed = {spellings.get(name, name) for name in fixed}
    space = {} if only else {name: text for name, text in config_class.search_space.items() if name not in fixed}
    for word in words:
        name, _, text = word.partition("=")
        name = spellings.get(name.replace("-", "_"), name.replace("-", "_"))
        if name in fixed:
            raise UsageError(f"{name} is searched, and is also given after the --. Give it once.")
        space[name] = text
    if not space:
        raise UsageError(f"There is nothing to search. Add --search. {_FORMS}")
    return space


def distributions(config_class: type[RunConfig], space: Mapping[str, str]) -> dict[str, Any]:
    """Optuna's, by name. Choices stay text, as flags are."""
    return {name: _distribution(name, text, field_types(config_class).get(name)) for name, text in space.items()}


def extremes(distribution: Any) -> list[object]:
    """The values that are most likely to be refused."""
    return list(getattr(distribution, "choices", None) or [distribution.low, distribution.high])


def as_flags(values: Mapping[str, object]) -> dict[str, str]:
    """Rounded, so that a table shows the very values that were tried."""
    return {name: f"{value:.4g}" if isinstance(value, float) else str(value) for name, value in values.items()}


def _distribution(name: str, text: str, annotation: object) -> Any:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if ".." not in text:
        return CategoricalDistribution(read_axis(f"{name}={text}", "--search")[1])
    is_logarithmic = text.startswith("log:")
    ends: list[Any] = [parse_value(end) for end in text.removeprefix("log:").split("..")]
    if len(ends) != 2 or not all(type(end) in (int, float) for end in ends) or not ends[0] < ends[1]:
        raise UsageError(f"--search {name}={text} needs two numbers, the lower one first. {_FORMS}")
    if is_logarithmic and ends[0] <= 0:
        raise UsageError(f"--search {name}={text} is logarithmic, so it must start above 0.")
    is_whole = all(type(end) is int for end in ends) if annotation is None else int in alternatives(annotation)
    if is_whole and any(end % 1 for end in ends):
        raise UsageError(f"--search {name}={text} needs whole numbers, as that setting does.")
    low, high = ends
    return (IntDistribution if is_whole else FloatDistribution)(low, high, log=is_logarithmic)
