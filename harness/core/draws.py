"""A score under resampling, from which its interval and its paired tests follow."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

from bias_bench.core.score import Score

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from pandas import DataFrame


class Draws(NamedTuple):
    """The score itself, and then that of each resample. Like items are resampled alike.

    `freedom` counts the independent units, less the strata within which they are drawn.
    """

    values: "NDArray[np.float64]"
    freedom: int


class Statistic(Protocol):
    """One score's definition, which gives its value, its interval and the draws of its tests."""

    def score(self, rows: "DataFrame") -> Score:
        """Return the estimate with its 95% interval, from a cell's per-item `rows`."""

    def draws(self, rows: "DataFrame") -> Draws:
        """Return the estimate on each resample of `rows`, for paired tests between models."""
