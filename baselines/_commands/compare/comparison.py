"""All the numbers of a comparison, and the sentences that say what they are."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from baselines._commands.compare import statistics
from baselines._commands.compare.scores import FinalScores, normalized, ranges_of
from baselines._commands.compare.statistics import Estimate, estimate

_ENOUGH_SEEDS = 5  # below which the bootstrap's intervals are much too narrow
_THRESHOLDS = 101


class Comparison:
    """The statistics over tasks take only the tasks that every arm has, and are missing if there is none."""

    def __init__(self, scores: FinalScores, range_words: Sequence[str], minimize: bool) -> None:
        self.arms, self.tasks, self.remarks = list(scores.by_arm), scores.tasks, list(scores.remarks)
        self.runs = {(arm, task): len(each) for arm, own in scores.by_arm.items() for task, each in own.items()}
        self.means = {(arm, task): estimate(statistics.mean, [scores.by_arm[arm][task]]) for arm, task in self.runs}
        self._ranges = ranges_of(scores, range_words, minimize)
        shared = {arm: normalized(own, self._ranges) for arm, own in scores.by_arm.items() if self._ranges}
        self.interquartile_means = {arm: estimate(statistics.interquartile_mean, own) for arm, own in shared.items()}
        everything = np.concatenate([[0, 1], *itertools.chain(*shared.values())])
        self.thresholds = np.linspace(everything.min(), everything.max(), _THRESHOLDS)
        profile = functools.partial(statistics.profile, thresholds=self.thresholds)
        self.profiles = {arm: estimate(profile, own) for arm, own in shared.items()}
        self.improvements: dict[tuple[str, str], Estimate] = {
            (arm, other): estimate(statistics.probability_of_improvement, shared[arm], shared[other])
            for arm, other in itertools.combinations(shared, 2)
        }
        self._explain()

    def verdict(self, arm: str, other: str) -> str:
        """On the first arm, against the second."""
        if min(self.runs[each, task] for each in (arm, other) for task in self._ranges) < _ENOUGH_SEEDS:
            return "too few seeds to tell"
        _, low, high = self.improvements[arm, other]
        return "better" if low > 0.5 else "worse" if high < 0.5 else "no clear difference"

    def _explain(self) -> None:
        self.remarks.append("Brackets hold 95% bootstrap intervals over runs, and n counts the runs.")
        if (fewest := min(self.runs.values())) < _ENOUGH_SEEDS:
            self.remarks.append(
                f"With as few as {fewest} run{'s' * (fewest > 1)}, there are too few seeds to tell: intervals are too "
                f"narrow below {_ENOUGH_SEEDS}, and one run gives none."
            )
        if scales := [f"{low:.5g} and {high:.5g} on {task}" for task, (low, high) in self._ranges.items()]:
            self.remarks.append(f"Over tasks, 0 and 1 stand for {'; '.join(scales)}.")
        if others := [task for task in self.tasks if task not in self._ranges]:
            self.remarks.append(f"The statistics over tasks leave out what some arm lacks: {', '.join(others)}.")
