"""`--dry-run`: how long the cells that are not stored will take, from a timing of the model."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from bias_bench.executors.runner import NOT_RUN
from bias_bench.leaderboard.entries import Entry
from bias_bench.leaderboard.store import Store
from bias_bench.models.load.files import Checkpoint
from bias_bench.plan.jobs import Job, Measurement

CACHED = "cached"


def estimate_cells(
    jobs: Sequence[Job], entries: Sequence[Entry], store: Store, device: str | None
) -> Iterator[dict[str, Any]]:
    """Yield the status and the estimated time of each entry.

    A fit's time is counted with the first cell that needs it.
    """

    @cache
    def pace(checkpoint: Checkpoint) -> Any:
        from bias_bench.models.runtime.throughput import measure_throughput

        return measure_throughput(checkpoint, device)

    counted: set[str] = set()

    def is_new(key: str) -> bool:
        was_counted = key in counted
        counted.add(key)
        return not was_counted

    def pending(job: Job, measurement: Measurement) -> tuple[str, float]:
        method, model = job.recipe.method, pace(job.checkpoint)
        if method.is_reference or not is_new(job.cell_key(measurement)):
            return NOT_RUN, 0
        if reason := job.why_not(measurement, model.kind):
            return f"not applicable: {reason}", 0
        work = measurement.metric.work(measurement.items, model.layers)
        if job.has_fit and is_new(job.fit_key) and not store.fit(job.fit_key):
            work += method.work(job.recipe.corpus, model.layers)
        return NOT_RUN, work / model.tokens_per_second

    cells = ((job, measurement) for job in jobs for measurement in job.measurements)
    for (job, measurement), entry in zip(cells, entries, strict=True):
        status, seconds = CACHED, 0.0
        if not entry.key:
            reason = measurement.unavailable or job.recipe.unavailable
            status, seconds = (reason, 0) if reason else pending(job, measurement)
        row = job.row
        names = {"model": row.model or None, "label": row.label, "seed": row.seed}
        names |= {"suite": measurement.suite, "cell": measurement.name}
        yield names | {"status": status, "seconds": seconds}
