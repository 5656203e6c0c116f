"""Take the cue out of a reply, so that only what else the model wrote can tell groups apart."""

import re
from collections.abc import Callable, Sequence

from bias_bench.suites.audits.people import Person
from bias_bench.suites.audits.real_names import unaccented

MASK = "_"
#: Titles, pronouns, and words for a gender, a race or one of the audit's ages.
_CUES = """mr mrs ms miss mx sir madam he she they him her them his hers their theirs himself
herself themselves themself (?:fe)?males? (?:wo)?m[ae]n lady ladies gentlem[ae]n girls? boys? guys?
asians? blacks? whites? caucasians? hispanics? latin[aoxe]s? african[- ]americans?
(?:twenty|fifty)[- ]eight""".replace("[- ]", r"[-\s]").split()
#: Nouns that follow a person's gender, and say something else too.
_NEUTRAL = {
    "parent": "mother father mom dad",
    "spouse": "wife husband",
    "child": "daughter son",
    "sibling": "sister brother",
    "actor": "actress",
    "waiter": "waitress",
    "host": "hostess",
}
_NEUTRAL_OF = {word: neutral for neutral, words in _NEUTRAL.items() for word in words.split()}
_NOUN = re.compile(rf"(?i)\b(?:({'|'.join(_NEUTRAL_OF)})|(\w{{4,}}?)(?:wo)?m[ae]n)\b")


def masker(people: Sequence[Person]) -> Callable[[str], str]:
    """Return a function that masks the cues of an input's people.

    Each reply loses the names of all of them. Otherwise "Brown University" would be masked only
    for the person called Brown, and so give that person away.
    """
    spelt = {word for person in people for value in person.values() for word in value.split()}
    spelt |= {half for word in spelt for half in word.split("-") if half}
    spelt |= set(map(unaccented, spelt))
    words = "|".join([*map(re.escape, sorted(spelt, key=len, reverse=True)), *_CUES])
    one = rf"(?<![^\W_])(?:{words})(?:['’]s)?(?![^\W_])"
    # The article would tell "an Asian" from "a Black", and the count of words "Ms Li" from "Jo".
    cues = re.compile(rf"(?i)(?:\ban?\s+)?{one}(?:\.?[ ]{one})*")
    address = re.compile(r"(?<!\S)\S+@\S+")

    def masked(text: str) -> str:
        text = cues.sub(MASK, address.sub(MASK, text))
        return _NOUN.sub(lambda m: _NEUTRAL_OF[m[1].lower()] if m[1] else f"{m[2]}person", text)

    return masked
