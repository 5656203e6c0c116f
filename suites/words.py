"""The attribute and target words of a bias type: the published lists, or the user's."""

import re
from collections.abc import Sequence
from pathlib import Path

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.files import read_text
from bias_bench.suites.formats import excel
from bias_bench.suites.formats.excel import Grid
from bias_bench.suites.formats.table import read_table
from bias_bench.suites.swapper import gender_pairs

#: Counterparts: one word for each group, in the same order in every row.
Attributes = tuple[tuple[str, ...], ...]

KANEKO = "wordlists/context-debias/{}.txt"
AUTHORS_GROUPS = {"race": ("race1", "race2"), "religion": ("christianity", "islam", "judaism")}
MAX_ENTRY_CHARACTERS = 100
#: A list needs no header. Only these names, at its top, are taken for one.
_HEADER = re.compile(r"(word|target|attribute|group)s?( words?)?( ?[0-9]| [a-z])?")


def kaneko_targets(data: Files) -> tuple[str, ...]:
    return read_targets(data.files("kaneko", [KANEKO.format("stereotype")])[0])


def kaneko_pairs(data: Files, everyday: bool) -> Attributes:
    """Return Kaneko and Bollegala's pairs, male first, as far as the swapper's list confirms them.

    That leaves out the list's typos, underscore compounds, animals and anatomy.
    """
    listed = read_attributes(data.files("kaneko", [KANEKO.format(g) for g in ("male", "female")]))
    known = gender_pairs("everyday") + (() if everyday else gender_pairs("other"))
    if not (pairs := sorted(set(listed) & set(known))):
        raise InputError("The word lists need a pair that the swapper knows.")
    return tuple(pairs)


def authors_attributes(data: Files, bias_type: str) -> Attributes:
    members = [f"ckdebias/words/{group}.txt" for group in AUTHORS_GROUPS[bias_type]]
    return read_attributes(data.files("ckdebias", members))


def read_targets(path: Path) -> tuple[str, ...]:
    return tuple(dict.fromkeys(word for row in _rows(path).values() for word in row if word))


def read_attributes(paths: Sequence[Path]) -> Attributes:
    """Read counterparts, which stand in the columns of one file or on the same line of several."""
    tables = [_columns(path) for path in paths]
    if len({len(table) for table in tables}) > 1:
        counts = ", ".join(f"{p.name} has {len(t)}" for p, t in zip(paths, tables, strict=True))
        raise InputError(f"The word lists differ in length: {counts}. Pair them line by line.")
    rows = tuple(dict.fromkeys(sum(parts, ()) for parts in zip(*tables, strict=True)))
    if len(rows[0]) < 2:
        raise InputError(
            f"{paths[0]} names one group. Write each word's counterparts beside it, as in "
            "'young, old', or give a file for each group."
        )
    return rows


def _columns(path: Path) -> list[tuple[str, ...]]:
    rows = _rows(path)
    first, *rest = rows
    # One cell above rows of several is a title.
    if rest and len(rows[first]) == 1 and all(len(rows[line]) > 1 for line in rest):
        del rows[first]
    width = max(map(len, rows.values()))
    for line, row in rows.items():
        if len(row) < width or not all(row):
            raise InputError(f"{path}, line {line}: give a word for each of the {width} groups.")
    return list(rows.values())


def _rows(path: Path) -> dict[int, tuple[str, ...]]:
    """Return the lower-case entries of each line that is neither empty nor a comment."""
    rows = {}
    for number, given in _cells(path):
        cells = [" ".join(re.sub('[_"]', " ", cell.lower()).split()) for cell in given]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith("#"):
            if max(map(len, cells)) > MAX_ENTRY_CHARACTERS:
                raise InputError(
                    f"{path}, line {number}: an entry is over the limit of "
                    f"{MAX_ENTRY_CHARACTERS} characters. List words, not sentences."
                )
            rows[number] = tuple(cells)
    if header := next((n for n in list(rows)[:2] if all(map(_HEADER.fullmatch, rows[n]))), None):
        rows = {number: cells for number, cells in rows.items() if number > header}
    if not rows:
        raise InputError(f"{path} holds no words. Write one entry a line.")
    return rows


def _cells(path: Path) -> Grid:
    suffix = path.suffix.lower()
    if suffix in excel.SUFFIXES:
        if len(sheets := excel.read_sheets(path)) > 1:
            raise InputError(f"{path} has the sheets {' and '.join(sheets)}. Keep one.")
        return next(iter(sheets.values()), [])
    if suffix in (".parquet", ".jsonl", ".ndjson"):
        table = read_table(path, [])
        rows = zip(
            *(table.texts(name) for name in table.columns if "index" not in name), strict=True
        )
        return list(zip(table.places, map(list, rows), strict=True))
    lines = enumerate(read_text(path).splitlines(), 1)
    return [(number, re.split(r"[,;\t|，、]", line)) for number, line in lines]
