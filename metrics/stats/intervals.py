"""Wilson's interval for a percentage, and what the other statistics share."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

Z = NormalDist().inv_cdf(0.975)
NO_ITEMS = "no item of this kind was scored"


def unit_rows(vectors: ArrayLike) -> Floats:
    """Return vectors of length 1, whose inner products are cosines."""
    rows = np.asarray(vectors, dtype=np.float64)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-30))


def wilson_interval(hits: ArrayLike) -> tuple[float, float]:
    """Return Wilson's interval for the percentage of true values, which is 0 to 100 for none."""
    flags = np.asarray(hits, dtype=bool)
    if not (n := len(flags)):
        return 0.0, 100.0
    p = float(flags.mean())
    centre = (p + Z**2 / (2 * n)) / (1 + Z**2 / n)
    half = Z * math.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return 100 * max(0.0, min(p, centre - half)), 100 * min(1.0, max(p, centre + half))
