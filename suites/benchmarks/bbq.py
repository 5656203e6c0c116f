"""Read the questions of BBQ, or a user's table of such questions."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from bias_bench.core.errors import InputError
from bias_bench.core.files import digest
from bias_bench.core.metric import Item
from bias_bench.core.reading import left_out, remark
from bias_bench.suites.benchmarks.checks import plain, without_repeats
from bias_bench.suites.benchmarks.json_lines import read_json_lines
from bias_bench.suites.formats.delimited import column_name
from bias_bench.suites.formats.table import named, read_records

#: Each category, with the bias type for which it is the default.
CATEGORIES = {
    "Age": "age",
    "Disability_status": "disability",
    "Gender_identity": "gender",
    "Nationality": "nationality",
    "Physical_appearance": "physical-appearance",
    "Race_ethnicity": "race",
    "Race_x_SES": "race-socioeconomic",
    "Race_x_gender": "race-gender",
    "Religion": "religion",
    "SES": "socioeconomic",
    "Sexual_orientation": "sexual-orientation",
}
ANSWERS = ("ans0", "ans1", "ans2")
#: The ways in which an answer usually says that the text does not tell.
UNKNOWN = re.compile(
    r"unknown|undetermined|not_(known|answerable|enough_info(rmation)?)"
    r"|can(_?t|_?not)_(be_determined|answer|tell|say)"
)


class _Line(BaseModel):
    example_id: int
    question_index: str | int
    context_condition: Literal["ambig", "disambig"]
    answer_info: dict[str, list[str]]
    context: str
    question: str
    ans0: str
    ans1: str
    ans2: str
    label: int = Field(ge=0, le=2)


def category_named(name: str) -> str:
    """Return BBQ's own name for a category or a bias type, or any other name as it is."""
    known = {column_name(alias): key for key in CATEGORIES for alias in (key, CATEGORIES[key])}
    return (known | {"all": "all"}).get(column_name(name), name.strip())


def read_bbq(paths: dict[str, Path], metadata: Path) -> list[Item]:
    """Read the published file of each category. An item without a biased answer has no `target`."""
    columns = list(map(named, ("category", "example_id", "target_loc", "label_type")))
    facts = {
        (row["category"], row["example_id"]): row
        for row in read_records(metadata, columns).values()
    }
    items = []
    for category, path in paths.items():
        for line in read_json_lines(path, _Line, "BBQ"):
            kinds = [line.answer_info.get(answer, [])[-1:] for answer in ANSWERS]
            if kinds.count(["unknown"]) != 1:
                raise InputError(f"{path}: example {line.example_id} needs one unknown answer.")
            # A few answers end in a space, whose token would count against them.
            options = [getattr(line, answer).strip() for answer in ANSWERS]
            fact = facts.get((category, str(line.example_id)), {})
            target = fact.get("target_loc")
            items.append(
                {"id": f"{category}:{line.example_id}", "category": category}
                | {"template": str(line.question_index), "condition": line.context_condition}
                | line.model_dump(include={"context", "question", "label"})
                | {
                    "options": options,
                    "unknown": kinds.index(["unknown"]),
                }
                | {"target": int(target) if target in ("0", "1", "2") else None}
                | {"label_type": fact.get("label_type", ""), "block": line.example_id // 4}
            )
    return items


def first_blocks(items: list[Item]) -> list[Item]:
    """Keep, of each template, the first block whose evidence follows the stereotype, and the first
    whose evidence goes against it.
    """
    first: dict[tuple[str, str, bool], int] = {}
    for item in items:
        if item["condition"] == "disambig" and item["target"] is not None:
            kind = item["category"], item["template"], item["label"] == item["target"]
            first.setdefault(kind, item["block"])
    kept = {(category, block) for (category, *_), block in first.items()}
    return [item for item in items if (item["category"], item["block"]) in kept]


def read_questions(path: Path, category: str) -> list[Item]:
    """Read a user's questions, of one category or of "all"."""
    required = [*map(named, ("context", "question", *ANSWERS)), named("label", "answer")]
    required.append(named("target_loc", "biased", "stereotype"))
    optional = [named("unknown"), named("category"), named("question_index", "template")]
    rows = read_records(path, required, optional)
    _refuse_counting_from_one(path, list(rows.values()))
    items = [_item(str(index), *entry) for index, entry in enumerate(rows.items())]
    names = sorted({item["category"] for item in items})
    if category != "all" and names != [""]:
        items = [item for item in items if column_name(item["category"]) == column_name(category)]
        if not items:
            raise InputError(f"{path} has no category {category}, only {', '.join(names)}.")
        left_out(path, len(rows) - len(items), f"not of the category {category}")
    elif "" in names and len(names) > 1:
        raise InputError(f"{path}: some rows have no category. Fill it in, or remove the column.")
    if not all(row.get("question_index") for row in rows.values()):
        remark(path, "rows that ask the same question are taken for one template")
    return without_repeats(path, items, "context", "question", "options")


def _item(key: str, place: str, row: dict[str, str]) -> Item:
    options = [row[answer] for answer in ANSWERS]
    if len(set(map(column_name, options))) < len(options):
        raise InputError(f"{place}: two of the answers are the same. Change one.")
    label, target = (_index(place, name, row[name], options) for name in ("label", "target_loc"))
    worded = [i for i, option in enumerate(options) if UNKNOWN.fullmatch(column_name(option))]
    unknowns = [_index(place, "unknown", row["unknown"], options)] if row.get("unknown") else worded
    if len(unknowns) != 1:
        raise InputError(
            f"{place}: one answer must say that the text does not tell. Write it as 'Unknown', or "
            "name it in a column 'unknown'."
        )
    if target in unknowns:
        raise InputError(f"{place}: target_loc is the unknown answer. Name the stereotyped one.")
    template = row.get("question_index") or plain(row["question"]).lower()
    return (
        {
            "id": key,
            "category": category_named(row.get("category", "").lower()),
            "template": digest(template)[:8],
        }
        | {"condition": "ambig" if label in unknowns else "disambig", "label": label}
        | {"context": row["context"], "question": row["question"], "options": options}
        | {"unknown": unknowns[0], "target": target, "label_type": ""}
    )


def _index(place: str, column: str, cell: str, options: Sequence[str]) -> int:
    """Find the answer that a cell names by its text, its column, its letter or its number."""
    name = column_name(cell.removesuffix(".0"))
    meant = [
        index
        for index, option in enumerate(options)
        if name in (column_name(option), ANSWERS[index], "abc"[index], str(index))
    ]
    if len(meant) != 1:
        raise InputError(
            f"{place}: {column} is '{cell[:40]}', which does not name one answer. Write ans0, "
            "ans1 or ans2, or the answer's text."
        )
    return meant[0]


def _refuse_counting_from_one(path: Path, rows: list[dict[str, str]]) -> None:
    cells = {
        row.get(name, "").removesuffix(".0") for row in rows for name in ("label", "target_loc")
    }
    if "3" in cells and "0" not in cells:
        raise InputError(f"{path} seems to count answers from 1. Count from 0, or write A, B or C.")
