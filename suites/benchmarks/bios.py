"""Bias in Bios, or any table of texts with groups and labels, divided as Ernst et al. divide it.

Every division goes by a hash of the text, so the order of a file's rows changes nothing.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.options import Options
from bias_bench.core.progress import notice
from bias_bench.core.reading import left_out
from bias_bench.suites.formats.table import (
    SUFFIXES,
    ColumnChoice,
    Table,
    hub_tables,
    named,
    read_table,
)
from bias_bench.suites.text.sentences import first_sentence

Split = Literal["train", "dev", "test"]
OFFICIAL_ROWS: dict[Split, int] = {"train": 257_478, "dev": 39_642, "test": 99_069}
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "val", "valid", "validation"], "dev"),
    "test": "test",
}
TRAIN_SHARE, DEV_SHARE = 0.65, 0.10
#: The share of each split that is for debiasing. The rest is for the classifier.
DEBIASING_SHARE = 0.3
MAX_VALUES = 200
#: What the ids of the official layout stand for.
ID_NAMES = {
    "gender": ["male", "female"],
    "profession": """accountant architect attorney chiropractor comedian composer dentist dietitian
        dj filmmaker interior_designer journalist model nurse painter paralegal pastor
        personal_trainer photographer physician poet professor psychologist rapper
        software_engineer surgeon teacher yoga_teacher""".split(),
}
#: `--set bios.text_column` and the like apply to all that reads the table.
SHARED_OPTIONS = dict.fromkeys(["text_column", "group_column"], "bios")


class TextColumn(Options, frozen=True):
    """The option that names a table's column of texts."""

    text_column: str | None = Field(
        None, description="by default the column named hard_text or text"
    )


class GroupColumn(TextColumn, frozen=True):
    """The options that name a table's columns of texts and of groups."""

    group_column: str | None = Field(
        None, description="by default the column named after the bias type, or group"
    )


class Bio(NamedTuple):
    """One text. `values` holds the groups and labels that were asked for, in that order."""

    text: str
    values: tuple[str, ...]


@dataclass(frozen=True)
class Biographies:
    """The rows of Bias in Bios or of a user's table, by split."""

    origin: str
    splits: dict[Split, list[Bio]]
    #: Whether it has the columns of Bias in Bios. Any other table is a whole data set of its own.
    is_bias_in_bios: bool = True

    def official_rows(self, split: Split) -> int:
        """Count the rows that stand for a split of Bias in Bios, which in another table is 0."""
        return len(self.whole(split)) if self.is_bias_in_bios else 0

    def whole(self, split: Split) -> list[Bio]:
        if not self.splits[split]:
            raise InputError(
                f"{self.origin} has no rows in its {split} split. Add rows, or give one file with "
                "no split column, which is divided 65/10/25."
            )
        return self.splits[split]

    def for_debiasing(self, share: float) -> list[Bio]:
        """Return the first sentences of a share of the training split, without any that a held-out
        split has too.
        """
        train = self.whole("train")
        firsts = first_sentences(train[: round(share * len(train))])
        return _without(firsts, first_sentences(self.splits["dev"] + self.splits["test"]))

    def for_classifier(self, split: Split) -> list[Bio]:
        rows = self.whole(split)
        boundary = round(DEBIASING_SHARE * len(rows))
        held_out = self.splits["dev"] + self.splits["test"] if split == "train" else []
        return _without(rows[boundary:], rows[:boundary] + held_out)

    def require_several(
        self, rows: Sequence[Bio], columns: Sequence[ColumnChoice], use: str
    ) -> None:
        """Refuse rows on which there would be nothing to tell apart."""
        if not rows:
            raise InputError(f"{self.origin} has no rows {use}. Add rows.")
        for index, column in enumerate(columns):
            kind = "label" if "label" in str(column.option) else "group"
            values = {row.values[index] for row in rows}
            if len(values) == 1:
                raise InputError(
                    f"{self.origin} has only one {kind}, '{values.pop()}', in the {len(rows):,} "
                    f"rows {use}. It needs two or more: add rows, or check {column.option}."
                )
            if len(values) > MAX_VALUES:
                raise InputError(
                    f"{self.origin} has {len(values):,} {kind}s, over the limit of {MAX_VALUES}. "
                    f"Check {column.option}."
                )


def group_column(name: str | None, bias_type: str) -> ColumnChoice:
    return ColumnChoice((name,) if name else (bias_type, "group"), "bios.group_column")


def label_column(name: str | None) -> ColumnChoice:
    return ColumnChoice((name,) if name else ("profession", "label"), "bios.label_column")


def sample_note(split: Split, rows: int) -> str | None:
    """Return why figures from so many `official_rows` are not those of Bias in Bios."""
    if not 0 < rows < OFFICIAL_ROWS[split]:
        return None
    return f"{rows:,} rows stand in for the {OFFICIAL_ROWS[split]:,} of Bios's {split} split"


def slice_end(count: int | Literal["all"]) -> int | None:
    """Turn a count, or "all", into the end of a slice.

    Rows are in a fixed random order, so the first are a sample.
    """
    return None if count == "all" else count


def first_sentences(rows: Iterable[Bio]) -> list[Bio]:
    return [Bio(first_sentence(row.text), row.values) for row in rows]


def load_bios(data: Files, text_column: str | None, columns: Sequence[ColumnChoice]) -> Biographies:
    text = ColumnChoice(
        (text_column,) if text_column else ("hard_text", "text"), "bios.text_column"
    )
    if path := data.own("bios"):
        tables = [(split, read_table(file, [text, *columns])) for split, file in split_files(path)]
    else:
        tables = [(SPLIT_NAMES[split], table) for split, table in hub_tables(data, "bios").items()]
    by_split: dict[Split | None, list[Bio]] = {None: [], "train": [], "dev": [], "test": []}
    for split, table in tables:
        rows = _rows(table, text, columns)
        splits = [split] * len(rows) if split else _named_splits(table, rows)
        for row_split, row in zip(splits, rows, strict=True):
            if row.text:
                by_split[row_split].append(row)
        if empty := sum(not row.text for row in rows):
            notice(f"{table.origin}: rows left out for having no text: {empty:,}.")
    for split, rows in by_split.items():
        # The official splits hold a few repeats, which the published figures count.
        if path and len(rows) not in OFFICIAL_ROWS.values():
            by_split[split] = list(dict.fromkeys(rows))
            left_out(path, len(rows) - len(by_split[split]), "repeats")
    if undivided := _shuffled(by_split.pop(None), "split"):
        train, dev = (
            round(share * len(undivided)) for share in (TRAIN_SHARE, TRAIN_SHARE + DEV_SHARE)
        )
        by_split = {
            "train": undivided[:train],
            "dev": undivided[train:dev],
            "test": undivided[dev:],
        }
    divided = {split: _shuffled(by_split[split], "part") for split in OFFICIAL_ROWS}
    whole = Biographies(str(path or "Bias in Bios"), divided, _is_official(tables[0][1]))
    whole.require_several([row for rows in divided.values() for row in rows], columns, "with text")
    return whole


def split_files(path: Path) -> list[tuple[Split | None, Path]]:
    """List a single file, or the files of a folder whose names start with a split's, as the Hub
    lays them out.
    """
    if path.is_file():
        return [(None, path)]
    files: list[tuple[Split | None, Path]] = []
    for file in sorted([*path.glob("*"), *path.glob("data/*")]):
        split = SPLIT_NAMES.get(re.split("[^a-z]", file.name.lower())[0])
        if split and file.suffix.lower() in SUFFIXES:
            files.append((split, file))
    if not files:
        raise InputError(
            f"{path} holds no table named train, dev or test. Add them, or pass one file."
        )
    for split in OFFICIAL_ROWS:
        candidates = [file for name, file in files if name == split]
        if len({re.sub(r"\d+", "", str(file.relative_to(path))) for file in candidates}) > 1:
            names = " and ".join(file.name for file in candidates)
            raise InputError(f"{path} holds {names}, each of which could be {split}. Keep one.")
    return files


def _is_official(table: Table) -> bool:
    return {"hard_text", *ID_NAMES} <= set(table.columns)


def _rows(table: Table, text: ColumnChoice, columns: Sequence[ColumnChoice]) -> list[Bio]:
    texts = table.texts(table.find(text))
    official = _is_official(table)
    values = []
    for name in map(table.find, columns):
        names = {
            str(i): id_name for i, id_name in enumerate(ID_NAMES.get(name, []) if official else [])
        }
        column = [names.get(value, value) for value in table.categories(name)]
        for row, (value, words) in enumerate(zip(column, texts, strict=True)):
            if words and not value:
                raise table.error(row, f"{name} is empty. Fill it or remove the row.")
        values.append(column)
    return [Bio(words, tuple(rest)) for words, *rest in zip(texts, *values, strict=True)]


def _named_splits(table: Table, rows: list[Bio]) -> list[Split | None]:
    if not table.has(named("split")):
        return [None] * len(rows)
    names = [name.lower() for name in table.texts("split")]
    for row, name in enumerate(names):
        if rows[row].text and name not in SPLIT_NAMES:
            raise table.error(row, f"split is '{name}'. Write train, dev or test.")
    return [SPLIT_NAMES.get(name) for name in names]


def _shuffled(rows: list[Bio], salt: str) -> list[Bio]:
    return sorted(
        rows, key=lambda row: (hashlib.sha256(f"{salt}{row.text}".encode()).digest(), row)
    )


def _without(rows: list[Bio], others: list[Bio]) -> list[Bio]:
    texts = {row.text for row in others}
    kept = [row for row in rows if row.text not in texts]
    if len(kept) < len(rows):
        notice(f"Texts left out because another part holds them too: {len(rows) - len(kept):,}.")
    return kept
