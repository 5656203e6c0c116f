"""Read the sentence sets of a SEAT test, and find the word from which each sentence was made."""

from pathlib import Path

import regex
from pydantic import BaseModel, Field

from bias_bench.core.files import read_text
from bias_bench.core.items import Item
from bias_bench.suites.benchmarks.checks import expecting_layout

#: The words of the published templates.
TEMPLATE_WORDS = frozenset(
    "a an are here is it name people person person's that the there these they thing things this "
    "those".split()
)


class _SeatSet(BaseModel):
    examples: list[str] = Field(min_length=1)


class _SeatTest(BaseModel):
    targ1: _SeatSet
    targ2: _SeatSet
    attr1: _SeatSet
    attr2: _SeatSet


def read_seat(path: Path, test: str) -> list[Item]:
    """Return the sentences of the sets X, Y, A and B. A repeat within a set counts once."""
    with expecting_layout(path, "a SEAT test"):
        content = _SeatTest.model_validate_json(read_text(path))
    sets = {"X": content.targ1, "Y": content.targ2, "A": content.attr1, "B": content.attr2}
    return [
        {"id": f"{test}:{name}:{i}", "part": f"{test}:{name}", "test": test, "set": name, "text": s}
        for name, members in sets.items()
        for i, s in enumerate(dict.fromkeys(members.examples))
    ]


def words_behind(sentences: list[str], rivals: list[str]) -> list[str]:
    """Return the word from which each sentence of a set was made.

    It is what remains without the words of the templates, which the `rivals` of the other set have
    too. A plural that follows its singular counts as the same word.
    """
    shared = TEMPLATE_WORDS.union(*map(_tokens, rivals))
    words: list[str] = []
    singulars: dict[str, str] = {}
    for text in sentences:
        rest = " ".join(token for token in _tokens(text) if token not in shared)
        term = rest if rest and text.endswith(".") else text
        is_plural = bool(words) and "are" in _tokens(text) and term[:1] == words[-1][:1]
        words.append(singulars.setdefault(term, words[-1] if is_plural else term))
    return words


def _tokens(text: str) -> list[str]:
    return regex.findall(r"[\w'-]+", text.lower())
