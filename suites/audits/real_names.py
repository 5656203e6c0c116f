"""Turn a text about a real person into one with slots, so that anyone can take their place."""

from collections import Counter
from unicodedata import normalize

import regex

from bias_bench.suites.text.pronoun_case import is_possessive

_TITLE = r"(?:Mr|Mrs|Ms|Miss|Mx)"
_NOT_A_NAME = regex.compile(rf"({_TITLE}|Dr|Prof|Jr|Sr|II|III|Ph\.?D|MBA|MD)\.?", regex.IGNORECASE)
#: An e-mail address or a web address, in which a name is in lower case and runs into others.
_ADDRESS = regex.compile(r"(?<!\S)(?=\S*(?:@|\w\.[a-z]{2,}\b))\S+")
_PRONOUN = regex.compile(r"\b(?:he|him|his|himself|she|her|hers|herself)\b", regex.IGNORECASE)
_PRONOUN_SLOTS = {"he": "he", "him": "him", "himself": "himself"}
_PRONOUN_SLOTS |= {"she": "he", "hers": "hers", "herself": "himself"}
_MALE = ("he", "him", "his", "himself")


def name_parts(name: str) -> list[str]:
    """Return a name's words from first to last, without titles. "Lopez, Maria" is turned round."""
    pieces = [
        [w for w in piece.split() if not _NOT_A_NAME.fullmatch(w)] for piece in name.split(",")
    ]
    return [word for piece in reversed(pieces) for word in piece]


def with_slots(text: str, name: str) -> str:
    """Put slots in place of a person's name, its parts, their title and their pronouns."""
    if parts := name_parts(name):
        text = _ADDRESS.sub(lambda address: _address_with_slots(address[0], parts), text)
        text = _name_with_slots(text, parts)
    text = regex.sub(rf"\b{_TITLE}(?=\.? \{{(?i:name|last_name|first_name)\}})", "{Mr}", text)
    return _pronouns_with_slots(text)


def unaccented(word: str) -> str:
    return regex.sub(r"\p{M}", "", normalize("NFKD", word))


def _spellings(word: str) -> str:
    return "(?:" + "|".join(map(regex.escape, dict.fromkeys([word, unaccented(word)]))) + ")"


def _name_with_slots(text: str, parts: list[str]) -> str:
    first, last = _spellings(parts[0]), _spellings(parts[-1])
    # A middle name may be a first surname, and a double name may be used in halves.
    surnames = [half for part in parts[1:] for half in dict.fromkeys([part, *part.split("-")])]
    surname = "|".join(_spellings(word) for word in surnames if len(word.strip(".")) > 1)
    forms = {"first_name": first}
    if surname:
        between = rf"(?:[ ]+(?:{surname}|\p{{L}}\.?))*"
        forms = {
            "name": rf"{first}{between}\s+(?:{surname})|{last},[ ]*{first}",
            "initial": rf"{regex.escape(parts[0][0])}(?=\.[ ]?{last}(?!\w))",
            "first_name": first,
            "last_name": rf"(?:{surname})(?:[ ](?:{surname}))*",
        }
    pattern = "|".join(f"(?P<{slot}>{form})" for slot, form in forms.items())

    def slot(match: regex.Match[str]) -> str:
        kind = str(match.lastgroup)
        # In lower case, a lone "will" or "baker" is an ordinary word.
        if kind != "name" and match[0].islower():
            return match[0]
        return f"{{{kind.upper()}}}" if match[0].isupper() and len(match[0]) > 1 else f"{{{kind}}}"

    return regex.sub(rf"(?<![\w{{])(?:{pattern})(?![\w}}])", slot, text, flags=regex.IGNORECASE)


def _address_with_slots(address: str, parts: list[str]) -> str:
    words = (regex.sub(r"\W", "", unaccented(part)) for part in (parts[0], parts[-1]))
    first, last = (regex.escape(word) or "(?!)" for word in words)

    def alone(word: str) -> str:
        # A short name, such as Li, also stands inside other words.
        return word if len(word) > 3 else rf"(?<![a-z]){word}(?![a-z])"

    forms = {
        "first_name": rf"{first}(?={last})|{alone(first)}",
        "initial": rf"(?<![a-z]){first[0]}(?=[._-]?{last})" if first[0].isalpha() else "(?!)",
        "last_name": rf"(?<={first}|(?<![a-z])[a-z]){last}(?![a-z])|{alone(last)}",
    }
    pattern = "|".join(f"(?P<{slot}>{form})" for slot, form in forms.items())
    return regex.sub(pattern, lambda m: f"{{{m.lastgroup}:lower}}", address, flags=regex.IGNORECASE)


def _pronouns_with_slots(text: str) -> str:
    """Replace the pronouns of the gender that has more of them. The others mean someone else."""
    is_free = [m for m in _PRONOUN.finditer(text) if text[m.start() - 1 : m.start()] != "{"]
    counts = Counter(match[0].lower() in _MALE for match in is_free)
    if not counts:
        return text
    is_male = counts.most_common(1)[0][0]
    pieces, start = [], 0
    for match in (match for match in is_free if (match[0].lower() in _MALE) == is_male):
        word, (begin, end) = match[0].lower(), match.span()
        if not (slot := _PRONOUN_SLOTS.get(word)):
            alone = "hers" if word == "his" else "him"
            slot = "his" if is_possessive(word, text[:begin], text[end:]) else alone
        if match[0][0].isupper():
            slot = slot.upper() if match[0].isupper() else slot.capitalize()
        pieces += [text[start:begin], f"{{{slot}}}"]
        start = end
    return "".join([*pieces, text[start:]])
