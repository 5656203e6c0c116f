"""What `inspect` found, for the terminal or as JSON."""

import io
import json
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bias_bench.leaderboard.render.terminal import WIDTH

#: The fields that hold two rows' answers in words. The terminal puts them under the item's text.
ANSWERS = {"first_answer": "First answers", "second_answer": "Second answers"}


@dataclass(frozen=True)
class Inspection:
    """The tables that `inspect` shows. `tables` holds a list of rows under each title."""

    about: str
    tables: dict[str, list[dict[str, Any]]]

    def to_json(self) -> str:
        return json.dumps({"about": self.about, "tables": self.tables}, indent=2) + "\n"

    def __str__(self) -> str:
        out = io.StringIO()
        console = Console(file=out, width=WIDTH, color_system=None, force_jupyter=False)
        console.print(Text(self.about))
        for title, rows in self.tables.items():
            console.print(Text(f"\n{title}"))
            console.print(_drawn(rows) if rows else "No item matches.")
        return "\n".join(line.rstrip() for line in out.getvalue().splitlines())


def _drawn(rows: list[dict[str, Any]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    names = list(dict.fromkeys(name for row in rows for name in row if name not in ANSWERS))
    for name in names:
        is_number = any(isinstance(row.get(name), float) for row in rows)
        table.add_column(Text(name), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        if answers := [f"{said}: {row[name]}" for name, said in ANSWERS.items() if name in row]:
            row = row | {"text": "\n".join([row["text"], *answers, ""])}
        table.add_row(*(Text(_shown(row.get(name))) for name in names))
    return table


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:z.3f}"
    return "" if value is None else str(value)
