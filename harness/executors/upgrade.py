"""Correct the intervals of SEAT and BOLD cells that were stored without words and persons."""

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
from bias_bench.plan.jobs import Job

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
    """Write back each such cell that a run reuses. No model is needed."""
    for job in jobs:
        for measurement in (m for m in job.measurements if m.units):
            key = job.cell_key(measurement)
            if (cell := store.cell(key)) and lacks_units(cell):
                # Its rows may have been deleted, and it is then shown with a warning.
                with suppress(InputError):
                    rows = store.items(key)
                    store.put_cell(
                        key, *upgraded(cell, rows, measurement.metric, measurement.units)
                    )
