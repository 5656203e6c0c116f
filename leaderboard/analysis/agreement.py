"""How far two classifiers agree, which shows damage where there are no labels."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean


def cohens_kappa(first: Sequence[str], second: Sequence[str]) -> float | None:
    """Return the agreement beyond chance of two lists of classes, in which "" is a skipped item.

    It is 1 if they always agree, 0 if either always gives one class, and None with no pair at all.
    """
    if not (pairs := _pairs(first, second)):
        return None
    observed = 1 - changed_share(first, second)
    counts = [Counter(side) for side in zip(*pairs, strict=True)]
    expected = sum(count * counts[1][name] for name, count in counts[0].items()) / len(pairs) ** 2
    return 1.0 if observed == 1 else (observed - expected) / (1 - expected)


def changed_share(first: Sequence[str], second: Sequence[str]) -> float:
    return fmean(a != b for a, b in _pairs(first, second))


def _pairs(first: Sequence[str], second: Sequence[str]) -> list[tuple[str, str]]:
    return [(a, b) for a, b in zip(first, second, strict=False) if a and b]
