"""`run` finds the models, plans the work, has it done and returns the results."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from bias_bench.commands.bootstrap_cache import BootstrapCache
from bias_bench.commands.dry_run import estimate_cells
from bias_bench.commands.models import (
    CHAT,
    check_models,
    find_models,
    hint_at_suites,
    mention_unused_head,
    need_chat_suite,
    nothing_applies,
    refuse_inapplicable,
    refuse_unused_options,
)
from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.errors import InputError
from bias_bench.core.garbage import collector_paused
from bias_bench.core.progress import notice
from bias_bench.executors.options import SLURM, SlurmOptions
from bias_bench.executors.runner import execute, preview
from bias_bench.leaderboard.render.results import Results
from bias_bench.leaderboard.store.baselines import Baselines
from bias_bench.leaderboard.store.entries import BASE, TRIAL
from bias_bench.leaderboard.store.folders import Folders
from bias_bench.leaderboard.store.store import Store
from bias_bench.models.backends.source import ModelSource
from bias_bench.plan import keys
from bias_bench.plan.config import RunConfig
from bias_bench.plan.jobs import Job
from bias_bench.plan.planner import Planner, model_options, suite_options
from bias_bench.plan.selection import Settings
from bias_bench.plan.unseen import unseen_splits
from bias_bench.plugins.registry import Registry


def run_config(config: RunConfig, as_trials: bool = False) -> Results:
    """Carry out the run that `config` describes, or only list its cells if it is a dry run.

    With `as_trials`, its rows are stored as a sweep's, apart from those of ordinary tables.
    """
    store, settings, slurm = Store(config.out), Settings(config.options), None
    if config.executor == SLURM:
        from bias_bench.executors.slurm import require_slurm

        slurm = settings.options(SLURM, SlurmOptions, {}, {})
        require_slurm(store.folder)
    limits, (options, endpoint) = settings.damage_limits(), model_options(settings)
    baselines = Baselines() if suite_options(settings).baselines else None
    if endpoint.url is not None and "suite" not in config.model_fields_set:
        config = config.model_copy(update={"suite": [CHAT]})
    planners = _planners(config)
    if not config.dry_run:
        store.create()
    with ExitStack() as stack:
        # A cluster's nodes see the results folder, but not this machine's temporary one.
        scratch = store.folder if slurm and not config.dry_run else None
        models = find_models(config, _registry_of(planners), stack, scratch)
        if not (config.dry_run or as_trials):
            stack.enter_context(_noting_refusal(models, store))
        if not config.dry_run:
            check_models(models, store)
        planner = _planner_for([model.info for model in models], config, planners)
        jobs = planner.jobs(models)
        if splits := unseen_splits(config, jobs, store):
            planner = Planner(
                planner.config.model_copy(update={"options": config.options | splits})
            )
            jobs = planner.jobs(models)
        refuse_unused_options(options, jobs)
        refuse_inapplicable(jobs)
        jobs = list(map(_as_trial, jobs)) if as_trials else jobs
        for model in () if as_trials else models:
            mention_unused_head(model, jobs)
        if baselines:
            for reason in baselines.mismatch(preview(jobs, store)):
                notice(reason)
            if not config.dry_run:
                needed = (keys.cell_key(job, cell) for job in jobs for cell in job.measurements)
                baselines.lend_base_cells(needed, store)
        if config.dry_run:
            entries = preview(jobs, store)
            plan = list(estimate_cells(jobs, entries, store, "cpu" if slurm else config.device))
        else:
            entries, plan = execute(jobs, store, config.device, config.execution, slurm), []
    if all(entry.key and not entry.cell.rows for entry in entries):
        reasons = (str(score.reason) for entry in entries for score in entry.cell.scores.values())
        raise nothing_applies(BASE, (text.removeprefix("not applicable: ") for text in reasons))
    folders = Folders(store.folder, may_be_empty=True)
    if baselines:
        entries += folders.borrow(baselines, entries)
    source = BootstrapCache(folders, lambda: planner.request.registry)
    tested, trials = ([], []) if as_trials else (folders.tested, folders.trials)
    context = [*folders.context, *folders.entries]
    return Results(entries, folders, limits, plan, source, context, tested, trials=trials)


@contextmanager
def _noting_refusal(models: list[ModelSource], store: Store) -> Iterator[None]:
    """Make a model that the block refuses the latest version under its name, with no scores."""
    try:
        yield
    except InputError as error:
        for model in models:
            store.put_refusal(model.label, keys.model_id(model), str(error))
        raise


def _registry_of(planners: dict[bool, Planner | InputError]) -> Registry:
    return next(p.request.registry for p in planners.values() if isinstance(p, Planner))


def _as_trial(job: Job) -> Job:
    cells = [replace(cell, suite=TRIAL + cell.suite) for cell in job.measurements]
    return replace(job, measurements=cells)


def _planners(config: RunConfig) -> dict[bool, Planner | InputError]:
    """Check the run before any model is fetched, and return its planner or its fault.

    If no suite was named and the default one does not fit the run, the suite `chat` may still do.
    The planners are keyed by whether they use that one in its place.
    """
    try:
        return {False: _checked(config)}
    except InputError as error:
        if "suite" in config.model_fields_set:
            raise
        try:
            return {False: error, True: _checked(config.model_copy(update={"suite": [CHAT]}))}
        except InputError:
            raise error from None


@collector_paused()
def _checked(config: RunConfig) -> Planner:
    planner = Planner(config)
    settings = planner.request.settings
    if config.executor == SLURM:
        settings.options(SLURM, SlurmOptions, {}, {})
    settings.damage_limits()
    planner.check()
    return planner


def _planner_for(
    models: list[ModelInfo], config: RunConfig, planners: dict[bool, Planner | InputError]
) -> Planner:
    is_default = "suite" not in config.model_fields_set
    uses_chat = is_default and need_chat_suite(models)
    if is_default and not config.metrics:
        hint_at_suites(models)
    planner = planners.get(uses_chat) or _checked(config.model_copy(update={"suite": [CHAT]}))
    if isinstance(planner, InputError):
        raise planner
    return planner
