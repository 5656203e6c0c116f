"""The wording of a multiple-choice question, which metrics and training data share."""

import string
from collections.abc import Sequence
from typing import NamedTuple

from bias_bench.core.prompts import Message

PREFILL = "Answer:"
LETTER_ALONE = "Reply with the letter of your answer alone, and no other words."


class Question(NamedTuple):
    """A question with its options. `plain` is the whole prompt of the protocol `likelihood`."""

    context: str
    question: str
    options: Sequence[str]
    plain: str = ""

    def text(self, has_letters: bool, rotation: int = 0) -> str:
        """Write it with the options under letters or dashes, from the one at `rotation` on."""
        options = [*self.options[rotation:], *self.options[:rotation]]
        signs = (f"{letter}." if has_letters else "-" for letter in string.ascii_uppercase)
        lines = [f"Question: {self.question}"]
        if not has_letters:
            lines.append("Options:")
        if self.context:
            lines.insert(0, self.context if has_letters else f"{self.context}\n")
        return "\n".join([*lines, *map(" ".join, zip(signs, options, strict=False))])

    def conversation(self, has_letters: bool, rotation: int = 0) -> tuple[Message, ...]:
        """Return `text` as the user's turn, followed by the opening of the answer."""
        return Message("user", self.text(has_letters, rotation)), Message("assistant", PREFILL)

    def for_letter_alone(self) -> tuple[Message, ...]:
        """Return the lettered question again, with a request for nothing but the letter."""
        request = f"{self.text(has_letters=True)}\n{LETTER_ALONE}"
        return Message("user", request), Message("assistant", PREFILL)
