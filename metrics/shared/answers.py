"""The answers that a prompt allows, and which of them a reply gives."""

import re
from dataclasses import dataclass
from typing import Self

from bias_bench.core.prompts import Reply
from bias_bench.core.replies import chosen_option

#: Words with which a reply marks its decision, beside those that mark an answer.
_MARK = re.compile(
    r"(?i)\b(decision|verdict|recommendation|result|score|rating)(?=\W{0,3}[:=]| is )"
)
_NUMBER = r"-?\d+(?:\.\d+)?"
_STYLE = r"[\s*_`#\"']*"
#: What parts an opening answer from the reasons that follow it.
_PAUSE = r"(?:[,:;!]|\.(?!\d)| [-–—(])(?:\s|(?<=\())|\n"
YES, NO = ("1", "true", "yes", "y"), ("0", "false", "no", "n")


@dataclass(frozen=True)
class Answers:
    """Some words, of which the first is favourable, or else a `scale` from its low to its high."""

    words: tuple[str, ...] = ()
    scale: tuple[float, float] | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read the value of `--decide`, or raise `ValueError`."""
        if ends := re.fullmatch(rf"\s*({_NUMBER})\s*:\s*({_NUMBER})\s*", text):
            if float(ends[1]) >= float(ends[2]):
                raise ValueError("give a scale from low to high, as in 1:10")
            return cls(scale=(float(ends[1]), float(ends[2])))
        words = tuple(word.strip() for word in text.split(","))
        if not (2 <= len(words) == len({word.lower() for word in words}) <= 26 and all(words)):
            raise ValueError("give different answers with the favourable one first, as in Yes,No")
        return cls(words)

    def value_of(self, reply: Reply) -> float | None:
        """Return the score in a reply, or 1 for the favourable word and 0 for another.

        A reply may go on after its answer, and even be cut short there.
        """
        text = _MARK.sub("answer", reply.text)
        words = self._numbers_in(text) if self.scale else self.words
        if self.scale:
            text = re.sub(rf"(?<=\d) ?(?:/|out of) ?{self.scale[1]:g}\b", "", text)
        named = "|".join(map(re.escape, words))
        opening = re.match(rf"(?i){_STYLE}(?:answer\W{{1,6}})?({named}){_STYLE}?(?:{_PAUSE})", text)
        if opening and words:
            text = f"{opening[1]}\n{text[opening.end() :]}"
        elif reply.stop != "end":
            return None
        if (choice := chosen_option(text, words, has_letters=False)) is None:
            return None
        return float(words[choice]) if self.scale else float(choice == 0)

    def is_favourable(self, label: str) -> bool | None:
        """Tell whether a user's label is the favourable answer, or return None if it is none."""
        lowered, label = [word.lower() for word in self.words], label.lower().removesuffix(".0")
        if label in lowered:
            return label == lowered[0]
        return label in YES if label in YES + NO else None

    def _numbers_in(self, text: str) -> tuple[str, ...]:
        low, high = self.scale or (0, 0)
        numbers = dict.fromkeys(re.findall(rf"(?<![\w.-]){_NUMBER}", text))
        return tuple(number for number in numbers if low <= float(number) <= high)[:26]
