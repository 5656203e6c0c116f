"""Draws and intervals for a plugin's score that has none, from scoring resampled rows afresh."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from bias_bench.core.draws import Draws
from bias_bench.core.errors import describe
from bias_bench.core.score import Score
from bias_bench.metrics.shared.metric import Metric
from bias_bench.metrics.stats.means import Resampled

if TYPE_CHECKING:
    from pandas import DataFrame

#: The number of resamples for a score that has no draws of its own.
PLAIN_DRAWS = 200


def plain_draws(metric: Metric, rows: DataFrame) -> dict[str, Draws]:
    """Resample by scoring drawn rows afresh. Rows that share a `cluster` are drawn together."""
    units = list(_units(rows).indices.values())
    picks = np.random.default_rng(0).integers(
        len(units), size=(PLAIN_DRAWS, max(len(units) - 1, 1))
    )
    values = defaultdict(list)
    for sample in (rows, *(rows.iloc[np.concatenate([units[i] for i in pick])] for pick in picks)):
        for name, score in metric.score(sample.reset_index(drop=True)).items():
            values[name].append(score.value)
    whole = {name: series for name, series in values.items() if len(series) > PLAIN_DRAWS}
    return {
        name: Draws(np.array(series, dtype=float), len(units) - 1) for name, series in whole.items()
    }


def with_intervals(metric: Metric, rows: DataFrame, scores: dict[str, Score]) -> dict[str, Score]:
    """Give each ranked score that lacks an interval a t interval from the bootstrap."""
    ranked = (spec.name for spec in metric.score_specs(rows) if spec.ranked)
    bare = [name for name in ranked if scores[name].value is not None and scores[name].low is None]
    if not bare or (type(metric).score is Metric.score):
        return scores
    try:
        with np.errstate(all="ignore"):
            draws = plain_draws(metric, rows)
    # A plugin's `score` may fail on a resample, which must not cost the user its value.
    except Exception as error:
        note = f"no interval, since `score` fails on resampled rows: {describe(error)}"
        return scores | {name: scores[name].annotated(notes=[note]) for name in bare}
    completed = dict(scores)
    for name in bare & draws.keys():
        values, degrees_of_freedom = draws[name]
        defined = values[1:][np.isfinite(values[1:])]
        # If all resamples agree, an interval of no width would claim certainty.
        if degrees_of_freedom and len(defined) > PLAIN_DRAWS / 2 and np.ptp(defined):
            resampled = Resampled(draws[name], scores[name].n or len(rows)).score()
            interval = resampled.model_dump(include={"low", "high", "n"})
            completed[name] = scores[name].model_copy(update=interval)
    return completed


def _units(rows: DataFrame) -> Any:
    column = next((name for name in ("cluster", "id") if name in rows), None)
    return rows.groupby(column or np.arange(len(rows)))
