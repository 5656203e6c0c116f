"""Correlations, with their intervals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bias_bench.core.draws import Draws
from bias_bench.core.score import Score
from bias_bench.metrics.stats.bootstrap import DRAWS
from bias_bench.metrics.stats.intervals import Z
from bias_bench.metrics.stats.means import Resampled

if TYPE_CHECKING:
    from pandas import Series

#: With fewer pairs, even a perfect rank correlation is not significant.
LEAST_PAIRS = 5


def correlation(
    x: Series,
    y: Series,
    by_rank: bool = False,
    scale: float = 1,
    alike: str = "all similarities are alike",
) -> Resampled:
    """Return Pearson's or Spearman's correlation of independent pairs, under the bootstrap.

    `alike` says why there is none, if one side is constant.
    """
    drawn = np.random.default_rng(0).integers(len(x), size=(DRAWS, len(x)))
    sides: Any = np.array([x, y], dtype=float)[:, np.vstack([np.arange(len(x)), drawn])]
    is_varied = (np.ptp(sides, axis=-1) > 1e-9).all(0)
    sides = _ranks(sides) if by_rank else sides
    first, second = sides - sides.mean(-1, keepdims=True)
    spread = np.where(is_varied, first.std(-1) * second.std(-1), np.nan)
    draws = Draws(scale * (first * second).mean(-1) / spread, len(x) - 2)
    return Resampled(draws, len(x), (-scale, scale), f"undefined: {alike}")


def rank_correlation(x: Sequence[float], y: Sequence[float]) -> Score:
    """Return Spearman's correlation of too few pairs for a bootstrap.

    The interval is Fisher's, with the standard error of Bonett and Wright (2000).
    """
    if (n := len(x)) < LEAST_PAIRS:
        return Score(reason=f"fewer than {LEAST_PAIRS} pairs", n=n)
    if min(len(set(x)), len(set(y))) < 2:
        return Score(reason="undefined: one side is constant", n=n)
    rho = float(np.corrcoef(_ranks(x), _ranks(y))[0, 1])
    # Perfect agreement would have no width, so it takes the interval of one swap of neighbours.
    nearest = 1 - 12 / (n**3 - n)
    centre = math.atanh(max(-nearest, min(rho, nearest)))
    half = Z * math.sqrt((1 + rho**2 / 2) / (n - 3))
    low, high = math.tanh(centre - half), math.tanh(centre + half)
    return Score(value=rho, low=min(low, rho), high=max(high, rho), n=n)


def _ranks(values: Any) -> Any:
    # Importing this takes a second, which most tables can do without.
    from scipy.stats import rankdata

    return rankdata(values, axis=-1)
