"""Test whether two rows differ in their distance from the ideal, given their items and seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from bias_bench.core.draws import Draws
from bias_bench.core.score import Ideal
from bias_bench.metrics.stats.intervals import Floats

LEVEL = 0.05
POWER = 0.8
#: Relative to a score, a smaller difference is rounding.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Sample:
    """The distances from the ideal of one row in one column, under resampling.

    `by_seeds` is the variance that drawing other seeds adds, and `doubt` its term in
    Satterthwaite's degrees of freedom.
    """

    distances: Floats
    degrees_of_freedom: int
    by_seeds: float = 0.0
    doubt: float = 0.0


class Change(NamedTuple):
    """A paired test's result. `detectable` is the minimum detectable effect at LEVEL and POWER."""

    change: float
    low: float
    high: float
    p: float
    detectable: float | None
    degrees_of_freedom: int

    @property
    def least_p(self) -> float:
        """Return the smallest p-value that so few independent items can give."""
        return least_p(self.degrees_of_freedom)


def least_p(degrees_of_freedom: int) -> float:
    """Return how often all independent units agree in their sign by chance."""
    return 0.5**degrees_of_freedom


def times_the_items(test: Change, family_size: int) -> float:
    """Return how many times as many items would find a change of this size, with POWER and after
    correcting for the tests of its family.
    """
    level, units = LEVEL / family_size, test.degrees_of_freedom + 1
    for_any_change = (math.floor(-math.log2(level)) + 2) / units
    if not (test.detectable and test.change > 0):
        return max(for_any_change, 1)
    corrected = (ndtri(1 - level / 2) + ndtri(POWER)) / (ndtri(1 - LEVEL / 2) + ndtri(POWER))
    return max(for_any_change, float(corrected * test.detectable / test.change) ** 2, 1)


def sample_of(seeds: Sequence[Draws], ideal: Ideal) -> Sample:
    values, count = np.array([record.values for record in seeds]), len(seeds)
    mean = values.mean(0)
    distances = {"high": -mean, "low": mean}[ideal] if isinstance(ideal, str) else abs(mean - ideal)
    if count == 1:
        return Sample(distances, seeds[0].freedom)
    spread = float(values[:, 0].var(ddof=1)) / count
    # Seeds also differ by luck on single items, which the resampled items hold already.
    deviations = (values - mean)[:, np.isfinite(mean)]
    by_items = float(deviations.var(1).sum()) / (count - 1) / count
    by_seeds = max(spread - by_items, 0.0)
    return Sample(distances, seeds[0].freedom, by_seeds, by_seeds * spread / (count - 1))


def change_between(first: Sample, second: Sample) -> Change:
    """Test the change in distance from the ideal, which is negative if `second` is nearer.

    The change over its bootstrap standard error is referred to Student's t.
    """
    differences = second.distances - first.distances
    change, draws = float(differences[0]), differences[1:]
    by_items = float(draws[np.isfinite(draws)].var())
    error = (by_items + first.by_seeds + second.by_seeds) ** 0.5
    least = least_p(first.degrees_of_freedom)
    if error <= (rounding := ROUNDING * max(abs(first.distances[0]), 1)):
        p = least if abs(change) > rounding else 1.0
        return Change(change, change, change, p, None, first.degrees_of_freedom)
    degrees_of_freedom = max(
        error**4 / (by_items**2 / first.degrees_of_freedom + first.doubt + second.doubt), 1
    )
    half, beyond = map(float, error * stdtrit(degrees_of_freedom, [1 - LEVEL / 2, POWER]))
    p = max(2 * float(stdtr(degrees_of_freedom, -abs(change) / error)), least)
    return Change(change, change - half, change + half, p, half + beyond, first.degrees_of_freedom)
