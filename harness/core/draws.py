"""A score under resampling, from which its interval and its paired tests follow."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

from bias_bench.core.score import Score

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from pandas import DataFrame


class Draws(NamedTuple):
    """The values of one score under bootstrap resampling.

    Two models that scored the same items get the same resamples, so their draws come in pairs.

    Attributes:
        values: The score on all the items, and then on each resample.
        freedom: The degrees of freedom, which are the independent units less the number of strata.
    """

    values: "NDArray[np.float64]"
    freedom: int


class Statistic(Protocol):
    """One score's definition, which gives its value, its interval and the draws of its tests."""

    def score(self, rows: "DataFrame") -> Score:
        """Return the estimate with its 95% interval, from a cell's per-item `rows`."""

    def draws(self, rows: "DataFrame") -> Draws:
        """Return the estimate on each resample of `rows`, for paired tests between models."""
