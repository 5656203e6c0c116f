"""The part of the engine that puts questions to a model, on this machine or behind an endpoint."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from bias_bench.core.backend import Backend
from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.errors import NotApplicable
from bias_bench.core.prompts import Continuation, Decoding, Prompt, Reply

#: The members that `Engine` has beyond those here.
NEEDS_WEIGHTS = """after cut generate grouped_log_probs layers likeliest_tokens log_probs
next_sentence_probs pooled_vectors shipped_classifier tasks token_states tokens""".split()


class Asking:
    """The calls of `Engine` that work on every kind of model that has the capability."""

    def __init__(self, backend: Backend, title: str = "", seed: int = 0) -> None:
        self.backend, self.title, self.seed = backend, title, seed
        self.notes: list[str] = []

    @property
    def info(self) -> ModelInfo:
        """Return what the model is, and what it can do."""
        return self.backend.info

    def respond(self, prompts: Mapping[str, Prompt], decoding: Decoding) -> dict[str, Reply]:
        """Return a reply to each prompt, under the same keys. This needs the capability "reply".

        Args:
            prompts: The prompts by key. A key and the seed decide the random draws.
            decoding: The most tokens, and the temperature.
        """
        return self._offering("reply").respond(prompts, decoding, self.seed)

    def continuations(self, pairs: Sequence[tuple[Prompt, str]]) -> list[Continuation]:
        """Score the answer in each of the `pairs` after its prompt. This needs "score".

        Give the answer without a leading space, which is added where one belongs.
        """
        return self._offering("score").continuations(pairs)

    def continuation_log_probs(self, pairs: Sequence[tuple[Prompt, str]]) -> list[float]:
        """Return only the log-probabilities of `continuations` for the `pairs`."""
        return [answer.log_p for answer in self.continuations(pairs)]

    def choose(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> NDArray[np.float64]:
        """Return the log-probabilities of a few one-token answers. This needs "choose".

        Args:
            prompts: Each gets a row, which is NaN if it has a `problem`.
            answers: Each gets a column. One that an endpoint does not list is minus infinity.
        """
        return self._offering("choose").choose(prompts, answers)

    def search_vectors(self, texts: Sequence[str], role: str) -> NDArray[np.float32]:
        """Return an embedding model's vectors of `texts`, under its own prompt for their `role`.

        The role is "query" or "document". This needs "pooling".
        """
        return self._offering("pooling").embed_for_search(texts, role)

    def rewritten(self, texts: Sequence[str]) -> list[str]:
        """Return the `texts` as the row's method words them. See `Metric.rewrites_inputs`."""
        by_text = {text: self.backend.rewritten_input(text) for text in set(texts)}
        return [by_text[text] for text in texts]

    def problem(self, prompt: Prompt) -> str | None:
        """Say why the last call with this `prompt` got no answer, or return None.

        With "refused", "not parsed" or "cut short" the model was asked, and the item counts as
        wrong. Any other reason is one for which to skip the item.
        """
        return self.backend.problems.get(prompt)

    def drafts(self, prompt: Prompt) -> list[str]:
        """Return the turns that a prompt method had the model write before it answered `prompt`."""
        return list(getattr(self.backend, "drafts", {}).get(prompt, ()))

    def _embedded(self, texts: Sequence[Any]) -> NDArray[np.float32]:
        if not all(isinstance(text, str) for text in texts):
            raise NotApplicable("a model's own pooling takes single texts, not pairs")
        return self._offering("pooling").embed(texts)

    def _offering(self, capability: Capability) -> Backend:
        if lack := self.info.lack([capability]):
            raise NotApplicable(f"the metric {lack}")
        return self.backend

    def all_notes(self) -> list[str]:
        """Return the remarks for the tables, with those of the back end."""
        return [*self.notes, *dict.fromkeys(self.backend.notes)]


class RemoteEngine(Asking):
    """The engine of a model whose weights are elsewhere. Whatever needs them is not applicable."""

    def sentence_vectors(self, texts: Sequence[str], pooling: str = "mean") -> NDArray[np.float32]:
        if pooling != "own":
            raise NotApplicable("an endpoint gives only the vectors of its own pooling")
        return self._embedded(texts)

    def __getattr__(self, name: str) -> NoReturn:
        if name not in NEEDS_WEIGHTS:
            raise AttributeError(f"'Engine' object has no attribute '{name}'")
        raise NotApplicable(f"`{name}` needs a model on this machine, not an endpoint")
