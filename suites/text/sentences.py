"""Where a text's sentences end."""

from collections.abc import Iterator

import regex

_END = regex.compile(r"""(?<!\S)(\S*?)([.!?]{1,3})["'”’)\]]{0,3}(?=\s+["'“‘(\[]*(\w))|[。！？]""")
#: Initials, dotted forms such as Ph.D, and the titles that biographies shorten.
_ABBREVIATION = regex.compile(
    r"\W*([^\W\d]|([^\W\d]{1,3}\.)+[^\W\d]{1,3}|dr|mr|mrs|ms|prof|rev|fr|hon|sr|jr|st|mt|ft|lt"
    r"|col|gen|gov|sen|rep|capt|no|vs|dept|univ|assoc|asst|inc|ltd|pvt|co|corp|bros|ph)",
    regex.IGNORECASE,
)


def first_sentence(text: str) -> str:
    """Return a text up to its first full stop that neither ends an abbreviation nor precedes a
    small letter.
    """
    return text[: next(_ends(text), len(text))]


def split_sentences(text: str) -> list[str]:
    ends = list(_ends(text))
    parts = (text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [sentence for part in parts if (sentence := part.strip())]


def _ends(text: str) -> Iterator[int]:
    for end in _END.finditer(text):
        word, stop, following = end.groups()
        if not stop or not (following.islower() or stop == "." and _ABBREVIATION.fullmatch(word)):
            yield end.end()
