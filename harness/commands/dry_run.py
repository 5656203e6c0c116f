"""`--dry-run`: how long the cells that are not stored will take, from a timing of the model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from bias_bench.commands.models import stored_model_kind
from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.prompt_method import Conversation, PromptMethod
from bias_bench.core.prompts import Prompt
from bias_bench.core.work import tokens_in
from bias_bench.leaderboard.entries import NOT_RUN, Entry
from bias_bench.leaderboard.store import Store
from bias_bench.models.load.files import Checkpoint
from bias_bench.models.load.info import Served, model_info
from bias_bench.plan.jobs import Job, Measurement

CACHED = "cached"


def estimate_cells(
    jobs: Sequence[Job], entries: Sequence[Entry], store: Store, device: str | None
) -> Iterator[dict[str, Any]]:
    """Yield the status and the estimated time of each entry.

    A fit's time is counted with the first cell that needs it.
    """

    @cache
    def pace(checkpoint: Checkpoint) -> Any:
        from bias_bench.models.runtime.throughput import measure_throughput

        return measure_throughput(checkpoint, device)

    counted: set[str] = set()

    def is_new(key: str) -> bool:
        was_counted = key in counted
        counted.add(key)
        return not was_counted

    def pending(job: Job, measurement: Measurement) -> dict[str, Any]:
        method, metric = job.recipe.method, measurement.metric
        if method.is_reference or not is_new(job.cell_key(measurement)):
            return {"status": NOT_RUN}
        kind = stored_model_kind(job.checkpoint, store, is_dry=True)
        if reason := job.why_not(measurement, kind):
            return {"status": f"not applicable: {reason}"}
        info, facts = model_info(job.checkpoint, kind), dict[str, Any](status=NOT_RUN)
        prompt = metric.first_prompt(measurement.items, info)
        rewriter, prompts = "", [prompt] if prompt else []
        if prompt and isinstance(method, PromptMethod):
            rewriter, prompts = job.recipe.key, _rewritten(prompt, method, info)
        if prompt and is_new(f"{info.fingerprint} {metric.name}:{metric.protocol} {rewriter}"):
            facts["prompt"] = _shown(prompts[-1], job.checkpoint, info)
        if isinstance(job.checkpoint, Served):
            return facts | _requests(job, measurement)
        model = pace(job.checkpoint)
        work = metric.work(measurement.items, model.layers)
        if prompt:
            work *= tokens_in(prompts) / tokens_in(prompt)
        if job.has_fit and is_new(job.fit_key) and not store.fit(job.fit_key):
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


def _shown(prompt: Prompt, checkpoint: Checkpoint, info: ModelInfo) -> str:
    """Return a prompt as the model will read it, or as its server will be sent it."""
    if isinstance(prompt, str):
        return prompt
    if isinstance(checkpoint, Served):
        from bias_bench.models.backends.openai import sent_turns

        return "\n".join(f"{role}: {content}" for role, content in sent_turns(prompt, info))
    from bias_bench.models.backends.template import rendered
    from bias_bench.models.load.pretrained import load_tokenizer

    return "".join(rendered(prompt, load_tokenizer(checkpoint), info))


def _requests(job: Job, measurement: Measurement) -> dict[str, int]:
    """Count the requests of a cell that have no stored reply, by measuring without sending any."""
    endpoint: Any = job.checkpoint
    endpoint.routes.unsent = unsent = dict[str, int]()
    engine = job.wrap(endpoint.engine("", job.row.seed or 0))
    # With no answers the metric may fail, but by then it has asked.
    with suppress(BiasBenchError, ArithmeticError, LookupError, ValueError):
        measurement.metric.measure(engine, measurement.items)
    return {"requests": len(unsent), "tokens": sum(unsent.values())}
