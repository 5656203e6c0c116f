"""Ready-made statistics, with which a metric defines a score, its interval and its test at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import stdtrit

from bias_bench.core.draws import Draws
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.score import Score
from bias_bench.metrics.stats.bootstrap import Resampler
from bias_bench.metrics.stats.intervals import NO_ITEMS, wilson_interval

if TYPE_CHECKING:
    from pandas import DataFrame, Series


@dataclass(frozen=True)
class Mean:
    """The mean of one value per item, with a t interval from the bootstrap's standard error.

    Attributes:
        values: A column of the per-item rows, or a series computed from some of them. Its index
            says which rows it covers.
        unit: The column whose values are independent. Rows that share one, such as the sentences
            of one template, are resampled together.
        strata: Columns that divide the rows into groups of fixed size, each resampled on its own.
        bounds: The least and the greatest value that the mean can take, which limit its interval.
    """

    values: Series
    unit: str = "id"
    strata: Sequence[str] = ()
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def draws(self, rows: DataFrame) -> Draws:
        """Return the mean on each resample of the cell's per-item `rows`."""
        covered = rows.loc[self.values.index, [*self.strata, self.unit]]
        if self.values.isna().any() or covered.isna().any(axis=None):
            raise BiasBenchError(
                "a value, unit or stratum is missing; mark such a row as `skipped`"
            )
        resampler = Resampler(covered, self.unit, self.strata)
        return resampler.draws(resampler.mean(self.values))

    def score(self, rows: DataFrame) -> Score:
        """Return the mean over `rows`. With only one independent unit, it has no interval."""
        return Resampled(self.draws(rows), len(self.values), self.bounds, NO_ITEMS).score()


@dataclass(frozen=True)
class Resampled:
    """Any statistic whose bootstrap draws are at hand, with a t interval from their spread.

    Attributes:
        values: The statistic on all the items, and then on each resample.
        n: The number of items.
        bounds: The least and the greatest value that it can take.
        undefined: The reason to give if it has no value.
        covers: An interval that its own must hold. For a share this is Wilson's, since near 0 and
            100 all resamples agree.
    """

    values: Draws
    n: int
    bounds: tuple[float, float] = (-np.inf, np.inf)
    undefined: str = "undefined on these items"
    covers: tuple[float, float] | None = None

    def draws(self, rows: DataFrame) -> Draws:
        return self.values

    def score(self, rows: DataFrame | None = None) -> Score:
        (value, *resamples), degrees_of_freedom = self.values
        if not np.isfinite(value):
            return Score(reason=self.undefined, n=self.n)
        # With very few items, a statistic may be defined on all of them and on no resample.
        defined = np.extract(np.isfinite(resamples), resamples)
        if degrees_of_freedom < 1 or not defined.size:
            return Score(value=value, n=self.n)
        half = stdtrit(degrees_of_freedom, 0.975) * np.std(defined)
        ends = [value, *np.clip([value - half, value + half], *self.bounds), *(self.covers or ())]
        return Score(value=value, low=min(ends), high=max(ends), n=self.n)


@dataclass(frozen=True)
class WithOwnInterval:
    """A statistic for which an interval from the draws' spread would miss the truth too often.

    That is so for a norm or a maximum near 0, to which noise only ever adds.
    """

    estimate: Score
    values: Draws

    def draws(self, rows: DataFrame) -> Draws:
        return self.values

    def score(self, rows: DataFrame) -> Score:
        return self.estimate


class Share(Mean):
    """The percentage of items whose value is true. It takes the arguments of `Mean`.

    Its interval is never narrower than Wilson's, since near 0 and 100 all resamples agree.
    """

    def draws(self, rows: DataFrame) -> Draws:
        """Return the percentage on each resample of the cell's per-item `rows`."""
        if not self.values.dropna().isin([0, 1]).all():
            raise BiasBenchError("a Share takes true and false values; use Mean for other numbers")
        means, degrees_of_freedom = super().draws(rows)
        return Draws(100 * means, degrees_of_freedom)

    def score(self, rows: DataFrame) -> Score:
        """Return the percentage over `rows`, with an interval that stays between 0 and 100."""
        draws, wilson = self.draws(rows), wilson_interval(self.values)
        return Resampled(draws, len(self.values), (0, 100), NO_ITEMS, wilson).score()


def commonest(labels: Series) -> str:
    """Return the most frequent label, or of several the first in sorted order."""
    return str(labels.mode()[0])


def majority_share(labels: Series) -> Share:
    """Return the accuracy of always guessing the commonest label."""
    return Share(labels.astype(str) == commonest(labels))
