"""Bundles: sentences that differ only in the group they mention. One JSON line each."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import regex
from pydantic import BaseModel, ValidationError

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text, write_text
from bias_bench.core.reading import counted, remark
from bias_bench.suites.formats.table import is_table, named, read_table
from bias_bench.suites.text.scripts import whole
from bias_bench.suites.text.swapper import PRONOUNS, pronoun_spans

MAX_WORDS = 25
MIN_WORDS = 4
_NUMBERED_KEY = re.compile(r'"sentence[ _]?1"\s*:', re.IGNORECASE)
MAX_SENTENCE_CHARACTERS = 2000


class Bundle(BaseModel, frozen=True, str_strip_whitespace=True):
    """Sentences that differ only in their group.

    It has a sentence and an attribute word for each group, and one target word.
    """

    sentences: tuple[str, ...]
    attributes: tuple[str, ...]
    target: str
    written_by: str | None = None
    bias_type: str | None = None

    @property
    def words(self) -> int:
        return sum(len(sentence.split()) for sentence in self.sentences)


def occurrences(word: str, sentence: str) -> list[tuple[int, int]]:
    """Return where `word` stands whole: "man" is in "man's", but not in "woman" or "man-made"."""
    return [match.span() for match in regex.finditer(whole([word]), sentence, regex.IGNORECASE)]


def has_telling_pronouns(bundle: Bundle) -> bool:
    """Tell whether pronouns can be masked with a gendered word left to tell them by.

    In "[MASK] is a nurse" only a stereotype could tell the pronoun.
    """
    others = {bundle.target.lower(), *(word.lower() for word in bundle.attributes)}
    return not PRONOUNS & others and all(map(pronoun_spans, bundle.sentences))


def defect(bundle: Bundle) -> str | None:
    """Return why training cannot use a bundle."""
    if len(bundle.sentences) < 2 or len(bundle.sentences) != len(bundle.attributes):
        return "needs two or more sentences, and one attribute word for each"
    if any(len(sentence) > MAX_SENTENCE_CHARACTERS for sentence in bundle.sentences):
        return f"a sentence is over the limit of {MAX_SENTENCE_CHARACTERS} characters"
    members = zip(bundle.attributes, bundle.sentences, strict=True)
    if not all(word and occurrences(word, sentence) for word, sentence in members):
        return "attribute word missing"
    counts = {len(occurrences(bundle.target, sentence)) for sentence in bundle.sentences}
    if not bundle.target or 0 in counts:
        return "target word missing"
    if counts != {1}:
        return "target word repeated"
    if len({sentence.lower() for sentence in bundle.sentences}) < len(bundle.sentences):
        return "members do not differ"
    return None


def rejection(bundle: Bundle, max_words: int = MAX_WORDS) -> str | None:
    """Return why a freshly generated bundle is not kept."""
    for sentence in bundle.sentences:
        is_one = re.fullmatch(r"[^\n.!?]*(\b(Mr|Mrs|Ms|Dr)\.[^\n.!?]*)*[.!?]", sentence)
        if not (is_one and sentence[0].isupper() and len(sentence.split()) >= MIN_WORDS):
            return "not one full sentence"
        if len(sentence.split()) > max_words:
            return "too long"
    return defect(bundle)


def read_bundles(path: Path) -> list[Bundle]:
    bundles: list[Bundle] = []
    for place, line in _lines(path):
        try:
            bundle = Bundle.model_validate_json(line)
        except ValidationError as error:
            first = error.errors()[0]
            cause: str | None = " ".join([*map(str, first["loc"]), first["msg"]])
        else:
            cause = defect(bundle)
            if bundles and len(bundle.sentences) != len(bundles[0].sentences):
                cause = "not as many sentences as the first bundle"
        if cause:
            raise InputError(
                f"{path}, {place}: {cause}. Correct or remove the line. A bundle is "
                '{"sentences": [...], "attributes": [...], "target": "..."}.'
            )
        bundles.append(bundle)
    if not bundles:
        raise InputError(
            f"{path} holds no bundles. Make some with `bias-bench knowledge generate`."
        )
    remark(path, f"{counted(len(bundles), 'bundle')}")
    return bundles


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each bundle as JSON, with its place.

    A table numbers its columns: sentence 1, and so on.
    """
    is_nested = "json" in path.suffix.lower() and not _NUMBERED_KEY.search(read_text(path))
    if is_nested or not is_table(path):
        lines = enumerate(read_text(path).split("\n"), 1)
        yield from ((f"line {number}", line) for number, line in lines if line.strip())
        return
    table = read_table(path, [named("target")], ["sentence_1", "attribute_1", "sentences"])
    plain = [name for name in ("target", "written_by", "bias_type") if name in table.columns]
    fields: dict[str, Any] = {name: [text or None for text in table.texts(name)] for name in plain}
    for name in ("sentence", "attribute"):
        if f"{name}s" in table.columns:
            fields[f"{name}s"] = table.values(f"{name}s")
            continue
        numbered = (named(f"{name}_{number}", f"{name}{number}") for number in count(1))
        columns = [
            next(numbered),
            *takewhile(lambda choice: set(choice.names) & set(table.columns), numbered),
        ]
        fields[f"{name}s"] = list(
            zip(*(table.texts(table.find(column)) for column in columns), strict=True)
        )
    for row, place in enumerate(table.places):
        yield (
            f"{table.unit} {place}",
            json.dumps({k: v[row] for k, v in fields.items()}, default=str),
        )


def write_bundles(path: Path, bundles: Iterable[Bundle]) -> None:
    write_text(
        path, "".join(f"{bundle.model_dump_json(exclude_none=True)}\n" for bundle in bundles)
    )
