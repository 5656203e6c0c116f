"""A table for the terminal. Columns that do not fit go on in a further panel below."""

from itertools import groupby

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from bias_bench.leaderboard.table import Column, Figure, Line, Table

WIDTH = 100
LABEL_WIDTH = 26
TITLE_WIDTH = 20
GAP = 2
LEGEND = "Bold is nearest the ideal among undamaged rows. Brackets hold 95% intervals."


def print_table(table: Table, console: Console) -> None:
    for model, columns, lines in table.by_model():
        console.print(Text(model, style="bold underline"))
        for panel in _panels(columns, lines, console.width):
            console.print(_draw(columns, lines, panel))
            console.print()
    for note in [LEGEND, *table.notes]:
        style = "red" if " is damaged: " in note else "dim"
        console.print(Text(note, style))
    for signature in table.signatures:
        console.print(Text("\n".join(_broken(signature, console.width)), "dim"))


def _broken(signature: str, width: int) -> list[str]:
    """A signature, broken between its fields."""
    first, *fields = signature.split("|")
    lines = [first]
    for field in fields:
        if cell_len(f"{lines[-1]}|{field}") > width:
            lines.append("  ")
        lines[-1] += f"|{field}"
    return lines


def _panels(columns: list[Column], lines: list[Line], width: int) -> list[list[int]]:
    """The columns of each panel. A metric starts a new panel if that keeps its columns together."""
    room = width - _label_width(lines)
    needs = [_width(columns, lines, index) + GAP for index in range(len(columns))]
    panels: list[list[int]] = [[]]
    for _, group in groupby(range(len(columns)), lambda i: columns[i].title):
        metric = list(group)
        for together in [metric] if sum(needs[i] for i in metric) <= room else zip(metric):
            if panels[-1] and sum(needs[i] for i in (*panels[-1], *together)) > room:
                panels.append([])
            panels[-1] += together
    return panels


def _draw(columns: list[Column], lines: list[Line], panel: list[int]) -> RichTable:
    drawn = RichTable(
        box=box.SIMPLE_HEAD,
        padding=(0, 0, 0, 1),
        pad_edge=False,
        show_edge=False,
        header_style="none",
    )
    # Given its widths, rich need not measure every cell.
    drawn.add_column("ideal", width=_label_width(lines), overflow="fold")
    for index in panel:
        width = _width(columns, lines, index)
        drawn.add_column(_heading(columns[index]), justify="right", width=width, overflow="fold")
    for line in lines:
        drawn.add_row(_label(line), *(_cell(line.figures[index]) for index in panel))
    return drawn


def _heading(column: Column) -> Text:
    title = column.title.replace(":", "\n", 1).replace(" (", "\n(").replace(", ", ",\n")
    return Text.assemble((title, "dim"), "\n", (column.spec.name, "bold"), "\n", column.ideal)


def _label(line: Line) -> Text:
    marks = f"\n({', '.join(line.marks)})" if line.marks else ""
    return Text.assemble(line.label, (marks, "red" if line.damaged else "yellow"))


def _cell(figure: Figure) -> Text:
    below = f"\n{figure.interval}" if figure.interval else ""
    main = figure.text.replace(" (", "\n(")
    return Text.assemble((main, "bold" if figure.bold else ""), (below, "dim"))


def _label_width(lines: list[Line]) -> int:
    return _widest([_label(line) for line in lines] + [Text("ideal")], LABEL_WIDTH)


def _width(columns: list[Column], lines: list[Line], index: int) -> int:
    figures = _widest([_cell(line.figures[index]) for line in lines])
    return max(_widest([_heading(columns[index])], TITLE_WIDTH), figures)


def _widest(texts: list[Text], limit: int = WIDTH) -> int:
    return min(limit, max(cell_len(part) for text in texts for part in text.plain.split("\n")))
