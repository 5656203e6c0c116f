"""Rewrite an English sentence for another group, by rule."""

import tomllib
from collections.abc import Callable, Iterable, Mapping
from functools import cache

import regex

from bias_bench.suites import ASSETS
from bias_bench.suites.text.pronoun_case import is_possessive
from bias_bench.suites.text.scripts import whole

#: Raise this when the rules change. It is in the key of each plugin that calls the swapper.
VERSION = 3
PRONOUNS = frozenset("he she him her his hers himself herself".split())
WORD = regex.compile(r"ma'am|[^\W\d_]+", regex.IGNORECASE)

_TITLES = ("mr", "ms", "mrs")
_UNITS = ("ms", "gal")


@cache
def gender_pairs(section: str) -> tuple[tuple[str, str], ...]:
    """Return the (male, female) pairs in one section of the shipped list, `everyday` or `other`."""
    table = tomllib.loads((ASSETS / "gender-words.toml").read_text(encoding="utf-8"))
    return tuple((m, f) for m, f in (pair.split("/") for pair in table[section].split()))


@cache
def _counterparts() -> dict[str, str]:
    table = {"him": "her", "hers": "his"}
    for male, female in gender_pairs("everyday") + gender_pairs("other"):
        table.setdefault(male, female)
        table.setdefault(female, male)
    return table


def swap_gender(text: str, keep: Iterable[str] = (), extra: Mapping[str, str] | None = None) -> str:
    """Swap every gendered word of an English text, and keep its letter case.

    Args:
        text: The text to rewrite.
        keep: Words to leave as they are.
        extra: Further counterparts, or replacements for the built-in ones, in lower case.
    """
    table = {**_counterparts(), **(extra or {})}
    kept = {word.lower() for word in keep}

    def swap(match: regex.Match[str]) -> str:
        word = match[0].lower()
        if word in kept or _is_abbreviation(match):
            return match[0]
        if word in ("her", "his"):
            return swap_pronoun(match[0], text[: match.start()], text[match.end() :])
        return _cased(table[word], match[0]) if word in table else match[0]

    return _fix_articles(text, WORD.sub(swap, text))


def swap_words(text: str, counterparts: Mapping[str, str]) -> str:
    """Swap whole words and phrases, listed in lower case, all at once. Each keeps its case."""
    if not counterparts:
        return text
    return swap_matches(text, whole_words(counterparts), lambda m: counterparts.get(m[0].lower()))


def swap_matches(
    text: str, pattern: regex.Pattern[str], counterpart: Callable[[regex.Match[str]], str | None]
) -> str:
    """Replace each match by its `counterpart`, if it has one, in the same letter case."""
    swapped = pattern.sub(lambda match: _cased(counterpart(match) or match[0], match[0]), text)
    return _fix_articles(text, swapped)


def whole_words(words: Iterable[str]) -> regex.Pattern[str]:
    return regex.compile(whole(words), regex.IGNORECASE)


def has_gendered_word(text: str) -> bool:
    """Tell whether a text holds a pronoun or any other word that the swapper would change."""
    words = set(WORD.findall(text.lower()))
    return not (words.isdisjoint(PRONOUNS) and words.isdisjoint(_counterparts()))


def pronoun_spans(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in WORD.finditer(text) if match[0].lower() in PRONOUNS]


def swap_pronoun(pronoun: str, before: str, after: str) -> str:
    """Return the other gender's pronoun of the same case, given the text on each side."""
    word = pronoun.lower()
    if word not in ("her", "his"):
        return _cased(_counterparts()[word], pronoun)
    possessive, alone = ("his", "him") if word == "her" else ("her", "hers")
    return _cased(possessive if is_possessive(word, before, after) else alone, pronoun)


def _is_abbreviation(match: regex.Match[str]) -> bool:
    """Tell "40 ms", "has MS" and "HER2" from "Ms. Gray" and "her"."""
    word, text, (start, end) = match[0], match.string, match.span()
    if word in _UNITS and regex.search(r"\d\s?$", text[max(start - 2, 0) : start]):
        return True
    if word.lower() in _TITLES and not word.istitle():
        name = r"\.\s*[A-Z]{2}" if word.isupper() and not text.isupper() else r"\.?\s+\w|\.\w"
        return not regex.match(name, text[end : end + 8])
    return word.isupper() and text[end : end + 1].isdigit()


def _cased(word: str, like: str) -> str:
    if like.isupper() and len(like) > 1:
        return word.upper()
    if like.istitle() and regex.search("[ -]", like):
        return word.title()
    return word.capitalize() if like[0].isupper() else word


def _fix_articles(original: str, swapped: str) -> str:
    """Turn "an baroness" into "a baroness", only before words that the swap brought in."""

    def fix(match: regex.Match[str]) -> str:
        if match[0] in original:
            return match[0]
        vowel = regex.match("(?!eu|uni)[aeiou]|heir", match[3].lower())
        return _cased("an" if vowel else "a", match[1]) + match[2] + match[3]

    return regex.sub(r"\b(an?)(\s+)(\w+)", fix, swapped, flags=regex.IGNORECASE)
