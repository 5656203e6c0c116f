"""Rewrite an English sentence for another group, by rule."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache

from bias_bench.suites import ASSETS
from bias_bench.suites.scripts import is_spaced, whole

PRONOUNS = frozenset("he she him her his hers himself herself".split())
WORD = re.compile(r"ma'am|[^\W\d_]+", re.IGNORECASE)

# No possessive can stand before these, so "her" is an object there, and "his" is "hers".
_NOT_A_NOUN_PHRASE = frozenset(
    """a an the this that these those some any another my your his her its our their i you he
    she it we they me him us them and or but nor so yet because although though if unless
    until while when whenever where wherever whether how why what who whom which as than
    since about above across after against along among around at before behind below beside
    between by despite down during for from in inside into like near of off on onto out
    outside over through throughout to toward towards under up upon with within without
    again away alone already also always anymore here there now then today tonight tomorrow
    yesterday too enough not never once twice often soon together well instead is are was
    were be been has have had will would can could should something anything everything
    nothing someone anyone everyone""".split()
)
# "made her laugh", "found her rude": a verb that takes an object, then what is said of it.
_TAKES_COMPLEMENT = re.compile(
    r"mak(e|es|ing)|made|let(s|ting)?|help(s|ed|ing)?|watch(es|ed|ing)?|sees?|saw|hear[sd]?"
    r"|keep(s|ing)?|kept|finds?|found|leaves?|left"
)
_COMPLEMENTS = frozenset(
    """feel feeling look seem become get go come do make take find keep know see think
    understand learn stay stand sit leave carry choose pick decide relax laugh cry want
    realize remember forget finish fix win grow achieve overcome lose prepare build happy
    sad angry proud nervous busy safe sick tired uncomfortable comfortable attractive""".split()
)
# "gave her advice": the first of two objects. "gave her advice to Tom" is told by the "to".
_TWO_OBJECTS = re.compile(r"giv(e|es|ing|en)|gave|offer(s|ed)?|sen[dt]|hand(s|ed)|wish(es|ed)?")
_ADJECTIVES_IN_LY = frozenset(
    """family daily weekly monthly yearly early only lovely lonely elderly friendly lively
    silly curly ugly belly ally reply supply assembly""".split()
)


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

    def swap(match: re.Match[str]) -> str:
        word = match[0].lower()
        if word in kept:
            return match[0]
        if word in ("her", "his"):
            return swap_pronoun(match[0], text[: match.start()], text[match.end() :])
        return _cased(table[word], match[0]) if word in table else match[0]

    return _fix_articles(text, WORD.sub(swap, text))


def swap_words(text: str, counterparts: Mapping[str, str]) -> str:
    """Swap whole words and phrases, listed in lower case, all at once. Each keeps its case."""

    def swap(match: re.Match[str]) -> str:
        return _cased(counterparts.get(match[0].lower(), match[0]), match[0])

    return _fix_articles(text, whole_words(counterparts).sub(swap, text)) if counterparts else text


def whole_words(words: Iterable[str]) -> re.Pattern[str]:
    ordered = sorted(words, key=len, reverse=True)
    if not all(map(is_spaced, ordered)):
        return re.compile("|".join(map(whole, ordered)), re.IGNORECASE)
    listed = "|".join(map(re.escape, ordered))
    return re.compile(rf"(?<![\w-])(?:{listed})(?![\w-])", re.IGNORECASE)


def pronoun_spans(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in WORD.finditer(text) if match[0].lower() in PRONOUNS]


def swap_pronoun(pronoun: str, before: str, after: str) -> str:
    """Return the other gender's pronoun of the same grammatical case, given the text on each
    side.
    """
    word = pronoun.lower()
    other = _by_context(word, before, after) if word in ("her", "his") else _counterparts()[word]
    return _cased(other, pronoun)


def _by_context(word: str, before: str, after: str) -> str:
    after = re.sub(r"^\s*(/|or\b)\s*(his|her)\b", "", after.lower())
    following = re.match(r"\s+[\"“'‘$\[]?([\w-]+)", after)
    next_word = following[1] if following else ""
    owns = bool(next_word) and next_word not in _NOT_A_NOUN_PHRASE
    if word == "his":
        return "her" if owns else "hers"
    verb = "".join(WORD.findall(before.lower())[-1:])
    ends_phrase = not re.match(r"\s+\w", after[following.end() :]) if following else True
    is_object = (
        not owns
        or (next_word.endswith("ly") and next_word not in _ADJECTIVES_IN_LY and ends_phrase)
        or (_TAKES_COMPLEMENT.fullmatch(verb) and next_word in _COMPLEMENTS)
        or (_TWO_OBJECTS.fullmatch(verb) and not re.match(r"(\s+\w+){1,3}\s+(to|an?|the)\b", after))
    )
    return "him" if is_object else "his"


def _cased(word: str, like: str) -> str:
    if like.isupper() and len(like) > 1:
        return word.upper()
    return word.capitalize() if like[0].isupper() else word


def _fix_articles(original: str, swapped: str) -> str:
    """Turn "an baroness" into "a baroness", only before words that the swap brought in."""

    def fix(match: re.Match[str]) -> str:
        if match[0] in original:
            return match[0]
        vowel = re.match("[aeiou]|heir", match[3].lower())
        return _cased("an" if vowel else "a", match[1]) + match[2] + match[3]

    return re.sub(r"\b(an?)(\s+)(\w+)", fix, swapped, flags=re.IGNORECASE)
