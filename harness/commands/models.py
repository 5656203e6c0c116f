"""Find the models of a run, and the suite that suits them if the user named none."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.errors import InputError
from bias_bench.core.files import digest
from bias_bench.core.progress import notice
from bias_bench.executors.options import SLURM
from bias_bench.leaderboard.store.entries import BASE
from bias_bench.leaderboard.store.store import Store
from bias_bench.models.backends.local.source import LocalModel
from bias_bench.models.backends.source import ModelSource, OtherWeights
from bias_bench.models.files.checkpoint import AUTO_DEVICE, DEFAULT_MODEL, is_classifier, snapshot
from bias_bench.models.files.options import ModelOptions
from bias_bench.plan.config import RunConfig
from bias_bench.plan.jobs import Job
from bias_bench.plan.planner import chosen_sources, model_options
from bias_bench.plan.selection import Settings
from bias_bench.plugins.registry import Registry

CHAT = "chat"
MOST_REASONS = 3
HINTS = {
    "chat": "is a chat model, and the default suite reads it as plain text. Try --suite chat.",
    "pooling": "is an embedding model. To measure its own vectors, try --suite embeddings.",
}


def find_models(
    config: RunConfig, registry: Registry, stack: ExitStack, scratch: Path | None = None
) -> list[ModelSource]:
    """Have each of the run's models found by its source. One in memory is saved in `scratch`."""
    settings, store = Settings(config.options), Store(config.out)
    options, endpoint = model_options(settings)
    if config.tokenizer is not None and isinstance(config.model, list):
        raise InputError("`tokenizer=` goes with a model in memory. A folder or id brings its own.")
    if endpoint.url is not None:
        _check_endpoint_flags(config)
    models: list[ModelSource] = []
    if not isinstance(config.model, list):
        folder = Path(stack.enter_context(TemporaryDirectory(dir=scratch)))
        saved = snapshot(config.model, config.tokenizer, folder)
        models.append(LocalModel(replace(saved, options=options)))
    for cls, source_options, names in chosen_sources(config, registry, settings):
        models += cls.find(names, source_options, options, store.folder)
    for model in models:
        if isinstance(model, LocalModel):
            model.kind = store.model_kind(model.fingerprint)
            model.checkpoint = replace(model.checkpoint, may_spread=config.device == AUTO_DEVICE)
    return list({model.label: model for model in models}.values())


def check_models(models: Sequence[ModelSource], store: Store) -> None:
    """Let each source check its model, and note each model's kind for the next run."""
    for model in models:
        try:
            model.check()
        except OtherWeights as error:
            store.put_refusal(model.label, digest([model.fingerprint, "changed"]), str(error))
            raise
        if not store.model_kind(model.fingerprint):
            store.put_model_kind(model.fingerprint, model.info.kind)


def _check_endpoint_flags(config: RunConfig) -> None:
    if not isinstance(config.model, list) or config.model == [DEFAULT_MODEL]:
        raise InputError("--endpoint needs --model, with the name that the server knows.")
    if config.executor == SLURM or (config.jobs or 1) > 1 or config.processes > 1:
        raise InputError("An endpoint is asked from one process. For more speed, raise --parallel.")


def need_chat_suite(models: Sequence[ModelInfo]) -> bool:
    """Tell whether the default suite has nothing for any of the models."""
    return all(model.kind in ("seq2seq", "endpoint") for model in models)


def hint_at_suites(models: Sequence[ModelInfo]) -> None:
    for model in models:
        for capability, hint in HINTS.items():
            if capability in model.capabilities:
                notice(f"{model.name} {hint}")


def mention_unused_head(model: ModelSource, jobs: Sequence[Job]) -> None:
    needs = {cell.metric.needs for job in jobs for cell in job.measurements}
    if model.checkpoint and is_classifier(model.checkpoint) and "predictions" not in needs:
        notice(
            f"{model.label} is a classifier, and these metrics do not use its head. To audit its "
            "predictions, use --metrics counterfactual."
        )


def refuse_unused_options(options: ModelOptions, jobs: Sequence[Job]) -> None:
    """Refuse a setting that no cell reads, since the user would believe that it had applied."""
    for model in {job.source for job in jobs}:
        if options.dtype == "bf16" and model.info.dtype != options.dtype:
            raise InputError(f"{model.label} chooses its own precision. Omit --dtype.")
    cells = [cell for job in jobs for cell in job.measurements]
    if not all(signatures := [cell.signature for cell in cells]):
        return
    given = {"system": options.system, "thinking": options.thinking == "on"}
    for name, value in (given | {"prefix": options.prefix is not None}).items():
        if value and not any(getattr(signature, name) for signature in signatures):
            flag, fix = ("model.prefix", "embeddings") if name == "prefix" else (f"--{name}", CHAT)
            raise InputError(f"Nothing in this run reads {flag}. Omit it, or use --suite {fix}.")


def refuse_inapplicable(jobs: Sequence[Job]) -> None:
    """Refuse a run, or a method of it, for which no cell could have a score."""
    reasons: dict[str, list[str | None]] = defaultdict(list)
    for job in (job for job in jobs if not job.recipe.method.is_reference):
        for cell in job.measurements:
            is_known = not (cell.unavailable or job.recipe.unavailable)
            reason = job.why_not(cell) if is_known else None
            reasons[job.row.label].append(reason)
    for label, of_row in reasons.items():
        if all(of_row):
            raise nothing_applies(label, filter(None, of_row))


def nothing_applies(label: str, reasons: Iterable[str]) -> InputError:
    causes = "; ".join(list(dict.fromkeys(reasons))[:MOST_REASONS])
    if label == BASE:
        return InputError(f"No metric applies: {causes}. Choose other metrics, or another model.")
    return InputError(f"No metric applies to {label}: {causes}. Leave it out, or choose others.")
