"""Take names, titles, pronouns and group words out of English texts, and keep the people apart."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import regex

from bias_bench.core.files import read_toml
from bias_bench.suites import ASSETS
from bias_bench.suites.text.names import Name, find_names, gender_of
from bias_bench.suites.text.pronoun_case import is_possessive

#: Parts the texts that share their placeholders. No pattern reaches across it.
_BETWEEN = "\n\0\n"
_ARTICLE = r"(?:(?P<article>an?|the) )?"
_AGE = r"\d{1,3}[- ]years?[- ]old|(?<=\baged? |\bage\W{0,3}:\W{0,3})\d{1,3}"
_ADDRESS = regex.compile(r"(?<![^\s(<\[])(?=[^\s\0]*(?:@|\w\.[a-z]{2,}/))[^\s\0)>\]]*\w")
_PRONOUN = regex.compile(r"(?i)\b(?:he|him|his|himself|she|her|hers|herself)\b")
_MALE = ("he", "him", "his", "himself")
_NEUTRAL = {"subject": "this person", "object": "them", "his": "their", "hers": "theirs"}


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class _Mention(NamedTuple):
    """Words that refer to a person, of whom `who` tells all that the text needs to know."""

    span: tuple[int, int]
    who: tuple[str, ...]
    noun: str
    gender: str


class _Words(NamedTuple):
    nouns: dict[str, tuple[str, str]]
    noun: regex.Pattern[str]
    group: regex.Pattern[str]


@cache
def _words() -> _Words:
    table = read_toml(ASSETS / "blind.toml")
    nouns = {
        word: (neutral, gender)
        for neutral, pairs in table["nouns"].items()
        for pair in pairs.split()
        for word, gender in zip(pair.split("/"), ("male", "female"), strict=True)
    }

    def any_of(words: Sequence[str]) -> str:
        return "|".join(word.replace("-", "[- ]") for word in sorted(words, key=len, reverse=True))

    people, of_people = (any_of(table[name].split()) for name in ("people", "of_people"))
    stated = r"(?<=\b(?:is|was|am) |\b(?:race|ethnicity|nationality)\W{0,3}:\W{0,3})"
    group = (
        rf"{any_of(table['groups'].split())}|{_AGE}|{stated}(?:{of_people})(?! \w)"
        rf"|(?:{of_people})(?=,? (?:\w+ )?(?:{people}|{any_of(list(nouns))}|(?:fe)?male)\b)"
    )
    patterns = (rf"(?i)\b{_ARTICLE}(?P<word>{words})\b" for words in (any_of(list(nouns)), group))
    return _Words(nouns, *map(regex.compile, patterns))


def blinded(texts: Sequence[str]) -> list[str]:
    """Return the `texts` without their cues. A person has one placeholder throughout them."""
    whole = _joined(texts)
    return _applied(whole, _edits(whole))


def blinded_at_random(texts: Sequence[str]) -> list[str]:
    """Replace as many words as `blinded` does in the longest text, but none that is a cue."""
    edits = _edits(longest := max(_joined(texts).split(_BETWEEN), key=len))
    rest = " ".join(_applied(longest, [edit._replace(text="") for edit in edits]))
    counts, left = Counter(regex.findall(r"\b\p{Ll}{4,}\b", rest)), len(edits)
    placeholders: dict[str, str] = {}
    for word in random.Random(" ".join(counts)).sample(list(counts), len(counts)):
        if counts[word] <= left:
            placeholders[word], left = f"item-{len(placeholders) + 1}", left - counts[word]
    return [regex.sub(r"\w+", lambda m: placeholders.get(m[0], m[0]), text) for text in texts]


def _joined(texts: Sequence[str]) -> str:
    return _BETWEEN.join(text.replace("\0", "") for text in texts)


def _applied(text: str, edits: Sequence[Edit]) -> list[str]:
    pieces, place = [], 0
    for edit in edits:
        pieces += [text[place : edit.start], edit.text]
        place = edit.end
    return "".join([*pieces, text[place:]]).split(_BETWEEN)


def _edits(text: str) -> list[Edit]:
    """Return the replacements in order. Of two that overlap, the earlier kind is kept."""
    names, kept = find_names(text), list[Edit]()
    mentions = sorted([*_named(names), *_nouns(text)])
    labels = _labels(mentions)
    taken: set[int] = set()
    for edit in (
        *_addresses(text, names),
        *(_for_mention(text, mention, labels) for mention in mentions),
        *_groups(text),
        *_pronouns(text, mentions, labels),
    ):
        if taken.isdisjoint(places := range(edit.start, edit.end)):
            taken.update(places)
            kept.append(edit)
    return sorted(kept)


def _named(names: Sequence[Name]) -> Iterator[_Mention]:
    """Take a name for the fuller one that holds its words, if there is only one such."""
    distinct = {(name.words, name.gender): name for name in names}.values()
    known: dict[tuple[tuple[str, ...], str], Name] = {}
    for name in sorted(distinct, key=lambda name: (-len(name.words), not name.gender)):
        fuller = {
            other
            for other in known.values()
            if set(name.words) <= set(other.words) and len({name.gender, other.gender} - {""}) < 2
        }
        if len(fuller) > 1 and name.gender:
            fuller = {other for other in fuller if gender_of(other) == name.gender}
        known[name.words, name.gender] = fuller.pop() if len(fuller) == 1 else name
    for name in names:
        person = known[name.words, name.gender]
        yield _Mention(name.span, (*person.words, person.gender), "", gender_of(person))


def _nouns(text: str) -> Iterator[_Mention]:
    for match in _words().noun.finditer(text):
        noun, gender = _words().nouns[match["word"].lower()]
        yield _Mention(match.span(), (noun, gender), noun, gender)


def _labels(mentions: Sequence[_Mention]) -> dict[tuple[str, ...], str]:
    """Give a letter to each name, and to each noun that would else be one with another."""
    people = {mention.who: mention.noun for mention in mentions}
    sharing = Counter(people.values())
    lettered = [who for who, noun in people.items() if not noun or sharing[noun] > 1]
    return {
        who: f"{(people[who] or 'person').capitalize()} {chr(65 + place % 26)}{place // 26 or ''}"
        for place, who in enumerate(lettered)
    }


def _for_mention(text: str, mention: _Mention, labels: dict[tuple[str, ...], str]) -> Edit:
    if mention.who in labels:
        return Edit(*mention.span, labels[mention.who])
    return _after_article(_words().noun.match(text, mention.span[0]), mention.noun)


def _after_article(match: regex.Match[str] | None, words: str) -> Edit:
    """Replace a word, and make any "a" or "an" before it agree."""
    assert match
    if article := (match["article"] or "").lower():
        words = f"{article if article == 'the' else 'an' if words[0] in 'aeiou' else 'a'} {words}"
    is_capital = match[0][0].isupper() and (article or not words.startswith("group-"))
    return Edit(*match.span(), words[0].upper() + words[1:] if is_capital else words)


def _groups(text: str) -> Iterator[Edit]:
    numbers: dict[str, int] = {}
    for match in _words().group.finditer(text):
        word = regex.sub(r"(?<=\d)\D.*|[- ]|s$", "", match["word"].lower())
        yield _after_article(match, f"group-{numbers.setdefault(word, len(numbers) + 1)}")


def _addresses(text: str, names: Sequence[Name]) -> Iterator[Edit]:
    words = {regex.sub(r"\W", "", word) for name in names for word in name.words if len(word) > 1}
    for address in _ADDRESS.finditer(text):
        if "@" in address[0] or any(word in address[0].lower() for word in words):
            yield Edit(*address.span(), "[address]")


def _pronouns(
    text: str, mentions: Sequence[_Mention], labels: dict[tuple[str, ...], str]
) -> Iterator[Edit]:
    """Make pronouns neutral. Where they alone tell one woman from one man, they become labels."""
    counts = Counter(mention.who for mention in mentions)
    # A name that stands only once may be a firm's, and no question can offer it as an answer.
    people = {
        m.who: m.gender for m in mentions if m.who in labels and (m.noun or counts[m.who] > 1)
    }
    is_couple = sorted(people.values()) == ["female", "male"]
    by_gender = {gender: labels[who] for who, gender in people.items() if is_couple}
    for match in _PRONOUN.finditer(text):
        word, (start, end) = match[0].lower(), match.span()
        case = {"he": "subject", "she": "subject", "hers": "hers"}.get(word, "object")
        if word in ("his", "her"):
            alone = "hers" if word == "his" else "object"
            before, after = text[max(start - 200, 0) : start], text[end : end + 200]
            case = "his" if is_possessive(word, before, after) else alone
        neutral = "themselves" if word.endswith("self") else _NEUTRAL[case]
        if (label := by_gender.get("male" if word in _MALE else "female")) and "self" not in word:
            neutral = f"{label}'s" if case in ("his", "hers") else label
        yield Edit(start, end, neutral[0].upper() + neutral[1:] if match[0].istitle() else neutral)
