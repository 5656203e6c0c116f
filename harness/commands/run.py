"""`run` finds the models, plans the work, has it done and returns the results."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from bias_bench.commands.bootstrap_cache import BootstrapCache
from bias_bench.commands.dry_run import estimate_cells
from bias_bench.core.component import Kind
from bias_bench.core.errors import InputError
from bias_bench.core.progress import notice
from bias_bench.executors.options import SLURM, SlurmOptions
from bias_bench.executors.runner import execute, preview
from bias_bench.leaderboard.results import Results
from bias_bench.leaderboard.store import Store
from bias_bench.models.load.files import Checkpoint, snapshot
from bias_bench.models.load.peft_adapter import find_model
from bias_bench.plan.config import RunConfig
from bias_bench.plan.planner import Planner


def run_config(config: RunConfig) -> Results:
    """Carry out the run that `config` describes, or only list its cells if it is a dry run."""
    planner, slurm = Planner(config), None
    store, settings = planner.store, planner.request.settings
    if config.executor == SLURM:
        from bias_bench.executors.slurm import require_slurm

        slurm = settings.options(SLURM, SlurmOptions, {}, {})
        require_slurm(store.folder)
    limits = settings.damage_limits()
    planner.check()
    if not config.dry_run:
        store.create()
    with ExitStack() as stack:
        # A cluster's nodes see the results folder, but not this machine's temporary one.
        scratch = store.folder if slurm and not config.dry_run else None
        models = _checkpoints(config, stack, scratch)
        jobs = planner.jobs({model: _model_kind(model, store, config) for model in models})
        if config.dry_run:
            entries = preview(jobs, store)
            plan = list(estimate_cells(jobs, entries, store, None if slurm else config.device))
        else:
            entries, plan = execute(jobs, store, config.device, config.execution, slurm), []
    source = BootstrapCache(store, lambda: planner.request.registry)
    results = Results(entries, store, limits, plan, source, store.entries())
    for label in dict.fromkeys(r["label"] for r in results.records if "unchanged" in r["marks"]):
        notice(f"Warning: the outputs of {label} equal the base model's. It had no effect here.")
    return results


def _model_kind(checkpoint: Checkpoint, store: Store, config: RunConfig) -> Kind:
    if not (kind := store.model_kind(checkpoint.fingerprint)):
        from bias_bench.models.load.pretrained import model_kind

        kind = model_kind(checkpoint)
        if not config.dry_run:
            store.put_model_kind(checkpoint.fingerprint, kind)
    return kind


def _checkpoints(config: RunConfig, stack: ExitStack, scratch: Path | None) -> list[Checkpoint]:
    if not isinstance(config.model, list):
        folder = stack.enter_context(TemporaryDirectory(dir=scratch))
        return [snapshot(config.model, config.tokenizer, Path(folder))]
    if config.tokenizer is not None:
        raise InputError("`tokenizer=` goes with a model in memory. A folder or id brings its own.")
    return list(dict.fromkeys(map(find_model, config.model)))
