"""Find the cells on which a fit left every output as it was, though it claims to act there."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from bias_bench.core.errors import InputError
from bias_bench.executors.steps import Failures
from bias_bench.leaderboard.store.entries import BASE, CHECKPOINT, Cell
from bias_bench.leaderboard.store.store import Store
from bias_bench.plan import keys
from bias_bench.plan.jobs import Job, Measurement

PROBABILITIES = "probabilities"


def cells_without_effect(jobs: Sequence[Job], store: Store) -> Failures:
    """Return the reason for which each such cell fails, by its key.

    Its scores would be the untouched model's under a method's name. A checkpoint from elsewhere may
    really be the same model, and is not judged.
    """
    untouched = {
        (job.row.weights, str(measurement.signature), job.row.seed): cell.rows
        for job in jobs
        if job.row.method == BASE
        for measurement in job.measurements
        if (cell := store.cell(keys.cell_key(job, measurement)))
    }

    def is_same(job: Job, measurement: Measurement, cell: Cell) -> bool:
        seed = job.row.seed if measurement.metric.uses_seed else None
        return cell.rows == untouched.get((job.row.weights, str(measurement.signature), seed))

    # For each fit and each way of running its model, whether each cell is the same as before.
    ways: dict[str, dict[str, dict[str, bool]]] = defaultdict(lambda: defaultdict(dict))
    for job in (job for job in jobs if job.has_fit and job.row.method != CHECKPOINT):
        for measurement in job.measurements:
            if (cell := store.cell(key := keys.cell_key(job, measurement))) and cell.rows:
                ways[keys.fit_key(job)][_way(measurement)][key] = is_same(job, measurement, cell)
    failures: Failures = {}
    for fit, by_way in ways.items():
        idle = [way for way, cells in by_way.items() if all(cells.values())]
        # A fit that changes only the language-model head rightly leaves all but probabilities.
        if PROBABILITIES in by_way and by_way.keys() - idle == {PROBABILITIES}:
            continue
        for way in idle:
            if any(_would_show_a_change(key, fit, store) for key in by_way[way]):
                reason = (
                    f"the fit changed none of the model's {way} on these items. Check that it "
                    "changes weights or calls `add`, and what it declares in `offers`"
                )
                failures |= dict.fromkeys(by_way[way], reason)
    return failures


def _way(measurement: Measurement) -> str:
    metric = measurement.metric
    if metric.uses_own_pooling:
        return "own vectors"
    return metric.needs if metric.needs in (PROBABILITIES, "vectors") else "outputs in fine-tuning"


def _would_show_a_change(key: str, fit_key: str, store: Store) -> bool:
    """Tell whether equal rows prove anything. A small change may well leave labels as they are."""
    if (fit := store.fit(fit_key)) and not fit.changed_tensors:
        return True
    with suppress(InputError):
        numbers = store.items(key).select_dtypes("float").fillna(0)
        return bool((numbers.round(4) != numbers).any(axis=None))
    return False
