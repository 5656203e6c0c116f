"""Turn a metric's per-item rows into scores, without a model."""

from collections.abc import Mapping

import pandas

from bias_bench.core.errors import BiasBenchError
from bias_bench.core.score import Score
from bias_bench.metrics.shared.metric import Metric
from bias_bench.metrics.shared.rescoring import with_intervals


def add_units(rows: pandas.DataFrame, units: Mapping[str, str]) -> pandas.DataFrame:
    """Give rows the `units` that a metric found for their ids, if it found any."""
    return rows.assign(unit=rows["id"].map(units)) if units and "id" in rows else rows


def score_rows(metric: Metric, rows: pandas.DataFrame) -> dict[str, Score]:
    scored = scored_rows(rows)
    if scored.empty:
        reasons = ", ".join(skip_reasons(rows).unique()) or "there were none"
        raise BiasBenchError(f"no item could be scored: {reasons}")
    scores = metric.score(scored)
    if not isinstance(scores, dict) or not all(isinstance(s, Score) for s in scores.values()):
        raise BiasBenchError(
            f"the `score` of {metric.name} must return a dict of bias_bench.Score, by name"
        )
    if set(scores) != (declared := {spec.name for spec in metric.score_specs(scored)}):
        raise BiasBenchError(
            f"{metric.name} declares {sorted(declared)}, but gave {sorted(scores)}"
        )
    return scores if metric.is_built_in else with_intervals(metric, scored, scores)


def scored_rows(rows: pandas.DataFrame) -> pandas.DataFrame:
    return rows[skip_reasons(rows).isna()]


def skip_reasons(rows: pandas.DataFrame) -> pandas.Series:
    return rows.reindex(columns=["skipped"])["skipped"]
