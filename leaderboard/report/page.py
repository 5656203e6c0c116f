"""Fill the report's template. Its script reads what is behind each cell from embedded JSON."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jinja2

from bias_bench.core.score import distance
from bias_bench.leaderboard.comparisons import comparison_text
from bias_bench.leaderboard.entries import Entry, Fit
from bias_bench.leaderboard.figures.canvas import rendered, styled
from bias_bench.leaderboard.figures.kinds import drawers
from bias_bench.leaderboard.marks import BASE
from bias_bench.leaderboard.records import Record
from bias_bench.leaderboard.table import Column, Table, TableCell, TableRow, grouped, number
from bias_bench.leaderboard.views import View

FOLDER = Path(__file__).parent


class ItemValues(NamedTuple):
    """The first of a cell's `total` items, for the report.

    `texts` is empty if the data is not available.
    """

    meaning: str
    total: int
    ids: list[str]
    texts: list[str]
    values: list[float | None]


class ItemDetails(Protocol):
    """Supplies each score's meaning and each cell's items to the report."""

    def meaning(self, record: Record) -> str: ...

    def items(self, entry: Entry) -> ItemValues | None: ...


@dataclass
class Embedded:
    """The data that the report's script reads. `lists` holds each list of ids or texts once."""

    behind: ItemDetails
    cells: list[dict[str, Any]] = field(default_factory=list)
    items: dict[str | None, dict[str, Any] | None] = field(default_factory=dict)
    lists: dict[tuple[str, ...], int] = field(default_factory=dict)

    def add(self, view: View, line: TableRow, column: Column, figure: TableCell) -> int:
        first, shown = figure.records[0], column.spec.decimals
        column_records = (record for record in view.records if record.signature == first.signature)
        bases = [record for record in column_records if record.entry.row.method == BASE]
        facts = [self.behind.meaning(first)]
        for record in figure.records:
            score, seed = record.score, record.entry.row.seed
            ends = [number(end, shown) for end in (score.low, score.high) if end is not None]
            message = f"{number(score.value or 0, shown)}" + (
                f", 95% interval {' to '.join(ends)}" if ends else ""
            )
            facts.append(
                ("Value" if seed is None else f"Seed {seed}") + f": {message}, n = {score.n:,}."
            )
        facts += map(comparison_text, view.comparer.of_cell(first).values())
        facts += dict.fromkeys(
            note for record in figure.records for note in record.to_dict()["notes"]
        )
        self.cells.append(
            {
                "title": f"{line.label}: {column.name}",
                "facts": facts,
                "signature": first.signature,
                "seeds": [
                    [record.entry.row.seed, self._kept(record.entry)] for record in figure.records
                ],
                "bases": [
                    [base.entry.row.seed, self._kept(base.entry)]
                    for base in bases
                    if base.label != line.label
                ],
            }
        )
        return len(self.cells) - 1

    def _kept(self, entry: Entry) -> str | None:
        if entry.key not in self.items:
            values = self.behind.items(entry)
            self.items[entry.key] = values and values._asdict() | {
                name: self.lists.setdefault(tuple(strings), len(self.lists))
                for name, strings in (("ids", values.ids), ("texts", values.texts))
            }
        return entry.key


def report_page(views: Sequence[View], behind: ItemDetails) -> str:
    embedded = Embedded(behind)
    sections = [_section(view, embedded) for view in views]
    script, style = ((FOLDER / name).read_text("utf-8") for name in ("report.js", "report.css"))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("report.html").render(
        sections=sections,
        models=dict.fromkeys(view.model for view in views),
        suites=dict.fromkeys(table["suite"] for section in sections for table in section["tables"]),
        data={"cells": embedded.cells, "items": embedded.items, "lists": list(embedded.lists)},
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        style=style,
        version=version("bias-bench"),
    )


def _section(view: View, embedded: Embedded) -> dict[str, Any]:
    tables = [_table(view, suite, table, embedded) for suite, table in view.suites().items()]
    with styled():
        drawn = ((kind, figure) for kind, draw in drawers().items() if (figure := draw(view)))
        figures = [
            {"kind": kind, "title": figure.get_suptitle(), "svg": _base64(rendered(figure, "svg"))}
            for kind, figure in drawn
        ]
    return {"view": view, "tables": tables, "figures": figures, "costs": list(_costs(view))}


def _table(view: View, suite: str, table: Table, embedded: Embedded) -> dict[str, Any]:
    ((_, columns, lines),) = table.by_model()
    rows, meanings = [], {}
    for line in lines:
        cells = []
        for column, figure in zip(columns, line.figures, strict=True):
            cell: dict[str, Any] = {"figure": figure, "index": None}
            if figure.value is not None:
                meanings[column] = (
                    embedded.behind.meaning(figure.records[0]),
                    figure.records[0].signature,
                )
                cell["index"] = embedded.add(view, line, column, figure)
                cell["far"] = distance(figure.value, column.spec.ideal)
            cells.append(cell)
        rows.append((line, cells))
    return {"suite": suite, "table": table, "columns": columns, "rows": rows, "meanings": meanings}


def _costs(view: View) -> Iterator[tuple[str, Fit, int]]:
    """Yield each row's quickest fit, which is the one that other work on the machine slowed
    least.
    """
    for label, records in grouped(view.records, lambda record: record.label).items():
        if fits := [record.entry.cell.fit for record in records if record.entry.cell.fit]:
            yield (
                label,
                min(fits, key=lambda fit: fit.provenance.seconds),
                len({fit.key for fit in fits}),
            )


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


# This was released under another name.
Behind = ItemDetails
