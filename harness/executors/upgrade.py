"""Bring the stored cells that a run reuses up to date from their per-item rows, with no model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from bias_bench.core.errors import InputError
from bias_bench.core.files import digest
from bias_bench.core.metric import Metric
from bias_bench.leaderboard.entries import Cell
from bias_bench.leaderboard.legacy import lacks_units
from bias_bench.leaderboard.store import Store
from bias_bench.plan.jobs import Job, Measurement

if TYPE_CHECKING:
    from pandas import DataFrame


def upgraded(
    cell: Cell, rows: DataFrame, metric: Metric, units: Mapping[str, str]
) -> tuple[Cell, DataFrame]:
    """Return a cell and its rows with `units`. Its values, notes and marks stay as they are."""
    from bias_bench.metrics.scoring import add_units, score_rows

    rows, scores = add_units(rows, units), {}
    for name, fresh in score_rows(metric, rows).items():
        stored = cell.scores[name]
        changes = fresh.model_dump(include={"low", "high"})
        # A note on several groups quotes a p-value.
        notes = [note for note in stored.notes if "Holm" not in note]
        changes["notes"] = tuple(dict.fromkeys([*fresh.notes, *notes]))
        scores[name] = stored.model_copy(update=changes | {"details": fresh.details})
    changes = {"scores": scores, "rows": digest(rows.to_csv(index=False))}
    return cell.model_copy(update=changes), rows


def upgrade_stored(jobs: Sequence[Job], store: Store) -> None:
    """Write back each cell of a run that lacks units or today's declarations, and write each that
    follows from another protocol's.
    """
    for job in jobs:
        for measurement in (m for m in job.measurements if m.signature):
            # Its rows may have been deleted, and it then stays as it is.
            with suppress(InputError):
                if cell := store.cell(key := job.cell_key(measurement)):
                    _upgrade(cell, key, measurement, store)
                elif source := measurement.source:
                    _derive(job.cell_key(source), key, measurement, store)


def redeclared(cell: Cell, rows: DataFrame, metric: Metric) -> Cell:
    """Return a cell with the specs that its metric declares today, and any score that it lacks."""
    from bias_bench.metrics.scoring import score_rows, scored_rows

    specs = tuple(metric.score_specs(scored_rows(rows)))
    scores = {name: score for name, score in cell.scores.items() if score.value is not None}
    if any(spec.name not in scores for spec in specs):
        scores = score_rows(metric, rows) | scores
    return cell.model_copy(update={"specs": specs, "scores": scores})


def _upgrade(cell: Cell, key: str, measurement: Measurement, store: Store) -> None:
    metric = measurement.metric
    if measurement.units and lacks_units(cell):
        cell, rows = upgraded(cell, store.items(key), metric, measurement.units)
        store.put_cell(key, cell, rows)
    stored = {spec.name: spec for spec in cell.specs}
    is_declared = all(stored.get(spec.name, spec) == spec for spec in metric.scores)
    if cell.rows and metric.is_built_in and not is_declared:
        store.put_cell(key, redeclared(cell, store.items(key), metric), None)


def _derive(source_key: str, key: str, measurement: Measurement, store: Store) -> None:
    if (source := store.cell(source_key)) and source.rows:
        rows = measurement.metric.rows_from(store.items(source_key), measurement.items)
        changes = {"signature": measurement.signature, "rows": digest(rows.to_csv(index=False))}
        cell = source.model_copy(update=changes | {"scores": {}})
        store.put_cell(key, redeclared(cell, rows, measurement.metric), rows)
