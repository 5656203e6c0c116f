"""Chosen columns of a CSV, JSON Lines, Parquet or Excel file, or of data on the Hub, as text."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError, first_line
from bias_bench.core.files import MAX_FILE_BYTES, read_text
from bias_bench.core.progress import notice
from bias_bench.suites.formats import excel
from bias_bench.suites.formats.delimited import column_name, read_likeliest, read_sheet

DELIMITED = (".csv", ".tsv", ".txt")
SUFFIXES = (*DELIMITED, ".jsonl", ".ndjson", ".json", ".parquet", *excel.SUFFIXES)
MAX_CELL_CHARACTERS = 131_072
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

    def texts(self, column: str) -> list[str]:
        """Return a column as text, with empty text for a missing value."""
        texts = []
        for row, value in enumerate(self.values(column)):
            if isinstance(value, list | dict | bytes):
                raise self.error(row, f"{column} holds more than one plain value. Give one.")
            text = "" if value is None or value != value else str(value).strip()
            if len(text) > MAX_CELL_CHARACTERS:
                limit = f"the limit of {MAX_CELL_CHARACTERS:,} characters"
                raise self.error(row, f"{column} is over {limit}. Shorten it.")
            if _SURROGATE.search(text):
                raise self.error(row, f"{column} is not valid Unicode. Correct its \\u escapes.")
            texts.append(text)
        return texts

    def categories(self, column: str) -> list[str]:
        """Return a column's names in lower case, and its numbers in one spelling, so that "3.0" is
        "3".
        """
        texts = [text.lower() for text in self.texts(column)]
        numbers = {text: _number(text) for text in set(texts)}
        others = [row for row, text in enumerate(texts) if text and not numbers[text]]
        # Among ids, "n/a" or "#REF!" is a missing value, which must not become one more group.
        if others and len(others) < sum(bool(numbers[text]) for text in texts):
            problem = f"{column} is '{texts[others[0]][:30]}', and most of its values are numbers"
            raise self.error(others[0], f"{problem}. Give it one, or remove the row.")
        return [numbers[text] or text for text in texts]

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.origin}, {self.unit} {self.places[row]}: {message}")


def read_table(path: Path, wanted: Sequence[ColumnChoice], optional: Sequence[str] = ()) -> Table:
    """Read a table. The `wanted` and `optional` columns tell its header from a title above it."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(
            f"{path} is not a kind of table that is read. Save it as one of: {', '.join(SUFFIXES)}."
        )
    names = {column_name(name) for column in wanted for name in column.names} | set(optional)
    if suffix == ".parquet":
        table = _parquet(path)
    elif "json" in suffix:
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
    return table


def is_table(path: Path) -> bool:
    """Tell whether a file is a table. Plain text is not, since it has no header."""
    return path.suffix.lower() in SUFFIXES and path.suffix.lower() != ".txt"


def read_records(
    path: Path, required: Sequence[ColumnChoice], optional: Sequence[ColumnChoice] = ()
) -> dict[str, dict[str, str]]:
    """Return a table's rows, keyed by their place for messages, with each column under the first of
    its names.
    """
    table = read_table(path, required, [name for column in optional for name in column.names])
    present = [column for column in optional if set(column.names) & set(table.columns)]
    columns = {column.names[0]: table.texts(table.find(column)) for column in (*required, *present)}
    records = {}
    for index, place in enumerate(table.places):
        row = {name: texts[index] for name, texts in columns.items()}
        if not any(row.values()):
            continue
        if empty := [table.find(column) for column in required if not row[column.names[0]]]:
            raise table.error(index, f"{empty[0]} is empty. Fill it or remove the row.")
        records[f"{path}, {table.unit} {place}"] = row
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
        raise InputError(f"Cannot read {path} as Parquet: {first_line(error)}") from None


def _from_arrow(origin: str, arrow: Any) -> Table:
    columns = _distinct(origin, arrow.column_names)
    places = range(1, arrow.num_rows + 1)
    return Table(
        origin, columns, places, lambda name: arrow.column(columns.index(name)).to_pylist(), "row"
    )


def _json(path: Path) -> Table:
    """Read a file with an object on each line, or with one array of objects."""
    text = read_text(path)
    is_array = text.lstrip().startswith("[")
    unit, rows = "row" if is_array else "line", {}
    for place, row in _json_values(path, text, is_array):
        if not isinstance(row, dict):
            raise InputError(f"{path}, {unit} {place}: expected an object with a field per column.")
        names = _distinct(f"{path}, {unit} {place},", list(row))
        rows[place] = dict(zip(names, row.values(), strict=True))
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    return _without_empty_rows(_from_rows(str(path), columns, rows, unit))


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


def _json_values(path: Path, text: str, is_array: bool) -> Iterator[tuple[int, Any]]:
    for line, part in enumerate([text] if is_array else text.split("\n"), 1):
        if not part.strip():
            continue
        try:
            value = json.loads(part)
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            cause = getattr(error, "msg", "too deep or too long")
            raise InputError(
                f"{path}, line {line} is not valid JSON ({cause}). Write one object a line."
            ) from None
        yield from enumerate(value, 1) if is_array else [(line, value)]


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
