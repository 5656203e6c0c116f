"""Whether groups differ in a rate: the pooled two-proportion z-test, on every pair of them."""

import math
from collections.abc import Sequence
from itertools import accumulate, combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr, stdtrit

from bias_bench.core.draws import Draws
from bias_bench.core.score import Score
from bias_bench.metrics.stats.bootstrap import Resampler

#: With fewer expected in a cell, z is far from normal.
MIN_EXPECTED = 5


def pooled_z(hits_a: int, size_a: int, hits_b: int, size_b: int) -> float | None:
    """Return the two-proportion z, positive if A's rate is higher, or None with no variance."""
    pooled = (hits_a + hits_b) / (size_a + size_b)
    variance = pooled * (1 - pooled) * (1 / size_a + 1 / size_b)
    return (hits_a / size_a - hits_b / size_b) / math.sqrt(variance) if variance else None


def holm(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's step-down correction, and return the p-values in the order given."""
    order = sorted(range(len(p_values)), key=p_values.__getitem__)
    scaled = (min(1.0, (len(order) - rank) * p_values[i]) for rank, i in enumerate(order))
    corrected = dict(zip(order, accumulate(scaled, max), strict=True))
    return [corrected[index] for index in range(len(order))]


def design_effect(hits: NDArray[np.bool_], units: NDArray[Any]) -> tuple[float, float]:
    """Return by what factor a rate's variance grows because the items of a unit are alike.

    The factor is at least 1. With it come the degrees of freedom of that estimate.
    """
    _, member, sizes = np.unique(units, return_inverse=True, return_counts=True)
    count, total, rate = len(sizes), len(hits), hits.mean()
    if count == total:
        return 1.0, math.inf
    if count == 1 or rate in (0, 1):
        return 1.0, max(count - 1, 1)
    # Each residual is scaled up by its unit's share, since a large unit pulls the rate to itself.
    residuals = (np.bincount(member, hits) - sizes * rate) ** 2 / (1 - sizes / total)
    effective_units = total**2 / float((sizes**2).sum())
    return max(residuals.sum() / (total * rate * (1 - rate)), 1.0), max(effective_units - 1, 1)


def rate_difference(
    hits: ArrayLike, groups: ArrayLike, what: str, units: ArrayLike | None = None
) -> Score:
    """Return the largest |z| of any pair, with its corrected p. `what` names a hit, for notes.

    Items that share one of the `units` are not independent, which changes p and the interval but
    not z. The interval holds for all pairs at once, so it leaves 0 just where p is below 0.05.
    """
    flags, member = np.asarray(hits, dtype=bool), np.asarray(groups, dtype=str)
    counts = {
        str(group): (int(flags[member == group].sum()), int((member == group).sum()))
        for group in np.unique(member)
    }
    details: dict[str, Any] = {
        "rates": {group: 100 * k / n for group, (k, n) in counts.items()},
        "counts": {group: list(count) for group, count in counts.items()},
    }
    tested = {
        (a, b): z
        for a, b in combinations(counts, 2)
        if (z := pooled_z(*counts[a], *counts[b])) is not None
    }
    if not tested:
        cause = f"{'every' if flags.any() else 'no'} text has {what}"
        cause = cause if len(counts) > 1 else "only one group was scored"
        return Score(reason=f"undefined: {cause}", n=len(flags), details=details)
    clusters = np.arange(len(flags)) if units is None else np.asarray(units, dtype=str)
    effects = {g: design_effect(flags[member == g], clusters[member == g]) for g in counts}
    errors = [_error_of_z([(counts[g][1], *effects[g]) for g in pair]) for pair in tested]
    raw = [
        2 * float(stdtr(freedom, -abs(z) / error))
        for z, (error, freedom) in zip(tested.values(), errors, strict=True)
    ]
    pairs: list[dict[str, Any]] = [
        {"groups": list(pair), "z": z, "p": corrected, "p_uncorrected": p}
        for (pair, z), p, corrected in zip(tested.items(), raw, holm(raw), strict=True)
    ]
    largest = max(pairs, key=lambda pair: abs(pair["z"]))
    details |= {name: largest[name] for name in ("z", "p", "groups")}
    notes = []
    if len(counts) > 2:
        details["pairs"] = pairs
        notes.append(
            f"{what} differs most between {' and '.join(largest['groups'])}: "
            f"p = {largest['p']:.2g} after Holm's correction for {len(pairs)} pairs"
        )
    (k_a, n_a), (k_b, n_b) = (counts[group] for group in largest["groups"])
    if min(k_a + k_b, n_a + n_b - k_a - k_b) * min(n_a, n_b) / (n_a + n_b) < MIN_EXPECTED:
        notes.append(f"too few texts with {what}, or without, for a reliable z")
    error, freedom = errors[pairs.index(largest)]
    value, half = abs(largest["z"]), error * float(stdtrit(freedom, 1 - 0.025 / len(pairs)))
    ends = {"low": max(0.0, value - half), "high": value + half}
    return Score(value=value, **ends, n=len(flags), details=details, notes=tuple(notes))


def _error_of_z(groups: Sequence[tuple[int, float, float]]) -> tuple[float, float]:
    """Return z's standard error and Welch's degrees of freedom.

    Each of the two groups is given as its size and its `design_effect`.
    """
    variances = [effect / size for size, effect, _ in groups]
    doubt = sum(variance**2 / group[2] for variance, group in zip(variances, groups, strict=True))
    error = math.sqrt(sum(variances) / sum(1 / size for size, _, _ in groups))
    return error, sum(variances) ** 2 / doubt if doubt else math.inf


def z_draws(resampler: Resampler, hits: ArrayLike, groups: ArrayLike) -> Draws:
    """Return the largest |z| in each resample. It is 0 where the rates have no variance."""
    counts, sizes = resampler.sums_by(hits, groups), resampler.sums_by(1, groups)
    largest = np.zeros(len(counts))
    for pair in map(list, combinations(range(counts.shape[1]), 2)):
        pair_counts, size = counts[:, pair], sizes[:, pair]
        pooled = pair_counts.sum(1) / size.sum(1)
        variance = (pooled * (1 - pooled) * (1 / size).sum(1)).clip(min=1e-12)
        largest = np.maximum(largest, np.ptp(pair_counts / size, axis=1) / np.sqrt(variance))
    return resampler.draws(largest)
