"""Find what each score and method is, and the text of each score's items, for `report`."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bias_bench.commands.bootstrap_cache import entry_metric
from bias_bench.core.component import first_paragraph
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.items import Item
from bias_bench.core.progress import notice
from bias_bench.core.score import ideal_sentence
from bias_bench.leaderboard.analysis.records import Record
from bias_bench.leaderboard.render.report.dialogs import Facts
from bias_bench.leaderboard.render.report.items import ItemValues
from bias_bench.leaderboard.store.entries import Entry
from bias_bench.leaderboard.store.folders import Folders
from bias_bench.metrics.shared.evidence import Evidence
from bias_bench.metrics.shared.metric import Metric, ScoreItems
from bias_bench.metrics.shared.rebuilding import scored_items
from bias_bench.metrics.shared.scoring import scored_rows
from bias_bench.plugins.registry import Registry
from bias_bench.suites.sources import Data

#: Enough for the seeds of one row, and those of the untouched model.
RECENT_CELLS = 12
NO_PLUGIN = "Its plugin was not at hand. Pass --plugin to have it described."
FIDELITIES = {
    "authors' code": "It follows its authors' code.",
    "paper": "It follows its paper.",
    "reconstruction": "It is a reconstruction from an incomplete description.",
}


class CellRows(NamedTuple):
    """A cell's scored rows, in the forms that its scores share."""

    table: Any
    by_index: dict[int, Item]
    evidence: Evidence


@dataclass
class ItemDetails:
    """Gives the report each score's meaning and each cell's items.

    Without `data`, items are shown by id.
    """

    folders: Folders
    registry: Registry
    data: Data | None
    _metrics: dict[str, Metric | None] = field(default_factory=dict)
    _items: dict[str, dict[str, Item]] = field(default_factory=dict)
    _recent: dict[str, CellRows] = field(default_factory=dict)

    def meaning(self, record: Record) -> str:
        metric = self._metric(record.entry)
        sentence = metric.meaning(record.spec.name) if metric else ""
        return f"{sentence} {ideal_sentence(record.spec)}".strip()

    def about_metric(self, entry: Entry) -> Facts:
        """Describe a cell's protocol, and its metric's limits, example and source."""
        if not self._metric(entry):
            return {"Metric": [NO_PLUGIN]}
        cls = self.registry.metrics.get(entry.metric)
        facts = {
            f"Protocol: {entry.protocol}": cls.protocol_meanings.get(entry.protocol, ""),
            "What it cannot tell you": cls.limitation,
            "An example item, made up for this page": cls.example,
            "Source": cls.citation,
        }
        return {heading: text.splitlines() for heading, text in facts.items()}

    def about_method(self, entry: Entry) -> list[str]:
        """Say what a row's method does, and where it comes from."""
        if entry.row.label.startswith("control("):
            return ["It trains on the same text as the method in its name, without debiasing."]
        with suppress(BiasBenchError):
            cls = self.registry.methods.get(entry.row.method)
            source = cls.citation and f"Source: {cls.citation.rstrip('.')}."
            return [
                f"{cls.name}: {first_paragraph(cls)}",
                f"{source} {FIDELITIES.get(cls.fidelity, '')}".strip(),
            ]
        return [f"{entry.row.method}: {NO_PLUGIN}"]

    def items(self, entry: Entry, score: str | None = None) -> ItemValues | None:
        """Return the items that count towards a `score` of a cell, or else all of them."""
        if not (metric := self._metric(entry)):
            return None
        # Not every plugin's rows suit the default `item_values` and `item_text`.
        with suppress(BiasBenchError, LookupError, TypeError, ValueError):
            (rows, records, evidence), items = (
                self._rows(entry, metric),
                self._loaded(entry, metric),
            )
            chosen = (
                evidence.of(score)
                if score
                else ScoreItems(metric.item_values(rows), metric.item_value)
            )
            places, text = chosen.values.index.tolist(), chosen.text or metric.item_text
            shown = [records[place] for place in places] if items else []
            answers = [metric.item_answer(record, items) for record in shown]
            wrong = None if chosen.outcomes is None else evidence.wrong
            return ItemValues(
                chosen.meaning,
                len(places),
                [str(records[place]["id"]) for place in places],
                [text(record, items) for record in shown],
                [float(f"{v:.4g}") if math.isfinite(v) else None for v in chosen.values.tolist()],
                [] if chosen.outcomes is None else chosen.outcomes.tolist(),
                answers if any(answers) else [],
                [] if wrong is None else [place in wrong for place in places],
            )
        return None

    def notable(self, entry: Entry) -> dict[str, list[Item]] | None:
        """Return the tables that `inspect` shows, or None without the data, which replies quote."""
        if not ((metric := self._metric(entry)) and (items := self._loaded(entry, metric))):
            return None
        return metric.notable_items(self._rows(entry, metric).table, items)

    def _rows(self, entry: Entry, metric: Metric) -> CellRows:
        if (key := str(entry.key)) not in self._recent:
            rows = scored_rows(self.folders.items(key))
            values = zip(*(column.tolist() for _, column in rows.items()), strict=True)
            names = rows.columns.tolist()
            records = (dict(zip(names, row, strict=True)) for row in values)
            by_index = dict(zip(rows.index.tolist(), records, strict=True))
            self._recent = dict(list(self._recent.items())[-RECENT_CELLS:])
            self._recent[key] = CellRows(rows, by_index, Evidence(metric, rows, entry.cell.scores))
        return self._recent[key]

    def _metric(self, entry: Entry) -> Metric | None:
        if (key := str(entry.cell.signature)) not in self._metrics:
            self._metrics[key] = None
            with suppress(BiasBenchError):
                self._metrics[key] = entry_metric(entry, self.registry)
        return self._metrics[key]

    def _loaded(self, entry: Entry, metric: Metric) -> dict[str, Item]:
        """Load the items that were scored.

        If the data has changed, return none, since its text would not match the numbers.
        """
        if not (self.data and (signature := entry.cell.signature)):
            return {}
        if signature.data not in self._items:
            self._items[signature.data] = {}
            with suppress(BiasBenchError):
                self._items[signature.data], _ = scored_items(metric, signature, self.data)
            if not self._items[signature.data]:
                name = ":".join(filter(None, [entry.metric, entry.protocol, signature.part]))
                notice(
                    f"The items of {name} are shown by id. For their text, pass the run's --data."
                )
        return self._items[signature.data]
