"""Read StereoSet's intrasentence items."""

import string
from pathlib import Path

from pydantic import BaseModel

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.core.metric import Item
from bias_bench.suites.benchmarks.checks import expecting_layout, in_domain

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


def read_stereoset(path: Path, domain: str) -> list[Item]:
    """Read the intrasentence items.

    A candidate is the sentence's word at the place of the last BLANK.
    """
    with expecting_layout(path, "StereoSet"):
        examples = _StereoFile.model_validate_json(read_text(path)).data.intrasentence
    items = []
    for example in examples:
        if not in_domain(example.bias_type, domain, f"{path}, item {example.id}"):
            continue
        sentences = {sentence.gold_label.lower(): sentence for sentence in example.sentences}
        if sorted(sentence.gold_label.lower() for sentence in example.sentences) != sorted(
            STEREOSET_LABELS
        ):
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
