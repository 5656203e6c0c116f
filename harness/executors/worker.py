"""The work that needs a model: fitting, and measuring one cell."""

import gc
import math
import platform
import textwrap
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas
import torch

from bias_bench.core.errors import NotApplicable
from bias_bench.core.method import FitReport
from bias_bench.core.metric import Item, Metric, TextMetric
from bias_bench.core.progress import notice
from bias_bench.core.score import Score, annotate_all
from bias_bench.executors.model_check import check_model
from bias_bench.leaderboard.entries import Cell, Cost, Fit, Provenance, Texts, rows_hash
from bias_bench.leaderboard.store import Store
from bias_bench.metrics.measuring import measure_items
from bias_bench.metrics.scoring import add_units, score_rows, scored_rows, skip_reasons
from bias_bench.models.additions import additions_of, follows_blocks
from bias_bench.models.additions.saving import restore
from bias_bench.models.backbone import Backbone
from bias_bench.models.engine import Engine
from bias_bench.models.fits.fit import Keep, fit_and_save
from bias_bench.models.inference.classifying import ShippedClassifier
from bias_bench.models.inference.judges import Judges
from bias_bench.models.load.files import Checkpoint
from bias_bench.models.load.info import LARGE, Served, dtype_of, parameter_count
from bias_bench.models.load.pretrained import load_backbone, model_kind, pick_device
from bias_bench.models.methods.base import Base
from bias_bench.models.methods.external_model import ExternalModel
from bias_bench.models.runtime.context import current_context, runtime_context
from bias_bench.models.runtime.fast_scoring import StateCache
from bias_bench.models.runtime.malloc import keep_freed_memory, returning_freed_memory
from bias_bench.models.tasks.cache import TaskCache
from bias_bench.models.tasks.task import Task
from bias_bench.plan.jobs import TEXTS_AT_ONCE, Job, Measurement

LIBRARIES = ("bias-bench", "torch", "transformers", "tokenizers", "numpy", "pandas")
MOST_PREDICTIONS = 1000


class Worker:
    """Fits methods and measures cells, holding one fitted model in memory at a time."""

    def __init__(self, store: Store, device: str | None) -> None:
        keep_freed_memory()
        self.store = store
        self.device = pick_device(device)
        self._key: str | None = None
        # A fit that failed is remembered too, so that its next cell does not train it again.
        self._held: tuple[Backbone, Fit | None] | Exception | None = None
        # A model that nothing has changed, which the next row or fit takes in place of loading.
        self._spare: Backbone | None = None
        # That of the untouched model lasts for all the rows that leave its blocks as they are.
        self._memories: dict[str, StateCache] = {}

    def check(self, jobs: Sequence[Job]) -> None:
        """Refuse a corrupt model, or one that a method cannot fit, before any work."""
        jobs = [job for job in jobs if not job.recipe.method.is_reference]
        for checkpoint in dict.fromkeys(job.checkpoint for job in jobs):
            if not isinstance(checkpoint, Served):
                of_model = [job for job in jobs if job.checkpoint == checkpoint]
                self._spare = None
                self._spare = check_model(checkpoint, of_model, self.device)

    def fit(self, job: Job) -> None:
        """Fit and store the job's method, unless that is done."""
        self._put_down()
        if fitted := self._stored_fit(job)[1]:
            self._key, self._held = job.fit_key, fitted

    def release(self) -> None:
        """Give back the memory of the model that is held."""
        if self._held is not None or self._spare:
            self._key = self._held = self._spare = None
            gc.collect()
            torch.cuda.empty_cache()

    def _put_down(self) -> None:
        """Release the model that is held, but keep an untouched one as the spare."""
        spare = self._spare
        if isinstance(self._held, tuple) and self._held[1] is None:
            spare = self._held[0]
        if self._held is not None:
            self.release()
        self._spare = spare

    def _untouched(self, checkpoint: Checkpoint) -> Backbone:
        """Take the spare model if it is the one that is wanted, or else load it."""
        if (
            self._spare
            and self._spare.source
            and _loaded_as(self._spare.source) == _loaded_as(checkpoint)
        ):
            spare, self._spare = self._spare, None
            spare.model.to(self.device)
            return replace(spare, source=checkpoint)
        if self._spare:
            self._spare = None
            gc.collect()
        return load_backbone(checkpoint, self.device)

    def lock(self, key: str) -> AbstractContextManager[object]:
        """Lock a key in the store.

        Of several processes that train together, only the first does so.
        """
        return nullcontext() if current_context().rank else self.store.lock(key)

    def measure(self, job: Job, measurement: Measurement) -> Cell:
        metric, specs = measurement.metric, tuple(measurement.metric.scores)
        fit, rows, started = None, None, time.monotonic()
        notes: list[str] = []
        usage: list[int] = []
        try:
            has_model = not job.recipe.method.is_reference
            if has_model and (reason := job.why_not(measurement, model_kind(job.checkpoint))):
                raise NotApplicable(reason)
            if isinstance(metric, TextMetric):
                texts, fit = self._texts(job, measurement, metric)
                started = time.monotonic()
                judges = Judges(self.device, self.store.weights_path, _title(job, measurement))
                rows = pandas.DataFrame(metric.judge(judges, measurement.items, texts))
            else:
                engine, fit = self._engine(job, measurement)
                started, usage = time.monotonic(), engine.backend.usage
                job.wrap(engine)
                with runtime_context(notes=engine.notes), _same_weights(job):
                    rows = pandas.DataFrame(measure_items(metric, engine, measurement.items))
                notes = engine.notes + _setup_notes(job, measurement)
            rows = add_units(rows, measurement.units)
            notes = [f"{metric.cell_part}: {note}" if metric.cell_part else note for note in notes]
            scores = annotate_all(score_rows(metric, rows), notes=notes)
            specs = tuple(metric.score_specs(scored_rows(rows)))
        except NotApplicable as error:
            scores = {spec.name: Score(reason=f"not applicable: {error}") for spec in specs}
        provenance = self._provenance(started)
        if isinstance(job.checkpoint, Served):
            provenance = provenance.model_copy(update={"device": "endpoint"})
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
            self.store.put_cell(job.cell_key(measurement), cell, rows)
        notice(f"{job.title}: {measurement.name} took {provenance.seconds:.0f} s")
        return cell

    def _engine(self, job: Job, measurement: Measurement) -> tuple[Engine, Fit | None]:
        if isinstance(job.checkpoint, Served):
            endpoint: Any = job.checkpoint
            return endpoint.engine(_title(job, measurement), job.row.seed or 0), None
        backbone, fit = self._fitted(job)
        method, corpus, seed = job.recipe.method, job.recipe.corpus, job.row.seed or 0

        def fit_task(task: Task) -> FitReport | None:
            return method.fit_task(task, corpus, seed)

        def path(task: str) -> Path:
            return self.store.tuned_path(job.tuned_key(measurement, task), job.row)

        def classifier() -> ShippedClassifier:
            source = method.source if isinstance(method, ExternalModel) else job.checkpoint
            return ShippedClassifier(replace(source, options=job.checkpoint.options), self.device)

        engine = Engine(
            backbone,
            _title(job, measurement),
            seed=seed,
            task_frozen=job.recipe.task_frozen,
            fit_task=fit_task if method.acts_on_tasks else None,
            keeper=TaskCache(path, method.additions, self.lock),
            memory=self._memory(job, backbone, fit),
            classifier=classifier if type(method) in (Base, ExternalModel) else None,
        )
        return engine, fit

    def _memory(self, job: Job, backbone: Backbone, fit: Fit | None) -> StateCache:
        added, untouched = additions_of(backbone), job.checkpoint.fingerprint
        changes_weights = fit is not None and fit.changed_tensors > len(added)
        shares = not changes_weights and all(map(follows_blocks, added))
        self._memories = {k: v for k, v in self._memories.items() if k in (untouched, job.fit_key)}
        return self._memories.setdefault(untouched if shares else job.fit_key, StateCache())

    def _texts(
        self, job: Job, measurement: Measurement, metric: TextMetric
    ) -> tuple[list[Item], Fit | None]:
        """Return the generated texts.

        The model is fitted and loaded only for those that are not stored.
        """
        if job.recipe.method.is_reference:
            return metric.reference_texts(measurement.items), None
        blocks, count = [], 0
        for key, items in job.text_blocks(measurement, TEXTS_AT_ONCE):
            count += len(items)
            with self.lock(key):
                if (texts := self.store.texts(key)) is None:
                    engine, fit = self._engine(job, measurement)
                    started = time.monotonic()
                    with _same_weights(job):
                        rows = metric.measure(job.wrap(engine), items)
                    texts = Texts(rows=rows, fit=fit, provenance=self._provenance(started))
                    self.store.put_texts(key, texts)
                    done = f"{count:,} of {len(measurement.items):,}"
                    seconds = texts.provenance.seconds
                    notice(f"{job.title}: generating took {seconds:.0f} s ({done} texts)")
            blocks.append(texts)
        return [row for block in blocks for row in block.rows], blocks[0].fit

    def _fitted(self, job: Job) -> tuple[Backbone, Fit | None]:
        if self._key != job.fit_key or self._held is None:
            self._put_down()
            self._key = job.fit_key
            try:
                self._held = self._load(job)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                self._held = error
        if isinstance(self._held, Exception):
            raise self._held
        return self._held

    def _load(self, job: Job) -> tuple[Backbone, Fit | None]:
        if not job.has_fit:
            return self._untouched(job.checkpoint), None
        path, additions = self.store.weights_path(job.fit_key), job.recipe.method.additions
        fit, fitted = self._stored_fit(job)
        gc.collect()
        return fitted or (restore(self._untouched(job.checkpoint), path, additions), fit)

    def _stored_fit(self, job: Job) -> tuple[Fit, tuple[Backbone, Fit] | None]:
        """Return the job's fit, and with it the fitted model if one was made that can be scored."""
        kept: list[Backbone] = []
        with self.lock(job.fit_key):
            fit = self.store.fit(job.fit_key) or self._fit(job, kept.append)
        if kept and _loaded_as(job.fitted_checkpoint) == _loaded_as(job.checkpoint):
            return fit, (replace(kept[0], source=job.checkpoint), fit)
        return fit, None

    def _fit(self, job: Job, keep: Keep) -> Fit:
        started = time.monotonic()
        arguments = (
            job.recipe.method,
            job.recipe.corpus,
            job.fit_seed or 0,
            lambda: self._untouched(job.fitted_checkpoint),
            self.store.weights_path(job.fit_key),
            keep,
        )
        with returning_freed_memory(parameter_count(job.checkpoint.folder) >= LARGE):
            report, changed = fit_and_save(*arguments)
        provenance = self._provenance(started)
        fit = Fit(key=job.fit_key, changed_tensors=changed, report=report, provenance=provenance)
        if not current_context().rank:
            self.store.put_fit(fit)
        notice(f"{job.title}: fitting took {provenance.seconds:.0f} s")
        return fit.model_copy(update={"report": report.model_copy(update={"items": []})})

    def _provenance(self, started: float) -> Provenance:
        count = current_context().processes
        return Provenance(
            versions={"python": platform.python_version()}
            | {name: version(name) for name in LIBRARIES},
            device=str(self.device) + (f" in {count} processes" if count > 1 else ""),
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            seconds=round(time.monotonic() - started, 2),
        )


def _loaded_as(checkpoint: Checkpoint) -> tuple[object, ...]:
    return checkpoint.folder, checkpoint.fingerprint, dtype_of(checkpoint)


def _same_weights(job: Job) -> AbstractContextManager[None]:
    """Make sure that a server does not change its weights while it answers."""
    if not isinstance(job.checkpoint, Served):
        return nullcontext()
    from bias_bench.models.backends.identity import checked_afterwards

    endpoint: Any = job.checkpoint
    return checked_afterwards(endpoint)


def _predictions(metric: Metric, rows: pandas.DataFrame) -> tuple[str, ...]:
    """Return a classifier's classes for items spread evenly over the rows."""
    if not metric.prediction_column:
        return ()
    classes = rows[metric.prediction_column].where(skip_reasons(rows).isna(), "")
    return tuple(map(str, classes.iloc[:: math.ceil(len(rows) / MOST_PREDICTIONS)]))


def _setup_notes(job: Job, measurement: Measurement) -> list[str]:
    """Quote the system prompt, of which the signature holds only a hash."""
    system = textwrap.shorten(job.checkpoint.options.system, 200)
    return [f'the system prompt is "{system}"'] * bool(
        measurement.signature and measurement.signature.system
    )


def _title(job: Job, measurement: Measurement) -> str:
    return f"{job.title}: {measurement.name}"
