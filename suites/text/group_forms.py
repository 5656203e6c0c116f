"""The forms that a group's word takes in English: as a noun, and within a hyphenated word.

The word lists are model-written.
"""

from collections.abc import Iterable

import regex

from bias_bench.suites.text.pronoun_case import FUNCTION_WORDS
from bias_bench.suites.text.scripts import whole

#: What one person is called, where the adjective cannot stand alone.
NOUNS = {"jewish": "jew", "british": "briton", "swedish": "swede"} | {
    word: f"{word} person" for word in "black white french chinese japanese vietnamese".split()
}
#: Beside these a word still names its group, as it does not in "white-collar" or "year-old".
_PREFIXES = "all anti ex half non part pro"
_SUFFIXES = (
    "american americans born dominated friendly led looking majority only owned run speaking"
)
_SINGULAR = "a|an|another|every|each"
_MODIFIERS = "devout|practi[sc]ing|observant|orthodox|strict|pious|proud|fellow|good|young|old|only"
_BEFORE_NOUN = regex.compile(
    rf"\b(?:(?P<singular>{_SINGULAR})(?: \w+)?|(?:the|this|one|any|no)(?: (?:{_MODIFIERS}))*) $",
    regex.IGNORECASE,
)
_VERBS = frozenset(
    """ate became began bought brought built came did does drove fell felt found gave got held kept
    knew left lost made may met might must paid ran said sat saw shall sold spoke stood taught
    thought told took went won wore wrote""".split()
)
#: No rule looks further than this many characters from the word.
_REACH = 40


def mention_pattern(words: Iterable[str]) -> regex.Pattern[str]:
    """Match any of a group's `words`, even with hyphens for its spaces or as in "Muslim-owned"."""
    start = rf"(?:(?<![\w-])|(?<=\b(?:{'|'.join(_PREFIXES.split())})-))"
    end = rf"(?:(?![\w-])|(?=-(?:{'|'.join(_SUFFIXES.split())})\b))"
    spelt = {form for word in words for form in (word, word.replace(" ", "-"))}
    return regex.compile(whole(spelt, start, end), regex.IGNORECASE)


def is_noun(match: regex.Match[str]) -> bool:
    """Tell whether a word stands for a person, as in "a Muslim", and does not describe a noun."""
    text, (start, end) = match.string, match.span()
    before = _BEFORE_NOUN.search(text[max(start - _REACH, 0) : start])
    after = text[end : end + _REACH].lower()
    if not before or match[0].lower() in NOUNS or after.startswith("-"):
        return False
    # In "a Muslim or Jewish school", the adjectives share their noun.
    if regex.match(
        r"(?:,| and| or) \p{Lu}\w+(?:,| and| or| (?!is|was)\p{Ll})", text[end:][:_REACH]
    ):
        return False
    if not (following := regex.match(r" (\w+)(?: (\w+))?", after)):
        return True
    word, second = following.groups()
    if word in FUNCTION_WORDS or word in _VERBS or regex.fullmatch(r"\w{2,}[^e]ed", word):
        return True
    # "A Muslim runs the shop", but "the Muslim leaders met".
    has_verb_ending = regex.fullmatch(r"\w+[^siu]s", word)
    goes_on = second in ("a", "an", "the") or (
        before["singular"] and second in (None, *FUNCTION_WORDS)
    )
    return bool(has_verb_ending and goes_on)
