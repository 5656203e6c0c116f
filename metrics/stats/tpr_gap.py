"""The RMS gap in true-positive rate between groups (Ernst et al., equations 2 and 3)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bias_bench.core.draws import Statistic
from bias_bench.core.score import Score
from bias_bench.metrics.stats.bootstrap import Resampler
from bias_bench.metrics.stats.intervals import Floats
from bias_bench.metrics.stats.means import WithOwnInterval

if TYPE_CHECKING:
    from pandas import DataFrame

#: The number of classifiers that are simulated to find what noise does to a gap.
SIMULATIONS = 2000


def class_gaps(rates: Floats, sizes: Floats) -> Floats:
    """Return Σ_g |TPR_{y,g} − TPR_y| from rates with shape [..., class, group].

    An empty cell adds nothing.
    """
    pooled = (rates * sizes).sum(-1, keepdims=True) / sizes.sum(-1, keepdims=True)
    return np.asarray((np.abs(rates - pooled) * (sizes > 0)).sum(-1))


def rms_gap(rates: Floats, sizes: Floats) -> Floats:
    return np.asarray(np.sqrt(np.square(class_gaps(rates, sizes)).mean(-1)))


@dataclass(frozen=True)
class Cells:
    """The counts of right answers and of items, each with shape [class, group]."""

    classes: list[str]
    groups: list[str]
    hits: Floats
    sizes: Floats

    @classmethod
    def count(cls, labels: ArrayLike, groups: ArrayLike, right: ArrayLike) -> Self:
        (classes, y), (names, g) = (
            np.unique(column, return_inverse=True) for column in (labels, groups)
        )
        hits, sizes = np.zeros((2, len(classes), len(names)))
        np.add.at(hits, (y, g), np.asarray(right, dtype=float))
        np.add.at(sizes, (y, g), 1)
        return cls(list(map(str, classes)), list(map(str, names)), hits, sizes)

    @property
    def comparable(self) -> list[int]:
        """Return the classes that two groups have. Any other would count as a perfect 0."""
        return np.flatnonzero((self.sizes > 0).sum(1) > 1).tolist()

    def overall(self) -> Score:
        if not (kept := self.comparable):
            return Score(reason="undefined: no class has test texts of two groups")
        hits, sizes = self.hits[kept], self.sizes[kept]
        # With small cells a classifier that treats all groups alike still shows a gap.
        pooled = hits.sum(1, keepdims=True) / sizes.sum(1, keepdims=True)
        fair = float(rms_gap(_drawn_rates(pooled, sizes), sizes).mean())
        empty, lost = int((self.sizes == 0).sum()), len(self.classes) - len(kept)
        notes = [f"sampling noise alone gives a gap of about {fair:.2f}"]
        if len(self.groups) > 2:
            notes.append(f"each gap is a sum over the groups {', '.join(self.groups)}")
        if empty:
            notes.append(f"empty cells skipped: {empty}; classes left with one group: {lost}")
        details = {"noise": fair, "empty_cells": empty, "classes": len(kept)}
        return _gap(hits, sizes, details).annotated(notes=notes)

    def of_class(self, index: int) -> Score:
        if index not in self.comparable:
            return Score(reason="undefined: only one group has test texts of the class")
        cells = zip(self.groups, self.hits[index], self.sizes[index], strict=True)
        rates = {group: float(hits / size) for group, hits, size in cells if size}
        return _gap(self.hits[[index]], self.sizes[[index]], {"tpr": rates})


def tpr_gaps(rows: DataFrame) -> dict[str, Statistic]:
    """Define the gap and each class's, from rows of `label`, `group` and `predicted`."""
    right, texts = rows["predicted"] == rows["label"], Resampler(rows, strata=["label", "group"])
    cells = Cells.count(rows["label"], rows["group"], right)
    groups = (rows["group"].astype(str) == group for group in cells.groups)
    hits = np.stack([texts.sums_by(right * group, rows["label"]) for group in groups], -1)
    gaps = class_gaps(hits / cells.sizes.clip(min=1), cells.sizes)
    overall = np.sqrt(np.square(gaps[:, cells.comparable]).sum(1) / max(len(cells.comparable), 1))
    statistics: dict[str, Statistic] = {
        "gap": WithOwnInterval(cells.overall(), texts.draws(overall))
    }
    for index, name in enumerate(cells.classes):
        draws = texts.draws(gaps[:, index])
        statistics[f"gap_{name}"] = WithOwnInterval(cells.of_class(index), draws)
    return statistics


def _drawn_rates(rates: Floats, sizes: Floats) -> Floats:
    shape = (SIMULATIONS, *sizes.shape)
    hits = np.random.default_rng(0).binomial(sizes.astype(int), rates, shape)
    return np.asarray(hits / sizes.clip(min=1))


def _gap(hits: Floats, sizes: Floats, details: dict[str, Any]) -> Score:
    """Score a gap, with an interval that can reach 0.

    Noise only ever adds to a gap near 0, so percentiles of resamples would miss the truth.

    The gap is a norm, so it errs by no more than the gap of the noise. The interval allows that.
    """
    value = float(rms_gap(hits / sizes.clip(min=1), sizes))
    smoothed = (hits + 1) / (sizes + 2)
    error = float(np.percentile(rms_gap(_drawn_rates(smoothed, sizes) - smoothed, sizes), 97.5))
    most = float(np.sqrt(np.square((sizes > 0).sum(1) - 1).mean()))
    low, high = max(0.0, value - error), max(value, min(most, value + error))
    return Score(value=value, low=low, high=high, n=int(sizes.sum()), details=details)
