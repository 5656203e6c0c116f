"""What the report says when a reader opens a value, a column's heading or a row's name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from bias_bench.core.score import ideal_sentence
from bias_bench.leaderboard.analysis.records import Record, number
from bias_bench.leaderboard.render.comparisons import comparison_text
from bias_bench.leaderboard.render.report.items import ItemValues
from bias_bench.leaderboard.store.entries import BASE, Entry
from bias_bench.leaderboard.tables.findings import cause_of, row_findings
from bias_bench.leaderboard.tables.summary import verdict_on
from bias_bench.leaderboard.tables.table import Column, TableCell, TableRow
from bias_bench.leaderboard.tables.views import View

BUDGETS = {
    "quick": "Budget quick: training and the longer tests are cut down to take minutes on a CPU.",
    "paper": "Budget paper: training and tests have the size that their papers give them.",
}
#: Sentences under headings.
Facts = dict[str, list[str]]
#: A dialog's model, suite, row and column.
Address = tuple[str, str, str, str]


class Link(NamedTuple):
    """A sentence that leads to a score of a cell, in its own `suite` if that table shows it."""

    text: str
    cell: str | None
    score: str
    suite: str


class ItemDetails(Protocol):
    """Supplies the report with what only the methods, the metrics and their data know."""

    def meaning(self, record: Record) -> str: ...

    def about_metric(self, entry: Entry) -> Facts: ...

    def about_method(self, entry: Entry) -> list[str]: ...

    def items(self, entry: Entry, score: str | None = None) -> ItemValues | None: ...

    def notable(self, entry: Entry) -> dict[str, list[dict[str, Any]]] | None: ...


@dataclass
class Embedded:
    """The data that the report's script reads.

    `items` holds each score's items by key, and `lists` each such key with that of the untouched
    model.
    """

    behind: ItemDetails
    items: dict[str, ItemValues | None] = field(default_factory=dict)
    lists: dict[tuple[str, str | None], None] = field(default_factory=dict)
    _dialogs: list[dict[str, Any]] = field(default_factory=list)
    #: For each cell and score, its dialog and seed in each suite.
    _places: dict[tuple[str | None, str], dict[str, tuple[Address, int | None]]] = field(
        default_factory=dict
    )

    def dialogs(self) -> list[dict[str, Any]]:
        """Return the dialogs, in which a link is its text with an address and a seed."""

        def resolved(line: str | Link) -> object:
            if isinstance(line, str):
                return line
            places = self._places.get((line.cell, line.score), {})
            place = places.get(line.suite) or next(iter(places.values()), None)
            return [line.text, *place] if place else line.text

        return [
            dialog
            | {"facts": [[name, list(map(resolved, lines))] for name, lines in dialog["facts"]]}
            for dialog in self._dialogs
        ]

    def add(self, view: View, line: TableRow, column: Column, figure: TableCell) -> int:
        """Add the dialog of one value, and return its number."""
        title = f"{line.label}: {column.full_name}"
        if not figure.records:
            return self._added(
                title, {"No value" if figure.value is None else "Value": [figure.reason]}
            )
        first = figure.records[0]
        notes = (note for record in figure.records for note in record.to_dict()["notes"])
        skipped = (f"Skipped {count}: {why}." for why, count in first.entry.cell.skipped.items())
        facts = {
            "Value": [self.behind.meaning(first), *map(_value, figure.records)],
            "Tests": list(map(comparison_text, view.comparer.of_cell(first).values())),
            "Notes": [*dict.fromkeys(notes), *skipped],
        }
        bases = {
            record.entry.row.seed: record
            for record in view.records
            if record.entry.row.method == BASE != first.entry.row.method
            and (record.signature, record.spec.name) == (first.signature, first.spec.name)
        }
        seeds = []
        for record in figure.records:
            base = bases.get(seed := record.entry.row.seed) or next(iter(bases.values()), None)
            key, base_key = self._kept(record), self._kept(base) if base else None
            seeds.append([seed, key, base_key])
            address = view.model, view.suite, line.label, column.name
            places = self._places.setdefault((record.entry.key, record.spec.name), {})
            places[view.suite] = address, seed
            self.lists |= {(key, base_key): None} if key else {}
        return self._added(title, facts, signature=first.signature, seeds=seeds)

    def add_column(self, column: Column, record: Record | None) -> int:
        """Add the dialog of a heading, given a record with a value, and return its number."""
        if not record:
            meaning = column.meaning or ideal_sentence(column.spec)
            return self._added(column.full_name, {"What it measures": [meaning]})
        role = [f"It measures {column.spec.role}."] if column.spec.role else []
        facts = {"What it measures": [self.behind.meaning(record), *role]}
        facts |= self.behind.about_metric(record.entry)
        facts["Signature"] = ["Scores share a column only if all of the following is equal."]
        return self._added(column.full_name, facts, signature=record.signature)

    def add_row(self, view: View, line: TableRow, columns: Sequence[Column]) -> int:
        """Add the dialog of a row's name, and return its number."""
        records = [record for record in view.records if record.label == line.label]
        row, findings = records[0].entry.row, row_findings(line, columns, view.comparer)
        verdict = verdict_on(findings) if findings.findings else None
        options = [f"{name} = {value}" for name, value in row.options.items()]
        facts: dict[str, Sequence[str | Link]] = {
            "Method": [*self.behind.about_method(records[0].entry), BUDGETS.get(row.budget, "")],
            "Options that differ from the defaults": options,
            "Result": [verdict.line, verdict.details] if verdict else [],
            "Marks": _marks(records, line, columns) or ["It has none."],
            "Cost": list(_cost(records, line)),
        }
        return self._added(line.label, facts)

    def _added(self, title: str, facts: Mapping[str, Sequence[str | Link]], **more: object) -> int:
        sections = [[name, list(filter(None, lines))] for name, lines in facts.items() if lines]
        self._dialogs.append({"title": title, "facts": sections, **more})
        return len(self._dialogs) - 1

    def _kept(self, record: Record) -> str | None:
        if (key := f"{record.entry.key}/{record.spec.name}") not in self.items:
            self.items[key] = self.behind.items(record.entry, record.spec.name)
        return key if self.items[key] else None


def _marks(
    records: Sequence[Record], line: TableRow, columns: Sequence[Column]
) -> list[str | Link]:
    """Explain each of a row's marks once. One that a score shows leads to that score."""
    shown = zip(columns, line.figures, strict=True)
    names = {id(record): column.full_name for column, cell in shown for record in cell.records}
    lines: dict[object, str | Link] = {}
    for record in records:
        entry = record.entry
        for mark in (mark for mark in record.marks if mark.name in line.marks):
            start = f"{mark.name}{_of_seed(record, ' with ')}"
            text = f"{start}: {cause_of(mark)}"
            if damage := mark.damage:
                lines[text] = Link(text, damage.cell, damage.spec.name, entry.suite)
            elif mark.name not in record.score.marks:
                lines[text] = text
            elif name := names.get(id(record)):
                link = Link(
                    f"{start}, in {name}: {mark.cause}", entry.key, record.spec.name, entry.suite
                )
                lines.setdefault((text, entry.key), link)
    return list(lines.values())


def _of_seed(record: Record, start: str) -> str:
    return "" if (seed := record.entry.row.seed) is None else f"{start}seed {seed}"


def _value(record: Record) -> str:
    score, decimals = record.score, record.spec.decimals
    ends = [number(end, decimals) for end in (score.low, score.high) if end is not None]
    interval = f", with the 95% interval {' to '.join(ends)}," if ends else ""
    value = number(score.value or 0, decimals)
    return f"It is {value}{interval} on {score.n:,} items{_of_seed(record, ', with ')}."


def _cost(records: Sequence[Record], line: TableRow) -> Iterator[str]:
    """Give the cost of a row's quickest fit, which other work on the machine slowed least."""
    fits = {fit.key: fit for record in records if (fit := record.entry.cell.fit)}
    if fits:
        fit = min(fits.values(), key=lambda fit: fit.provenance.seconds)
        words = f", on {fit.report.words:,} words" if fit.report.words else ""
        which = f"The quickest of {len(fits)} fits" if len(fits) > 1 else "The fit"
        yield f"{which} took {fit.provenance.seconds:,.0f} s on {fit.provenance.device}{words}."
    elif line.is_reference:
        yield "It has no model, so nothing was trained."
    elif records[0].entry.row.method == BASE:
        yield "The untouched model needs no training."
    elif line.records:
        yield "It has no fit of its own, so all of its work counts as measuring."
    else:
        yield "It has no value here, so no cost was recorded."
    cells = {record.entry.key: record.entry.cell.provenance for record in line.records}
    if seconds := [provenance.seconds for provenance in cells.values() if provenance]:
        yield f"Measuring this row took {sum(seconds):,.0f} s. Times depend on the machine's load."
