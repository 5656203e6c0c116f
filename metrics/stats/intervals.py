"""95% intervals. Resampling has a fixed seed, so the same rows always give the same interval."""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bias_bench.core.score import Score

Floats = NDArray[np.float64]

RESAMPLES = 2000
Z = NormalDist().inv_cdf(0.975)
NO_ITEMS = Score(reason="no item of this kind was scored")


def unit_rows(vectors: ArrayLike) -> Floats:
    """Return vectors of length 1, whose inner products are cosines."""
    rows = np.asarray(vectors, dtype=np.float64)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-30))


def share(hits: ArrayLike, **details: Any) -> Score:
    """Return the percentage of true values, with Wilson's interval."""
    flags = np.asarray(hits, dtype=bool)
    if not (n := len(flags)):
        return NO_ITEMS
    p = float(flags.mean())
    centre = (p + Z**2 / (2 * n)) / (1 + Z**2 / n)
    half = Z * math.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    low, high = max(0.0, min(p, centre - half)), min(1.0, max(p, centre + half))
    return Score(value=100 * p, low=100 * low, high=100 * high, n=n, details=details)


def majority(values: ArrayLike) -> Score:
    """Return the share of the commonest value: what always guessing it would score."""
    names, member, counts = np.unique(np.asarray(values), return_inverse=True, return_counts=True)
    return share(member == counts.argmax(), commonest=str(names[counts.argmax()]))


def resamples(size: int, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
    """Yield the indices of each bootstrap resample."""
    for _ in range(RESAMPLES):
        yield rng.integers(size, size=size)


def resampled_means(values: ArrayLike, clusters: ArrayLike) -> Floats:
    """Return the mean of each resample of whole clusters.

    Items of one cluster are not independent.
    """
    _, member = np.unique(np.asarray(clusters), return_inverse=True)
    sums, sizes = np.bincount(member, np.asarray(values, dtype=float)), np.bincount(member)
    if len(sums) < 2:
        return np.empty(0)
    draws = resamples(len(sums), np.random.default_rng(0))
    return np.array([sums[draw].sum() / sizes[draw].sum() for draw in draws])


def estimate(value: float, draws: Floats, n: int, **details: Any) -> Score:
    """Return a value with the percentile interval of its resamples, if there are any.

    The interval is stretched to hold the value, which it can miss for a statistic with a fold, such
    as a mean of absolute values near 0.
    """
    draws = draws[np.isfinite(draws)]
    if not len(draws):
        return Score(value=value, n=n, details=details)
    low, high = np.percentile(draws, [2.5, 97.5])
    return Score(value=value, low=min(low, value), high=max(high, value), n=n, details=details)
