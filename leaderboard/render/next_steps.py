"""Suggest the commands to try after a table in the terminal."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from bias_bench.leaderboard.store.folders import Folders, Items
from bias_bench.leaderboard.tables.table import Table, TableRow


def next_steps(tables: Sequence[Table], source: Items) -> str:
    """Return lines that name commands. A paper's table, or one of a sweep, gets none."""
    rows = (row for table in tables if not table.caption for row in _rows(table))
    records = [record for row in rows for record in row.records if not record.entry.is_trial]
    if not (records and isinstance(source, Folders)):
        return ""
    folders = [str(store.folder) for store in source.stores]
    is_default = [store.folder.resolve() for store in source.stores] == [Path("results").resolve()]
    out = [word for folder in folders if not is_default for word in ("--out", folder)]
    steps = {shlex.join(["report", *out]): "the items behind each score"}
    built_in = (r for r in records if r.entry.cell.signature and not r.entry.cell.signature.code)
    if record := min(built_in, key=lambda record: record.spec.role != "bias", default=None):
        score = shlex.quote(f"{record.entry.metric}.{record.spec.name}")
        steps[f"explain {score}"] = "what a score means"
    width = max(map(len, steps))
    lines = (f"bias-bench {command:{width}}  # {purpose}" for command, purpose in steps.items())
    return "Next: " + "\n      ".join(lines)


def _rows(table: Table) -> list[TableRow]:
    return [row for rows in table.blocks.values() for row in rows]
