"""The store, divided into what one figure or one table of a report shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bias_bench.leaderboard.analysis.comparer import Comparer, Source
from bias_bench.leaderboard.analysis.marks import DamageLimits
from bias_bench.leaderboard.analysis.records import Record, entries_of, grouped, make_records
from bias_bench.leaderboard.analysis.variants import secondary_labels
from bias_bench.leaderboard.store.entries import Entry
from bias_bench.leaderboard.tables.costs import with_costs
from bias_bench.leaderboard.tables.summary import summarise
from bias_bench.leaderboard.tables.table import Table, make_table


@dataclass(frozen=True)
class View:
    """The records of one model and one bias type."""

    model: str
    bias_type: str
    records: Sequence[Record]
    source: Source
    #: The suite to which the view is narrowed, if any.
    suite: str = ""

    @property
    def title(self) -> str:
        suite = self.suite and f"suite {self.suite}"
        bias_type = self.bias_type if self.bias_type != self.suite else ""
        return ", ".join(filter(None, [self.model, suite, bias_type]))

    def of_suite(self, suite: str) -> "View":
        """Return the part of this view that belongs to one suite, for figures."""
        records = [record for record in self.records if record.entry.suite == suite]
        return replace(self, records=records, suite=suite)

    def main_rows(self) -> "View":
        """Return this view without its ablations and controls, for figures."""
        hidden = secondary_labels(self.records)
        return replace(self, records=[r for r in self.records if r.label not in hidden])

    @cached_property
    def comparer(self) -> Comparer:
        return Comparer(self.records, self.source)

    @cached_property
    def table(self) -> Table:
        """Return one table for all the view's suites, without significance tests."""
        return make_table(self.records)

    def suites(self) -> dict[str, Table]:
        """Return each suite's table, whose values and tests come from that suite's cells alone."""
        tables = {}
        for suite in dict.fromkeys(record.entry.suite for record in self.records):
            view = self.of_suite(suite)
            table = make_table(view.records, comparer=view.comparer)
            tables[suite] = replace(with_costs(table), summary=summarise(table, view.comparer))
        return tables


def views_of(
    entries: Sequence[Entry], limits: DamageLimits, source: Source, context: Sequence[Entry] = ()
) -> list[View]:
    """Divide `entries` by model and bias type. Those in `context` only show damage."""
    types = {entry.suite: entry.row.bias_type for entry in entries if entry.row.bias_type}

    def bias_type(entry: Entry) -> str:
        return entry.row.bias_type or types.get(entry.suite, entry.suite)

    references = [entry for entry in entries if not entry.row.weights]
    everywhere = make_records(entries, limits, context)
    marks = {(id(record.entry), record.spec.name): record.marks for record in everywhere}
    views = []
    for (model, kind), view_records in grouped(
        everywhere, lambda record: (record.model, bias_type(record.entry))
    ).items():
        signatures = {record.signature for record in view_records}
        beside = [entry for entry in references if str(entry.cell.signature) in signatures]
        if model:
            # Made again, so that a label need not tell its row from those of other views.
            shown = make_records([*entries_of(view_records), *beside], limits)
            records = [
                Record(
                    record.entry,
                    record.model and model,
                    record.label,
                    record.spec,
                    marks[id(record.entry), record.spec.name],
                    record.signature,
                )
                for record in shown
            ]
            views.append(View(model, kind, records, source))
    return views
