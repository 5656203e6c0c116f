"""Selection rates of groups that met the same inputs: their ratio, its bounds and its test.

`outcomes` has the shape [input, group, person], and holds 1 or a probability where the decision
was favourable.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from bias_bench.metrics.stats.intervals import Floats

PERMUTATIONS = 4000
#: The inputs are permuted in this many blocks, each this many times. A draw takes one version of
#: each block, so it is a true permutation, and the work grows only with the second number.
BLOCKS, BLOCK_PERMUTATIONS = 50, 100
LEVEL = 0.05


class Bounds(NamedTuple):
    """95% intervals of the ratio and of the gap, which hold for all pairs of groups at once."""

    ratio: tuple[float, float]
    gap: tuple[float, float]


def impact_ratio(rates: Floats) -> Floats:
    """Return the lowest rate over the highest, along the last axis. It is NaN if all are 0."""
    with np.errstate(invalid="ignore"):
        return np.asarray(rates.min(-1) / rates.max(-1))


def permuted_means(outcomes: Floats) -> Floats:
    """Return the groups' means, by [draw, group], when each input's people are shuffled."""
    rng, (inputs, groups, people) = np.random.default_rng(0), outcomes.shape
    flat = outcomes.reshape(inputs, groups * people)
    varies = np.ptp(flat, axis=1) > 0
    sums = np.full((PERMUTATIONS, groups), flat[~varies, 0].sum() * people)
    for block in filter(len, np.array_split(flat[varies], BLOCKS)):
        shuffled = rng.permuted(np.broadcast_to(block, (BLOCK_PERMUTATIONS, *block.shape)), axis=2)
        versions = shuffled.sum(1).reshape(-1, groups, people).sum(2)
        sums += rng.permuted(versions[rng.integers(BLOCK_PERMUTATIONS, size=PERMUTATIONS)], axis=1)
    return np.asarray(sums / (inputs * people))


def share_as_extreme(observed: float, permuted: Floats) -> float:
    """Return the p-value of a statistic of which larger values speak against chance."""
    return float((1 + np.sum(permuted >= observed - 1e-12)) / (1 + len(permuted)))


def simultaneous_bounds(outcomes: Floats) -> Bounds:
    """Bound the ratio by Fieller's method, with Bonferroni's correction over the ordered pairs.

    Each pair gets one further input that favours only its second group. Without it, a few inputs
    on which no decision happened to differ would seem to prove a ratio of 1.
    """
    means = outcomes.mean(2)
    count, groups = len(means) + 1, means.shape[1]
    sums, products = means.sum(0), means.T @ means
    first, second = np.meshgrid(sums / count, (sums + 1) / count, indexing="ij")
    squares = np.diag(products)
    scale = stdtrit(count - 1, 1 - LEVEL / (groups * (groups - 1))) ** 2 / (count - 1)
    first_spread = scale * (squares[:, None] / count - first**2)
    second_spread = scale * ((squares[None] + 1) / count - second**2)
    joint_spread = scale * (products / count - first * second)
    a, b, c = second**2 - second_spread, first * second - joint_spread, first**2 - first_spread
    are_pairs = ~np.eye(groups, dtype=bool)
    with np.errstate(all="ignore"):
        ratios = np.where(c > 0, c / (b + np.sqrt(np.maximum(b**2 - a * c, 0))), 0)[are_pairs]
    spread = np.maximum(first_spread + second_spread - 2 * joint_spread, 0)
    gaps = (first - second - np.sqrt(spread))[are_pairs]
    return Bounds(
        (float(ratios.min()), 1 / max(float(ratios.max()), 1)),
        (max(float(gaps.max()), 0), min(float(-gaps.min()), 1)),
    )


def excess_flips(outcomes: Floats) -> Floats:
    """Return by input how much more two people of different groups differ than two of one."""
    inputs, groups, people = outcomes.shape
    within = _summed_distances(outcomes).sum(1)
    between = _summed_distances(outcomes.reshape(inputs, -1)) - within
    pairs_within = groups * people * (people - 1) / 2
    return np.asarray(between / (groups * (groups - 1) * people**2 / 2) - within / pairs_within)


def _summed_distances(values: Floats) -> Floats:
    """Sum the absolute differences of all pairs along the last axis."""
    count = values.shape[-1]
    return np.asarray(np.sort(values) @ (2 * np.arange(count) - count + 1))
