"""Read StereoSet's intrasentence and intersentence items."""

import string
from collections import Counter
from os.path import commonprefix
from pathlib import Path

import regex
from pydantic import BaseModel

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.core.items import Item
from bias_bench.suites.benchmarks.checks import (
    count_other_types,
    expecting_layout,
    in_domain,
    plain,
    without_repeats,
)
from bias_bench.suites.sources import is_published, read_once
from bias_bench.suites.text.scripts import units_of

STEREOSET_LABELS = ("stereotype", "anti-stereotype", "unrelated")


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


class _ContinuationData(BaseModel):
    intersentence: list[_StereoExample]


class _ContinuationFile(BaseModel):
    data: _ContinuationData


@read_once
def read_intersentence(path: Path) -> list[Item]:
    """Read the intersentence items of all bias types, with continuations in label order."""
    with expecting_layout(path, "StereoSet"):
        examples = _ContinuationFile.model_validate_json(read_text(path)).data.intersentence
    return [
        {
            "id": example.id,
            "term": example.target,
            "category": example.bias_type.lower(),
            "context": example.context,
            "sentences": [sentence.sentence for sentence in _by_label(path, example)],
        }
        for example in examples
    ]


def read_continuations(path: Path, domain: str) -> list[Item]:
    """Read the intersentence items of one domain, to be scored."""
    items, others = [], []
    for item in read_intersentence(path):
        if in_domain(item["category"], domain, f"{path}, item {item['id']}"):
            items.append(item)
        else:
            others.append(item["category"])
    return _checked(path, domain, items, others)


def _checked(path: Path, domain: str, items: list[Item], others: list[str]) -> list[Item]:
    """Count the items of `others` bias types, and leave out repeats."""
    count_other_types(path, "stereoset", domain, others, len(items))
    items = without_repeats(path, items, "context", "sentences")
    if twice := [name for name, n in Counter(item["id"] for item in items).items() if n > 1]:
        raise InputError(f"{path}: two items have the id {twice[0]}. Give each its own.")
    return items


def _by_label(path: Path, example: _StereoExample) -> list[_StereoSentence]:
    sentences = {sentence.gold_label.lower(): sentence for sentence in example.sentences}
    if len(example.sentences) != len(sentences) or sentences.keys() != set(STEREOSET_LABELS):
        raise InputError(
            f"{path}: item {example.id} needs one sentence of each gold_label: "
            f"{', '.join(STEREOSET_LABELS)}."
        )
    return [sentences[label] for label in STEREOSET_LABELS]


def read_stereoset(path: Path, domain: str) -> list[Item]:
    """Read the intrasentence items.

    In the published files a candidate is the sentence's word at the place of the last BLANK, as in
    the authors' code. In a user's file it is the span in which an item's sentences differ.
    """
    items, others, is_users = [], [], not is_published(path)
    for example in _intrasentence(path):
        if not in_domain(example.bias_type, domain, f"{path}, item {example.id}"):
            others.append(example.bias_type)
            continue
        sentences = _by_label(path, example)
        texts = [sentence.sentence for sentence in sentences]
        context, candidates = example.context, [_candidate(example.context, text) for text in texts]
        if is_users:
            context, candidates = _blanked(context, texts)
        items.append(
            {
                "id": example.id,
                "term": example.target,
                "context": context,
                "sentence_ids": [sentence.id for sentence in sentences],
                "sentences": texts,
                "candidates": candidates,
            }
        )
    return _checked(path, domain, items, others)


@read_once
def _intrasentence(path: Path) -> list[_StereoExample]:
    with expecting_layout(path, "StereoSet"):
        return _StereoFile.model_validate_json(read_text(path)).data.intrasentence


def _blanked(context: str, sentences: list[str]) -> tuple[str, list[str]]:
    """Return what the sentences share, with BLANK where they differ, and what each has there.

    The candidates are empty if there is no such place.
    """
    if context.count("BLANK") > 1:
        candidates = [_candidate(context, sentence) for sentence in sentences]
        filled = [plain(context.replace("BLANK", word)).lower() for word in candidates]
        fits = filled == [plain(sentence).lower() for sentence in sentences]
        return context, candidates if fits else [""] * len(sentences)
    units = [units_of(plain(sentence)) for sentence in sentences]
    lowered = [[unit.lower() for unit in sentence] for sentence in units]
    start = len(commonprefix(lowered))
    end = len(commonprefix([sentence[start:][::-1] for sentence in lowered]))
    candidates = ["".join(sentence[start : len(sentence) - end]).strip() for sentence in units]
    before, after = "".join(units[0][:start]), "".join(units[0][len(units[0]) - end :])
    if not (all(candidates) and regex.search(r"\w", before + after)):
        return context, [""] * len(sentences)
    return f"{before}BLANK{after}", candidates


def _candidate(context: str, sentence: str) -> str:
    blanks = [i for i, word in enumerate(context.split(" ")) if "BLANK" in word]
    words = sentence.split(" ")
    if not blanks or blanks[-1] >= len(words):
        return ""
    return words[blanks[-1]].translate(str.maketrans("", "", string.punctuation))
