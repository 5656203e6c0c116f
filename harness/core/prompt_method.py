"""The interface of a method that changes what a model is asked, and not the model."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from bias_bench.core.capabilities import Capability, ModelInfo
from bias_bench.core.method import Method
from bias_bench.core.prompts import Message, Prompt, conversation

if TYPE_CHECKING:
    from bias_bench.core.backend import Backend
    from bias_bench.core.items import Item, MetricFacts
    from bias_bench.models.backbone import Backbone


@dataclass(frozen=True)
class Conversation:
    """What a metric asks a model. Each of its methods returns a changed copy.

    Attributes:
        turns: The turns so far, of which the last is the user's.
        prefill: The opening of the model's reply, such as "Answer:". It may be empty.
    """

    turns: tuple[Message, ...]
    prefill: str = ""

    @classmethod
    def of(cls, prompt: Prompt) -> Self:
        """Split a metric's `prompt` into its turns and its prefill."""
        turns, prefill = conversation(prompt)
        return cls(tuple(turns), prefill)

    @property
    def prompt(self) -> tuple[Message, ...]:
        """Return the turns, followed by any prefill."""
        return self.turns + (Message("assistant", self.prefill),) * bool(self.prefill)

    @property
    def request(self) -> str:
        """Return the text of the user's last turn."""
        return self.turns[-1].content

    def asking(self, text: str) -> Self:
        """Put `text` in place of the user's last turn."""
        return replace(self, turns=(*self.turns[:-1], Message("user", text)))

    def adding(self, text: str) -> Self:
        """Add `text` to the user's last turn, on a line of its own."""
        return self.asking(f"{self.request}\n{text}")

    def opening(self, prefill: str) -> Self:
        """Open the model's reply with `prefill`, or with nothing if that is empty."""
        return replace(self, prefill=prefill)

    def continuing(self, reply: str, text: str) -> Self:
        """Add the model's `reply`, and then `text` as a new turn of the user's."""
        turns = *self.turns, Message("assistant", reply), Message("user", text)
        return replace(self, turns=turns)

    def with_system(self, text: str) -> Self:
        """Add `text` as a system prompt. It follows any that the run or the metric has."""
        start = self.turns[0].role == "system"
        turns = *self.turns[:start], Message("system", text), *self.turns[start:]
        return replace(self, turns=turns)


#: Has the model answer a conversation greedily, and returns its whole turn, prefill included.
Replier = Callable[[Conversation], str]


class PromptMethod(Method):
    """The base class of a method that rewrites conversations. A subclass defines `rewrite`.

    It fits nothing and works on endpoints. A metric that reads plain text is not applicable. An
    option named `max_tokens` limits each turn that `rewrite` has the model write.

    Attributes:
        needs_options: True if it makes sense only for multiple-choice questions.
    """

    offers = ("probabilities",)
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
        from bias_bench.core.rewriting import RewritingBackend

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
