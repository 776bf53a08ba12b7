"""All the numbers of a comparison, and the sentences that say what they are."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from baselines._commands.compare import statistics
from baselines._commands.compare.scores import FinalScores, normalized, ranges_of
from baselines.common._plotting.bootstrap import Estimate, estimate, interquartile_mean

_ENOUGH_SEEDS = 5  # below which the bootstrap's intervals are much too narrow
_THRESHOLDS = 101
FEW_ARMS = 5  # up to which every pair is compared


class Comparison:
    """The statistics over tasks take only the tasks that every arm has, and are missing if there is none."""

    def __init__(self, scores: FinalScores, range_words: Sequence[str], minimize: bool) -> None:
        self.arms, self.tasks, self.remarks = list(scores.by_arm), scores.tasks, list(scores.remarks)
        self.samples = {(arm, task): each for arm, own in scores.by_arm.items() for task, each in own.items()}
        self.means = {key: estimate(statistics.mean, [each]) for key, each in self.samples.items()}
        self._ranges = ranges_of(scores, range_words, minimize)
        self._ranked = ranked = {
            arm: normalized(own, self._ranges) for arm, own in scores.by_arm.items() if self._ranges
        }
        everything = np.concatenate([[0, 1], *itertools.chain(*ranked.values())])
        self.thresholds = np.linspace(everything[np.isfinite(everything)].min(), everything.max(), _THRESHOLDS)
        self.interquartile_means = {
            arm: estimate(interquartile_mean, [task.clip(self.thresholds[0]) for task in own])
            for arm, own in ranked.items()
        }
        self.ranking = sorted(ranked, key=lambda arm: -self.interquartile_means[arm].value)
        pairs = list(itertools.combinations(ranked, 2))
        self._level = 0.05 / max(1, len(pairs))  # all pairs count, since any arm could have come out best
        if len(ranked) > FEW_ARMS:
            pairs = [(arm, self.ranking[0]) for arm in self.ranking[1:]]
        self.improvements = {
            pair: estimate(statistics.probability_of_improvement, *map(ranked.__getitem__, pair)) for pair in pairs
        }
        self.verdicts = {pair: self._verdict(scores, *pair) for pair in pairs}
        self._explain()

    def profile(self, arm: str) -> Estimate:
        """The arm's share of runs above each of the `thresholds`."""
        return estimate(functools.partial(statistics.profile, thresholds=self.thresholds), self._ranked[arm])

    def _verdict(self, scores: FinalScores, arm: str, other: str) -> str:
        """On the first arm, against the second."""
        if obstacle := scores.obstacles.get(arm) or scores.obstacles.get(other):
            return f"none: {obstacle}"
        for task in self._ranges:
            if unlike := scores.evaluations[arm, task] ^ scores.evaluations[other, task]:
                return f"none: give both the same {min(unlike)[0]}"
        sizes = [(len(self.samples[arm, task]), len(self.samples[other, task])) for task in self._ranges]
        if np.min(sizes) < _ENOUGH_SEEDS or 2 / math.prod(math.comb(n + m, n) for n, m in sizes) > self._level:
            return "too few seeds to tell"
        if statistics.p_value(self._ranked[arm], self._ranked[other]) > self._level:
            return "no clear difference"
        return "better" if self.improvements[arm, other].value > 0.5 else "worse"

    def _explain(self) -> None:
        self.remarks.append("Brackets hold 95% bootstrap intervals over runs, and n counts the runs.")
        if (fewest := min(map(len, self.samples.values()))) < _ENOUGH_SEEDS:
            self.remarks.append(
                f"With as few as {fewest} run{'s' * (fewest > 1)}, there are too few seeds to tell: intervals are too "
                f"narrow below {_ENOUGH_SEEDS}, and one run gives none."
            )
        if self.verdicts:
            self.remarks.append(f"A verdict needs p <= {self._level:.2g} in a permutation test: 0.05 over all pairs.")
        if scales := [f"{low:.5g} and {high:.5g} on {task}" for task, (low, high) in self._ranges.items()]:
            self.remarks.append(f"Over tasks, 0 and 1 stand for {'; '.join(scales)}.")
        if others := [task for task in self.tasks if task not in self._ranges]:
            self.remarks.append(f"The statistics over tasks leave out what some arm lacks: {', '.join(others)}.")
