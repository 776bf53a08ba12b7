"""How each trial's values are chosen."""

from collections.abc import Mapping
from typing import Any

OPENING_TRIALS = 10  # before Optuna's model takes over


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
