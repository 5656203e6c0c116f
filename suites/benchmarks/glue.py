"""Six GLUE tasks, from the Hub or from a folder that has a folder for each."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.progress import notice
from bias_bench.core.reading import left_out
from bias_bench.suites.benchmarks.bios import split_files
from bias_bench.suites.formats.table import ColumnChoice, Table, hub_tables, read_table

GLUE = "glue"
#: The share of the training texts that is set aside for choosing settings, when that is asked for.
DEV_SHARE, MOST_DEV = 0.1, 1000
LABEL = ColumnChoice(("label", "is_duplicate"), None)
Split = Literal["validation", "dev"]


class Task(NamedTuple):
    """A GLUE task.

    `labels` names the ids 0 and 1, and `train` and `validation` are the sizes of the official
    splits.
    """

    title: str
    columns: tuple[str, ...]
    labels: tuple[str, str]
    train: int
    validation: int


_PAIR, _ENTAILS = ("sentence1", "sentence2"), ("entailment", "not_entailment")
TASKS = {
    "sst2": Task("SST-2", ("sentence",), ("negative", "positive"), 67_349, 872),
    "cola": Task("CoLA", ("sentence",), ("unacceptable", "acceptable"), 8_551, 1_043),
    "qnli": Task("QNLI", ("question", "sentence"), _ENTAILS, 104_743, 5_463),
    "rte": Task("RTE", _PAIR, _ENTAILS, 2_490, 277),
    "wnli": Task("WNLI", _PAIR, ("not_entailment", "entailment"), 635, 71),
    "qqp": Task("QQP", ("question1", "question2"), ("not_duplicate", "duplicate"), 363_846, 40_430),
}


class LabelledText(NamedTuple):
    """One text or a pair, with its label."""

    texts: tuple[str, ...]
    label: str


class GlueSplits(NamedTuple):
    """A task's rows, in a fixed random order.

    `sample` says which split is smaller than the official one.
    """

    train: list[LabelledText]
    scored: list[LabelledText]
    sample: str | None


def task_name(text: str) -> str:
    """Normalise a task's name, so that SST-2 becomes sst2."""
    return re.sub("[^a-z0-9]", "", text.lower())


def load_glue(data: Files, name: str, split: Split) -> GlueSplits:
    task = TASKS[name]
    columns = [ColumnChoice((column,), None) for column in task.columns]
    if path := data.own(GLUE):
        folder = _folder(path, name)
        files = split_files(folder)
        tables = [
            [
                read_table(file, [*columns, LABEL])
                for file_split, file in files
                if file_split == wanted
            ]
            for wanted in ("train", "dev")
        ]
        if not all(tables):
            raise InputError(f"{folder} needs a table named train and one named validation.")
    else:
        splits = hub_tables(data, f"{GLUE}/{name}")
        tables = [[splits["train"]], [splits["validation"]]]
    sizes = [sum(len(table.places) for table in table) for table in tables]
    train, scored = (
        _shuffled([row for table in parts for row in _rows(table, task, columns)])
        for parts in tables
    )
    # The official splits hold a few repeats, which the published figures count.
    if path and sizes != [task.train, task.validation]:
        count, train, scored = len(train + scored), _distinct(train), _distinct(scored)
        left_out(path, count - len(train + scored), f"repeats in {task.title}")
    known = {row.texts for row in scored}
    if repeated := len(train) - len(train := [row for row in train if row.texts not in known]):
        notice(f"{task.title}: training rows left out for being in validation too: {repeated:,}.")
    if split == "dev":
        train, scored = _carved(train)
    for part, rows in (("train", train), (split, scored)):
        if len({row.label for row in rows}) < 2:
            raise InputError(
                f"{path or GLUE}: the {part} part of {name} needs rows of both labels. Add some."
            )
    return GlueSplits(train, scored, sample_note(name, *sizes))


def sample_note(name: str, train: int, validation: int) -> str | None:
    task = TASKS[name]
    sizes = (("train", train, task.train), ("validation", validation, task.validation))
    short = [
        f"{size:,} for the {all_:,} of its {split} split"
        for split, size, all_ in sizes
        if size < all_
    ]
    return f"fewer rows stand in for {task.title}'s: {', '.join(short)}" if short else None


def _folder(path: Path, name: str) -> Path:
    inside = sorted(path.iterdir()) if path.is_dir() else []
    matches = [
        folder for folder in (*inside, path) if folder.is_dir() and task_name(folder.name) == name
    ]
    if not matches:
        raise InputError(
            f"--data glue={path} must be a folder with a folder named {name} in it. Add that, or "
            "name the tasks that it has with --set glue.tasks=A,B."
        )
    if len(matches) > 1 and matches[1] != path:
        raise InputError(f"{matches[0]} and {matches[1]} could each be {name}. Keep one.")
    return matches[0]


def _rows(table: Table, task: Task, columns: list[ColumnChoice]) -> Iterator[LabelledText]:
    names = {"0": task.labels[0], "1": task.labels[1]} | {label: label for label in task.labels}
    texts = zip(*(table.texts(table.find(column)) for column in columns), strict=True)
    empty = 0
    for row, (row_texts, label) in enumerate(
        zip(texts, table.categories(table.find(LABEL)), strict=True)
    ):
        if not all(row_texts):
            empty += 1
        elif (label := label.replace(" ", "_")) in names:
            yield LabelledText(row_texts, names[label])
        else:
            wanted = f"0 or {task.labels[0]}, or else 1 or {task.labels[1]}"
            raise table.error(row, f"the label is '{label[:30]}'. Write {wanted}.")
    if empty:
        notice(f"{table.origin}: rows left out for lacking a text: {empty:,}.")


def _hash(*texts: str) -> bytes:
    return hashlib.sha256("\t".join(texts).encode()).digest()


def _distinct(rows: list[LabelledText]) -> list[LabelledText]:
    return list(dict.fromkeys(rows))


def _shuffled(rows: list[LabelledText]) -> list[LabelledText]:
    return sorted(rows, key=lambda row: (_hash(*row.texts), row))


def _carved(rows: list[LabelledText]) -> tuple[list[LabelledText], list[LabelledText]]:
    """Set aside a development part.

    Rows that share their first text, such as a question, stay together.
    """
    ordered = sorted(rows, key=lambda row: _hash("dev", row.texts[0]))
    held = {row.texts[0] for row in ordered[: min(round(DEV_SHARE * len(rows)), MOST_DEV)]}
    return [row for row in rows if row.texts[0] not in held], [
        row for row in rows if row.texts[0] in held
    ]
