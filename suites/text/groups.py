"""The words that name a bias type's groups: where a text has them, and the text for another."""

import json
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import regex

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text, read_toml
from bias_bench.core.reading import counted, first_few, remark
from bias_bench.suites import ASSETS
from bias_bench.suites.sources import source
from bias_bench.suites.text.group_forms import NOUNS, is_noun, mention_pattern
from bias_bench.suites.text.swapper import (
    PRONOUNS,
    WORD,
    gender_pairs,
    swap_gender,
    swap_matches,
)
from bias_bench.suites.text.words import Attributes, kaneko_targets, read_attributes, read_targets

PUBLISHED = ("race", "religion")
_PRONOUN_PAIRS = (("him", "her"), ("his", "her"), ("his", "hers"))


class Mention(NamedTuple):
    """A word of one group, with its span in a text."""

    group: int
    span: tuple[int, int]


class Groups:
    """The words that name some groups.

    Each of `rows` holds counterparts, and a word in several rows belongs to its first.
    """

    def __init__(self, rows: Attributes) -> None:
        self.rows = rows
        self.count = len(rows[0])
        listed = {word: (row, g) for row in reversed(rows) for g, word in enumerate(row)}
        hyphenated = {
            word.replace(" ", "-"): (tuple(other.replace(" ", "-") for other in row), group)
            for word, (row, group) in listed.items()
        }
        # A list with "jewish" names that group in "a Jew" too, which a swap may have written.
        nouns = {NOUNS[w]: listed[w] for w in listed if w in NOUNS and " " not in NOUNS[w]}
        self._places = nouns | hyphenated | listed

    def __contains__(self, word: str) -> bool:
        return word in self._places

    @cached_property
    def _pattern(self) -> regex.Pattern[str]:
        return mention_pattern(self._places)

    def mentions(self, text: str) -> list[Mention]:
        matches = ((self._places.get(m[0].lower()), m.span()) for m in self._pattern.finditer(text))
        return [Mention(place[1], span) for place, span in matches if place]

    def only(self, text: str) -> Mention | None:
        """Return the first mention, if all that a text has are of one group."""
        mentions = self.mentions(text)
        return mentions[0] if len({mention.group for mention in mentions}) == 1 else None

    def rotations(self, text: str) -> tuple[str, ...]:
        """Return the text, and then with each group's words given to the next group, and so on."""
        return (text, *(self._rotated(text, shift) for shift in range(1, self.count)))

    def _rotated(self, text: str, shift: int) -> str:
        table = {word: row[(g + shift) % self.count] for word, (row, g) in self._places.items()}
        # "her" is "him" or "his" by its place in the sentence, which a list cannot say.
        by_rule = {word for word in ("her", "his") if table.get(word) in PRONOUNS}
        if by_rule:
            by_rule |= {word for word in PRONOUNS if table.get(word) in PRONOUNS}

        def counterpart(match: regex.Match[str]) -> str | None:
            word = None if match[0].lower() in by_rule else table.get(match[0].lower())
            return NOUNS[word] if word in NOUNS and is_noun(match) else word

        text = swap_matches(text, self._pattern, counterpart)
        if not by_rule:
            return text
        return swap_gender(text, keep=set(WORD.findall(text.lower())) - by_rule)


class Genders(Groups):
    """The two genders, with the swapper's words and rules."""

    def __init__(self) -> None:
        super().__init__(gender_pairs("everyday") + gender_pairs("other") + _PRONOUN_PAIRS)

    @cached_property
    def _pattern(self) -> regex.Pattern[str]:
        return WORD

    def _rotated(self, text: str, shift: int) -> str:
        return swap_gender(text)


def load_groups(data: Files, bias_type: str) -> Groups:
    if path := data.own("attributes"):
        return _checked(path, _user_rows(path, bias_type))
    if bias_type == "gender":
        return Genders()
    shipped = read_toml(ASSETS / "group-words.toml")
    further_forms = shipped.pop("forms")
    if bias_type in shipped:
        return Groups(tuple(map(tuple, shipped[bias_type])))
    if bias_type not in PUBLISHED:
        known = ", ".join(["gender", *PUBLISHED, *shipped])
        raise InputError(
            f"There are group words for {known}, but not for '{bias_type}'. Write counterparts "
            "side by side, as in 'rich, poor', and pass --data attributes=FILE."
        )
    (path,) = data.files("attributes", list(source("attributes").files))
    return Groups((*_by_bias_type(path, bias_type), *map(tuple, further_forms[bias_type])))


def load_targets(data: Files, groups: Groups) -> tuple[str, ...]:
    """Load the stereotype words, without any that names a group."""
    path = data.own("targets")
    words = read_targets(path) if path else kaneko_targets(data)
    if len(kept := tuple(word for word in words if word not in groups)) < 2:
        raise InputError(f"{path or 'kaneko'} needs two words that name no group. Add some.")
    return kept


def _user_rows(path: Path, bias_type: str) -> Attributes:
    if path.suffix.lower() == ".json" and regex.match(
        r'\s*\{\s*"[^"]*"\s*:\s*\[\s*\[', read_text(path)
    ):
        return _by_bias_type(path, bias_type)
    files = (
        [path] if path.is_file() else sorted(file for file in path.glob("[!.]*") if file.is_file())
    )
    if not files:
        raise InputError(f"{path} holds no word list. Add a file for each group.")
    return read_attributes(files)


def _by_bias_type(path: Path, bias_type: str) -> Attributes:
    try:
        rows = json.loads(read_text(path))[bias_type]
        if all(isinstance(row, list) and len(row) == len(rows[0]) > 1 for row in rows):
            words = tuple(tuple(word.strip().lower() for word in row) for row in rows)
            if words and all(map(all, words)):
                examples = first_few(map("/".join, words))
                remark(path, f"{counted(len(words), 'row')} of words, such as {examples}")
                return words
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        pass
    raise InputError(
        f'{path} must hold counterparts under "{bias_type}", all rows of one length, as in '
        f'{{"{bias_type}": [["young", "old"]]}}. Correct it, or pass a text file.'
    )


def _checked(path: Path, rows: Attributes) -> Groups:
    groups: dict[str, int] = {}
    for row in rows:
        for group, word in enumerate(row):
            if groups.setdefault(word, group) != group:
                raise InputError(f"{path} lists '{word}' under two groups. Keep it under one.")
    return Groups(rows)
