"""A prompt as a conversation that a prompt method can change."""

from dataclasses import dataclass, replace
from typing import Self

from bias_bench.core.prompts import Message, Prompt, conversation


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
        return (*self.turns, Message("assistant", self.prefill)) if self.prefill else self.turns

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
