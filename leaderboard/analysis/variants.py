"""Tell a table's main rows from its controls and ablations, which figures and the report hide."""

from collections.abc import Iterable

from bias_bench.leaderboard.analysis.records import Record
from bias_bench.leaderboard.store.entries import CONTROL


def secondary_labels(records: Iterable[Record]) -> set[str]:
    """Return the labels of the controls, and of the ablations.

    An ablation changes the options of a method that also has a row with its defaults.
    """
    rows = {record.label: record.entry.row for record in records}
    with_defaults = {row.method for row in rows.values() if not row.options}
    return {
        label
        for label, row in rows.items()
        if row.method == CONTROL or (row.options and row.method in with_defaults)
    }
