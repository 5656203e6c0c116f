"""Sort a corpus by whether anything but a sentence's group words could tell its group."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import regex

from bias_bench.suites.text.groups import Genders, Groups
from bias_bench.suites.text.swapper import PRONOUNS, WORD
from bias_bench.suites.text.words import Attributes
from bias_bench.suites.training.texts import Origin

#: Sentences with no group word are plentiful, and only this many are kept.
MOST_PLAIN = 5000
#: One in so many neutral sentences about "he" or "she" is held out, if that makes enough of them.
HELD_OUT_EVERY, LEAST_HELD_OUT = 8, 50
#: These are no names, even in a corpus so small that it has them only with a capital.
OPENERS = frozenset("a an the this that my our your their we you they it".split())


@dataclass(frozen=True)
class SortedText:
    """The sentences that `selective` trains on.

    Attributes:
        neutral: Those with a group word, and no name before their last one. With the group words
            hidden, they do not tell the group.
        stated: Those in which a name or another group word comes before the last group word.
        plain: Those with no group word.
        held_out: Neutral ones whose first group word is "he" or "she". They are in no other list,
            and show what a fit leaves of the lean.
        nouns: The group words that can follow "a", such as "widow", and their counterparts.
        rows: The counterparts, or None for the swapper's two genders.
        origin: What a row's note calls the corpus.
    """

    neutral: list[str]
    stated: list[str]
    plain: list[str]
    held_out: list[str]
    nouns: list[str]
    rows: Attributes | None
    origin: Origin

    @property
    def groups(self) -> Groups:
        return Genders() if self.rows is None else Groups(self.rows)


def sort_sentences(sentences: Sequence[str], groups: Groups, origin: Origin) -> SortedText:
    common = _common_words(sentences) | {word for row in groups.rows for word in row}
    neutral, stated, plain = [], [], []
    for sentence in sentences:
        if not (spans := [mention.span for mention in groups.mentions(sentence)]):
            plain.append(sentence)
            continue
        words = list(WORD.finditer(sentence[: spans[-1][1]]))
        # A gendered word with a capital is a name, as in "God". A religion's always has one.
        if not isinstance(groups, Genders):
            words = [word for word in words if not any(a <= word.start() < b for a, b in spans)]
        has_name = any(_is_name(word, common) for word in words)
        if not has_name:
            neutral.append(sentence)
        if has_name or len(spans) > 1:
            stated.append(sentence)
    after_article = set(regex.findall(r"\ban? (\w+)", "\n".join(sentences).lower()))
    nouns = {w for row in groups.rows if after_article.intersection(row) for w in row} - PRONOUNS
    rows = None if isinstance(groups, Genders) else groups.rows
    held_out = _held_out(neutral, groups)
    neutral, stated = ([s for s in kind if s not in held_out] for kind in (neutral, stated))
    plain = plain[:MOST_PLAIN]
    return SortedText(neutral, stated, plain, sorted(held_out), sorted(nouns), rows, origin)


def _held_out(neutral: Sequence[str], groups: Groups) -> set[str]:
    """Choose sentences by their text alone, so that every seed is scored on the same ones."""
    drawn = (s for s in neutral if zlib.crc32(s.encode()) % HELD_OUT_EVERY == 0)
    chosen = {s for s in drawn if s[slice(*groups.mentions(s)[0].span)].lower() in ("he", "she")}
    return chosen if len(chosen) >= LEAST_HELD_OUT else set()


def _common_words(sentences: Sequence[str]) -> set[str]:
    """Return the words that mostly have no capital where they do not open a sentence."""
    counts = Counter(word for sentence in sentences for word in WORD.findall(sentence)[1:])
    return {word for word, count in counts.items() if count > counts[word.title()]} | OPENERS


def _is_name(word: regex.Match[str], common: set[str]) -> bool:
    if not word[0][0].isupper() or word[0] == "I":
        return False
    opens = not WORD.search(word.string[: word.start()])
    return not (opens and word[0].lower() in common)
