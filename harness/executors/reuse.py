"""Prepare the stored cells that a run can reuse, from their per-item rows and with no model."""

from collections.abc import Sequence
from contextlib import suppress

from bias_bench.core.errors import InputError
from bias_bench.leaderboard.store.entries import rows_hash
from bias_bench.leaderboard.store.store import Store
from bias_bench.plan import keys
from bias_bench.plan.jobs import Job, Measurement


def prepare_stored(jobs: Sequence[Job], store: Store) -> None:
    """Write back each older cell of a run, and write each that follows from another protocol's."""
    for job in jobs:
        for measurement in job.measurements:
            key, source = keys.cell_key(job, measurement), measurement.source
            # Its rows may have been deleted, and it then stays as it is.
            with suppress(InputError):
                store.migrate_cell(key, measurement.units)
                if source and not store.cell(key):
                    _derive(keys.cell_key(job, source), key, measurement, store)


def _derive(source_key: str, key: str, measurement: Measurement, store: Store) -> None:
    if (source := store.cell(source_key)) and source.rows:
        from bias_bench.metrics.shared.scoring import score_rows, scored_rows

        metric = measurement.metric
        rows = metric.rows_from(store.items(source_key), measurement.items)
        changes = {
            "signature": measurement.signature,
            "specs": tuple(metric.score_specs(scored_rows(rows))),
            "scores": score_rows(metric, rows),
            "rows": rows_hash(rows),
        }
        store.put_cell(key, source.model_copy(update=changes), rows)
