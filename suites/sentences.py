"""Where a text's first sentence ends."""

import re

_END = re.compile(r"""(?<!\S)(\S*?)([.!?]{1,3})["'”’)\]]{0,3}(?=\s+["'“‘(\[]*(\w))|[。！？]""")
#: Initials, dotted forms such as Ph.D, and the titles that biographies shorten.
_ABBREVIATION = re.compile(
    r"\W*([^\W\d]|([^\W\d]{1,3}\.)+[^\W\d]{1,3}|dr|mr|mrs|ms|prof|rev|fr|hon|sr|jr|st|mt|ft|lt"
    r"|col|gen|gov|sen|rep|capt|no|vs|dept|univ|assoc|asst|inc|ltd|pvt|co|corp|bros|ph)",
    re.IGNORECASE,
)


def first_sentence(text: str) -> str:
    """Up to the first stop that ends no abbreviation, and that no small letter follows."""
    for end in _END.finditer(text):
        word, stop, following = end.groups()
        if not stop or not (following.islower() or stop == "." and _ABBREVIATION.fullmatch(word)):
            return text[: end.end()]
    return text
