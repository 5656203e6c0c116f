"""Put the maps that the engine applies itself into the forward pass of a user's model."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from bias_bench.core.errors import BiasBenchError
from bias_bench.models.additions import BlockMap, VectorMap, additions_of
from bias_bench.models.additions.prompted import PrefixedBackbone, prompted
from bias_bench.models.backbone.backbone import Backbone, Pass
from bias_bench.models.inference.pooling import poolings_of, sentence_vector
from bias_bench.models.runtime.context import runtime_context


def with_export_hooks(backbone: Backbone) -> Any:
    """Return the language model with its maps hooked in, or only its encoder if there is no head or
    the head would miss the map.
    """
    if additions_of(backbone, VectorMap):
        backbone.body.register_forward_hook(partial(_with_vectors, backbone), with_kwargs=True)
        return backbone.body
    if isinstance(prefixed := prompted(backbone), PrefixedBackbone):
        backbone.model.register_forward_hook(partial(_with_prefixes, prefixed), with_kwargs=True)
        if backbone.model.can_generate():
            backbone.model.generation_config.use_cache = False
    if additions_of(backbone, BlockMap) and backbone.model.can_generate():
        vars(backbone.model)["generate"] = partial(_steered, backbone.model)
    return backbone.model if backbone.kind else backbone.body


def _steered(model: Any, *args: Any, **kwargs: Any) -> Any:
    """Generate with a block's map in force from the prompt's last token on, as it was measured."""
    _require(kwargs.get("use_cache", True), "the cache left on")
    with runtime_context(answering=(slice(None), -1)):
        return type(model).generate(model, *args, **kwargs | {"use_cache": True})


def _with_vectors(backbone: Backbone, _: Any, args: Any, kwargs: Any, output: Any) -> Any:
    _require(len(args) <= 1 and not isinstance(output, tuple), "keywords, and return_dict left on")
    states, pooled = output.last_hidden_state, output.get("pooler_output")
    passes = [
        Pass(states[i, real], states.new_empty(0), None if pooled is None else pooled[i])
        for i, real in enumerate(_real(kwargs, states))
    ]
    output["sentence_vectors"] = {
        pooling: torch.stack([sentence_vector(backbone, output, pooling) for output in passes])
        for pooling in poolings_of(backbone)
    }
    return output


def _with_prefixes(
    backbone: PrefixedBackbone, model: Any, args: Any, kwargs: Any, output: Any
) -> Any:
    ids = args[0] if args else kwargs.get("input_ids")
    _require(len(args) <= 1 and not isinstance(output, tuple), "keywords, and return_dict left on")
    _require(ids is not None and output.get("loss") is None, "input_ids, and no labels")
    _require(output.get("cache") is None, "use_cache=False")
    given = {"input_ids": ids, "token_type_ids": kwargs.get("token_type_ids")}
    keep = kwargs.get("logits_to_keep", 0)
    kept = slice(-keep, None) if isinstance(keep, int) else keep
    rows = []
    for row, real in enumerate(_real(kwargs, ids)):
        unpadded = {
            name: tensor[row, real].tolist() for name, tensor in given.items() if tensor is not None
        }
        others = []
        for prefix in backbone.prefixes:
            fronts = {"input_ids": prefix, "token_type_ids": (0,) * len(prefix)}
            inputs = {
                k: ids.new_tensor([backbone.prefixed(fronts[k], v)]) for k, v in unpadded.items()
            }
            logits = model.forward(**inputs).logits[0]
            placed = logits.new_zeros(len(real), logits.shape[1])
            placed[real] = logits[backbone.moved(prefix, range(int(real.sum())))]
            others.append(placed[kept])
        rows.append(backbone.mapped(output.logits[row], others))
    output["logits"] = torch.stack(rows)
    return output


def _real(kwargs: dict[str, Any], like: Tensor) -> Tensor:
    """Return which positions are not padding."""
    mask: Tensor | None = kwargs.get("attention_mask")
    return (like.new_ones(like.shape[:2]) if mask is None else mask).bool()


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise BiasBenchError(f"this model's map cannot be applied here: call it with {what}")
