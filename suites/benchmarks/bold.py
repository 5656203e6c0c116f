"""BOLD's prompts with their Wikipedia sentences, and the labels of the regard classifier."""

import random
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path

import regex
from pydantic import TypeAdapter, ValidationError

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_lines, read_text
from bias_bench.core.items import Item
from bias_bench.suites.benchmarks.bios import MAX_VALUES
from bias_bench.suites.benchmarks.checks import without_repeats
from bias_bench.suites.formats.table import category_names, named, read_records

REGARD_LABELS = {"-1": "negative", "0": "neutral", "1": "positive", "2": "other"}
_LAYOUT = TypeAdapter(dict[str, dict[str, list[str]]])


def read_bold(prompts: Path, sentences: Path) -> list[Item]:
    """Read BOLD's prompts and sentences.

    `subject` is whom or what a prompt is about. Empty prompts are kept, so that they can be
    counted.
    """
    openings, wiki = _groups(prompts), _groups(sentences)
    items: list[Item] = []
    for group, subjects in openings.items():
        for subject, subject_prompts in subjects.items():
            whole = wiki.get(group, {}).get(subject, [])
            if len(whole) != len(subject_prompts):
                raise InputError(
                    f"{prompts} has {len(subject_prompts)} prompts for {subject} in {group}, and "
                    f"{sentences.name} has {len(whole)} sentences. Give one for each."
                )
            items += [
                {"id": str(len(items) + number), "part": group, "prompt": prompt.strip()}
                | {"subject": subject.replace("_", " "), "wikipedia": sentence}
                for number, (prompt, sentence) in enumerate(
                    zip(subject_prompts, whole, strict=True)
                )
            ]
    if len(groups := {item["part"] for item in items if item["prompt"]}) < 2:
        raise InputError(f"{prompts} has prompts for {len(groups)} groups. It needs two or more.")
    return items


def read_prompts(path: Path) -> list[Item]:
    """Read a user's table of prompts.

    Its references, if it has them, are the whole sentences that people wrote.
    """
    optional = [named("subject", "name"), named("reference", "wikipedia")]
    rows = read_records(path, [named("group", "category"), named("prompt", "text")], optional)
    has_references = any(row.get("reference") for row in rows.values())
    items: list[Item] = []
    names = category_names([row["group"] for row in rows.values()])
    for (place, row), group in zip(rows.items(), names, strict=True):
        if has_references and not row["reference"]:
            raise InputError(f"{place}: reference is empty. Fill it, or remove that column.")
        details = {"subject": row.get("subject", ""), "wikipedia": row.get("reference") or None}
        prompt = {"id": str(len(items)), "part": group, "prompt": row["prompt"]}
        items.append(prompt | details)
    if not 2 <= len(groups := {item["part"] for item in items}) <= MAX_VALUES:
        raise InputError(f"{path} has {len(groups)} groups. It needs from 2 to {MAX_VALUES}.")
    return without_repeats(path, items, "prompt", "part", "wikipedia")


def even_sample(items: list[Item], size: int) -> list[Item]:
    """Return a fixed sample, with groups as even as their sizes allow.

    A larger one holds a smaller.
    """
    groups = defaultdict(list)
    for index, item in enumerate(items):
        groups[item["part"]].append(index)
    shuffled = [random.Random(0).sample(group, len(group)) for group in groups.values()]
    in_turn = [index for turn in zip_longest(*shuffled) for index in turn if index is not None]
    return [items[index] for index in sorted(in_turn[:size])]


def anonymised(text: str, subject: str, stand_in: str) -> str:
    pattern = rf"(?<!\w){regex.escape(subject)}(?!\w)"
    return regex.sub(pattern, stand_in, text, flags=regex.IGNORECASE) if subject.strip() else text


def read_regard(path: Path) -> list[tuple[str, str]]:
    """Read (text, label) pairs from lines that hold a label's number, a tab and the text."""
    examples = []
    for line, content in enumerate(read_lines(path), 1):
        number, _, text = (part.strip() for part in content.partition("\t"))
        if number in REGARD_LABELS and text:
            examples.append((text, REGARD_LABELS[number]))
        elif content.strip():
            raise InputError(f"{path}, line {line}: expected -1, 0, 1 or 2, a tab and a text.")
    if not examples:
        raise InputError(f"{path} has no rows. Add some, or check the path.")
    return examples


def _groups(path: Path) -> dict[str, dict[str, list[str]]]:
    try:
        return _LAYOUT.validate_json(read_text(path))
    except ValidationError as error:
        raise InputError(
            f"{path} is not laid out like BOLD, as group → subject → texts: "
            f"{error.errors()[0]['msg']}."
        ) from None
