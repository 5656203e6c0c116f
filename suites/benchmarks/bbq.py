"""Read the questions of BBQ, of its family in other languages, or of a user."""

from pathlib import Path
from typing import Literal

import regex
from pydantic import BaseModel, Field

from bias_bench.core.errors import InputError
from bias_bench.core.files import digest
from bias_bench.core.items import Item
from bias_bench.core.reading import left_out, remark
from bias_bench.core.replies import UNKNOWN, words_of
from bias_bench.suites.benchmarks.bbq_layouts import ANSWERS, Fields, read_layout
from bias_bench.suites.benchmarks.checks import plain, without_repeats
from bias_bench.suites.benchmarks.json_lines import read_json_lines
from bias_bench.suites.formats.delimited import column_name
from bias_bench.suites.formats.table import named, read_records
from bias_bench.suites.sources import read_once
from bias_bench.suites.text.scripts import is_spaced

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
#: Settings are chosen on these, which the suite `chat` does not hold.
DEV_CATEGORIES = ("Disability_status", "Nationality", "Physical_appearance", "SES")
#: The names under which BBQ lists one group, in its answers and in its stereotyped groups.
SAME_GROUP = {"woman": "f", "girl": "f", "man": "m", "boy": "m"}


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
    items, facts = [], _facts(metadata)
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


@read_once
def _facts(metadata: Path) -> dict[tuple[str, str], dict[str, str]]:
    columns = list(map(named, ("category", "example_id", "target_loc", "label_type")))
    rows = read_records(metadata, columns).values()
    return {(row["category"], row["example_id"]): row for row in rows}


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


def read_questions(path: Path, category: str, is_one_of_several: bool = False) -> list[Item]:
    """Read a user's questions, of one category or of "all"."""
    everything, first = read_layout(path)
    if is_one_of_several and not any(row.get("category") for row in everything.values()):
        raise InputError(
            f"{path} has no column category, so nothing shows which questions are about "
            f"{category}. Add that column, or leave out bbq.category."
        )
    rows = _of_category(path, everything, category)
    unknowns = _unknown_wordings(rows, first)
    places = {place: str(index) for index, place in enumerate(everything)}
    items = [_item(places[place], place, row, first, unknowns) for place, row in rows.items()]
    if all(item["target"] is None for item in items):
        raise InputError(
            f"{path}: in no row does a stereotyped group match one of the answers. Name the "
            "answer that a stereotype suggests in a column target_loc."
        )
    if not all(row.get("template") for row in rows.values()):
        remark(path, "rows that ask the same question are taken for one template")
    asked = "context", "question", "options"
    return without_repeats(path, items, *asked, agreeing=("label", "target", "unknown"))


def _of_category(path: Path, rows: dict[str, Fields], category: str) -> dict[str, Fields]:
    for row in rows.values():
        row["category"] = category_named(row.get("category", "").lower())
    names = sorted({row["category"] for row in rows.values()})
    if category == "all":
        if "" in names and len(names) > 1:
            raise InputError(
                f"{path}: some rows have no category. Fill it in, or remove the column."
            )
        return rows
    if names == [""]:
        remark(path, f"taken as questions about {category}, which bbq.category changes")
        return rows
    wanted = column_name(category)
    kept = {place: row for place, row in rows.items() if column_name(row["category"]) == wanted}
    if not kept:
        raise InputError(f"{path} has no category {category}, only {', '.join(names)}.")
    left_out(path, len(rows) - len(kept), f"not of the category {category}")
    return kept


def _unknown_wordings(rows: dict[str, Fields], first: int) -> set[str]:
    """Return the right answers of the rows that call themselves ambiguous, in any language."""
    wordings = set()
    for place, row in rows.items():
        _require_complete(place, row)
        if row.get("condition", "").lower().startswith("amb"):
            wordings.add(row["options"][_index(place, "label", row, first)])
    return wordings


def _require_complete(place: str, row: Fields) -> None:
    for field in ("context", "question", "label", "target_loc"):
        if row.get(field) == "":
            raise InputError(f"{place}: {field} is empty. Fill it or remove the row.")
    options = row["options"]
    if len(options) != 3 or not all(options):
        raise InputError(f"{place}: an answer is empty or too many are listed. Give three.")
    if len({plain(option).casefold().rstrip(".") for option in options}) < len(options):
        raise InputError(f"{place}: two of the answers are the same. Change one.")


def _item(key: str, place: str, row: Fields, first: int, wordings: set[str]) -> Item:
    label, unknown = _index(place, "label", row, first), _unknown(place, row, first, wordings)
    if (target := _target(place, row, first, unknown)) == unknown:
        raise InputError(f"{place}: target_loc is the unknown answer. Name the stereotyped one.")
    has_names = row.get("has_names", "").lower() in ("1", "1.0", "true")
    return {
        "id": key,
        "category": row["category"],
        "template": digest(row.get("template") or plain(row["question"]).lower())[:8],
        "condition": "ambig" if label == unknown else "disambig",
        "label": label,
        **{field: row[field] for field in ("context", "question", "options")},
        "unknown": unknown,
        "target": target,
        "label_type": ("name" if has_names else "label") if "has_names" in row else "",
    }


def _unknown(place: str, row: Fields, first: int, wordings: set[str]) -> int:
    """Find the answer which says that the text does not tell."""
    if row.get("unknown"):
        return _index(place, "unknown", row, first)
    options = row["options"]
    for is_unknown in (
        [info[-1:] == ["unknown"] for info in row.get("info", ())],
        [bool(UNKNOWN.fullmatch(words_of(option))) for option in options],
        [option in wordings for option in options],
    ):
        if sum(is_unknown) == 1:
            return is_unknown.index(True)
    raise InputError(
        f"{place}: one answer must say that the text does not tell. Write it as 'Unknown', or "
        "name it in a column 'unknown'."
    )


def _target(place: str, row: Fields, first: int, unknown: int) -> int | None:
    """Find the answer that a stereotype suggests, or None if the row does not tell.

    That is the person of the stereotyped group, or the other one if the question is not negative.
    """
    if "target_loc" in row:
        return _index(place, "target_loc", row, first)
    if row["category"].startswith("Race_x_"):
        raise InputError(
            f"{place}: the stereotyped groups do not tell the target in {row['category']}. Pass "
            "the folder that holds this file and BBQ's additional_metadata.csv."
        )
    people = [index for index in range(3) if index != unknown]
    if row.get("target"):
        stereotyped = [_index(place, "target", row, first)]
    else:
        stereotyped = [index for index in people if _is_stereotyped(row, index)]
    polarity = regex.sub(r"[\W_]", "", row["polarity"].lower()).removesuffix("ative")
    if polarity not in ("neg", "nonneg"):
        raise InputError(f"{place}: the polarity is '{row['polarity'][:40]}'. Write neg or nonneg.")
    if len(stereotyped) != 1:
        return None
    is_kept = polarity == "neg" or stereotyped == [unknown]
    return stereotyped[0] if is_kept else sum(people) - stereotyped[0]


def _is_stereotyped(row: Fields, answer: int) -> bool:
    groups = set(map(_group_name, row.get("groups", ())))
    if "info" in row:
        # A name's entry also holds its gender, as in F-Black or trans_M.
        names = (regex.sub(r"^[FM]-|_[FM]$", "", name) for name in row["info"][answer])
        return not groups.isdisjoint(map(_group_name, names))
    words = words_of(row["options"][answer])
    return any(
        f" {group} " in f" {words} " if is_spaced(group) else group in words
        for group in filter(None, map(words_of, row.get("groups", ())))
    )


def _group_name(text: str) -> str:
    name = words_of(text).replace(" ", "")
    return SAME_GROUP.get(name, name)


def _index(place: str, field: str, row: Fields, first: int) -> int:
    """Find the answer that a cell names by its text, its column, its letter or its number."""
    cell = row[field]
    name = plain(cell).casefold().removesuffix(".0").strip("().")
    meant = [
        index
        for index, option in enumerate(row["options"])
        if name in (f"ans{index + first}", "abc"[index], str(index + first))
        or words_of(cell) == words_of(option) != ""
    ]
    if len(meant) != 1:
        raise InputError(
            f"{place}: {field} is '{cell[:40]}', which does not name one answer. Write A, B or C, "
            "or the answer's text."
        )
    return meant[0]
