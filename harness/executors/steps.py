"""The work that a plan still needs, in steps that any process can do."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from bias_bench.core.progress import notice
from bias_bench.leaderboard.store.entries import Cell, Entry
from bias_bench.leaderboard.store.store import Store
from bias_bench.plan import keys
from bias_bench.plan.jobs import Job, Measurement

#: When the run began, and a cell's place in its plan.
Order = tuple[float, int]
#: The reason why each step failed, by its key.
Failures = dict[str, str]


@dataclass(frozen=True)
class Step:
    """One unit of work, which is a job's fit or one of its cells.

    `awaits` is the key of a fit that must come first.
    """

    job: Job
    measurement: Measurement | None = None
    order: Order = (0.0, 0)
    awaits: str | None = None

    @property
    def key(self) -> str:
        return (
            keys.cell_key(self.job, self.measurement)
            if self.measurement
            else keys.fit_key(self.job)
        )

    @property
    def may_train(self) -> bool:
        return self.measurement is None or self.measurement.tunes

    @property
    def mixed_precision(self) -> str:
        owner = self.measurement.metric if self.measurement else self.job.recipe.method
        return str(getattr(owner.options, "mixed_precision", "no")) if self.may_train else "no"

    def needs_accelerate(self, processes: int) -> bool:
        return self.mixed_precision == "fp16" or (self.may_train and processes > 1)

    def is_stored(self, store: Store) -> bool:
        return bool(store.cell(self.key) if self.measurement else store.fit(self.key))

    def fail(self, reason: str, failures: Failures) -> None:
        failures[self.key] = reason
        what = self.measurement.name if self.measurement else "fitting"
        notice(f"{self.job.title}: {what} failed: {reason}")


def cells_of(jobs: Sequence[Job], began: float) -> Iterator[tuple[Job, Measurement, Order]]:
    cells = ((job, measurement) for job in jobs for measurement in job.measurements)
    return ((job, measurement, (began, place)) for place, (job, measurement) in enumerate(cells))


def pending_steps(jobs: Sequence[Job], store: Store, began: float) -> list[Step]:
    """List the steps that are not stored yet, in order, each fit before its first cell."""
    steps: dict[str, Step] = {}
    for job, measurement, order in cells_of(jobs, began):
        key, unavailable = (
            keys.cell_key(job, measurement),
            measurement.unavailable or job.recipe.unavailable,
        )
        if unavailable or key in steps or store.cell(key):
            continue
        bare, awaits = replace(job, measurements=[]), None
        if _reads_fit(job, measurement, store) and (
            keys.fit_key(job) in steps or not store.fit(keys.fit_key(job))
        ):
            steps.setdefault(awaits := keys.fit_key(job), Step(bare))
        steps[key] = Step(bare, measurement, order, awaits)
    return list(steps.values())


def _reads_fit(job: Job, measurement: Measurement, store: Store) -> bool:
    if not job.has_fit or job.why_not(measurement):
        return False
    texts = [key for key, _ in keys.text_blocks(job, measurement)]
    return not (texts and all(map(store.texts, texts)))


def shared_work(step: Step) -> Hashable:
    """Return a value that is equal for cells that share a fine-tuning or generated texts."""
    if not step.measurement:
        return step.key
    metric = step.measurement.metric
    name = metric.trains_as[0] if metric.trains_as else metric.name
    return keys.fit_key(step.job), step.job.row.seed, name, metric.cell_group, step.awaits


def grouped(steps: Sequence[Step], key: Callable[[Step], Hashable]) -> list[list[Step]]:
    groups = defaultdict(list)
    for step in steps:
        groups[key(step)].append(step)
    return list(groups.values())


def entry_of(job: Job, measurement: Measurement, cell: Cell, order: Order) -> Entry:
    metric = measurement.metric
    return Entry(
        row=job.row,
        suite=measurement.suite,
        metric=metric.name,
        protocol=metric.protocol,
        key=keys.cell_key(job, measurement),
        cell=cell,
        order=order,
        family=measurement.family,
    )
