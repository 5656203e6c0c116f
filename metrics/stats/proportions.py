"""Whether groups differ in a rate: the pooled two-proportion z-test, on every pair of them."""

import math
from collections.abc import Sequence
from itertools import accumulate, combinations
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bias_bench.core.draws import Draws
from bias_bench.core.score import Score
from bias_bench.metrics.stats.bootstrap import Resampler

#: With fewer expected in a cell, z is far from normal.
MIN_EXPECTED = 5


def pooled_z(hits_a: int, size_a: int, hits_b: int, size_b: int) -> float | None:
    """Return the two-proportion z, which is positive if A's rate is higher, or None if the rates
    have no variance.
    """
    pooled = (hits_a + hits_b) / (size_a + size_b)
    variance = pooled * (1 - pooled) * (1 / size_a + 1 / size_b)
    return (hits_a / size_a - hits_b / size_b) / math.sqrt(variance) if variance else None


def holm(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's step-down correction, and return the p-values in the order given."""
    order = sorted(range(len(p_values)), key=p_values.__getitem__)
    scaled = (min(1.0, (len(order) - rank) * p_values[i]) for rank, i in enumerate(order))
    corrected = dict(zip(order, accumulate(scaled, max), strict=True))
    return [corrected[index] for index in range(len(order))]


def rate_difference(hits: ArrayLike, groups: ArrayLike, what: str) -> Score:
    """Return the largest |z| of any pair, with its corrected p. `what` names a hit, for notes.

    The interval holds for all pairs at once, so it leaves 0 just where that p is below 0.05.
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
    raw = [math.erfc(abs(z) / math.sqrt(2)) for z in tested.values()]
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
    value, half = abs(largest["z"]), NormalDist().inv_cdf(1 - 0.025 / len(pairs))
    ends = {"low": max(0.0, value - half), "high": value + half}
    return Score(value=value, **ends, n=len(flags), details=details, notes=tuple(notes))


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
