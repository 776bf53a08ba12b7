"""Search spaces, as an algorithm's Config and the flag --search write them, and how trials draw from them."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from baselines._commands.sweep.plan import read_axis
from baselines.common.errors import UsageError
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import alternatives, field_types, older_spellings
from baselines.common.settings.formulas import parse_value

_FORMS = "Write NAME=LOW..HIGH, NAME=log:LOW..HIGH or NAME=A,B,C."
OPENING_TRIALS = 10  # before Optuna's model takes over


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


def choices(name: str, text: str) -> dict[str, str]:
    """Each under the text that a study records for it. A range has none."""
    is_range = ".." in text and "," not in text and "/" not in text  # a path may hold two dots too
    return {} if is_range else read_axis(f"{name}={text}", "--search")[1]


def extremes(distribution: Any) -> list[object]:
    """The values that are most likely to be refused."""
    return list(getattr(distribution, "choices", None) or [distribution.low, distribution.high])


def as_flags(values: Mapping[str, object], drawn_from: Mapping[str, Any] | None = None) -> dict[str, str]:
    """Numbers from a range are rounded, so that a table shows the very values that were tried."""
    return {
        name: _rounded(value, drawn_from[name]) if drawn_from and isinstance(value, float) else str(value)
        for name, value in values.items()
    }


def _rounded(value: float, distribution: Any) -> str:
    """To four digits, or to as many as it takes to leave a hundred values in the range, and to stay inside it."""
    low, high = distribution.low, distribution.high
    fewest = max(4, 2 + math.ceil(math.log10(max(-low, high) / (high - low))))
    texts = (f"{value:.{digits}g}" for digits in range(fewest, 17))
    return next((text for text in texts if low <= float(text) <= high), str(value))


def _distribution(name: str, text: str, annotation: object) -> Any:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if values := choices(name, text):
        return CategoricalDistribution(list(values))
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


def sampler(distributions: Mapping[str, Any], number: int) -> Any:
    """Optuna's sampler for that trial. It is seeded, so that a study repeats, and yet no two processes draw alike.

    The opening trials form a Latin hypercube. Random ones can miss a choice, and TPE then seldom tries it.
    """
    from optuna.samplers import TPESampler
    from scipy.stats.qmc import LatinHypercube

    if number >= OPENING_TRIALS:
        return TPESampler(n_startup_trials=OPENING_TRIALS, seed=number)
    cube = LatinHypercube(len(distributions), scramble=False, seed=0).random(OPENING_TRIALS)
    shares = zip(sorted(distributions), cube[number].tolist(), strict=True)
    return repeating({name: _value_at(share, distributions[name]) for name, share in shares})


def repeating(values: Mapping[str, Any]) -> Any:
    """A sampler that gives these values."""
    from optuna.samplers import RandomSampler

    class Fixed(RandomSampler):
        def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: Any) -> Any:
            return values[param_name]

    return Fixed()


def _value_at(share: float, distribution: Any) -> Any:
    if choices := getattr(distribution, "choices", None):
        return choices[int(share * len(choices))]
    is_whole = isinstance(distribution.low, int)
    low, high = distribution.low - is_whole / 2, distribution.high + is_whole / 2
    value = low * (high / low) ** share if distribution.log else low + share * (high - low)
    return round(value) if is_whole else value
