"""From a pass to a sentence vector, with the model's vector maps in force."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from bias_bench.core.errors import NotApplicable
from bias_bench.models.additions import VectorMap, additions_of
from bias_bench.models.backbone.backbone import Backbone, Pass

POOLINGS: dict[str, Callable[[Pass], Any]] = {
    "mean": lambda output: output.states.mean(0),
    "pooler": lambda output: output.pooled,
    "cls": lambda output: output.states[0],
    "last": lambda output: output.states[-1],
}


def why_not(backbone: Backbone, pooling: str) -> str | None:
    """Return the reason why a pooling has no meaning for this model."""
    if pooling == "pooler" and not backbone.has_pooler:
        return "the checkpoint has no pooler weights"
    if pooling in ("cls", "last") and backbone.is_seq2seq:
        return "an encoder-decoder has no token that stands for the sentence"
    if pooling == "cls" and backbone.tokens.causal:
        return "a causal model's first token has not seen the sentence"
    return None


def standard_pooling(backbone: Backbone) -> str:
    """Return what transformers' own classifier reads, less any randomly initialised layer."""
    return "last" if backbone.tokens.causal else "pooler" if backbone.has_pooler else "cls"


def poolings_of(backbone: Backbone) -> list[str]:
    return [pooling for pooling in POOLINGS if not why_not(backbone, pooling)]


def sentence_vector(backbone: Backbone, output: Pass, pooling: str = "mean") -> Tensor:
    vector: Tensor = POOLINGS[pooling](output)
    for vector_map in additions_of(backbone, VectorMap):
        vector = vector_map(vector, pooling)
    return vector


def require_token_states(backbone: Backbone) -> None:
    """Refuse to give out token states if the method acts only after pooling."""
    if additions_of(backbone, VectorMap):
        raise NotApplicable("the method maps sentence vectors, and leaves tokens as they were")
