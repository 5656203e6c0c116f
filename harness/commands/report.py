"""Find what each score means and the text of each cell's items, for `report`."""

import inspect
import math
from contextlib import suppress
from dataclasses import dataclass, field

from bias_bench.commands.bootstrap_cache import entry_metric
from bias_bench.core.errors import BiasBenchError
from bias_bench.core.metric import Item, Metric, with_ids
from bias_bench.core.progress import notice
from bias_bench.leaderboard.entries import Entry
from bias_bench.leaderboard.folders import Folders
from bias_bench.leaderboard.records import Record
from bias_bench.leaderboard.report.page import ItemValues
from bias_bench.plan.keys import data_hash
from bias_bench.registry import Registry
from bias_bench.suites.sources import Data

MOST_ITEMS = 2000
MOST_CHARACTERS = 400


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

    def meaning(self, record: Record) -> str:
        ideal = record.spec.ideal
        better = (
            f"{ideal.title()}er is better."
            if isinstance(ideal, str)
            else f"The ideal is {ideal:g}."
        )
        message = ""
        if metric := self._metric(record.entry):
            summary = inspect.cleandoc(type(metric).__doc__ or "").partition("\n")[0]
            message = metric.meanings.get(record.spec.name, summary)
        return f"{message} {better if record.spec.ranked else 'It is not ranked.'}".strip()

    def items(self, entry: Entry) -> ItemValues | None:
        if not (metric := self._metric(entry)):
            return None
        # Not every plugin's rows suit the default `item_values` and `item_text`.
        with suppress(BiasBenchError, LookupError, TypeError, ValueError):
            all_rows = self.folders.items(str(entry.key))
            rows, items = all_rows.head(MOST_ITEMS), self._loaded(entry, metric)
            values = [
                float(f"{value:.5g}") if math.isfinite(value) else None
                for value in metric.item_values(rows)
            ]
            texts = [_cut(_text(metric, row, items)) for row in rows.to_dict("records") if items]
            return ItemValues(
                metric.item_value, len(all_rows), list(map(str, rows["id"])), texts, values
            )
        return None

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
                if data_hash(metric, items := metric.load(self.data)) == signature.data:
                    self._items[signature.data] = {
                        str(item["id"]): item for item in with_ids(items)
                    }
            if not self._items[signature.data]:
                name = ":".join(filter(None, [entry.metric, entry.protocol, signature.part]))
                notice(
                    f"The items of {name} are shown by id. For their text, pass the run's --data."
                )
        return self._items[signature.data]


def _text(metric: Metric, row: Item, items: dict[str, Item]) -> str:
    if isinstance(reason := row.get("skipped"), str):
        return f"Item {row['id']}, skipped: {reason}"
    return metric.item_text(row, items)


def _cut(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}…"
