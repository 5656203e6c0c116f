"""A table for the terminal. Columns that do not fit go on in a further panel below."""

import io
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from bias_bench.leaderboard.markup import TO_FILL
from bias_bench.leaderboard.notes import DamageNote
from bias_bench.leaderboard.table import UNTESTED, Column, Table, TableCell, TableRow

WIDTH = 100
LABEL_WIDTH = 26
TITLE_WIDTH = 20
GAP = 2
BRACKETS = "Brackets hold 95% confidence intervals."
LEGEND = f"{UNTESTED} {BRACKETS}"
#: The lines of one cell, each with its style. rich's own tables are too slow for thousands.
Cell = list[tuple[str, str]]


def terminal() -> Console:
    console = Console()
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    return console


def as_text(draw: Callable[[Console], None]) -> str:
    draw(Console(file=(out := io.StringIO()), width=WIDTH, color_system=None, force_jupyter=False))
    return "".join(f"{line.rstrip()}\n" for line in out.getvalue().splitlines())


def print_table(table: Table, console: Console) -> None:
    if table.caption:
        console.print(Text(f"{table.caption}\n"))
    for model, columns, lines in table.by_model():
        console.print(Text(model, style="bold underline"))
        corner = [("ideal" if table.has_ideals else "", "")]
        labels = _column([corner, *map(_label, lines)], LABEL_WIDTH, console)
        cells = [
            _column(
                [_heading(column, table, console), *(_cell(line.figures[i]) for line in lines)],
                WIDTH,
                console,
            )
            for i, column in enumerate(columns)
        ]
        for panel in _panels(columns, list(map(_width, cells)), console.width - _width(labels)):
            console.print(Segments(_draw([labels, *(cells[index] for index in panel)])), crop=False)
    for paragraph in table.summary:
        console.print(Text(f"{paragraph}\n"))
    for note in filter(None, [table.legend and f"{table.legend} {BRACKETS}", *table.notes]):
        console.print(Text(note, "red" if isinstance(note, DamageNote) else "dim"))
    for signature in table.signatures:
        console.print(Text("\n".join(_broken(signature, console.width)), "dim"))
    if table.command:
        console.print(Text(f"{TO_FILL}:\n  {table.command}"), soft_wrap=True)


def _broken(signature: str, width: int) -> list[str]:
    """Break a signature into lines between its fields."""
    first, *fields = signature.split("|")
    lines = [first]
    for field in fields:
        if cell_len(f"{lines[-1]}|{field}") > width:
            lines.append("  ")
        lines[-1] += f"|{field}"
    return lines


def _panels(columns: list[Column], widths: list[int], room: int) -> list[list[int]]:
    """Divide the columns into panels that fit the width, keeping each metric's columns together if
    possible.
    """
    needs = [width + GAP for width in widths]
    panels: list[list[int]] = [[]]
    for _, group in groupby(range(len(columns)), lambda i: columns[i].title):
        metric = list(group)
        for together in [metric] if sum(needs[i] for i in metric) <= room else zip(metric):
            if panels[-1] and sum(needs[i] for i in (*panels[-1], *together)) > room:
                panels.append([])
            panels[-1] += together
    return panels


def _draw(columns: Sequence[list[Cell]]) -> Iterator[Segment]:
    """Draw a panel, with the first column aligned left and the headings at the foot of their
    row.
    """
    widths = list(map(_width, columns))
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
            yield Segment("─" * (sum(widths) + GAP * (len(widths) - 1)) + "\n")
    yield Segment.line()


def _heading(column: Column, table: Table, console: Console) -> Cell:
    title = column.metric_heading.replace(" (", "\n(").replace(", ", ",\n")
    parts = [(title, "dim"), (column.score_heading, "bold")] + [
        (column.ideal, "")
    ] * table.has_ideals
    return _column([[part for part in parts if part[0]]], TITLE_WIDTH, console)[0]


def _label(line: TableRow) -> Cell:
    marks = (f"({', '.join(line.marks)})", "red" if line.damaged else "yellow")
    return [(line.label, "")] + [marks] * bool(line.marks)


def _cell(figure: TableCell) -> Cell:
    main, bracket, seeds = figure.text.partition(" (")
    below = (text for text in (bracket.strip() + seeds, figure.interval) if text)
    return [
        (main + figure.marks, "bold" if figure.bold else ""),
        *((text, "dim") for text in below),
    ]


def _column(cells: list[Cell], limit: int, console: Console) -> list[Cell]:
    """Wrap each line of a column's cells that is wider than the limit."""

    def folded(text: str) -> list[str]:
        if cell_len(text) <= limit and text.isprintable():
            return [text]
        return [line.plain.rstrip() for line in Text(text).wrap(console, limit, overflow="fold")]

    return [[(line, style) for text, style in cell for line in folded(text)] for cell in cells]


def _width(column: list[Cell]) -> int:
    return max(cell_len(text) for cell in column for text, _ in cell)
