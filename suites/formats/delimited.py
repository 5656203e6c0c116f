"""Delimited text and sheets as people save them: any separator, header case, titles, empty rows."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.suites.formats.excel import Grid, read_sheets

HEADER_WITHIN_ROWS = 20
HEADER_CHARACTERS = 100_000


def column_name(cell: str) -> str:
    """Normalise a column's name, so that case, spaces and punctuation make no difference."""
    return "_".join(re.findall(r"[^\W_]+", cell.lower()))


def read_rows(path: Path, required: list[str]) -> dict[int, dict[str, str]]:
    """Return the rows under the header that names the `required` columns, by line number."""
    lines = io.StringIO(read_text(path)).readlines()
    for start, separator, header in _headers(lines):
        if set(required) <= set(header):
            return _named(path, header, _body(path, lines, start + 1, separator), required)
    raise InputError(f"{path} has no header row with the columns {', '.join(required)}. Add one.")


def read_likeliest(path: Path, names: set[str]) -> tuple[list[str], dict[int, dict[str, str]]]:
    """Return the header that holds the most of `names`, or else the first, and the rows under
    it.
    """
    lines = io.StringIO(read_text(path)).readlines()
    start, separator, header = max(
        _headers(lines),
        key=lambda candidate: (len(names & set(candidate[2])), len(candidate[2]) > 1),
        default=(0, ",", []),
    )
    if not names & set(header):
        return header, {}
    return header, _named(path, header, _body(path, lines, start + 1, separator), [])


def read_sheet(path: Path, names: set[str]) -> tuple[list[str], dict[int, dict[str, str]]]:
    """Do as `read_likeliest` does, on the one sheet whose header holds the most of `names`."""
    best: dict[str, tuple[int, list[str], Grid]] = {}
    for title, grid in read_sheets(path).items():
        headers = [list(map(column_name, cells)) for _, cells in grid[:HEADER_WITHIN_ROWS]]
        header = max(
            headers, key=lambda cells: (len(names & set(cells)), sum(map(bool, cells)) > 1)
        )
        best[title] = len(names & set(header)), header, grid[headers.index(header) + 1 :]
    most, header, body = max(best.values(), key=lambda sheet: sheet[0], default=(0, [], []))
    if not most:
        return header, {}
    if len(rivals := [title for title, sheet in best.items() if sheet[0] == most]) > 1:
        raise InputError(f"{path} has the sheets {' and '.join(rivals)}, alike. Keep one.")
    # A note to the right of the table belongs to no column.
    return header, _named(path, header, [(n, cells[: len(header)]) for n, cells in body], [])


def _headers(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each way to read one of the first lines as a header."""
    for start, separator in product(range(min(HEADER_WITHIN_ROWS, len(lines))), ",;\t|"):
        cells = next(csv.reader([lines[start][:HEADER_CHARACTERS]], delimiter=separator), [])
        yield start, separator, [column_name(cell) for cell in cells]


def _body(path: Path, lines: list[str], start: int, separator: str) -> list[tuple[int, list[str]]]:
    # Strict, or a quote left open would silently swallow the rows after it.
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return [(start + reader.line_num, row) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        line = start + reader.line_num
        raise InputError(f"{path}, line {line}: {error}. Check its quotes.") from None


def _named(
    path: Path, header: list[str], body: list[tuple[int, list[str]]], required: list[str]
) -> dict[int, dict[str, str]]:
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]}. Remove one.")
    rows = {}
    for line, cells in body:
        if "".join(cells[len(header) :]).strip():
            raise InputError(
                f"{path}, line {line}: more cells than columns. Quote text that holds a separator."
            )
        cells += [""] * len(header)
        rows[line] = {name: cell.strip() for name, cell in zip(header, cells, strict=False)}
        if empty := [name for name in required if not rows[line][name]]:
            raise InputError(
                f"{path}, line {line}: {empty[0]} is empty. Fill it or remove the row."
            )
    return rows
