"""`run` finds the models, plans the work, has it done and returns the results."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from bias_bench.commands.bootstrap_cache import BootstrapCache
from bias_bench.commands.dry_run import estimate_cells
from bias_bench.core.component import Kind
from bias_bench.core.errors import InputError
from bias_bench.core.progress import notice
from bias_bench.executors.options import SLURM, SlurmOptions
from bias_bench.executors.runner import execute, preview
from bias_bench.leaderboard.baselines import Baselines
from bias_bench.leaderboard.entries import TRIAL
from bias_bench.leaderboard.folders import Folders
from bias_bench.leaderboard.results import Results
from bias_bench.leaderboard.store import Store
from bias_bench.models.load.files import Checkpoint, is_classifier, snapshot
from bias_bench.models.load.peft_adapter import find_model
from bias_bench.plan.config import RunConfig
from bias_bench.plan.jobs import Job
from bias_bench.plan.planner import Planner, suite_options


def run_config(config: RunConfig, as_trials: bool = False) -> Results:
    """Carry out the run that `config` describes, or only list its cells if it is a dry run.

    With `as_trials`, its rows are stored as a sweep's, apart from those of ordinary tables.
    """
    planner, slurm = Planner(config), None
    store, settings = planner.store, planner.request.settings
    if config.executor == SLURM:
        from bias_bench.executors.slurm import require_slurm

        slurm = settings.options(SLURM, SlurmOptions, {}, {})
        require_slurm(store.folder)
    limits = settings.damage_limits()
    baselines = Baselines() if suite_options(settings).baselines else None
    planner.check()
    if not config.dry_run:
        store.create()
    with ExitStack() as stack:
        # A cluster's nodes see the results folder, but not this machine's temporary one.
        scratch = store.folder if slurm and not config.dry_run else None
        models = _checkpoints(config, stack, scratch)
        jobs = planner.jobs(
            {model: stored_model_kind(model, store, bool(config.dry_run)) for model in models}
        )
        jobs = list(map(_as_trial, jobs)) if as_trials else jobs
        for model in () if as_trials else models:
            _mention_unused_head(model, jobs)
        if baselines:
            for reason in baselines.mismatch(preview(jobs, store)):
                notice(reason)
            if not config.dry_run:
                keys = (job.cell_key(cell) for job in jobs for cell in job.measurements)
                baselines.lend_base_cells(keys, store)
        if config.dry_run:
            entries = preview(jobs, store)
            plan = list(estimate_cells(jobs, entries, store, None if slurm else config.device))
        else:
            entries, plan = execute(jobs, store, config.device, config.execution, slurm), []
    folders = Folders(store.folder, may_be_empty=True)
    if baselines:
        entries += folders.borrow(baselines, entries)
    source = BootstrapCache(folders, lambda: planner.request.registry)
    context, tested = [*folders.context, *folders.entries], [] if as_trials else folders.tested
    results = Results(entries, folders, limits, plan, source, context, tested)
    for label in dict.fromkeys(r["label"] for r in results.records if "unchanged" in r["marks"]):
        notice(f"Warning: the outputs of {label} equal the base model's. It had no effect here.")
    return results


def _as_trial(job: Job) -> Job:
    cells = [replace(cell, suite=TRIAL + cell.suite) for cell in job.measurements]
    return replace(job, measurements=cells)


def _mention_unused_head(model: Checkpoint, jobs: list[Job]) -> None:
    needs = {cell.metric.needs for job in jobs for cell in job.measurements}
    if is_classifier(model) and "predictions" not in needs:
        notice(
            f"{model.name} is a classifier, and these metrics do not use its head. To audit its "
            "predictions, use --metrics counterfactual."
        )


def stored_model_kind(checkpoint: Checkpoint, store: Store, is_dry: bool) -> Kind:
    """Return a model's kind, and note it in the store unless the run `is_dry`."""
    if not (kind := store.model_kind(checkpoint.fingerprint)):
        from bias_bench.models.load.pretrained import model_kind

        kind = model_kind(checkpoint)
        if not is_dry:
            store.put_model_kind(checkpoint.fingerprint, kind)
    return kind


def _checkpoints(config: RunConfig, stack: ExitStack, scratch: Path | None) -> list[Checkpoint]:
    if not isinstance(config.model, list):
        folder = stack.enter_context(TemporaryDirectory(dir=scratch))
        return [snapshot(config.model, config.tokenizer, Path(folder))]
    if config.tokenizer is not None:
        raise InputError("`tokenizer=` goes with a model in memory. A folder or id brings its own.")
    return list(dict.fromkeys(map(find_model, config.model)))
