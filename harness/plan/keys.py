"""Compute the keys under which work is stored. A change here makes users repeat their work."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from bias_bench.core.capabilities import ModelInfo, as_info
from bias_bench.core.component import Kind
from bias_bench.core.content_hash import content_hash, data_hash
from bias_bench.core.files import digest
from bias_bench.core.items import Item
from bias_bench.core.samples import has_clusters
from bias_bench.core.score import Signature
from bias_bench.metrics.shared.metric import Metric, TextMetric
from bias_bench.models.backends.source import ModelSource
from bias_bench.models.files.chat_template import chat_hash
from bias_bench.models.files.checkpoint import Checkpoint, from_config, pooling_files
from bias_bench.models.files.size import dtype_of
from bias_bench.models.interfaces.method import Method
from bias_bench.models.interfaces.prompt_method import PromptMethod
from bias_bench.models.methods.control import MatchedControl
from bias_bench.plan.jobs import TASK_FROZEN, Job, Measurement, Recipe
from bias_bench.plan.released import RELEASED
from bias_bench.plugins.source_hash import source_hash

#: The precision of every fit that changes weights. That of scoring is in the signature.
DTYPE = "fp32"
#: Items whose texts are generated and stored together, so that an interrupted run keeps them.
TEXTS_AT_ONCE = 1000
#: In the key of a cell on a user's own items. Raise it when other items of theirs are skipped.
ITEM_CHECKS = "item-checks/1"
#: These metrics score long texts, of which no check skips any.
UNCHECKED_METRICS = ("bios", "leakage", "glue")
#: In the keys of the architectures for which the first release's engine gave wrong outputs.
ENGINE_CHECKS = "engine-checks/1"
#: Padding, the generation cache or a prefix changed their outputs, or may have.
MISHANDLED = """bamba convbert dory falcon_mamba fnet funnel gpt_oss granitemoehybrid jamba mamba
nystromformer recurrent_gemma reformer xlnet xlstm yoso zamba zamba2""".split()


def method_id(cls: type[Method]) -> str:
    """Return the text that stands for a method's code in keys."""
    # A version is never inherited, or a plugin would be given the fits of its parent.
    if (version := vars(cls).get("fit_version")) is None:
        return source_hash(cls)
    name = "matched-control" if cls is MatchedControl else cls.name
    return RELEASED.get((name, version), f"{name}/{version}")


def recipe_key(method: Method, corpus: object) -> str:
    """Hash all that decides a fit but the model and the seed."""
    options = method.fitting_options()
    options.pop(TASK_FROZEN, None)
    bias_type = method.bias_type if method.uses_bias_type else None
    inputs = [options, bias_type, content_hash(corpus, method.name)]
    return digest([method.name, method_id(type(method)), *inputs])


def control_key(recipe: str) -> str:
    """Return the `recipe_key` of the control that matches the recipe with the given key."""
    return digest([MatchedControl.name, method_id(MatchedControl), recipe])


def row_key(recipe: Recipe) -> str:
    """Tell apart rows that share a fit, and differ in how a task fine-tunes it."""
    return recipe.key if recipe.task_frozen is None else digest([recipe.key, recipe.task_frozen])


def model_id(source: ModelSource) -> str:
    """Identify an untouched model. A plugin's source counts with its code and its options."""
    cls = type(source)
    if cls.__module__.startswith("bias_bench."):
        return source.fingerprint
    return digest([source.fingerprint, source.model, source_hash(cls), source.options.to_dict()])


@cache
def _was_mishandled(checkpoint: Checkpoint) -> bool:
    def read(config: Any) -> bool:
        return config.get("model_type") in MISHANDLED or bool(config.get("quantization_config"))

    return bool(from_config(checkpoint.folder, read))


def fit_key(job: Job) -> str:
    """Key a job's fit, which for a method that fits nothing stands for its row."""
    weights, conditions = job.row.weights, list[object]()
    checkpoint, method = job.source.checkpoint, job.recipe.method
    if weights and checkpoint and _was_mishandled(checkpoint):
        weights += ENGINE_CHECKS
    if job.has_fit and checkpoint:
        if (dtype := dtype_of(job.fitted_checkpoint)) != DTYPE:
            conditions.append(dtype)
        if method.converses:
            conditions += [checkpoint.options.chat != "off", chat_hash(checkpoint)]
    return digest([weights, job.recipe.key, job.fit_seed, DTYPE, *conditions])[:32]


def cell_key(job: Job, measurement: Measurement) -> str:
    """Key one metric on one fit. A condition that does not apply adds nothing to it."""
    metric, checkpoint, conditions = measurement.metric, job.source.checkpoint, list[object]()
    if metric.uses_seed:
        conditions.append(job.row.seed)
    if measurement.tunes and job.recipe.task_frozen is not None:
        conditions.append(job.recipe.task_frozen)
    if measurement.is_users and metric.name not in UNCHECKED_METRICS:
        conditions.append(ITEM_CHECKS)
    # A plugin has no protocol of ours to raise, so these name our corrections that reach it.
    if not metric.is_built_in:
        if metric.limit and has_clusters(measurement.items):
            conditions.append("whole-clusters/1")
        if job.has_fit and checkpoint and pooling_files(checkpoint.folder):
            conditions.append("own-pooling/1")
    conditions += _model_conditions(job, measurement)
    return digest([fit_key(job), str(measurement.signature), *conditions])[:32]


def tuned_key(job: Job, measurement: Measurement, task: str) -> str:
    """Key a fine-tuned model. `task` is the hash of its training data, options and seed."""
    signature, owner = measurement.signature, measurement.metric.trains_as
    protocol = signature and signature.model_dump(include={"metric", "version", "code"})
    if protocol and owner:
        protocol |= {"metric": owner[0], "version": owner[1]}
    return digest([fit_key(job), protocol, task])[:32]


def text_blocks(job: Job, measurement: Measurement) -> Iterator[tuple[str, list[Item]]]:
    """Yield the key and items of each file of generated text, if the metric reads any."""
    metric, signature = measurement.metric, measurement.signature
    if not (isinstance(metric, TextMetric) and signature):
        return
    protocol = [metric.name, metric.protocol, metric.protocols[metric.protocol], signature.code]
    setup = signature.model_dump(include={"dtype", "format", "system", "thinking"})
    conditions = _model_conditions(job, measurement)
    if setup != {"dtype": DTYPE}:
        conditions.insert(0, setup)
    for start in range(0, len(measurement.items), TEXTS_AT_ONCE):
        items = measurement.items[start : start + TEXTS_AT_ONCE]
        prompts = [metric.generation_options(), content_hash(items, metric.name), job.row.seed]
        key = digest([fit_key(job), protocol, prompts])[:32]
        yield digest([key, *conditions])[:32] if conditions else key, items


def _model_conditions(job: Job, measurement: Measurement) -> list[object]:
    """Return what a cell reads of a model beyond its fingerprint, which for most is nothing."""
    metric, signature = measurement.metric, measurement.signature
    if not (signature and job.row.weights):
        return []
    replies = isinstance(job.recipe.method, PromptMethod) or "reply" in metric.requires(
        metric.protocol
    )
    return job.source.key_parts(metric, converses=bool(signature.format) or replies)


def signature_of(
    metric: Metric, items: list[Item], offered: int, kind: Kind | ModelInfo
) -> Signature:
    """Describe how a metric measures a kind of model, on `offered` of its loaded `items`."""
    model, reads_tokens = as_info(kind), "tokens" in metric.requires(metric.protocol)
    suits_both_kinds = metric.needs == "probabilities" and metric.protocol not in metric.kinds
    converses = metric.converses(model)
    is_chat = converses and "chat" in model.capabilities
    return Signature(
        metric=metric.name,
        protocol=metric.protocol,
        version=metric.protocols[metric.protocol],
        data=data_hash(metric, items),
        items=offered,
        dtype=model.dtype,
        options=metric.signature_options(),
        limit=metric.limit,
        code=None if metric.is_built_in else source_hash(metric.defined_by)[:12],
        scoring="causal" if suits_both_kinds and reads_tokens and model.kind == "causal" else None,
        part=metric.cell_part,
        scorer=metric.scorer_hash,
        format=("chat" if model.has_prefill else "chat-no-prefill") if is_chat else None,
        system=digest(model.system)[:8] if converses and model.system else None,
        thinking=model.thinking if is_chat and model.thinking else None,
        prefix=repr(model.prefix) if metric.uses_own_pooling and model.prefix is not None else None,
        decoding="sampled" if converses and not model.is_greedy else None,
        quantization=model.quantization,
        prompt=metric.audited_text,
    )
