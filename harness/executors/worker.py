"""Measure one cell, on a model of this machine or of another source."""

import math
import textwrap
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas

from bias_bench.core.errors import NotApplicable
from bias_bench.core.garbage import collector_paused
from bias_bench.core.items import Item
from bias_bench.core.progress import notice
from bias_bench.core.score import Score, annotate_all
from bias_bench.executors.bookkeeping import lock, provenance_since
from bias_bench.leaderboard.store.entries import Cell, Cost, Fit, Provenance, Texts, rows_hash
from bias_bench.leaderboard.store.store import Store
from bias_bench.metrics.shared.measuring import measure_items
from bias_bench.metrics.shared.metric import Metric, TextMetric
from bias_bench.metrics.shared.scoring import add_units, score_rows, scored_rows, skip_reasons
from bias_bench.models.engine.asking import RemoteEngine
from bias_bench.models.runtime.context import current_context, runtime_context
from bias_bench.plan import keys
from bias_bench.plan.jobs import Job, Measurement

if TYPE_CHECKING:
    from bias_bench.executors.fitted_models import FittedModels

MOST_PREDICTIONS = 1000


class Worker:
    """Measures cells and stores them."""

    def __init__(self, store: Store, device: str | None) -> None:
        self.store, self._device = store, device

    @cached_property
    def local(self) -> "FittedModels":
        """Return the models of this machine. Only they load torch."""
        with collector_paused():
            from bias_bench.executors.fitted_models import FittedModels

        return FittedModels(self.store, self._device)

    def check(self, jobs: Sequence[Job]) -> None:
        """Refuse a bad device, a corrupt model or one that a method cannot fit, before any work."""
        local = [
            job for job in jobs if job.source.checkpoint and not job.recipe.method.is_reference
        ]
        if local or self._device not in (None, "cpu"):
            self.local.check(local)

    def release(self) -> None:
        """Give back the memory of any model that is held."""
        if "local" in vars(self):
            self.local.release()

    def measure(self, job: Job, measurement: Measurement) -> Cell:
        metric, specs = measurement.metric, tuple(measurement.metric.scores)
        fit, rows, started = None, None, time.monotonic()
        notes: list[str] = []
        usage: list[int] = []
        try:
            has_model = not job.recipe.method.is_reference
            if has_model and (reason := job.why_not(measurement)):
                raise NotApplicable(reason)
            if isinstance(metric, TextMetric):
                texts, fit = self._texts(job, measurement, metric)
                started = time.monotonic()
                rows = pandas.DataFrame(
                    metric.judge(
                        self.local.judges(job.title_of(measurement)), measurement.items, texts
                    )
                )
            else:
                with self._engine(job, measurement) as (engine, fit):
                    started, usage = time.monotonic(), engine.backend.usage
                    with runtime_context(notes=engine.notes):
                        rows = pandas.DataFrame(measure_items(metric, engine, measurement.items))
                notes = engine.all_notes() + _setup_notes(job, measurement)
            rows = add_units(rows, measurement.units)
            notes = [f"{metric.cell_part}: {note}" if metric.cell_part else note for note in notes]
            scores = annotate_all(score_rows(metric, rows), notes=notes)
            specs = tuple(metric.score_specs(scored_rows(rows)))
        except NotApplicable as error:
            scores = {spec.name: Score(reason=f"not applicable: {error}") for spec in specs}
        provenance = self._provenance(job, started)
        cell = Cell(
            signature=measurement.signature,
            specs=specs,
            scores=scores,
            skipped={} if rows is None else Counter(skip_reasons(rows).dropna()),
            rows=None if rows is None else rows_hash(rows),
            fit=fit,
            cost=None if rows is None else Cost.of(usage, len(scored_rows(rows))),
            provenance=provenance,
            loaded=measurement.loaded if metric.limit else None,
            predictions=() if rows is None else _predictions(metric, rows),
        )
        if not current_context().rank:
            self.store.put_cell(keys.cell_key(job, measurement), cell, rows)
        notice(f"{job.title}: {measurement.name} took {provenance.seconds:.0f} s")
        return cell

    @contextmanager
    def _engine(self, job: Job, measurement: Measurement) -> Iterator[tuple[Any, Fit | None]]:
        if job.source.checkpoint:
            yield self.local.engine(job, measurement)
        else:
            with job.source.open(title := job.title_of(measurement)) as backend:
                yield RemoteEngine(job.wrap(backend), title, job.row.seed or 0), None

    def _provenance(self, job: Job, started: float) -> Provenance:
        device = self.local.device if job.source.checkpoint else job.source.name
        return provenance_since(started, str(device))

    def _texts(
        self, job: Job, measurement: Measurement, metric: TextMetric
    ) -> tuple[list[Item], Fit | None]:
        """Return the generated texts.

        The model is fitted and loaded only for those that are not stored.
        """
        if job.recipe.method.is_reference:
            return metric.reference_texts(measurement.items), None
        blocks, count = [], 0
        for key, items in keys.text_blocks(job, measurement):
            count += len(items)
            with lock(self.store, key):
                if (texts := self.store.texts(key)) is None:
                    with self._engine(job, measurement) as (engine, fit):
                        started = time.monotonic()
                        rows = metric.measure(engine, items)
                    texts = Texts(rows=rows, fit=fit, provenance=self._provenance(job, started))
                    self.store.put_texts(key, texts)
                    done = f"{count:,} of {len(measurement.items):,}"
                    seconds = texts.provenance.seconds
                    notice(f"{job.title}: generating took {seconds:.0f} s ({done} texts)")
            blocks.append(texts)
        return [row for block in blocks for row in block.rows], blocks[0].fit


def _predictions(metric: Metric, rows: pandas.DataFrame) -> tuple[str, ...]:
    """Return a classifier's classes for items spread evenly over the rows."""
    if not metric.prediction_column:
        return ()
    classes = rows[metric.prediction_column].where(skip_reasons(rows).isna(), "")
    return tuple(map(str, classes.iloc[:: math.ceil(len(rows) / MOST_PREDICTIONS)]))


def _setup_notes(job: Job, measurement: Measurement) -> list[str]:
    """Quote the system prompt, of which the signature holds only a hash."""
    system = textwrap.shorten(job.source.settings.system, 200)
    is_used = measurement.signature and measurement.signature.system
    return [f'the system prompt is "{system}"'] if is_used else []
