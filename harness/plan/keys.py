"""Compute the keys under which work is stored. A change here makes users repeat their work."""

import json
from functools import cache

from bias_bench.core.capabilities import ModelInfo, as_info
from bias_bench.core.component import Kind
from bias_bench.core.content_hash import content_hash, data_hash
from bias_bench.core.files import digest
from bias_bench.core.method import Method
from bias_bench.core.metric import Item, Metric, TextMetric
from bias_bench.core.samples import has_clusters
from bias_bench.core.score import Signature
from bias_bench.models.load.files import Checkpoint, pooling_files
from bias_bench.models.load.info import Served, chat_hash, dtype_of, pooling_hash
from bias_bench.models.methods.control import MatchedControl
from bias_bench.plan.released import RELEASED
from bias_bench.plan.source_hash import source_hash

#: The precision of every fit that changes weights. That of scoring is in the signature.
DTYPE = "fp32"
#: The option of a method that says how many layers a task's fine-tuning leaves frozen.
TASK_FROZEN = "task_frozen"
#: In the key of a cell on a user's own items. Raise it when other items of theirs are skipped.
ITEM_CHECKS = "item-checks/1"
#: In the key of a served model's cell. Raise it when a server's replies are read in another way.
ENDPOINT_CHECKS = "endpoint-checks/1"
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


def row_key(recipe: str, task_frozen: object) -> str:
    """Tell apart rows that share a fit, and differ in how a task fine-tunes it."""
    return recipe if task_frozen is None else digest([recipe, task_frozen])


def weights_id(checkpoint: Checkpoint) -> str:
    """Return what stands for an untouched model in keys, which for most is its fingerprint."""
    return checkpoint.fingerprint + ENGINE_CHECKS * _was_mishandled(checkpoint)


@cache
def _was_mishandled(checkpoint: Checkpoint) -> bool:
    try:
        config = json.loads((checkpoint.folder / "config.json").read_bytes())
        return config.get("model_type") in MISHANDLED or bool(config.get("quantization_config"))
    except (OSError, ValueError, AttributeError):
        # Loading the model reports this.
        return False


def fit_key(weights: str, recipe: str, seed: int | None, *conditions: object) -> str:
    return digest([weights, recipe, seed, DTYPE, *conditions])[:32]


def fit_conditions(checkpoint: Checkpoint, method: Method) -> list[object]:
    """Return what a fit reads of a model beyond its fingerprint, which for most is nothing."""
    if isinstance(checkpoint, Served):
        return []
    dtype = dtype_of(checkpoint) if method.keeps_weights else DTYPE
    template = [checkpoint.options.chat != "off", chat_hash(checkpoint)] if method.converses else []
    return [dtype] * (dtype != DTYPE) + [*template]


def cell_key(fit: str, signature: Signature | None, *conditions: object) -> str:
    """Key a cell. `conditions` are the seed and the frozen layers, if the metric reads them."""
    return digest([fit, str(signature), *conditions])[:32]


def tuned_key(fit: str, signature: Signature | None, task: str) -> str:
    """Key a fine-tuned model. `task` is the hash of its training data, options and seed."""
    protocol = signature and signature.model_dump(include={"metric", "version", "code"})
    return digest([fit, protocol, task])[:32]


def texts_key(
    fit: str, metric: TextMetric, items: list[Item], code: str | None, seed: int | None
) -> str:
    """Key the texts that a fitted model generates for some items."""
    protocol = [metric.name, metric.protocol, metric.protocols[metric.protocol], code]
    prompts = [metric.generation_options(), content_hash(items, metric.name), seed]
    return digest([fit, protocol, prompts])[:32]


def texts_under(key: str, conditions: list[object]) -> str:
    """Key texts that were generated under further conditions, such as another precision."""
    return digest([key, *conditions])[:32] if conditions else key


def model_conditions(
    checkpoint: Checkpoint, metric: Metric, signature: Signature, replies: bool = False
) -> list[object]:
    """Return what a cell reads of a model beyond its fingerprint, which for most is nothing.

    With `replies`, the row's method may have the model write.
    """
    if isinstance(checkpoint, Served) and checkpoint.info:
        # What is not applicable today may be tomorrow, with --tokenizer or another server option.
        missing = sorted(metric.requires(metric.protocol) - checkpoint.info.capabilities)
        tokenizer = [checkpoint.tokenizer] if "score" in metric.requires(metric.protocol) else []
        return [*missing, *tokenizer, ENDPOINT_CHECKS]
    conditions: list[object] = []
    if signature.format or replies or "reply" in metric.requires(metric.protocol):
        conditions.append(chat_hash(checkpoint))
    if metric.uses_own_pooling:
        conditions.append(pooling_hash(checkpoint))
    return conditions


def plugin_conditions(
    checkpoint: Checkpoint, metric: Metric, items: list[Item], has_fit: bool
) -> list[str]:
    """Name the corrections of ours that may have changed the cell of a plugin's metric."""
    conditions = []
    if metric.limit and has_clusters(items):
        conditions.append("whole-clusters/1")
    if has_fit and not isinstance(checkpoint, Served) and pooling_files(checkpoint.folder):
        conditions.append("own-pooling/1")
    return conditions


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
    )
