"""Fill the report's template. Its script unpacks dialogs, items and figures when they are shown."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2

from bias_bench.core.score import Ideal, distance
from bias_bench.leaderboard.analysis.variants import secondary_labels
from bias_bench.leaderboard.render.figures.canvas import rendered, styled
from bias_bench.leaderboard.render.figures.kinds import OF_ABLATIONS, drawers
from bias_bench.leaderboard.render.report.audits import audit_documents
from bias_bench.leaderboard.render.report.dialogs import (
    BUDGETS,
    Embedded,
    ItemDetails,
)
from bias_bench.leaderboard.render.report.items import packed, packed_items
from bias_bench.leaderboard.store.entries import BASE, CONTROL
from bias_bench.leaderboard.tables.table import ROLES, Table, TableCell, TableRow, by_role
from bias_bench.leaderboard.tables.views import View

FOLDER = Path(__file__).parent
#: The lists of items are shortened until the file has at most this many bytes.
MOST_BYTES = 9_000_000


def report_page(views: Sequence[View], behind: ItemDetails) -> str:
    embedded = Embedded(behind)
    articles = [
        _article(view.of_suite(suite), suite, table, embedded)
        for view in views
        for suite, table in view.suites().items()
    ]
    script, style = ((FOLDER / name).read_text("utf-8") for name in ("report.js", "report.css"))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    context = {
        "audits": list(audit_documents(views, behind)),
        "articles": articles,
        # The report opens on the table with the most values.
        "first": max(articles, key=lambda article: article["values"], default=None),
        "dialogs": packed(embedded.dialogs()),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "style": style,
        "version": version("bias-bench"),
    }
    template = environment.get_template("report.html")
    room = MOST_BYTES - len(template.render(context, items="").encode())
    lists = {key: items for key, items in embedded.items.items() if items}
    return template.render(context, items=packed_items(lists, embedded.lists, room))


def _article(view: View, suite: str, table: Table, embedded: Embedded) -> dict[str, Any]:
    """Describe one suite's table, with its summary and figures."""
    not_drawn = secondary_labels(view.records)
    secondary = not_drawn - _controls(view, not_drawn)
    ((_, columns, lines),) = by_role(table, _fullness(table, not_drawn)).by_model()
    headings: list[dict[str, Any]] = []
    for index, column in enumerate(columns):
        records = [record for line in lines for record in line.figures[index].records]
        methods = {record.label for record in records if record.entry.row.method != BASE}
        dialog = embedded.add_column(column, records[0] if records else None)
        is_secondary = bool(methods) and methods <= secondary
        headings.append({"column": column, "dialog": dialog, "is_secondary": is_secondary})
    rows = [
        {
            "line": line,
            "dialog": embedded.add_row(view, line, columns),
            "is_secondary": line.label in secondary,
            "cells": [
                _cell(line, figure, column.spec.ideal, embedded.add(view, line, column, figure))
                for column, figure in zip(columns, line.figures, strict=True)
            ],
        }
        for line in lines
    ]
    roles = groupby(headings, lambda heading: ROLES[heading["column"].spec.role])
    budgets = dict.fromkeys(record.entry.row.budget for record in view.records)
    return {
        "model": view.model,
        "suite": suite,
        "table": table,
        "roles": {name: list(members) for name, members in roles},
        "headings": headings,
        "rows": rows,
        "hidden": len(secondary),
        "values": sum(bool(figure.records) for line in lines for figure in line.figures),
        "budgets": [BUDGETS.get(budget, "") for budget in budgets],
        "figures": list(_figures(view, bool(not_drawn))),
    }


def _controls(view: View, secondary: set[str]) -> set[str]:
    """Return the labels of the controls against which the main rows are tested."""
    rows = {
        (record.model, record.label) for record in view.records if record.label not in secondary
    }
    return {label for row in rows if (label := view.comparer.rivals(*row).get(CONTROL))}


def _fullness(table: Table, secondary: set[str]) -> list[int]:
    """Count the main methods that have a value in each column."""
    (lines,) = table.blocks.values()
    methods = [line for line in lines if line.label not in {BASE, *secondary}]
    return [
        sum(line.figures[index].value is not None for line in methods)
        for index in range(len(table.columns))
    ]


def _cell(line: TableRow, figure: TableCell, ideal: Ideal, dialog: int) -> dict[str, Any]:
    value, _, rest = figure.text.partition(" ") if figure.records else (figure.text, "", "")
    return {
        "figure": figure,
        "dialog": dialog,
        "value": value,
        "below": f"{rest} {figure.interval}".strip(),
        "distance": None if figure.value is None else distance(figure.value, ideal),
        "is_late": line.damaged or not figure.ranked,
    }


def _figures(view: View, has_secondary: bool) -> Iterator[dict[str, str]]:
    """Draw each figure without ablations and controls, and with them if there are any."""
    for rows in ["main", "all"] if has_secondary else ["any"]:
        for kind, draw in drawers(all_rows=rows != "main").items():
            with styled():
                if (rows != "main" or kind not in OF_ABLATIONS) and (figure := draw(view)):
                    svg = packed(rendered(figure, "svg").decode())
                    yield {"rows": rows, "title": figure.get_suptitle(), "svg": svg}
