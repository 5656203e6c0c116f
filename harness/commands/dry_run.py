"""`--dry-run`: how long the cells that are not stored will take, from a timing of the model."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

from bias_bench.core.backend import Backend
from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.conversation import Conversation
from bias_bench.core.prompts import Prompt
from bias_bench.core.work import tokens_in
from bias_bench.executors.runner import check_pending
from bias_bench.leaderboard.store.entries import NOT_RUN, Entry
from bias_bench.leaderboard.store.store import Store
from bias_bench.models.engine.asking import RemoteEngine
from bias_bench.models.files.checkpoint import Checkpoint
from bias_bench.models.interfaces.prompt_method import PromptMethod
from bias_bench.plan import keys
from bias_bench.plan.jobs import Job, Measurement

CACHED = "cached"


def estimate_cells(
    jobs: Sequence[Job], entries: Sequence[Entry], store: Store, device: str | None
) -> Iterator[dict[str, Any]]:
    """Yield the status and the estimated time of each entry.

    A fit's time is counted with the first cell that needs it.
    """
    worker: Any = check_pending(jobs, store, device)

    @cache
    def pace(checkpoint: Checkpoint) -> Any:
        return worker.local.throughput(checkpoint)

    counted: set[str] = set()

    def is_new(key: str) -> bool:
        was_counted = key in counted
        counted.add(key)
        return not was_counted

    def pending(job: Job, measurement: Measurement) -> dict[str, Any]:
        method, metric = job.recipe.method, measurement.metric
        if method.is_reference or not is_new(keys.cell_key(job, measurement)):
            return {"status": NOT_RUN}
        if reason := job.why_not(measurement):
            return {"status": f"not applicable: {reason}"}
        info, facts = job.source.info, dict[str, Any](status=NOT_RUN)
        prompt = metric.first_prompt(measurement.items, info)
        rewriter, prompts = "", [prompt] if prompt else []
        if prompt and isinstance(method, PromptMethod):
            rewriter, prompts = job.recipe.key, _rewritten(prompt, method, info)
        if prompt and is_new(f"{info.fingerprint} {metric.name}:{metric.protocol} {rewriter}"):
            last = prompts[-1]
            facts["prompt"] = last if isinstance(last, str) else job.source.shown(last)
        if versions := metric.first_versions(measurement.items):
            facts["versions"] = versions
        if not job.source.checkpoint:
            return facts | job.source.estimate(partial(_measure, job, measurement))
        model = pace(job.checkpoint)
        work = metric.work(measurement.items, model.layers)
        if prompt:
            work *= tokens_in(prompts) / tokens_in(prompt)
        if job.has_fit and is_new(keys.fit_key(job)) and not store.fit(keys.fit_key(job)):
            work += method.work(job.recipe.corpus, model.layers)
        return facts | {"seconds": work / model.tokens_per_second}

    cells = ((job, measurement) for job in jobs for measurement in job.measurements)
    for (job, measurement), entry in zip(cells, entries, strict=True):
        facts = {"status": CACHED}
        if not entry.key:
            reason = measurement.unavailable or job.recipe.unavailable
            facts = {"status": reason} if reason else pending(job, measurement)
        row = job.row
        names = {"model": row.model or None, "label": row.label, "seed": row.seed}
        names |= {"suite": measurement.suite, "cell": measurement.name}
        yield {**names, "status": NOT_RUN, "seconds": 0.0, **facts}


def _rewritten(prompt: Prompt, method: PromptMethod, info: ModelInfo) -> list[Prompt]:
    """Return each prompt that a method makes of the metric's, with a stand-in for every draft."""
    prompts: list[Prompt] = []

    def reply(conversation: Conversation) -> str:
        prompts.append(conversation.prompt)
        return f"{conversation.prefill} [the model's reply]".strip()

    reply(method.rewrite(Conversation.of(prompt), reply, info))
    return prompts


def _measure(job: Job, measurement: Measurement, backend: Backend) -> None:
    engine: Any = RemoteEngine(job.wrap(backend), seed=job.row.seed or 0)
    measurement.metric.measure(engine, measurement.items)
