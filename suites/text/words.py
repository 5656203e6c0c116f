"""The attribute and target words of a bias type: the published lists, or the user's."""

from collections.abc import Sequence
from pathlib import Path

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.core.reading import counted, first_few, left_out, remark
from bias_bench.suites.formats.word_list import (
    read_word_list,
)
from bias_bench.suites.text.swapper import gender_pairs

#: Counterparts: one word for each group, in the same order in every row.
Attributes = tuple[tuple[str, ...], ...]

KANEKO = "wordlists/context-debias/{}.txt"
AUTHORS_GROUPS = {"race": ("race1", "race2"), "religion": ("christianity", "islam", "judaism")}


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
    rows, columns = read_word_list(path)
    if columns:
        raise InputError(
            f"{path} has several columns of words, which start with {', '.join(columns[:10])}. "
            "Keep one, or head the right one 'word'."
        )
    listed = [word for row in rows.values() for word in row if word]
    words = tuple(dict.fromkeys(listed))
    remark(path, f"{counted(len(words), 'word')}, such as {first_few(words)}")
    left_out(path, len(listed) - len(words), "repeats")
    return words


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
    rows = read_word_list(path).rows
    first, *rest = rows
    # One cell above rows of several is a title.
    if rest and len(rows[first]) == 1 and all(len(rows[line]) > 1 for line in rest):
        del rows[first]
    width = max(map(len, rows.values()))
    for line, row in rows.items():
        if len(row) < width or not all(row):
            raise InputError(f"{path}, line {line}: give a word for each of the {width} groups.")
    examples = first_few(map("/".join, rows.values()))
    remark(path, f"{counted(len(rows), 'row')} of words, such as {examples}")
    return list(rows.values())
