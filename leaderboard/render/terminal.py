"""A table for the terminal. Columns that do not fit go on in a further panel below."""

import io
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.segment import Segments
from rich.text import Text

from bias_bench.leaderboard.render import grid
from bias_bench.leaderboard.render.grid import Cell
from bias_bench.leaderboard.render.markup import TO_FILL
from bias_bench.leaderboard.tables.notes import DamageNote, DetailNote, SampleNote
from bias_bench.leaderboard.tables.table import ROLES, Column, Table, TableCell, TableRow

WIDTH = 100
LABEL_WIDTH = 26
TITLE_WIDTH = 20
#: The widths of a score's spelt-out name, at the start of a row and over a column.
NAME_WIDTH, HEADING_WIDTH = 38, 15
BRACKETS = "Brackets hold 95% confidence intervals."
#: The legend without `--details`, by what a cell must hold for each part to be needed.
BRIEF = {
    "[": "Brackets hold 95% intervals.",
    "†": "† is significantly better than base, the untouched model.",
    "↓": "↓ is significantly worse than base.",
    "‡": "‡ is significantly better than its control.",
    "⇓": "⇓ is significantly worse than its control.",
}
LIMITED = "A sample is scored on part of its data set, as --limit asks."
MORE = "--details adds signatures."
Columns = list[list[Cell]]


def terminal() -> Console:
    console = Console()
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    return console


def as_text(draw: Callable[[Console], None]) -> str:
    draw(Console(file=(out := io.StringIO()), width=WIDTH, color_system=None, force_jupyter=False))
    return "".join(f"{line.rstrip()}\n" for line in out.getvalue().splitlines())


def print_table(table: Table, console: Console, details: bool = True) -> None:
    """Print a table. Only `details` shows its signatures and minimum detectable effects."""
    if table.caption:
        console.print(Text(f"{table.caption}\n"))
    for model, columns, rows in table.by_model():
        console.print(Text(model, style="bold underline"))
        is_turned = len(columns) > len(rows) and all(column.phrase for column in columns)
        lay_out = _turned if is_turned else _upright
        for panel in lay_out(columns, rows, console):
            console.print(Segments(grid.draw(panel)), crop=False)
    for verdict in table.summary:
        console.print(Text(verdict.line, "bold"))
        console.print(Padding(Text(verdict.details), (0, 0, 0, 2), expand=False))
    console.line(bool(table.summary))
    if details:
        _print_details(table, console)
    else:
        notes = [note for note in table.notes if not isinstance(note, DetailNote)]
        for line in _packed([*_brief_legend(table), *notes, MORE], console.width):
            console.print(line)
    if table.command:
        console.print(Text(f"{TO_FILL}:\n  {table.command}"), soft_wrap=True)


def _print_details(table: Table, console: Console) -> None:
    for note in filter(None, [table.legend and f"{table.legend} {BRACKETS}", *table.notes]):
        console.print(_note(note))
    for signature in table.signatures:
        console.print(Text("\n".join(_broken(signature, console.width)), "dim"))


def _note(note: str) -> Text:
    return Text(note, "red" if isinstance(note, DamageNote) else "dim")


def _packed(notes: Sequence[str], width: int) -> list[Text]:
    """Put short notes side by side, so that only one which is wider than a line is broken."""
    lines: list[Text] = []
    for note in map(_note, notes):
        if lines and lines[-1].cell_len + 1 + note.cell_len <= width:
            lines[-1] = Text(" ").join([lines[-1], note])
        else:
            lines.append(note)
    return lines


def _brief_legend(table: Table) -> Iterator[str]:
    cells = [cell for rows in table.blocks.values() for row in rows for cell in row.figures]
    if any(cell.bold for cell in cells):
        yield "Bold is the best undamaged row, or not significantly worse than it."
    signs = "".join(cell.marks + cell.interval for cell in cells)
    yield from (words for sign, words in BRIEF.items() if sign in signs)
    if any(isinstance(note, SampleNote) for note in table.notes):
        yield LIMITED


def _broken(signature: str, width: int) -> list[str]:
    """Break a signature into lines between its fields."""
    first, *fields = signature.split("|")
    lines = [first]
    for field in fields:
        if cell_len(f"{lines[-1]}|{field}") > width:
            lines.append("  ")
        lines[-1] += f"|{field}"
    return lines


def _upright(columns: list[Column], rows: list[TableRow], console: Console) -> list[Columns]:
    """Lay out a line for each method. The scores of a role stay in one panel if they can."""
    has_ideals = any(column.spec.ranked for column in columns)
    # Without ideals, as in a table of tests, the rows are scores.
    limit = LABEL_WIDTH if has_ideals else NAME_WIDTH
    labels = grid.wrapped(
        [[("ideal" if has_ideals else "", "")], *map(_label, rows)], limit, console
    )
    groups = []
    for _, run in groupby(enumerate(columns), lambda pair: _group(pair[1])):
        members = [
            [_heading(column, has_ideals, console), *(_cell(row.figures[index]) for row in rows)]
            for index, column in run
        ]
        groups.append([grid.wrapped(member, WIDTH, console) for member in members])
    panels = grid.panels(groups, console.width - grid.width_of(labels))
    if any(column.phrase and column.spec.role for column in columns):
        roles = iter(ROLES[column.spec.role] for column in columns)
        for panel in panels:
            _add_roles(panel, [next(roles) for _ in panel])
    return [[labels, *panel] for panel in panels]


def _group(column: Column) -> object:
    return column.spec.role if column.phrase else column.title


def _add_roles(panel: Columns, roles: Sequence[str]) -> None:
    """Put each column's role on the first line of its heading."""
    height = max(len(column[0]) for column in panel)
    for column, role in zip(panel, roles, strict=True):
        column[0] = [(role, "dim italic"), *[("", "")] * (height - len(column[0])), *column[0]]


def _turned(columns: list[Column], rows: list[TableRow], console: Console) -> list[Columns]:
    """Lay out a line for each score, under its role. Intervals stand beside values if they fit."""
    roles = [column.spec.role for column in columns]
    starts = [any(roles) and (not i or role != roles[i - 1]) for i, role in enumerate(roles)]

    def laid_out(head: Cell, cells: Sequence[Cell], names_roles: bool = False) -> list[Cell]:
        lines = [head]
        for cell, role, starts_role in zip(cells, roles, starts, strict=True):
            if starts_role:
                lines.append([(ROLES[role], "bold italic")] if names_roles else [])
            lines.append(cell)
        return lines

    names = grid.wrapped([[(column.full_name, "")] for column in columns], NAME_WIDTH, console)
    first = laid_out([], [[(f" {text}", "") for text, _ in name] for name in names], True)
    ideals = laid_out([("ideal", "dim")], [[(column.ideal, "dim")] for column in columns])
    beside, tight, below = [], [], []
    for row in rows:
        (head,) = grid.wrapped([_label(row)], TITLE_WIDTH, console)
        marks = max(len(figure.marks) for figure in row.figures)
        cells = [_cell(figure, marks) for figure in row.figures]
        below.append([laid_out(head, cells)])
        rest = [[(" ".join(text for text, _ in cell[1:]), "dim")] for cell in cells]
        values = [cell[:1] for cell in cells]
        beside.append(_filled([laid_out(head, values), laid_out([], rest)]))
        # A long heading takes no room of its own over the intervals, which are wider than values.
        (narrow,) = grid.wrapped([_label(row)], max(grid.width_of(rest), HEADING_WIDTH), console)
        tight.append(_filled([laid_out([], values), laid_out(narrow, rest)]))
    room = console.width - grid.total_width([first, ideals])
    panels = min((grid.panels(layout, room) for layout in (beside, tight, below)), key=len)
    return [[first, ideals, *panel] for panel in panels]


def _filled(columns: Columns) -> Columns:
    return [column for column in columns if grid.width_of(column)]


def _heading(column: Column, has_ideals: bool, console: Console) -> Cell:
    title = column.metric_heading.replace(" (", "\n(").replace(", ", ",\n")
    parts = [(title, "dim"), (column.score_heading, "bold")]
    parts = [(column.full_name, "bold")] if column.phrase else parts
    if has_ideals:
        parts.append((column.ideal, ""))
    parts = [part for part in parts if part[0]]
    return grid.wrapped([parts], HEADING_WIDTH if column.phrase else TITLE_WIDTH, console)[0]


def _label(row: TableRow) -> Cell:
    marks = (f"({', '.join(row.marks)})", "red" if row.damaged else "yellow")
    return [(row.label, ""), marks] if row.marks else [(row.label, "")]


def _cell(figure: TableCell, marks: int = 0) -> Cell:
    """Return a value's lines, with room for that many `marks`, so that digits line up."""
    main, bracket, seeds = figure.text.partition(" (")
    below = (text for text in (bracket.strip() + seeds, figure.interval) if text)
    return [
        (main + figure.marks.ljust(marks), "bold" if figure.bold else ""),
        *((text, "dim") for text in below),
    ]
