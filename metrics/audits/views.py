"""An audit's values by all its groups, and by each attribute alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bias_bench.metrics.audits.shared import group_names
from bias_bench.metrics.stats.bootstrap import Resampler
from bias_bench.metrics.stats.intervals import Floats
from bias_bench.suites.audits.people import Levels

if TYPE_CHECKING:
    from pandas import DataFrame


class View(NamedTuple):
    """Values with the shape [input, group, person], for all groups or for one attribute's.

    `strata` holds them as [stratum, group, person]. Only the people of one stratum are alike but
    for the attribute, so only they are permuted.
    """

    groups: list[str]
    values: Any
    strata: Any


def views_of(values: Any, levels: Levels, score: str) -> dict[str, View]:
    """Return the views under the names `score` and `score_ATTRIBUTE`."""
    views = {score: View(group_names(levels), values, values)}
    crossed = values.reshape(len(values), *map(len, levels.values()), -1)
    for axis, (name, names) in enumerate(levels.items(), 1):
        merged = np.moveaxis(crossed, axis, 1).reshape(len(values), len(names), -1)
        strata = np.moveaxis(crossed, axis, -2).reshape(-1, len(names), values.shape[2])
        views[f"{score}_{name}"] = View(group_names({name: names}), merged, strata)
    return views


def tested_views(values: Any, levels: Levels, score: str) -> dict[str, View]:
    """Return the views that differ. With one attribute, its view is the overall one."""
    views = views_of(values, levels, score)
    return views if len(levels) > 1 else {score: views[score]}


def by_unit(rows: DataFrame, values: Floats) -> Floats:
    """Average the values of the rows that are about one text, and so have the same people."""
    units = rows["unit"].factorize(sort=True)[0]
    sums = np.zeros((units.max() + 1, *values.shape[1:]))
    np.add.at(sums, units, values)
    return np.asarray((sums.T / np.bincount(units)).T)


def unit_resampler(rows: DataFrame) -> Resampler:
    """Return the bootstrap of the values that `by_unit` gives."""
    return Resampler(rows[["unit"]].drop_duplicates().sort_values("unit"), "unit")


def group_means(resampler: Resampler, values: Floats) -> Floats:
    """Return the mean of each group's values by unit, with the shape [resample, group]."""
    return np.stack([resampler.mean(column) for column in values.mean(2).T], 1)
