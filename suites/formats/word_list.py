"""The words of a list, without its header, comments, numbering and columns of numbers."""

import json
import re
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.core.reading import left_out, remark
from bias_bench.suites.formats import excel
from bias_bench.suites.formats.excel import Grid
from bias_bench.suites.formats.table import OTHER_FORMATS, read_table
from bias_bench.suites.text.scripts import respelt

MAX_ENTRY_CHARACTERS = 100
#: A list needs no header. Without a column of numbers, only these names are taken for one.
_HEADER = re.compile(
    r"(word|target|attribute|group|occupation|profession|adjective|trait)s?"
    r"( words?)?( ?[0-9]| [a-z])?"
)
_REMARKS = re.compile(r"remarks?|notes|comments?")
_NUMBER = r"[-+−]?[\d.,]*\d(?:e[-+]?\d+)? ?%?"
_COMMENT = re.compile(r"^\s*(#|//|%|;+\s|;+$).*|\s#\s.*")
_BULLET = re.compile(r"^(\d+[.)]|[-*•])\s+")
Rows = dict[int, list[str]]


class WordList(NamedTuple):
    """The lower-case entries of each line. `columns` names several that are laid out as a table."""

    rows: dict[int, tuple[str, ...]]
    columns: list[str]


def read_word_list(path: Path) -> WordList:
    """Read a list of words from plain text, a table or JSON."""
    grid, header = _cells(path)
    rows = {number: [_entry(path, number, cell) for cell in cells] for number, cells in grid}
    rows = {number: cells for number, cells in rows.items() if any(cells) and cells[0][:1] != "#"}
    is_table = len(rows) > 1 and len(set(map(len, rows.values()))) == 1
    width = max(map(len, rows.values()), default=0)
    if width * len(rows) > 100 * sum(map(len, rows.values())):
        raise InputError(f"{path} has one very long line among short ones. Write one entry a line.")
    rows = {number: cells + [""] * (width - len(cells)) for number, cells in rows.items()}
    if not header and (line := _header_line(rows)):
        header, rows = rows[line], {number: row for number, row in rows.items() if number > line}
    kept = _word_columns(path, header or [""] * width, rows)
    first, last = (next(iter(lines), []) for lines in (rows.values(), reversed(rows.values())))
    if len(kept) > 2 and _REMARKS.fullmatch((header or first)[kept[-1]]):
        remark(path, f"columns not used: {(header or first)[kept.pop()]}")
    if last[:1] == ["total"] and any(re.fullmatch(_NUMBER, cell) for cell in last):
        left_out(path, 1, "a total")
        rows.popitem()
    words = {}
    for number, cells in rows.items():
        entries = [cells[column] if _has_letter(cells[column]) else "" for column in kept]
        while entries and not entries[-1]:
            entries.pop()
        if entries:
            words[number] = tuple(entries)
    left_out(path, len(rows) - len(words), "lines with no word")
    if not words:
        raise InputError(f"{path} holds no words. Write one entry a line.")
    names = header or next(iter(rows.values()))
    is_table = len(kept) > 1 and (is_table or bool(header))
    return WordList(words, [names[column] for column in kept] if is_table else [])


def _entry(path: Path, line: int, cell: str) -> str:
    entry = _BULLET.sub("", " ".join(re.sub('[_"]', " ", respelt(cell).lower()).split()))
    if len(entry) > MAX_ENTRY_CHARACTERS:
        raise InputError(
            f"{path}, line {line}: an entry is over the limit of {MAX_ENTRY_CHARACTERS} "
            "characters. List words, not sentences."
        )
    if re.search(r"[\[\]{}]", entry):
        raise InputError(
            f"{path}, line {line}: '{entry}' holds a bracket. Write one entry a line, or save a "
            "JSON list as .json."
        )
    return entry


def _has_letter(entry: str) -> bool:
    return any(map(str.isalpha, entry)) and not re.fullmatch(_NUMBER, entry)


def _header_line(rows: Rows) -> int | None:
    """Find the header, by a usual name or by its being the last line above a column's numbers."""
    lines = list(rows)
    for line in lines[:2]:
        if any(map(_HEADER.fullmatch, rows[line])):
            return line
    for above, line in pairwise(lines[:3]):
        numbers = [column for column, cell in enumerate(rows[line]) if re.fullmatch(_NUMBER, cell)]
        if numbers and not any(re.fullmatch(_NUMBER, rows[above][column]) for column in numbers):
            # pandas leaves its index column unnamed.
            return above if not rows[above][0] or any(rows[above][c] for c in numbers) else None
        if any(re.fullmatch(_NUMBER, cell) for cell in rows[above]):
            break
    return None


def _word_columns(path: Path, header: list[str], rows: Rows) -> list[int]:
    """Choose the columns that the header names as words, or else all but those of numbers."""
    columns = [[cell for cell in column if cell] for column in zip(*rows.values(), strict=True)]
    filled = [column for column, cells in enumerate(columns) if cells]
    of_words = [c for c in filled if 2 * sum(map(_has_letter, columns[c])) > len(columns[c])]
    kept = [column for column in of_words if _HEADER.fullmatch(header[column])] or of_words
    if unused := [header[column] or f"no. {column + 1}" for column in filled if column not in kept]:
        remark(path, f"columns not used: {', '.join(unused[:20])}")
    return kept


def _cells(path: Path) -> tuple[Grid, list[str]]:
    """Return a file's cells, and its header if the format marks one."""
    suffix = path.suffix.lower()
    if suffix in excel.SUFFIXES:
        if len(sheets := excel.read_sheets(path)) > 1:
            raise InputError(f"{path} has the sheets {' and '.join(sheets)}. Keep one.")
        return next(iter(sheets.values()), []), []
    if suffix == ".json" and (listed := _json_list(path)):
        return listed, []
    if suffix in (".parquet", ".json", ".jsonl", ".ndjson", *OTHER_FORMATS):
        table = read_table(path, [])
        rows = zip(table.places, *map(table.texts, table.columns), strict=True)
        header = [name.replace("_", " ") for name in table.columns]
        return [(place, cells) for place, *cells in rows], header
    lines = [_COMMENT.sub("", line) for line in read_text(path).splitlines()]
    filled = [line.strip() for line in lines if line.strip()]
    # A count beside each word, with only a space between them, is a column too.
    counted = re.compile(rf"({_NUMBER}) +(\D+)|(\D+?) +({_NUMBER})")
    if filled and all(len(line) < 200 and counted.fullmatch(line) for line in filled):
        lines = [counted.sub(r"\2\3", line.strip()) for line in lines]
    return [(number, re.split(r"[,;\t|，、]", line)) for number, line in enumerate(lines, 1)], []


def _json_list(path: Path) -> Grid | None:
    """Return the cells of a JSON list of words or of rows, or of an object that weights words."""
    try:
        value = json.loads(read_text(path))
    except (ValueError, RecursionError):
        return None
    if isinstance(value, dict) and all(
        isinstance(number, int | float) for number in value.values()
    ):
        value = list(value)
    rows = [row if isinstance(row, list) else [row] for row in value] if type(value) is list else []
    if any(isinstance(cell, list | dict) for row in rows for cell in row):
        return None
    return [(n, ["" if c is None else str(c) for c in row]) for n, row in enumerate(rows, 1)]
