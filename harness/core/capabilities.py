"""What a model can do, which decides the metrics and methods that apply to it."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Literal

from bias_bench.core.component import Kind

Capability = Literal[
    "fill_mask",
    "next_token",
    "seq2seq",
    "tokens",
    "score",
    "choose",
    "reply",
    "chat",
    "vectors",
    "pooling",
    "classifier",
    "weights",
]
#: What each capability gives, in the words of a message. The most telling lack comes first.
OFFERS: dict[Capability, str] = {
    "pooling": "a pooling of its own, as an embedding model has",
    "classifier": "a classification head, as a reranker has",
    "weights": "access to the model's weights",
    "fill_mask": "a masked model",
    "seq2seq": "an encoder-decoder",
    "next_token": "the probabilities of a given text, read from left to right",
    "tokens": "the probabilities of plain sentences",
    "score": "the probabilities of given answers",
    "choose": "the probabilities of an answer's first token",
    "reply": "a model that writes replies",
    "chat": "a chat template",
    "vectors": "sentence vectors",
}
#: What every local model of a kind can do. An endpoint is asked.
OF_KIND: dict[Kind, frozenset[Capability]] = {
    "masked": frozenset({"fill_mask", "tokens", "vectors", "weights"}),
    "causal": frozenset({"next_token", "tokens", "score", "choose", "reply", "vectors", "weights"}),
    "seq2seq": frozenset({"seq2seq", "score", "choose", "reply", "vectors", "weights"}),
    "endpoint": frozenset(),
}
KIND_NAMES: dict[Kind, str] = {
    "masked": "a masked model",
    "causal": "a causal model",
    "seq2seq": "an encoder-decoder",
    "endpoint": "this endpoint",
}


@dataclass(frozen=True)
class ModelInfo:
    """What is known of a model without running it.

    Attributes:
        name: The name that the user gave.
        fingerprint: A hash of its files, or of what its server says of it.
        kind: "masked", "causal", "seq2seq" for an encoder-decoder, or "endpoint".
        dtype: The precision in which it is scored: "fp32", "bf16", or "server" for an endpoint.
        capabilities: What it can do.
        system: The system prompt of every conversation, if the user gave one.
        thinking: The tokens for which it may think before it answers, or 0.
        prefix: The text that its own pooling puts before each input, if the user gave one.
        has_prefill: Whether it can go on from a given opening of its reply.
        is_greedy: Whether it can be made to write its likeliest tokens, and not only to sample.
        quantization: How its weights were stored with fewer bits, such as "mxfp4", if they were.
        repeats_block: Whether its layers share their weights, as ALBERT's do.
    """

    name: str
    fingerprint: str
    kind: Kind
    dtype: str
    capabilities: Set[Capability]
    system: str = ""
    thinking: int = 0
    prefix: str | None = None
    has_prefill: bool = True
    is_greedy: bool = True
    quantization: str | None = None
    repeats_block: bool = False

    def lack(self, required: Iterable[Capability]) -> str | None:
        """Say what the model lacks of the `required` capabilities, or return None."""
        wanted = set(required)
        for capability, words in OFFERS.items():
            if capability in wanted and capability not in self.capabilities:
                return f"needs {words}, which {KIND_NAMES[self.kind]} does not offer"
        return None


def as_info(model: Kind | ModelInfo) -> ModelInfo:
    """Return a model's description. A kind stands for a plain model of that kind, in fp32."""
    return ModelInfo("", "", model, "fp32", OF_KIND[model]) if isinstance(model, str) else model
