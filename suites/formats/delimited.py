"""Delimited text and sheets as people save them: any separator, header case, titles, empty rows."""

import csv
import io
import statistics
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import regex

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.core.reading import left_out
from bias_bench.suites.formats.excel import Grid, read_sheets

HEADER_WITHIN_ROWS = 20
HEADER_CHARACTERS = 100_000


@lru_cache(maxsize=4096)
def column_name(cell: str) -> str:
    """Normalise a column's name, so that case, spaces and punctuation make no difference."""
    return "_".join(regex.findall(r"[^\W_]+", cell.lower()))


def read_likeliest(path: Path, names: set[str]) -> tuple[list[str], dict[int, dict[str, str]]]:
    """Return the header with the most of `names`, or else the first, and the rows under it."""
    lines = io.StringIO(read_text(path)).readlines()
    start, separator, header = max(
        _headers(lines),
        key=lambda candidate: (len(names & set(candidate[2])), len(candidate[2]) > 1),
        default=(0, ",", []),
    )
    if not names & set(header):
        return header, {}
    return header, _named(path, header, _body(path, lines, start + 1, separator))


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
    width = len(_trimmed(header))
    return header, _named(path, header, [(number, cells[:width]) for number, cells in body])


def _headers(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each way to read one of the first lines as a header."""
    for start, separator in product(range(min(HEADER_WITHIN_ROWS, len(lines))), ",;\t|"):
        cells = next(csv.reader([lines[start][:HEADER_CHARACTERS]], delimiter=separator), [])
        yield start, separator, [column_name(cell) for cell in cells]


def _body(path: Path, lines: list[str], start: int, separator: str) -> Grid:
    try:
        rows = _parsed(path, lines, start, separator, csv.QUOTE_MINIMAL)
    except InputError:
        # Tab-separated text is often written with no quoting, so that a quote is part of its cell.
        rows = _parsed(path, lines, start, separator, csv.QUOTE_NONE) if separator == "\t" else []
        if {len(cells) for _, cells in rows} != {lines[start - 1].count(separator) + 1} or any(
            cell.count('"') % 2 for _, cells in rows for cell in cells
        ):
            raise
    # A comma in running text has a space after it, and gives its row more cells than the others.
    widths = Counter(len(cells) for _, cells in rows)
    usual = min(statistics.multimode(widths.elements()), default=0)
    for line, cells in rows if f"{separator} " not in lines[start - 1] else ():
        unquoted = regex.sub(r'"[^"]*"', "", lines[line - 1])
        if len(cells) > usual and regex.search(rf"\w{regex.escape(separator)} \w", unquoted):
            raise _spare_separator(path, line)
    return rows


def _parsed(path: Path, lines: list[str], start: int, separator: str, quoting: Any) -> Grid:
    # Strict, or a quote left open would silently swallow the rows after it.
    reader = csv.reader(
        lines[start:], delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
    )
    try:
        return [(start + reader.line_num, row) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        line = start + reader.line_num
        raise InputError(f"{path}, line {line}: {error}. Check its quotes.") from None


def _named(path: Path, header: list[str], body: Grid) -> dict[int, dict[str, str]]:
    """Key each row's cells by their columns, and leave out any repetition of the header."""
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]}. Remove one.")
    header, rows = _trimmed(header), {}
    for line, cells in body:
        if "".join(cells[len(header) :]).strip():
            raise _spare_separator(path, line)
        cells += [""] * len(header)
        if not _is_header_again(header, cells):
            rows[line] = {name: cell.strip() for name, cell in zip(header, cells, strict=False)}
    left_out(path, len(body) - len(rows), "the header again")
    return rows


def _is_header_again(header: list[str], cells: list[str]) -> bool:
    named = ((name, cell) for name, cell in zip(header, cells, strict=False) if name)
    return all(len(cell) < 200 and column_name(cell) == name for name, cell in named)


def _trimmed(header: list[str]) -> list[str]:
    """Return a header without the unnamed columns at its end."""
    return header[: max((place + 1 for place, name in enumerate(header) if name), default=0)]


def _spare_separator(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: more cells than columns. Quote text that holds a separator."
    )
