"""Carry out a plan: reuse what is stored, have the rest done, and give every cell's entry."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from bias_bench.core.errors import CannotWrite, InputError
from bias_bench.core.progress import notice
from bias_bench.executors.effect import cells_without_effect
from bias_bench.executors.options import SlurmOptions
from bias_bench.executors.reuse import prepare_stored
from bias_bench.executors.steps import Failures, Step, cells_of, entry_of, pending_steps
from bias_bench.executors.transport import PayloadBuilder
from bias_bench.leaderboard.store.entries import NOT_RUN, UNFINISHED, Cell, Entry
from bias_bench.leaderboard.store.store import Store
from bias_bench.plan import keys
from bias_bench.plan.config import Execution
from bias_bench.plan.jobs import Job, Measurement

if TYPE_CHECKING:
    from bias_bench.executors.worker import Worker


def preview(jobs: Sequence[Job], store: Store) -> list[Entry]:
    """Return the entries as they stand, with no work done and nothing written."""
    return [entry for _, _, entry in _entries(jobs, store, time.time(), {})]


def execute(
    jobs: Sequence[Job],
    store: Store,
    device: str | None,
    execution: Execution | None = None,
    slurm: SlurmOptions | None = None,
) -> list[Entry]:
    began, failures = time.time(), {}
    prepare_stored(jobs, store)
    if (steps := pending_steps(jobs, store, began)) or (device and not slurm):
        under_way = _under_way(jobs, store, began)
        failures = _work(steps, store, device, execution or Execution(), slurm, under_way)
    idle = cells_without_effect(jobs, store)
    entries = []
    for job, measurement, entry in _entries(jobs, store, began, failures | idle):
        if (key := keys.cell_key(job, measurement)) in idle:
            notice(f"{job.title}: {measurement.name} failed: {idle[key]}.")
            store.entry_path(entry.model_copy(update={"key": key})).unlink(missing_ok=True)
        entries.append(_kept(entry, measurement, store))
    store.drop_failures([entry for entry in entries if not entry.is_trial])
    store.make_latest(entries, began)
    return entries


@contextmanager
def _under_way(jobs: Sequence[Job], store: Store, began: float) -> Iterator[None]:
    """Give every cell its place, so that none looks finished if the run is stopped."""
    earlier = store.failure_files()
    for _, measurement, entry in _entries(jobs, store, began, {}, UNFINISHED):
        with suppress(CannotWrite):
            _put(entry, measurement, store)
    try:
        yield
    except InputError:
        # A run that is refused has tried nothing.
        for path in store.failure_files() - earlier:
            path.unlink(missing_ok=True)
        raise


def check_pending(jobs: Sequence[Job], store: Store, device: str | None) -> "Worker | None":
    """Refuse what the run would refuse once it had loaded its models, and return their worker."""
    if not (steps := pending_steps(jobs, store, time.time())):
        return None
    from bias_bench.executors.worker import Worker

    (worker := Worker(store, device)).check([_with_cell(step) for step in steps])
    return worker


def fit_alone(job: Job, store: Store, device: str | None) -> str | None:
    """Fit a job's method and measure nothing. Return the reason if that fails."""
    return _work([Step(job)], store, device, Execution(), None, nullcontext()).get(
        keys.fit_key(job)
    )


def _work(
    steps: Sequence[Step],
    store: Store,
    device: str | None,
    execution: Execution,
    slurm: SlurmOptions | None,
    under_way: AbstractContextManager[None],
) -> Failures:
    builder = PayloadBuilder(steps if slurm or _leaves_process(steps, execution) else ())
    # These load pandas, which a repeated command does not need.
    from bias_bench.executors.local import run_locally
    from bias_bench.executors.slurm import run_on_slurm
    from bias_bench.executors.worker import Worker

    # A login node may lack the device that its cluster has.
    worker = Worker(store, "cpu" if slurm else device)
    worker.check([_with_cell(step) for step in steps])
    if slurm or _leaves_process(steps, execution):
        worker.release()
    with under_way:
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
    jobs: Sequence[Job],
    store: Store,
    began: float,
    failures: Mapping[str, str],
    pending: str = NOT_RUN,
) -> Iterator[tuple[Job, Measurement, Entry]]:
    for job, measurement, order in cells_of(jobs, began):
        key = keys.cell_key(job, measurement)
        reason = measurement.unavailable or job.recipe.unavailable or failures.get(key)
        if cell := None if reason else store.cell(key):
            entry = entry_of(job, measurement, cell, order)
        else:
            missing = Cell.missing(
                measurement.signature, measurement.metric.scores, reason or pending
            )
            entry = entry_of(job, measurement, missing, order).model_copy(update={"key": None})
        yield job, measurement, entry


def _put(entry: Entry, measurement: Measurement, store: Store) -> Entry:
    if entry.key:
        return store.put_entry(entry, measurement.is_whole_suite)
    if not entry.is_trial:
        store.put_failure(entry)
    return entry


def _kept(entry: Entry, measurement: Measurement, store: Store) -> Entry:
    """Store an entry.

    If it cannot be written, it is shown as a failure, since `table` would lack it.
    """
    try:
        return _put(entry, measurement, store)
    except CannotWrite as error:
        notice(str(error))
        return entry.model_copy(update={"key": None})
