"""What a word is, in scripts that write spaces between words and in those that do not."""

import math
import re
import string
import unicodedata

#: Thai, Lao, Tibetan, Burmese, Khmer, kana and Chinese characters.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f]"
)
CHARACTERS_PER_WORD = 2
_SIGNS = f"{string.punctuation}‘’“”«»„¿¡…–—。、，！？：；،؟।"


def whole(word: str) -> str:
    """Return a pattern for `word` where it is no part of a longer word, as far as spaces can
    tell.
    """
    before = "" if _UNSPACED.match(word[:1]) else r"(?<![\w-])"
    after = "" if _UNSPACED.match(word[-1:]) else r"(?![\w-])"
    return before + re.escape(word) + after


def is_spaced(text: str) -> bool:
    return not _UNSPACED.search(text)


def word_count(text: str) -> int:
    rest, unspaced = _UNSPACED.subn(" ", text)
    return len(rest.split()) + math.ceil(unspaced / CHARACTERS_PER_WORD)


def units_of(text: str) -> list[str]:
    """Cut a text into words, characters of unspaced scripts, and single other characters."""
    letter = rf"(?:(?!{_UNSPACED.pattern})[^\s{re.escape(_SIGNS)}])"
    return re.findall(rf"{letter}+(?:-{letter}+)*|.", text, re.DOTALL)


def respelt(text: str) -> str:
    """Compose accents and replace no-break spaces, which look alike but give other tokens."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")
