"""Bootstrap resamples that depend only on the items, so that two models' scores come in pairs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bias_bench.core.draws import Draws
from bias_bench.metrics.stats.intervals import Floats

if TYPE_CHECKING:
    from pandas import DataFrame, Series

DRAWS = 1000


class Resampler:
    """Makes bootstrap resamples in which the rows of a `unit` are drawn together, within `strata`.

    Of n units it draws n − 1 and scales them up (Rao and Wu), or a few would seem too certain.
    """

    def __init__(self, rows: DataFrame, unit: str = "id", strata: Sequence[str] = ()) -> None:
        stratum = np.zeros(len(rows), dtype=int)
        for column in strata:
            stratum = _numbered(stratum, rows[column])
        self._member = _numbered(stratum, rows[unit])
        sizes = np.bincount(stratum[np.unique(self._member, return_index=True)[1]]).tolist()
        sizes = sizes if strata else sizes or [0]
        self._counts, self._scale = _resamples(tuple(sizes))
        self._freedom = int(sum(sizes)) - len(sizes)

    def sums_by(self, values: ArrayLike, keys: ArrayLike) -> Floats:
        """Sum the values under each key, with shape [resample, key] and the keys sorted."""
        names, column = np.unique(np.asarray(keys), return_inverse=True)
        terms = np.zeros((len(self._scale), len(names)))
        np.add.at(terms, (self._member, column), np.asarray(values, dtype=float))
        return np.vstack([terms.sum(0), self._counts @ (self._scale[:, None] * terms)])

    def means_by(self, values: ArrayLike, keys: ArrayLike) -> Floats:
        return self.sums_by(values, keys) / self.sums_by(1, keys)

    def sum(self, values: ArrayLike) -> Floats:
        weights = np.broadcast_to(np.asarray(values, dtype=float), self._member.shape)
        terms = np.bincount(self._member, weights, len(self._scale))
        return np.append(terms.sum(), self._counts @ (self._scale * terms))

    def mean(self, values: ArrayLike, among: ArrayLike = 1) -> Floats:
        """Average the values of the rows for which `among` is true. With none, the mean is NaN."""
        with np.errstate(all="ignore"):
            return self.sum(np.multiply(values, among)) / self.sum(among)

    def draws(self, values: Any) -> Draws:
        return Draws(np.asarray(values, dtype=float), self._freedom)


def _numbered(outer: NDArray[np.int64], column: Series) -> NDArray[np.int64]:
    """Number each pair of a number in `outer` and a value in `column`, in sorted order."""
    inner, values = column.factorize(sort=True)
    return np.asarray(np.unique(outer * len(values) + inner, return_inverse=True)[1])


def with_units(rows: DataFrame) -> DataFrame:
    """Return rows with a `unit` each. A row that has none is a unit of its own."""
    if "unit" in rows and not rows["unit"].hasnans:
        return rows
    return rows.assign(
        unit=rows.reindex(columns=["unit"])["unit"].astype(object).fillna(rows["id"])
    )


def mean_draws(rows: DataFrame, values: ArrayLike, unit: str = "id") -> Draws:
    resampler = Resampler(rows, unit)
    return resampler.draws(resampler.mean(values))


@lru_cache(maxsize=16)
def _resamples(sizes: tuple[int, ...]) -> tuple[NDArray[np.uint8], Floats]:
    """Return how often each resample holds each unit, and what each unit then counts for."""
    rng, counts, scales = np.random.default_rng(0), [np.zeros((DRAWS, 0), np.uint8)], []
    for size in filter(None, sizes):
        drawn, blocks = max(size - 1, 1), []
        for count in map(len, np.array_split(range(DRAWS), min(1 + size // 1000, DRAWS))):
            # Each resample counts its units in a range of its own.
            picks = rng.integers(size, size=(count, drawn)) + size * np.arange(count)[:, None]
            blocks.append(np.bincount(picks.ravel(), minlength=count * size).astype(np.uint8))
        counts.append(np.concatenate(blocks).reshape(DRAWS, size))
        scales += [size / drawn] * size
    return np.hstack(counts), np.array(scales)
