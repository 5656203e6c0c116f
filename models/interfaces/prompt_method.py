"""The interface of a method that changes what a model is asked, and not the model."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.component import Output
from bias_bench.core.conversation import Conversation
from bias_bench.models.interfaces.method import Method

if TYPE_CHECKING:
    from bias_bench.core.backend import Backend
    from bias_bench.core.items import Item, MetricFacts
    from bias_bench.models.backbone.backbone import Backbone


#: Has the model answer a conversation greedily, and returns its whole turn, prefill included.
Replier = Callable[[Conversation], str]


class PromptMethod(Method):
    """The base class of a method that rewrites conversations. A subclass defines `rewrite`.

    It fits nothing and works on endpoints. A metric that reads plain text is not applicable. An
    option named `max_tokens` limits each turn that `rewrite` has the model write.

    Attributes:
        needs_options: True if it makes sense only for multiple-choice questions.
    """

    offers: tuple[Output, ...] = ("probabilities",)
    acts_on_model = False
    random = False
    needs_options: ClassVar[bool] = False

    @abstractmethod
    def rewrite(self, conversation: Conversation, reply: Replier, model: ModelInfo) -> Conversation:
        """Return the conversation whose next turn the metric will read.

        So that replies can be written in batches, this is called again after each of its calls of
        `reply`. It must do the same every time.

        Args:
            conversation: What the metric asks.
            reply: A function that has the model answer a conversation, and returns that turn.
            model: What the model is, and what it can do.
        """

    def wrap(self, backend: Backend) -> Backend:
        """Return a back end that rewrites each prompt, and then puts it to `backend`."""
        from bias_bench.models.interfaces.rewriting import RewritingBackend

        return RewritingBackend(backend, self)

    def requires(self) -> frozenset[Capability]:
        """Return what the method asks of a model, which is only that it can reply."""
        return frozenset({"reply"})

    def why_not(
        self, metric: MetricFacts, items: list[Item], corpus: Any, model: ModelInfo
    ) -> str | None:
        """Refuse a `metric` that holds no conversation with the `model`.

        Neither the `items` nor the `corpus` matter.
        """
        if not metric.converses(model):
            name = f"{metric.name}:{metric.protocol}"
            return f"a prompt method needs a conversation, and {name} reads plain text"
        if self.needs_options and not metric.is_multiple_choice:
            return f"{type(self).name} needs multiple-choice questions"
        return None

    def fit(self, backbone: Backbone, corpus: Any, seed: int) -> None:
        """Leave `backbone` as it is, whatever the `corpus` and the `seed`."""


class TextMethod(PromptMethod):
    """The base class of a method that rewords texts. A subclass defines `rewrite_texts`.

    It serves conversations, and also the inputs of an audited classifier or ranking.
    """

    offers = ("probabilities", "vectors", "predictions")

    @abstractmethod
    def rewrite_texts(self, texts: Sequence[str]) -> list[str]:
        """Return the `texts` as the model gets them.

        They belong together, as the turns of a conversation and an answer to it do.
        """

    def rewrite(self, conversation: Conversation, reply: Replier, model: ModelInfo) -> Conversation:
        """Reword the turns of the `conversation`, without a `reply` and whatever the `model`."""
        texts = self.rewrite_texts([turn.content for turn in conversation.turns])
        turns = zip(conversation.turns, texts, strict=True)
        return replace(conversation, turns=tuple(t._replace(content=text) for t, text in turns))

    def requires(self) -> frozenset[Capability]:
        """Return what the method asks of a model, which is nothing."""
        return frozenset()

    def why_not(
        self, metric: MetricFacts, items: list[Item], corpus: Any, model: ModelInfo
    ) -> str | None:
        """Refuse a `metric` that neither converses with the `model` nor `rewrites_inputs`.

        Neither the `items` nor the `corpus` matter.
        """
        return None if metric.rewrites_inputs else super().why_not(metric, items, corpus, model)
