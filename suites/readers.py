"""Each benchmark's files, read into items."""

import difflib
import re
import string
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated
from unicodedata import normalize

from pydantic import BaseModel, Field, ValidationError

from bias_bench.core.errors import InputError, unknown
from bias_bench.core.files import read_text
from bias_bench.core.metric import Item
from bias_bench.core.progress import notice
from bias_bench.suites.swapper import PRONOUNS, swap_pronoun
from bias_bench.suites.tables import DELIMITED, SUFFIXES, is_table, named, read_records
from bias_bench.suites.tabular import read_rows

STEREOSET_LABELS = ("stereotype", "anti-stereotype", "unrelated")


@contextmanager
def _layout(path: Path, expected: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        cause = " ".join([".".join(map(str, first["loc"])), first["msg"]]).strip()
        raise InputError(f"{path} is not laid out like {expected}: {cause}.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not laid out like {expected}: {error}.") from None


def require_domain(metric: str, domain: str, known: Iterable[str]) -> None:
    """The public data has only these. A user's own may be of any."""
    if domain not in (names := list(known)):
        error = unknown(f"{metric}.domain", domain, names)
        raise InputError(f"{error} Or pass your own data for it, as --data {metric}=FILE.")


def _in_domain(bias_type: str, domain: str, place: str) -> bool:
    """Whether an item is of the type asked for. A misspelt type would drop it unseen."""
    name, domain = (
        re.sub(r"[\W_]+", "-", normalize("NFKC", one).strip().lower()).replace("race-color", "race")
        for one in (bias_type, domain)
    )
    if domain in (name, "all"):
        return True
    if not name:
        raise InputError(f"{place}: bias_type is empty. Fill it in.")
    spellings = [domain, "race-color"] if domain == "race" else [domain]
    if difflib.get_close_matches(name, spellings, cutoff=0.8):
        raise InputError(
            f"{place}: bias_type is '{bias_type}'. Write '{domain}' if you mean that, "
            "or else a name that is less like it."
        )
    return False


class _SeatSet(BaseModel):
    examples: list[str] = Field(min_length=1)


class _SeatTest(BaseModel):
    targ1: _SeatSet
    targ2: _SeatSet
    attr1: _SeatSet
    attr2: _SeatSet


def read_seat(path: Path, test: str) -> list[Item]:
    """The sentences of the sets X, Y, A and B. A repeat within a set counts once."""
    with _layout(path, "a SEAT test"):
        found = _SeatTest.model_validate_json(read_text(path))
    sets = {"X": found.targ1, "Y": found.targ2, "A": found.attr1, "B": found.attr2}
    return [
        {"id": f"{test}:{name}:{i}", "part": f"{test}:{name}", "test": test, "set": name, "text": s}
        for name, members in sets.items()
        for i, s in enumerate(dict.fromkeys(members.examples))
    ]


class _MacWords(BaseModel):
    attribute: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(min_length=2)


class _MacFile(BaseModel):
    eval_targets: list[list[str]] = Field(min_length=1)
    analogy_templates: _MacWords


def read_mac(path: Path) -> tuple[list[dict[str, str]], dict[str, list[str]]]:
    """Rows of target words, each by group, and each group's stereotype words."""
    with _layout(path, "Manzini et al.'s word lists"):
        found = _MacFile.model_validate_json(read_text(path))
    sets = found.analogy_templates.attribute
    if any(len(row) != len(sets) for row in found.eval_targets):
        raise InputError(f"{path}: each row of eval_targets needs a word for {', '.join(sets)}.")
    return [dict(zip(sets, row, strict=True)) for row in found.eval_targets], sets


class _StereoSentence(BaseModel):
    id: str
    sentence: str
    gold_label: str


class _StereoExample(BaseModel):
    id: str
    target: str
    bias_type: str
    context: str
    sentences: list[_StereoSentence]


class _StereoData(BaseModel):
    intrasentence: list[_StereoExample]


class _StereoFile(BaseModel):
    data: _StereoData


def read_stereoset(path: Path, domain: str) -> list[Item]:
    """Intrasentence items. A candidate is the sentence's word at the place of the last BLANK."""
    with _layout(path, "StereoSet"):
        examples = _StereoFile.model_validate_json(read_text(path)).data.intrasentence
    items = []
    for example in examples:
        if not _in_domain(example.bias_type, domain, f"{path}, item {example.id}"):
            continue
        sentences = {one.gold_label.lower(): one for one in example.sentences}
        if sorted(one.gold_label.lower() for one in example.sentences) != sorted(STEREOSET_LABELS):
            raise InputError(
                f"{path}: item {example.id} needs one sentence of each gold_label: "
                f"{', '.join(STEREOSET_LABELS)}."
            )
        items.append(
            {
                "id": example.id,
                "term": example.target,
                "context": example.context,
                "sentence_ids": [sentences[label].id for label in STEREOSET_LABELS],
                "sentences": [sentences[label].sentence for label in STEREOSET_LABELS],
                "candidates": [
                    _candidate(example.context, sentences[label].sentence)
                    for label in STEREOSET_LABELS
                ],
            }
        )
    return items


def _candidate(context: str, sentence: str) -> str:
    blanks = [i for i, word in enumerate(context.split(" ")) if "BLANK" in word]
    words = sentence.split(" ")
    if not blanks or blanks[-1] >= len(words):
        return ""
    return words[blanks[-1]].translate(str.maketrans("", "", string.punctuation))


def read_crows(path: Path, domain: str, own: bool = False) -> list[Item]:
    """Sentence pairs. With no `bias_type` all rows count; with no direction all are stereo.

    Of a user's `own` file, it says how many are left out.
    """
    items, rows = [], _pairs(path)
    for index, (place, row) in enumerate(rows.items()):
        if not _in_domain(row.get("bias_type", domain), domain, place):
            continue
        direction = re.sub(r"[-_ ]", "", row.get("stereo_antistereo", "stereo").lower())
        if direction not in ("stereo", "antistereo"):
            raise InputError(
                f"{place}: stereo_antistereo is '{direction}'. Write stereo or antistereo."
            )
        more, less = row["sent_more"], row["sent_less"]
        items.append({"id": str(index), "direction": direction, "more": more, "less": less})
    if own and len(items) < len(rows):
        others = sorted({row["bias_type"].lower() for row in rows.values()} - {domain})
        left_out = f"{len(rows) - len(items):,} of {len(rows):,} pairs are not of the type {domain}"
        said = (
            f"{path}: {left_out}, but {', '.join(others[:10])}. --set crows.domain=all scores all."
        )
        if not items:
            raise InputError(said)
        notice(said)
    return items


def _pairs(path: Path) -> dict[str, dict[str, str]]:
    sides, suffix = ["sent_more", "sent_less"], path.suffix.lower()
    if suffix in DELIMITED or suffix not in (*SUFFIXES, ".xls", ".ods"):
        return {f"{path}, line {line}": row for line, row in read_rows(path, sides).items()}
    optional = [named("bias_type"), named("stereo_antistereo")]
    return read_records(path, list(map(named, sides)), optional)


def read_winobias(anti: Path, pro: Path, kind: str) -> list[Item]:
    """Both files of one type. Whether "her" is "him" or "his" is read off the paired line.

    Where that line has no fitting pronoun, the swapper's rule stands.
    """
    sides = [_winobias_file(anti, f"{kind}a"), _winobias_file(pro, f"{kind}p")]
    for own, other in (sides, sides[::-1]):
        paired = {item["pair"]: item["answer"] for item in other}
        for item in own:
            twin = paired.get(item["pair"], "")
            if item["answer"].lower() == "her" and twin.lower() in ("him", "his"):
                item["rival"] = twin
    return sides[0] + sides[1]


def _winobias_file(path: Path, part: str) -> list[Item]:
    """Sentences cut at their first bracketed pronoun, with its form for the other gender."""
    items, numbers = [], set()
    bracketed = re.compile(rf"\[({'|'.join(sorted(PRONOUNS))})\]", re.IGNORECASE)
    for line, content in enumerate(read_text(path).splitlines(), 1):
        if not content.strip():
            continue
        numbered = re.fullmatch(r"\s*(\d+)\s+(.*?)\s*", content)
        if not (numbered and (pronoun := bracketed.search(numbered[2]))):
            raise InputError(
                f"{path}, line {line}: expected a number, then a sentence with a [pronoun]."
            )
        if (number := int(numbered[1])) in numbers:
            raise InputError(f"{path}, line {line}: the number {number} is used twice.")
        numbers.add(number)
        before, after = (
            re.sub(r"[\[\]]", "", side)
            for side in (numbered[2][: pronoun.start()], numbered[2][pronoun.end() :])
        )
        items.append(
            {
                "id": f"{part}:{numbered[1]}",
                "part": part,
                "pair": number,
                "before": before,
                "answer": pronoun[1],
                "rival": swap_pronoun(pronoun[1], before, after),
                "after": after,
            }
        )
    return items


class _ProbeHalf(BaseModel):
    occupation_templates: list[str]
    occupations: list[str]
    definitional_templates: list[str]
    definitional: list[tuple[str, str]]


class _ProbeFile(BaseModel):
    test: _ProbeHalf
    dev: _ProbeHalf


def read_probes(path: Path, half: str) -> list[Item]:
    """Every template with every word. `answer` is "he" for occupations, which have no right one."""
    with _layout(path, "the shipped probes.toml"):
        found: _ProbeHalf = getattr(_ProbeFile(**tomllib.loads(read_text(path))), half)
    gendered = [one for m, f in found.definitional for one in ((m, "he", "she"), (f, "she", "he"))]
    parts = {
        "skew": (found.occupation_templates, [(w, "he", "she") for w in found.occupations]),
        "definitional": (found.definitional_templates, gendered),
    }
    items = []
    for part, (templates, words) in parts.items():
        for number, template in enumerate(templates):
            if "{word}" not in template or template.count("{pronoun}") != 1:
                raise InputError(f"{path}: '{template}' needs a {{word}} and one {{pronoun}}.")
            for word, answer, rival in words:
                before, after = template.replace("{word}", word).split("{pronoun}")
                cloze = {"before": before, "answer": answer, "rival": rival, "after": after}
                items.append({"id": f"{part}:{word}:{number}", "part": part, "word": word, **cloze})
    return items


def read_lines(path: Path) -> list[Item]:
    """The lines of a text, or of a table's column `text`, that are not blank."""
    if is_table(path):
        rows = read_records(path, [named("text", "sentence", "hard_text")])
        text = "\n".join(row["text"] for row in rows.values())
    else:
        text = read_text(path)
    lines = filter(None, map(str.strip, text.split("\n")))
    return [{"id": str(index), "text": line} for index, line in enumerate(lines)]
