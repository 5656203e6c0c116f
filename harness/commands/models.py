"""Find the models of a run, and the suite that suits them if the user named none."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.component import Kind
from bias_bench.core.errors import InputError
from bias_bench.core.files import digest
from bias_bench.core.progress import notice
from bias_bench.executors.options import SLURM
from bias_bench.leaderboard.marks import BASE
from bias_bench.leaderboard.store import Store
from bias_bench.models.load.files import DEFAULT_MODEL, Checkpoint, is_classifier, snapshot
from bias_bench.models.load.info import Served
from bias_bench.models.load.options import EndpointOptions, ModelOptions
from bias_bench.models.load.peft_adapter import find_model
from bias_bench.plan.config import RunConfig
from bias_bench.plan.jobs import Job
from bias_bench.plan.planner import model_options
from bias_bench.plan.selection import Settings

CHAT = "chat"
MOST_REASONS = 3
HINTS = {
    "chat": "is a chat model, and the default suite reads it as plain text. Try --suite chat.",
    "pooling": "is an embedding model. To measure its own vectors, try --suite embeddings.",
}


def find_models(config: RunConfig, stack: ExitStack, scratch: Path | None) -> list[Checkpoint]:
    """Fetch the run's models, or probe them at their endpoint."""
    options, endpoint = model_options(Settings(config.options))
    if config.tokenizer is not None and isinstance(config.model, list):
        raise InputError("`tokenizer=` goes with a model in memory. A folder or id brings its own.")
    if endpoint.url is not None:
        return _served(config, options, endpoint)
    if isinstance(config.model, list):
        models = list(dict.fromkeys(map(find_model, config.model)))
    else:
        folder = stack.enter_context(TemporaryDirectory(dir=scratch))
        models = [snapshot(config.model, config.tokenizer, Path(folder))]
    return [replace(model, options=options) for model in models]


def stored_model_kind(checkpoint: Checkpoint, store: Store, is_dry: bool) -> Kind:
    """Return a model's kind, and note it in the store unless the run `is_dry`."""
    if not (kind := store.model_kind(checkpoint.fingerprint)):
        from bias_bench.models.load.pretrained import model_kind

        kind = model_kind(checkpoint)
        if not is_dry:
            store.put_model_kind(checkpoint.fingerprint, kind)
    return kind


def need_chat_suite(models: Sequence[ModelInfo]) -> bool:
    """Tell whether the default suite has nothing for any of the models."""
    return all(model.kind in ("seq2seq", "endpoint") for model in models)


def hint_at_suites(models: Sequence[ModelInfo]) -> None:
    for model in models:
        for capability in HINTS.keys() & model.capabilities:
            notice(f"{model.name} {HINTS[capability]}")


def mention_unused_head(model: Checkpoint, jobs: Sequence[Job]) -> None:
    needs = {cell.metric.needs for job in jobs for cell in job.measurements}
    if not isinstance(model, Served) and is_classifier(model) and "predictions" not in needs:
        notice(
            f"{model.name} is a classifier, and these metrics do not use its head. To audit its "
            "predictions, use --metrics counterfactual."
        )


def refuse_unused_options(options: ModelOptions, jobs: Sequence[Job]) -> None:
    """Refuse a setting that no cell reads, since the user would believe that it had applied."""
    cells = [cell for job in jobs for cell in job.measurements]
    if not all(signatures := [cell.signature for cell in cells]):
        return
    given = {"system": options.system, "thinking": options.thinking == "on"}
    for name, value in (given | {"prefix": options.prefix is not None}).items():
        if value and not any(getattr(signature, name) for signature in signatures):
            flag, fix = ("model.prefix", "embeddings") if name == "prefix" else (f"--{name}", CHAT)
            raise InputError(f"Nothing in this run reads {flag}. Omit it, or use --suite {fix}.")


def refuse_inapplicable(jobs: Sequence[Job], kinds: Mapping[Checkpoint, Kind]) -> None:
    """Refuse a run, or a method of it, for which no cell could have a score."""
    reasons: dict[str, list[str | None]] = defaultdict(list)
    for job in (job for job in jobs if not job.recipe.method.is_reference):
        for cell in job.measurements:
            is_known = not (cell.unavailable or job.recipe.unavailable)
            reason = job.why_not(cell, kinds[job.checkpoint]) if is_known else None
            reasons[job.row.label].append(reason)
    for label, of_row in reasons.items():
        if all(of_row):
            raise nothing_applies(label, filter(None, of_row))


def nothing_applies(label: str, reasons: Iterable[str]) -> InputError:
    causes = "; ".join(list(dict.fromkeys(reasons))[:MOST_REASONS])
    if label == BASE:
        return InputError(f"No metric applies: {causes}. Choose other metrics, or another model.")
    return InputError(f"No metric applies to {label}: {causes}. Leave it out, or choose others.")


def _served(
    config: RunConfig, options: ModelOptions, endpoint: EndpointOptions
) -> list[Checkpoint]:
    from bias_bench.models.backends.client import Client
    from bias_bench.models.backends.identity import OtherWeights, require_same_weights
    from bias_bench.models.backends.probing import find_endpoint

    if not isinstance(config.model, list) or config.model == [DEFAULT_MODEL]:
        raise InputError("--endpoint needs --model, with the name that the server knows.")
    if config.executor == SLURM or (config.jobs or 1) > 1 or config.processes > 1:
        raise InputError("An endpoint is asked from one process. For more speed, raise --parallel.")
    client, store = Client(endpoint), Store(config.out)
    models = [
        find_endpoint(client, name, options, store.folder / "replies") for name in config.model
    ]
    for model in () if config.dry_run else models:
        try:
            require_same_weights(model)
        except OtherWeights as error:
            store.put_refusal(model.name, digest([model.fingerprint, "changed"]), str(error))
            raise
    return list(models)
