"""Carry out a plan: reuse what is stored, have the rest done, and give every cell's entry."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from bias_bench.core.errors import CannotWrite
from bias_bench.core.progress import notice
from bias_bench.core.score import Score
from bias_bench.executors.options import Execution, SlurmOptions
from bias_bench.executors.steps import Failures, Step, cells_of, entry_of, pending_steps
from bias_bench.executors.transport import PayloadBuilder
from bias_bench.executors.upgrade import upgrade_stored
from bias_bench.leaderboard.entries import NOT_RUN as NOT_RUN, Cell, Entry
from bias_bench.leaderboard.store import Store
from bias_bench.plan.jobs import Job, Measurement


def preview(jobs: Sequence[Job], store: Store) -> list[Entry]:
    """Return the entries as they stand, with no work done and nothing written."""
    return list(_entries(jobs, store, time.time(), {}))


def execute(
    jobs: Sequence[Job],
    store: Store,
    device: str | None,
    execution: Execution | None = None,
    slurm: SlurmOptions | None = None,
) -> list[Entry]:
    began, failures = time.time(), {}
    upgrade_stored(jobs, store)
    if (steps := pending_steps(jobs, store, began)) or (device and not slurm):
        # Stored cells take their places first, so that a resumed run leaves the same order.
        for entry in _entries(jobs, store, began, {}):
            with suppress(CannotWrite):
                if entry.key:
                    store.put_entry(entry)
        failures = _work(steps, store, device, execution or Execution(), slurm)
    entries = [_kept(entry, store) for entry in _entries(jobs, store, began, failures)]
    store.make_latest(entries, began)
    return entries


def fit_alone(job: Job, store: Store, device: str | None) -> str | None:
    """Fit a job's method and measure nothing. Return the reason if that fails."""
    return _work([Step(job)], store, device, Execution(), None).get(job.fit_key)


def _work(
    steps: Sequence[Step],
    store: Store,
    device: str | None,
    execution: Execution,
    slurm: SlurmOptions | None,
) -> Failures:
    builder = PayloadBuilder(steps if slurm or _leaves_process(steps, execution) else ())
    # These load transformers, which a repeated command does not need.
    from bias_bench.executors.local import run_locally
    from bias_bench.executors.slurm import run_on_slurm
    from bias_bench.executors.worker import Worker

    # A login node may lack the device that its cluster has.
    worker = Worker(store, "cpu" if slurm else device)
    worker.check([_with_cell(step) for step in steps])
    if slurm or _leaves_process(steps, execution):
        worker.release()
    if slurm:
        return run_on_slurm(steps, store, device, execution, slurm, builder)
    return run_locally(steps, store, device, execution, builder, worker)


def _with_cell(step: Step) -> Job:
    return replace(step.job, measurements=[step.measurement] if step.measurement else [])


def _leaves_process(steps: Sequence[Step], execution: Execution) -> bool:
    return (execution.jobs or 1) > 1 or any(
        step.needs_accelerate(execution.processes) for step in steps
    )


def _entries(
    jobs: Sequence[Job], store: Store, began: float, failures: Mapping[str, str]
) -> Iterator[Entry]:
    for job, measurement, order in cells_of(jobs, began):
        key = job.cell_key(measurement)
        reason = measurement.unavailable or job.recipe.unavailable or failures.get(key)
        if cell := None if reason else store.cell(key):
            yield entry_of(job, measurement, cell, order)
        else:
            missing = _missing(measurement, reason or NOT_RUN)
            yield entry_of(job, measurement, missing, order).model_copy(update={"key": None})


def _kept(entry: Entry, store: Store) -> Entry:
    """Store an entry.

    If it cannot be written, it is shown as a failure, since `table` would lack it.
    """
    try:
        if entry.key:
            store.put_entry(entry)
        elif entry.row.seed is not None and entry.cell.signature and not entry.is_trial:
            store.put_failure(entry)
    except CannotWrite as error:
        notice(str(error))
        return entry.model_copy(update={"key": None})
    return entry


def _missing(measurement: Measurement, reason: str) -> Cell:
    specs = tuple(measurement.metric.scores)
    scores = {spec.name: Score(reason=reason) for spec in specs}
    return Cell(signature=measurement.signature, specs=specs, scores=scores)
