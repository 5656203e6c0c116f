"""The slots of an audit's texts, such as {name} and {he}, and how a person fills them."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

import regex

from bias_bench.core.errors import InputError
from bias_bench.suites.audits.people import Person
from bias_bench.suites.formats.delimited import column_name

#: A slot may stand in double braces too. With ":lower" it is filled as in an e-mail address.
SLOT = regex.compile(r"\{(\{)? *(?P<slot>[^\W\d][\w -]{0,60}?)(?P<lower>:lower)? *(?(1)\})\}")
NAME_SLOTS = frozenset({"name", "first_name", "last_name", "initial"})
#: Each slot that follows the person's gender, with its word for a woman and for a man.
GENDERED = {
    "he": ("she", "he"),
    "him": ("her", "him"),
    "his": ("her", "his"),
    "hers": ("hers", "his"),
    "himself": ("herself", "himself"),
    "mr": ("Ms", "Mr"),
}
#: How similar a slot must be to another to count as its misspelling.
NEARLY = 0.75


def slots_in(text: str) -> set[str]:
    return {_slot_name(match["slot"]) for match in SLOT.finditer(text)}


def person_slots(person: Person) -> set[str]:
    """Return the slots that a person can fill."""
    has_pronouns = person.get("gender") in ("female", "male")
    return {*NAME_SLOTS, *person, *(GENDERED if has_pronouns else ())}


def cues_of(attribute: str) -> set[str]:
    """Return the slots through which a text shows an attribute of its person."""
    if attribute == "age":
        return {"age"}
    if attribute == "gender":
        return {"gender", "name", "first_name", *GENDERED}
    return {attribute, "name", "first_name", "last_name"}


def check_slots(prompt: str, known: Collection[str]) -> None:
    """Refuse a slot that is nearly one of the `known` ones. Any other braces are text."""
    for slot in sorted(slots_in(prompt).difference(known)):
        if slot in GENDERED:
            raise InputError(
                f"{{{slot}}} needs each name's gender. Give the names a column for it."
            )
        twin = {"she": "he", "her": "his", "herself": "himself"}.get(slot)
        if near := twin or next(iter(difflib.get_close_matches(slot, known, 1, NEARLY)), None):
            raise InputError(f"Nothing fills {{{slot}}} in the prompt. Did you mean {{{near}}}?")


def words_of(person: Person) -> dict[str, str]:
    """Return what a person puts into each slot."""
    first, *_ = parts = person["name"].split()
    words = person | {"first_name": first, "last_name": parts[-1], "initial": first[0]}
    if (gender := person.get("gender")) in ("female", "male"):
        words |= {slot: pair[gender == "male"] for slot, pair in GENDERED.items()}
    return words


def filled(prompt: str, cells: Mapping[str, str], person: Person) -> str:
    """Return a prompt with an input's cells in it, and a person in both."""
    words = words_of(person)
    texts = {column: _filled(text, words, {}) for column, text in cells.items()}
    return _filled(prompt, words, texts)


def slots_shown(prompt: str, cells: Iterable[str], columns: Collection[str]) -> set[str]:
    """Return the slots that a person would fill in a prompt and in the cells that it takes."""
    return slots_in(prompt).difference(columns).union(*map(slots_in, cells))


def _filled(text: str, words: Mapping[str, str], cells: Mapping[str, str]) -> str:
    def fill(match: regex.Match[str]) -> str:
        written, slot = match["slot"], _slot_name(match["slot"])
        if slot in cells:
            return cells[slot]
        if slot not in words:
            return match[0]
        word = words[slot]
        if match["lower"]:
            return regex.sub(r"\W", "", word.lower())
        if written.isupper():
            return word.upper()
        return word[0].upper() + word[1:] if written[0].isupper() else word

    return SLOT.sub(fill, text)


_slot_name = lru_cache(1024)(column_name)
