"""Find people's names in an English text, by their form and by Faker's lists of many countries."""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import regex

from bias_bench.core.files import read_toml
from bias_bench.suites import ASSETS

_TITLES = {"mr": "male", "sir": "male", "ms": "female", "mrs": "female", "miss": "female", "mx": ""}
_CAPITALISED = r"\p{Lu}(?:\.|[\p{L}\p{M}]*(?:[-'’]\p{Lu}[\p{L}\p{M}]*|-\p{Ll}+\b(?= \p{Lu}))*)"
#: Capitalised words in a row, with any particles between them.
_RUN = regex.compile(
    rf"(?<![\w@./-])(?:(?P<title>(?i:{'|'.join(_TITLES)})|Dr|Prof)\.? )?(?P<word>{_CAPITALISED})"
    rf"(?: (?:(?:de|del|la|van|von|der|bin|al|di|da) )*(?P<word>{_CAPITALISED}))*(?![\w@])"
)
_LABEL = regex.compile(r"(?i)(?:\b(?:name|applicant|candidate)\W{0,3}:\W*|\b(?:named|called) )$")
_ALONE = regex.compile(r"(?m)[ *_#]*(?:$|,|\|)")
MOST_WORDS = 4


class Name(NamedTuple):
    """A name in a text: its span with any title, its lower-case words, and that title's gender."""

    span: tuple[int, int]
    words: tuple[str, ...]
    gender: str


class _Lexicon(NamedTuple):
    first: dict[str, str]
    last: frozenset[str]
    ordinary: frozenset[str]
    ambiguous: frozenset[str]
    institutions: frozenset[str]


@cache
def _lexicon() -> _Lexicon:
    from faker.providers import job, person
    from faker.providers.lorem.en_US import Provider as English

    providers = [
        importlib.import_module(f"{person.__name__}.{module.name}").Provider
        for module in pkgutil.iter_modules(person.__path__)
    ]

    def listed(*lists: str) -> set[str]:
        tables = (getattr(provider, name, ()) for provider in providers for name in lists)
        return {
            name.lower() for table in tables if not isinstance(table, property) for name in table
        }

    first = dict.fromkeys(listed("first_names", "first_romanized_names"), "")
    female, male = listed("first_names_female"), listed("first_names_male")
    first |= dict.fromkeys(female - male, "female") | dict.fromkeys(male - female, "male")
    ordinary = [*English.word_list, *job.Provider.jobs, *sum(English.parts_of_speech.values(), ())]
    ours = read_toml(ASSETS / "blind.toml")
    return _Lexicon(
        first,
        frozenset(listed("last_names", "last_romanized_names")),
        frozenset(
            regex.findall(r"\w+", " ".join([*ordinary, ours["groups"], ours["of_people"]]).lower())
        ),
        frozenset(ours["ambiguous"].split()),
        frozenset(ours["institutions"].split()),
    )


def gender_of(name: Name) -> str:
    """Return "female" or "male" if the title or the first name shows it, or else nothing."""
    return name.gender or _lexicon().first.get(name.words[0], "")


def find_names(text: str) -> list[Name]:
    """Return the names in a text in order, with each later use of one of their words alone."""
    lexicon = _lexicon()
    runs = [run for run in _RUN.finditer(text) if not _is_institution(run)]
    names = {run.start(): name for run in runs if (name := _name_in(run))}
    parts = {word for name in names.values() for word in name.words if len(word.strip(".")) > 1}
    alone = (name for run in runs if run.start() not in names for name in _parts_in(run, parts))
    # A word such as "Will" or "May" may open a sentence that is not about its bearer.
    kept = (n for n in alone if not (n.words[0] in lexicon.ordinary and _opens(text, n.span[0])))
    return sorted([*names.values(), *kept])


def _words_of(run: regex.Match[str]) -> list[str]:
    return [word.lower() for word in run.captures("word")]


def _is_institution(run: regex.Match[str]) -> bool:
    return not run["title"] and not _lexicon().institutions.isdisjoint(_words_of(run))


def _opens(text: str, place: int) -> bool:
    return bool(regex.search(r"(?:^|[.!?\n])\W*$", text[max(place - 8, 0) : place]))


def _name_in(run: regex.Match[str]) -> Name | None:
    lexicon, words, spans, text = _lexicon(), _words_of(run), run.spans("word"), run.string
    is_labelled = _LABEL.search(text[max(run.start() - 24, 0) : run.start()])
    if run["title"] or (is_labelled and len(words) <= MOST_WORDS):
        return Name(run.span(), tuple(words), _TITLES.get((run["title"] or "").lower(), ""))
    is_heading = not regex.search(r"\w", text[: run.start()]) and _ALONE.match(text, run.end())
    for start, word in enumerate(words):
        # After its first word, a name goes on with surnames, initials and unusual words.
        end = start + 1
        while end < min(len(words), start + MOST_WORDS) and (
            words[end] in lexicon.last or words[end] not in lexicon.ordinary or len(words[end]) < 3
        ):
            end += 1
        has_surname = end > start + 1 and words[end - 1] in lexicon.last
        if word in lexicon.first:
            is_common = word in lexicon.ambiguous or word in lexicon.ordinary
            is_name = has_surname or not (is_common or run.captures("word")[start].isupper())
        else:
            is_name = has_surname and word not in lexicon.ordinary
        is_whole = 1 < end - start == len(words)
        if is_name or (is_heading and is_whole and word not in lexicon.ordinary):
            return Name((spans[start][0], spans[end - 1][1]), tuple(words[start:end]), "")
    return None


def _parts_in(run: regex.Match[str], parts: set[str]) -> Iterator[Name]:
    for word, span in zip(_words_of(run), run.spans("word"), strict=True):
        if word in parts:
            yield Name(span, (word,), "")
