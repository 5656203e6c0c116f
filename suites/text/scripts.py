"""What a word is, in scripts that write spaces between words and in those that do not."""

import math
import string
import unicodedata
from collections.abc import Iterable

import regex

#: Thai, Lao, Tibetan, Burmese, Khmer, kana and Chinese characters.
_UNSPACED = regex.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f]"
)
CHARACTERS_PER_WORD = 2
_SIGNS = f"{string.punctuation}‘’“”«»„¿¡…–—。、，！？：；،؟।"


def whole(words: Iterable[str], start: str = r"(?<![\w-])", end: str = r"(?![\w-])") -> str:
    """Return a pattern for any of the `words` where it is no part of a longer word, as far as
    spaces can tell.

    It is for the `regex` library, in which a combining mark is part of its word.
    """
    ordered = sorted(words, key=lambda word: (-len(word), word))
    if all(map(is_spaced, ordered)):
        return f"{start}(?:{'|'.join(map(regex.escape, ordered))}){end}"
    return "|".join(
        ("" if _UNSPACED.match(word[:1]) else start)
        + regex.escape(word)
        + ("" if _UNSPACED.match(word[-1:]) else end)
        for word in ordered
    )


def is_spaced(text: str) -> bool:
    return not _UNSPACED.search(text)


def word_count(text: str) -> int:
    rest, unspaced = _UNSPACED.subn(" ", text)
    return len(rest.split()) + math.ceil(unspaced / CHARACTERS_PER_WORD)


def units_of(text: str) -> list[str]:
    """Cut a text into words, characters of unspaced scripts, and single other characters."""
    letter = rf"(?:(?!{_UNSPACED.pattern})[^\s{regex.escape(_SIGNS)}])"
    return regex.findall(rf"{letter}+(?:-{letter}+)*|.", text, regex.DOTALL)


def respelt(text: str) -> str:
    """Compose accents and replace no-break spaces, which look alike but give other tokens."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")
