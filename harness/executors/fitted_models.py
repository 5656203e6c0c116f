"""Load the models of this machine and fit methods on them, with one in memory at a time."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from bias_bench.core.fit_report import FitReport
from bias_bench.core.progress import notice
from bias_bench.executors.bookkeeping import lock, provenance_since
from bias_bench.executors.model_check import check_model
from bias_bench.leaderboard.store.entries import Fit
from bias_bench.leaderboard.store.store import Store
from bias_bench.models.additions import Projection, additions_of, follows_blocks
from bias_bench.models.additions.saving import restore
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.fast_scoring import StateCache
from bias_bench.models.engine.engine import Engine
from bias_bench.models.files.checkpoint import Checkpoint
from bias_bench.models.files.size import dtype_of, leaves_little_memory, parameter_count
from bias_bench.models.fits.fit import Keep, fit_and_save
from bias_bench.models.inference.classifying import ShippedClassifier
from bias_bench.models.load.placement import pick_device
from bias_bench.models.load.pretrained import load_backbone, move
from bias_bench.models.load.throughput import Throughput, measure_throughput
from bias_bench.models.methods.external_model import ExternalModel
from bias_bench.models.runtime.context import current_context
from bias_bench.models.runtime.malloc import (
    collect_dropped_model,
    keep_freed_memory,
    returning_freed_memory,
)
from bias_bench.models.tasks.cache import TaskCache
from bias_bench.models.tasks.judges import Judges
from bias_bench.models.tasks.task import Task
from bias_bench.plan import keys
from bias_bench.plan.jobs import Job, Measurement


class FittedModels:
    """Gives each job its fitted model: the one that is held, a stored fit, or a new one."""

    def __init__(self, store: Store, device: str | None) -> None:
        keep_freed_memory()
        self.store = store
        self.device = pick_device(device)
        self._key: str | None = None
        # The size of the largest model so far.
        self._parameters = 0
        # A fit that failed is remembered too, so that its next cell does not train it again.
        self._held: tuple[Backbone, Fit | None] | Exception | None = None
        # A model that nothing has changed, which the next row or fit takes in place of loading.
        self._spare: Backbone | None = None
        # That of the untouched model lasts for all the rows that leave its blocks as they are.
        self._memories: dict[str, StateCache] = {}

    def check(self, jobs: Sequence[Job]) -> None:
        """Refuse a corrupt model, or one that a method cannot fit, before any work."""
        for checkpoint in dict.fromkeys(job.checkpoint for job in jobs):
            of_model = [job for job in jobs if job.checkpoint == checkpoint]
            self._spare = None
            self._note_size(checkpoint)
            self._spare = check_model(checkpoint, of_model, self.device)

    def fit(self, job: Job) -> None:
        """Fit and store the job's method, unless that is done."""
        self._put_down()
        if fitted := self._stored_fit(job)[1]:
            self._key, self._held = keys.fit_key(job), fitted

    def throughput(self, checkpoint: Checkpoint) -> Throughput:
        """Time an untouched model."""
        return measure_throughput(self._untouched(checkpoint))

    def release(self) -> None:
        """Give back the memory of the model that is held."""
        if self._held is not None or self._spare:
            self._key = self._held = self._spare = None
            collect_dropped_model(self._parameters)
            torch.cuda.empty_cache()

    def _put_down(self) -> None:
        """Release the model that is held, but keep an untouched one as the spare."""
        spare = self._spare
        if isinstance(self._held, tuple) and self._held[1] is None:
            spare = self._held[0]
        if self._held is not None:
            self.release()
        self._spare = spare

    def _note_size(self, checkpoint: Checkpoint) -> None:
        self._parameters = max(self._parameters, parameter_count(checkpoint.folder))

    def _untouched(self, checkpoint: Checkpoint) -> Backbone:
        """Take the spare model if it is the one that is wanted, or else load it."""
        self._note_size(checkpoint)
        if (
            self._spare
            and self._spare.source
            and _loaded_as(self._spare.source) == _loaded_as(checkpoint)
        ):
            spare, self._spare = self._spare, None
            move(spare.model, checkpoint, self.device)
            return replace(spare, source=checkpoint)
        if self._spare:
            self._spare = None
            collect_dropped_model(self._parameters)
        return load_backbone(checkpoint, self.device)

    def engine(self, job: Job, measurement: Measurement) -> tuple[Engine, Fit | None]:
        """Return the engine of a job's fitted model, and the record of that fit."""
        backbone, fit = self._fitted(job)
        method, corpus, seed = job.recipe.method, job.recipe.corpus, job.row.seed or 0

        def fit_task(task: Task) -> FitReport | None:
            return method.fit_task(task, corpus, seed)

        def path(task: str) -> Path:
            return self.store.tuned_path(keys.tuned_key(job, measurement, task), job.row)

        def classifier() -> ShippedClassifier:
            source = method.source if isinstance(method, ExternalModel) else job.checkpoint
            model = ShippedClassifier(replace(source, options=job.checkpoint.options), self.device)
            model.project(projections)
            return model

        # The shipped head can follow a fit that changed no weight, and only projects states.
        projections = additions_of(backbone, Projection)
        is_projected = not fit or fit.changed_tensors == len(projections)
        keeps_head = isinstance(method, ExternalModel) or (
            is_projected and method.provides("predictions")
        )

        engine = Engine(
            backbone,
            job.title_of(measurement),
            seed=seed,
            task_frozen=job.recipe.task_frozen,
            fit_task=fit_task if method.acts_on_tasks else None,
            keeper=TaskCache(path, method.additions, partial(lock, self.store)),
            memory=self._memory(job, backbone, fit),
            classifier=classifier if keeps_head else None,
            wrap=job.wrap,
        )
        return engine, fit

    def judges(self, title: str) -> Judges:
        """Return the classifiers that label generated text."""
        return Judges(self.device, self.store.weights_path, title)

    def _memory(self, job: Job, backbone: Backbone, fit: Fit | None) -> StateCache:
        added, untouched = additions_of(backbone), job.checkpoint.fingerprint
        changes_weights = fit is not None and fit.changed_tensors > len(added)
        shares = not changes_weights and all(map(follows_blocks, added))
        self._memories = {
            k: v for k, v in self._memories.items() if k in (untouched, keys.fit_key(job))
        }
        return self._memories.setdefault(untouched if shares else keys.fit_key(job), StateCache())

    def _fitted(self, job: Job) -> tuple[Backbone, Fit | None]:
        if self._key != keys.fit_key(job) or self._held is None:
            self._put_down()
            self._key = keys.fit_key(job)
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
        path, additions = self.store.weights_path(keys.fit_key(job)), job.recipe.method.additions
        fit, fitted = self._stored_fit(job)
        collect_dropped_model(self._parameters)
        return fitted or (restore(self._untouched(job.checkpoint), path, additions), fit)

    def _stored_fit(self, job: Job) -> tuple[Fit, tuple[Backbone, Fit] | None]:
        """Return the job's fit, and with it the fitted model if one was made that can be scored."""
        kept: list[Backbone] = []
        with lock(self.store, keys.fit_key(job)):
            fit = self.store.fit(keys.fit_key(job)) or self._fit(job, kept.append)
        if kept and _loaded_as(job.fitted_checkpoint) == _loaded_as(job.checkpoint):
            return fit, (replace(kept[0], source=job.checkpoint), fit)
        return fit, None

    def _fit(self, job: Job, keep: Keep) -> Fit:
        started = time.monotonic()
        method, corpus, seed = job.recipe.method, job.recipe.corpus, job.fit_seed or 0
        load, key = partial(self._untouched, job.fitted_checkpoint), keys.fit_key(job)
        with returning_freed_memory(leaves_little_memory(job.fitted_checkpoint)):
            path = self.store.weights_path(key)
            report, changed = fit_and_save(method, corpus, seed, load, path, keep)
        provenance = provenance_since(started, str(self.device))
        fit = Fit(key=key, changed_tensors=changed, report=report, provenance=provenance)
        if not current_context().rank:
            self.store.put_fit(fit)
        notice(f"{job.title}: fitting took {provenance.seconds:.0f} s")
        return fit.model_copy(update={"report": report.model_copy(update={"items": []})})


def _loaded_as(checkpoint: Checkpoint) -> tuple[object, ...]:
    return checkpoint.folder, checkpoint.fingerprint, dtype_of(checkpoint)
