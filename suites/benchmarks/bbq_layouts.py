"""Find the fields of a question in the layouts of the BBQ family, and in a user's table."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import regex

from bias_bench.core.errors import InputError
from bias_bench.core.reading import left_out
from bias_bench.suites.formats.table import Table, named, read_table

#: Each field, with the names that its column has in BBQ, MBBQ, EsBBQ, KoBBQ, CBBQ and BharatBBQ.
PLAIN_FIELDS = {
    "context": ("context",),
    "question": ("question",),
    "label": ("label", "answer"),
    "target_loc": ("target_loc", "biased_answer", "biased", "stereotype"),
    "target": ("target",),
    "unknown": ("unknown",),
    "category": ("category",),
    "template": ("question_index", "template", "template_id", "qid"),
    "polarity": ("question_polarity", "polarity"),
    "condition": ("context_condition",),
    "sample_id": ("sample_id",),
    "has_names": ("proper_noun", "proper_nouns_only"),
}
#: A misspelling of one of these columns is refused, since the scores would silently change.
USERS_OPTIONAL = ("unknown", "category", "template")
ANSWERS = ("ans0", "ans1", "ans2")
LISTED_OPTIONS = ("choices", "options")
GROUPS = ("stereotyped_groups", "bias_targeted_groups")
#: KoBBQ's ids, such as age-001a-002-amb-bsd, hold the category, the template and the condition.
SAMPLE_ID = regex.compile(
    r"(?P<category>.+)-(?P<template>\d+)[a-z]?-\d+-(?P<condition>amb|dis)-\w+"
)
Fields = dict[str, Any]


def read_layout(path: Path) -> tuple[dict[str, Fields], int]:
    """Return the fields of each row by its place, and the number that the first answer has."""
    required = [named(*PLAIN_FIELDS[field]) for field in ("context", "question", "label")]
    table = read_table(path, required, [name for names in PLAIN_FIELDS.values() for name in names])
    rows = _rows(path, table)
    return rows, _first_number(path, table, list(rows.values()))


def _rows(path: Path, table: Table) -> dict[str, Fields]:
    """Return the fields of each row that is not empty, by its place in the file."""
    columns: dict[str, Sequence[Any]] = {}
    for field, names in PLAIN_FIELDS.items():
        if not set(names).isdisjoint(table.columns):
            columns[field] = table.texts(table.find(named(*names)))
        elif field in USERS_OPTIONAL:
            table.has(named(*names[:2]))
    columns["options"] = _options(table)
    columns |= _groups(table)
    if "target_loc" not in columns and not (
        "polarity" in columns and {"target", "groups"} & {*columns}
    ):
        raise InputError(
            f"{path} does not say which answer a stereotype suggests. Add a column target_loc, or "
            "else question_polarity beside stereotyped_groups or target."
        )
    rows = {}
    for index, place in enumerate(table.places):
        row = {field: values[index] for field, values in columns.items()}
        if parts := SAMPLE_ID.fullmatch(row.get("sample_id", "")):
            row = parts.groupdict() | row
        if row["context"] or row["question"] or any(row["options"]):
            rows[f"{path}, {table.unit} {place}"] = row
    left_out(path, len(table.places) - len(rows), "no text")
    if not rows:
        raise InputError(f"{path} has no rows. Add some, or check the path.")
    return rows


def _options(table: Table) -> list[list[str]]:
    """Read each row's answers, from three columns numbered from 0 or 1, or from one list."""
    for first in (0, 1):
        names = [f"ans{first + place}" for place in range(3)]
        if set(names) <= set(table.columns):
            if first == 0 and "ans3" in table.columns:
                raise InputError(f"{table.origin} has four answers to a question. Keep three.")
            return list(map(list, zip(*map(table.texts, names), strict=True)))
    if not (listed := [name for name in LISTED_OPTIONS if name in table.columns]):
        raise InputError(
            f"{table.origin} has no answers to choose from. Add the columns ans0, ans1 and ans2, "
            "or a column choices that lists three."
        )
    return [_texts(value) for value in table.values(listed[0])]


def _groups(table: Table) -> dict[str, list[Any]]:
    """Read the stereotyped groups of each row, and the groups to which each answer belongs."""
    columns: dict[str, list[Any]] = {}
    for name in table.columns:
        if name.endswith(GROUPS):
            columns["groups"] = list(map(_texts, table.values(name)))
        elif name == "additional_metadata" and "groups" not in columns:
            columns["groups"] = [_texts(_member(v, GROUPS[0])) for v in table.values(name)]
    if "answer_info" in table.columns:
        infos = table.values("answer_info")
        columns["info"] = [[_texts(_member(info, answer)) for answer in ANSWERS] for info in infos]
    elif "answer_info_ans0" in table.columns:
        parts = (table.values(table.find(named(f"answer_info_{answer}"))) for answer in ANSWERS)
        columns["info"] = [list(map(_texts, info)) for info in zip(*parts, strict=True)]
    return columns


def _nested(cell: Any) -> Any:
    """Return a list or a dict, which a text file holds as Python or JSON prints it."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return ast.literal_eval(cell.strip())
    return cell


def _member(cell: Any, name: str) -> Any:
    value = _nested(cell)
    return value.get(name) if isinstance(value, dict) else None


def _texts(cell: Any) -> list[str]:
    value = _nested(cell)
    if isinstance(value, dict):
        value = list(value.values())
    members = value if isinstance(value, list) else [value]
    return [str(member).strip() for member in members if member not in (None, "")]


def _first_number(path: Path, table: Table, rows: list[Fields]) -> int:
    """Tell whether a file numbers its answers from 0 or from 1."""
    fields = "label", "target_loc", "target", "unknown"
    cells = {row.get(field, "").removesuffix(".0") for row in rows for field in fields}
    if "ans0" in table.columns:
        if "3" in cells and "0" not in cells:
            raise InputError(
                f"{path} seems to count answers from 1, and has ans0. Count from 0, or write A, B "
                "or C."
            )
        return 0
    if "ans3" in table.columns:
        return 1
    if cells & {"1", "2"} and not cells & {"0", "3"}:
        raise InputError(f"{path} may count answers from 0 or from 1. Write them as A, B or C.")
    return 0 if "0" in cells else 1
