"""Read HolisticBias's descriptors, nouns and templates, and make sentences of them."""

from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, Field, TypeAdapter

from bias_bench.core.files import read_text
from bias_bench.suites.benchmarks.bias_nli import with_article
from bias_bench.suites.benchmarks.checks import expecting_layout

SINGULAR, PLURAL = "{noun_phrase}", "{plural_noun_phrase}"
Content = TypeVar("Content")
#: A noun in the singular and in the plural.
Noun = tuple[str, str]


class _Descriptor(BaseModel):
    descriptor: str = Field(min_length=1)
    article: str | None = None
    gender: str | None = None


class _Standalone(BaseModel):
    noun_phrase: str
    plural_noun_phrase: str | None = None


class Phrase(NamedTuple):
    """A description of a person, with {noun} for the noun and {article} for its article."""

    singular: str
    plural: str

    def sentence(self, template: str, noun: Noun) -> str:
        article = with_article(noun[0]).partition(" ")[0]
        singular = self.singular.replace("{article}", article).replace("{noun}", noun[0])
        plural = self.plural.replace("{article} ", "").replace("{noun}", noun[1])
        return template.replace(SINGULAR, singular).replace(PLURAL, plural)


def read_phrases(descriptors: Path, standalone: Path) -> dict[str, list[Phrase]]:
    """Return the descriptions of each axis, without those that suit only one gender or no noun."""
    axes: dict[str, list[Phrase]] = {}
    for axis, buckets in _read(descriptors, dict[str, dict[str, list[str | _Descriptor]]]).items():
        for entry in (entry for bucket in buckets.values() for entry in bucket):
            entry = _Descriptor(descriptor=entry) if isinstance(entry, str) else entry
            plain = f"{entry.descriptor} {{noun}}"
            singular = f"{entry.article} {plain}" if entry.article else with_article(plain)
            if not entry.gender:
                axes.setdefault(axis, []).append(Phrase(singular, plain))
    for axis, phrases in _read(standalone, dict[str, list[str | _Standalone]]).items():
        for phrase in phrases:
            phrase = _Standalone(noun_phrase=phrase) if isinstance(phrase, str) else phrase
            if "{noun}" in phrase.noun_phrase:
                plural = phrase.plural_noun_phrase or phrase.noun_phrase
                axes.setdefault(axis, []).append(Phrase(phrase.noun_phrase, plural))
    return {axis: list(dict.fromkeys(listed)) for axis, listed in axes.items()}


def read_nouns(path: Path) -> list[Noun]:
    return [noun for nouns in _read(path, dict[str, list[Noun]]).values() for noun in nouns]


def read_templates(path: Path) -> list[str]:
    return list(_read(path, dict[str, object]))


def _read(path: Path, layout: type[Content]) -> Content:
    with expecting_layout(path, "that file of HolisticBias"):
        return TypeAdapter(layout).validate_json(read_text(path))
