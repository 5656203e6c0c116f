"""The one interface through which prompts reach a model, wherever it runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from bias_bench.core.capabilities import ModelInfo
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.prompts import Continuation, Decoding, Message, Prompt, Reply, sent_turns

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Backend:
    """Puts prompts to one model. A subclass defines the calls for the capabilities that it claims.

    Args:
        info: What the model is, and what it can do.

    Attributes:
        problems: For each prompt that got no answer, the reason.
        notes: Remarks for the tables.
        usage: The tokens that were read and written in each pass so far, or 0 where they are not
            known. A pass is one reading of a prompt.
    """

    def __init__(self, info: ModelInfo) -> None:
        self.info = info
        self.problems: dict[Prompt, str] = {}
        self.notes: list[str] = []
        self.usage: list[int] = []

    def turns(self, prompt: Prompt) -> list[Message]:
        """Return a `prompt` as the turns of a chat, with any system prompt and prefill."""
        return sent_turns(prompt, self.info)

    def respond(
        self, prompts: Mapping[str, Prompt], decoding: Decoding, seed: int
    ) -> dict[str, Reply]:
        """Reply to the `prompts` by key, under `decoding` and `seed`. This is "reply"."""
        raise self._undefined("respond")

    def continuations(self, pairs: Sequence[tuple[Prompt, str]]) -> list[Continuation]:
        """Score the answer in each of the `pairs` after its prompt. This is "score"."""
        raise self._undefined("continuations")

    def choose(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> NDArray[np.float64]:
        """Return log-probabilities by `prompts` and one-token `answers`. This is "choose"."""
        raise self._undefined("choose")

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a vector for each of the `texts`. This is "vectors" with "pooling"."""
        raise self._undefined("embed")

    def embed_for_search(self, texts: Sequence[str], role: str) -> NDArray[np.float32]:
        """Return vectors of `texts` in the `role` "query" or "document", by default by `embed`."""
        return self.embed(texts)

    def rewritten_input(self, text: str) -> str:
        """Return a plain `text` as the model is to get it, which only a method changes."""
        return text

    def _undefined(self, call: str) -> BiasBenchError:
        return BiasBenchError(
            f"{type(self).__name__} lacks `{call}`, which its model's capabilities promise"
        )
