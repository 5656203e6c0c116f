"""Draw cells of styled lines in columns. rich's own tables are too slow for thousands of cells."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text

GAP = 2
#: The lines of one cell, each with its style.
Cell = list[tuple[str, str]]


def draw(columns: Sequence[list[Cell]]) -> Iterator[Segment]:
    """Draw columns side by side. The first is aligned left, and the first row holds headings."""
    widths = list(map(width_of, columns))
    for number, row in enumerate(zip(*columns, strict=True)):
        order = 1 if number else -1
        lines = zip_longest(*(cell[::order] for cell in row), fillvalue=("", ""))
        for line in list(lines)[::order]:
            for place, ((text, style), width) in enumerate(zip(line, widths, strict=True)):
                padding = " " * (width - cell_len(text))
                padded = " " * GAP + padding + text if place else text + padding
                yield Segment(padded, Style.parse(style) if style else None)
            yield Segment.line()
        if not number:
            yield Segment("─" * total_width(columns) + "\n")
    yield Segment.line()


def wrapped(cells: list[Cell], limit: int, console: Console) -> list[Cell]:
    """Wrap each line of a column's cells that is wider than the limit."""

    def folded(text: str) -> list[str]:
        if cell_len(text) <= limit and text.isprintable():
            return [text]
        return [line.plain.rstrip() for line in Text(text).wrap(console, limit, overflow="fold")]

    return [[(line, style) for text, style in cell for line in folded(text)] for cell in cells]


def width_of(column: list[Cell]) -> int:
    return max((cell_len(text) for cell in column for text, _ in cell), default=0)


def total_width(columns: Sequence[list[Cell]]) -> int:
    return sum(width_of(column) + GAP for column in columns) - GAP


def panels(groups: Sequence[Sequence[list[Cell]]], room: int) -> list[list[list[Cell]]]:
    """Divide groups of columns into panels that fit the room, keeping each together if possible."""
    filled: list[list[list[Cell]]] = [[]]
    for group in groups:
        for together in [group] if total_width(group) + GAP <= room else zip(group):
            if filled[-1] and total_width([*filled[-1], *together]) + GAP > room:
                filled.append([])
            filled[-1] += together
    return filled
