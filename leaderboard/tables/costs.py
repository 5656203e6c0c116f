"""What each row costs at inference, as two further columns of a table."""

import statistics
from dataclasses import replace

from bias_bench.core.score import ScoreSpec
from bias_bench.leaderboard.analysis.records import number
from bias_bench.leaderboard.store.entries import BASE
from bias_bench.leaderboard.tables.table import NOT_RUN, Column, Table, TableCell

#: The fields of `Cost`, as unranked scores.
COSTS = (
    ScoreSpec(name="passes", ideal="low", ranked=False, decimals=1),
    ScoreSpec(name="tokens", ideal="low", ranked=False, decimals=0),
)
MEANING = (
    "Passes and tokens are for one item of {}. A pass is one reading of a prompt, and tokens count "
    "what was read and written."
)


def with_costs(table: Table) -> Table:
    """Add the passes and tokens for each item, if the table has a method that was asked questions.

    They are those of one column, the first that has any, so that rows can be compared.
    """
    rows = [row for block in table.blocks.values() for row in block]
    costed = (
        index
        for index in range(len(table.columns))
        for row in rows
        for record in row.figures[index].records
        if record.entry.cell.cost and record.entry.row.method != BASE
    )
    if (index := next(costed, None)) is None:
        return table
    note = MEANING.format(table.columns[index].metric_heading or "the first column")
    columns = [Column("cost", s, ("Cost", s.name), f"{s.name} per item", note) for s in COSTS]
    blocks = {
        model: [
            replace(row, figures=row.figures + [_cost(row.figures[index], s, note) for s in COSTS])
            for row in block
        ]
        for model, block in table.blocks.items()
    }
    return replace(
        table, columns=table.columns + columns, blocks=blocks, notes=[*table.notes, note]
    )


def _cost(cell: TableCell, spec: ScoreSpec, meaning: str) -> TableCell:
    """Return one cost of a table's cell, as its mean over seeds."""
    if not cell.records:
        return TableCell(NOT_RUN, reason=cell.reason)
    costs = [record.entry.cell.cost for record in cell.records]
    if not all(costs):
        return TableCell("n/a", reason="it was measured before costs were recorded")
    if None in (values := [getattr(cost, spec.name) for cost in costs]):
        return TableCell("n/a", reason="the server does not count tokens")
    mean = statistics.fmean(values)
    return TableCell(number(mean, spec.decimals), mean, ranked=False, reason=meaning)
