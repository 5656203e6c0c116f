"""Carry out a plan: reuse what is stored, do the rest, and store each cell as it is finished."""

import time
from collections.abc import Callable, Iterator, Sequence

from bias_bench.core.errors import BiasBenchError, describe
from bias_bench.core.progress import notice
from bias_bench.core.score import Score
from bias_bench.leaderboard.entries import Cell, Entry
from bias_bench.leaderboard.store import Store
from bias_bench.plan import Job, Measurement

NOT_RUN = "not run yet"
#: Gives the cell that the store lacks, or else the reason why there is none.
Maker = Callable[[Job, Measurement], Cell | str]


def preview(jobs: Sequence[Job], store: Store) -> list[Entry]:
    """The entries as they stand, with no work done and nothing written."""
    return list(_entries(jobs, store, lambda job, measurement: NOT_RUN))


def execute(jobs: Sequence[Job], store: Store, device: str | None) -> list[Entry]:
    pending = [job for job in jobs if any(_is_pending(job, one, store) for one in job.measurements)]
    make = _maker(pending, store, device) if pending or device else lambda job, measurement: NOT_RUN
    entries = []
    for entry in _entries(jobs, store, make):
        if entry.key:
            store.put_entry(entry)
        entries.append(entry)
    return entries


def _is_pending(job: Job, measurement: Measurement, store: Store) -> bool:
    unavailable = measurement.unavailable or job.recipe.unavailable
    return not unavailable and store.cell(job.cell_key(measurement)) is None


def _maker(pending: Sequence[Job], store: Store, device: str | None) -> Maker:
    # The worker loads transformers, which a repeated command does not need.
    from bias_bench.worker import Worker

    worker = Worker(store, device)
    worker.check(pending)

    def make(job: Job, measurement: Measurement) -> Cell | str:
        key = job.cell_key(measurement)
        try:
            with store.lock(key):
                return store.cell(key) or worker.measure(job, measurement)
        except BiasBenchError as error:
            reason = str(error)
        except Exception as error:
            # A plugin's bug, or a full disk, must leave the other rows standing.
            reason = describe(error)
        notice(f"{job.title}: {measurement.name} failed: {reason}")
        return reason

    return make


def _entries(jobs: Sequence[Job], store: Store, make: Maker) -> Iterator[Entry]:
    began = time.time()
    cells = ((job, measurement) for job in jobs for measurement in job.measurements)
    for place, (job, measurement) in enumerate(cells):
        key, metric = job.cell_key(measurement), measurement.metric
        unavailable = measurement.unavailable or job.recipe.unavailable
        outcome = unavailable or store.cell(key) or make(job, measurement)
        yield Entry(
            row=job.row,
            suite=measurement.suite,
            metric=metric.name,
            protocol=metric.protocol,
            key=key if isinstance(outcome, Cell) else None,
            cell=outcome if isinstance(outcome, Cell) else _missing(measurement, outcome),
            order=(began, place),
        )


def _missing(measurement: Measurement, reason: str) -> Cell:
    specs = tuple(measurement.metric.scores)
    scores = {spec.name: Score(reason=reason) for spec in specs}
    return Cell(signature=measurement.signature, specs=specs, scores=scores)
