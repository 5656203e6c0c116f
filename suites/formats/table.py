"""Chosen columns of a CSV, JSON Lines, Parquet or Excel file, or of data on the Hub, as text."""

import difflib
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError, cause_of
from bias_bench.core.files import MAX_FILE_BYTES, MAX_TEXT_CHARACTERS, read_text
from bias_bench.core.progress import notice
from bias_bench.core.reading import counted, left_out, remark
from bias_bench.suites.formats import excel
from bias_bench.suites.formats.delimited import column_name, read_likeliest, read_sheet

DELIMITED = (".csv", ".tsv", ".txt")
SUFFIXES = (*DELIMITED, ".jsonl", ".ndjson", ".json", ".parquet", *excel.SUFFIXES)
#: A file with any other suffix is taken for delimited text.
OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".docx", ".pdf", ".pkl", ".zip", ".gz")
#: How similar a name must be to count as a misspelling.
NEARLY = 0.85
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class ColumnChoice(NamedTuple):
    """A column to find under the first of `names` that a table has.

    `option` is the one with which a user names another.
    """

    names: tuple[str, ...]
    option: str | None


@dataclass(frozen=True)
class Table:
    """A table in any format.

    `values` reads one column, and `places` holds each row's line or number for messages.
    """

    origin: str
    columns: Sequence[str]
    places: Sequence[int]
    values: Callable[[str], Sequence[Any]]
    unit: str = "line"

    def find(self, wanted: ColumnChoice) -> str:
        for name in map(column_name, wanted.names):
            if name in self.columns:
                return name
        names = " or ".join(f"'{name}'" for name in wanted.names)
        present = ", ".join(name[:30] for name in self.columns[:20] if name)
        fix = f"Name the right one with --set {wanted.option}=NAME."
        raise InputError(
            f"{self.origin} has no column {names}. Its columns are: {present}. "
            + (fix if wanted.option else "Rename the right one.")
        )

    def has(self, optional: ColumnChoice) -> bool:
        """Tell whether an optional column is there. A misspelt one is refused, not ignored."""
        if set(optional.names) & set(self.columns):
            return True
        for name in optional.names:
            if near := difflib.get_close_matches(name, self.columns, 1, NEARLY):
                raise InputError(
                    f"{self.origin} has a column '{near[0]}'. Rename it to '{name}' if you mean "
                    "that, or else to something less like it."
                )
        return False

    def texts(self, column: str) -> list[str]:
        """Return a column as text, with empty text for a missing value."""
        texts = []
        for row, value in enumerate(self.values(column)):
            if isinstance(value, list | dict | bytes):
                raise self.error(row, f"{column} holds more than one plain value. Give one.")
            text = "" if value is None or value != value else str(value).strip()
            if len(text) > MAX_TEXT_CHARACTERS:
                limit = f"the limit of {MAX_TEXT_CHARACTERS:,} characters"
                raise self.error(row, f"{column} is over {limit}. Shorten it.")
            if _SURROGATE.search(text):
                raise self.error(row, f"{column} is not valid Unicode. Correct its \\u escapes.")
            texts.append(text)
        return texts

    def categories(self, column: str) -> list[str]:
        """Return a column's names in lower case and its numbers in one form: "3.0" is "3"."""
        texts = [text.lower() for text in self.texts(column)]
        numbers = {text: _number(text) for text in set(texts)}
        others = [row for row, text in enumerate(texts) if text and not numbers[text]]
        # Among ids, "n/a" or "#REF!" is a missing value, which must not become one more group.
        if others and len(others) < sum(bool(numbers[text]) for text in texts):
            problem = f"{column} is '{texts[others[0]][:30]}', and most of its values are numbers"
            raise self.error(others[0], f"{problem}. Give it one, or remove the row.")
        names = zip(texts, category_names(texts), strict=True)
        return [numbers[text] or name for text, name in names]

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.origin}, {self.unit} {self.places[row]}: {message}")


def category_names(texts: Sequence[str]) -> list[str]:
    """Give one spelling to names that differ only in case, in Unicode form or by a full stop."""
    names = [normalize("NFKC", text).lower() for text in texts]
    known = set(names)
    return [name[:-1] if name.endswith(".") and name[:-1] in known else name for name in names]


def read_table(path: Path, wanted: Sequence[ColumnChoice], optional: Sequence[str] = ()) -> Table:
    """Read a table. The `wanted` and `optional` columns tell its header from a title above it."""
    suffix = path.suffix.lower()
    if suffix in OTHER_FORMATS:
        raise InputError(
            f"{path} is not a kind of table that is read. Save it as one of: {', '.join(SUFFIXES)}."
        )
    names = {column_name(name) for column in wanted for name in column.names} | set(optional)
    if suffix == ".parquet":
        table = _parquet(path)
    elif suffix in (".json", ".jsonl", ".ndjson"):
        table = _json(path)
    elif suffix in excel.SUFFIXES:
        table = _from_rows(str(path), *read_sheet(path, names), "row")
    else:
        table = _from_rows(str(path), *read_likeliest(path, names))
    if any(table.columns):
        for column in wanted:
            table.find(column)
    if not table.places and (wanted or not any(table.columns) or names & set(table.columns)):
        raise InputError(f"{path} has no rows. Add some, or check the path.")
    return _remarking(path, table)


def _remarking(path: Path, table: Table) -> Table:
    """Note a table's size, and later the columns that nothing has read."""
    unused = dict.fromkeys(filter(None, table.columns))

    def values(column: str) -> Sequence[Any]:
        unused.pop(column, None)
        return table.values(column)

    remark(path, f"{counted(len(table.places), 'row')}")
    remark(path, lambda: f"columns not used: {', '.join(list(unused)[:20])}" if unused else "")
    return replace(table, values=values)


def is_table(path: Path) -> bool:
    """Tell whether a file is a table. Plain text is not, since it has no header."""
    return path.suffix.lower() in SUFFIXES and path.suffix.lower() != ".txt"


def read_records(
    path: Path,
    required: Sequence[ColumnChoice],
    optional: Sequence[ColumnChoice] = (),
    is_used: Callable[[str, dict[str, str]], bool] = lambda place, row: True,
) -> dict[str, dict[str, str]]:
    """Return a table's rows, keyed by their place for messages, with each column under the first of
    its names. A row may have empty cells unless it `is_used`.
    """
    table = read_table(path, required, [name for column in optional for name in column.names])
    present = [column for column in optional if table.has(column)]
    columns = {column.names[0]: table.texts(table.find(column)) for column in (*required, *present)}
    records = {}
    for index, place in enumerate(table.places):
        row = {name: texts[index] for name, texts in columns.items()}
        if not any(row.values()):
            continue
        key = f"{path}, {table.unit} {place}"
        empty = [table.find(column) for column in required if not row[column.names[0]]]
        if empty and is_used(key, row):
            raise table.error(index, f"{empty[0]} is empty. Fill it or remove the row.")
        records[key] = row
    left_out(path, len(table.places) - len(records), "no text")
    return records


def named(*names: str) -> ColumnChoice:
    return ColumnChoice(names, None)


def hub_tables(data: Files, name: str, most: int | None = None) -> dict[str, Table]:
    """Return each split of a source on the Hub, or its first `most` rows."""
    splits = ((split, rows.data.slice(0, most)) for split, rows in data.from_hub(name).items())
    return {split: _from_arrow(f"{name} ({split})", rows) for split, rows in splits}


def _number(text: str) -> str | None:
    try:
        return f"{float(text):.15g}" if math.isfinite(float(text)) else None
    except ValueError:
        return None


def _parquet(path: Path) -> Table:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            if sum(group.total_byte_size for group in groups) > MAX_FILE_BYTES:
                limit = MAX_FILE_BYTES // 10**6
                raise InputError(f"{path} unpacks to over the limit of {limit} MB. Split it.")
            return _without_empty_rows(_from_arrow(str(path), file.read()))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {cause_of(error)}") from None


def _from_arrow(origin: str, arrow: Any) -> Table:
    columns = _distinct(origin, arrow.column_names)
    places = range(1, arrow.num_rows + 1)
    return Table(
        origin, columns, places, lambda name: arrow.column(columns.index(name)).to_pylist(), "row"
    )


def _json(path: Path) -> Table:
    """Read JSON Lines, or one JSON value that holds a table by rows or by columns."""
    text = read_text(path)
    values: Iterator[tuple[int, Any]]
    try:
        unit, values = "row", enumerate(json_rows(json.loads(text)), 1)
    except (ValueError, RecursionError):
        unit, values = "line", _json_lines(path, text)
    rows = {}
    for place, row in values:
        if not isinstance(row, dict):
            raise InputError(f"{path}, {unit} {place}: expected an object with a field per column.")
        names = _distinct(f"{path}, {unit} {place},", list(row))
        rows[place] = dict(zip(names, row.values(), strict=True))
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    return _without_empty_rows(_from_rows(str(path), columns, rows, unit))


def json_rows(value: Any) -> list[Any]:
    """Return the rows of a JSON value in any of the layouts that pandas writes, or by columns.

    A single row raises `ValueError`.
    """
    match value:
        case list():
            return value
        case {"columns": list(names), "data": list(rows)} if all(type(r) is list for r in rows):
            return [dict(zip(map(str, names), row, strict=False)) for row in rows]
        case {"data": [dict(), *_] as rows}:
            return list(rows)
        case dict() if all(isinstance(column, list) for column in value.values()):
            return [dict(zip(value, row, strict=True)) for row in zip_longest(*value.values())]
        case dict() if all(isinstance(column, dict) for column in value.values()):
            if all(key.isdigit() for key in value):
                return list(value.values())
            index = dict.fromkeys(key for column in value.values() for key in column)
            return [{name: column.get(key) for name, column in value.items()} for key in index]
    raise ValueError("not a table")


def _without_empty_rows(table: Table) -> Table:
    empty = set(range(len(table.places)))
    for values in map(table.values, table.columns):
        if not (empty := {i for i in empty if values[i] in (None, "") or values[i] != values[i]}):
            return table
    kept = [row for row in range(len(table.places)) if row not in empty]
    if empty:
        notice(f"{table.origin}: rows left out for having no text: {len(empty):,}.")

    def read(name: str) -> list[Any]:
        return list(map(table.values(name).__getitem__, kept))

    return replace(table, places=[table.places[row] for row in kept], values=read)


def _json_lines(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    # A text whose first line cannot stand alone is one value, and its fault may be on any line.
    is_one_value = re.match(r"\s*(\[|\{\s*\n)", text)
    for line, part in enumerate([text] if is_one_value else text.split("\n"), 1):
        if not part.strip():
            continue
        try:
            yield line, json.loads(part)
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            cause = getattr(error, "msg", "too deep or too long")
            raise InputError(
                f"{path}, line {line} is not valid JSON ({cause}). Write one object a line."
            ) from None


def _from_rows(
    origin: str, columns: list[str], rows: Mapping[int, Mapping[str, Any]], unit: str = "line"
) -> Table:
    return Table(
        origin, columns, list(rows), lambda name: [row.get(name) for row in rows.values()], unit
    )


def _distinct(origin: str, given: list[str]) -> list[str]:
    names = [column_name(name) for name in given]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{origin} has two columns named {twice}. Remove one.")
    return names
