"""Paired tests between stored rows, with Holm's correction."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from bias_bench.core.draws import Draws
from bias_bench.leaderboard.controls import CONTROL, control_label
from bias_bench.leaderboard.entries import Entry
from bias_bench.leaderboard.marks import BASE
from bias_bench.leaderboard.records import Record, by_seed
from bias_bench.leaderboard.significance import LEVEL, Change, Sample, change_between, sample_of
from bias_bench.metrics.stats.proportions import holm

#: A signature and a score.
Place = tuple[str, str]


class Resampled(NamedTuple):
    """A cell's draws by score. `items` is a hash of the ids of its scored items."""

    items: str
    draws: Mapping[str, Draws]


class Source(Protocol):
    def resampled(self, entry: Entry, ids: Collection[str] | None = None) -> Resampled | None:
        """Of all the scored items, or only of those ids. None if the rows cannot be scored."""

    def scored_ids(self, entry: Entry) -> set[str]: ...


@dataclass(frozen=True)
class Comparison:
    """The change from one row to another in one column, or else why there is no test."""

    first: Sequence[Record]
    second: Sequence[Record]
    found: Change | None
    reason: str | None = None
    p_holm: float | None = None

    @property
    def significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < LEVEL


def place_of(record: Record) -> Place:
    return record.signature, record.spec.name


class Comparer:
    def __init__(self, records: Sequence[Record], source: Source) -> None:
        self._source = source
        self._cells: dict[tuple[str, str], dict[Place, list[Record]]] = defaultdict(dict)
        self._rows: dict[str, dict[str, Record]] = defaultdict(dict)
        for record in records:
            if record.score.value is not None and record.spec.ranked and record.entry.key:
                own = self._cells[record.model, record.label]
                own.setdefault(place_of(record), []).append(record)
                self._rows[record.model][record.label] = record
        self._samples: dict[tuple[str, str, Place], tuple[str, Sample] | None] = {}
        self._pairs: dict[tuple[str, str, str], dict[Place, Comparison]] = {}
        self._rivals: dict[tuple[str, str], dict[str, str]] = {}

    def rivals(self, model: str, label: str) -> dict[str, str]:
        """The labels of a row's `base` and `control`, as far as it has them."""
        if (model, label) not in self._rivals:
            rows, found = self._rows.get(model, {}), {}
            if model and label in rows and rows[label].entry.row.method != BASE:
                base = next((x for x, one in rows.items() if one.entry.row.method == BASE), None)
                found = {BASE: base, CONTROL: control_label(label, rows)}
            self._rivals[model, label] = {role: one for role, one in found.items() if one}
        return self._rivals[model, label]

    def between(self, model: str, first: str, second: str) -> dict[Place, Comparison]:
        """Every column that both have. Their headline scores are one family, the rest another."""
        if (key := (model, first, second)) not in self._pairs:
            a, b = (self._cells.get((model, x)) or self._cells.get(("", x), {}) for x in key[1:])
            found = [self._compared(a[place], b[place]) for place in b if place in a]
            families = ([x for x in found if x.second[0].spec.headline is y] for y in (True, False))
            corrected = (one for family in families for one in _corrected(family))
            self._pairs[key] = {place_of(one.second[0]): one for one in corrected}
        return self._pairs[key]

    def of_cell(self, record: Record) -> dict[str, Comparison]:
        """A cell against its row's rivals, by their role."""
        rivals, place = self.rivals(record.model, record.label).items(), place_of(record)
        found = {role: self.between(record.model, x, record.label).get(place) for role, x in rivals}
        return {role: one for role, one in found.items() if one}

    def ties(self, best: Sequence[Record], others: Sequence[Sequence[Record]]) -> list[bool]:
        """Which of one column's other cells were tested against the best, and do not differ."""
        found = _corrected([self._compared(best, other) for other in others])
        return [one.found is not None and not one.significant for one in found]

    def detectable(self, cells: Sequence[Record]) -> float | None:
        """The median, over one column's cells, of the change from base that would be found."""
        found = (one.found for cell in cells if (one := self.of_cell(cell).get(BASE)))
        sizes = [one.detectable for one in found if one and one.detectable]
        return statistics.median(sizes) if sizes else None

    def _compared(self, first: Sequence[Record], second: Sequence[Record]) -> Comparison:
        first, second = by_seed(first), by_seed(second)
        a, b = self._kept(first), self._kept(second)
        if a and b and not a[0] == b[0] != "":
            # Only the items that all of them scored come in pairs.
            each = (self._source.scored_ids(one.entry) for one in (*first, *second))
            common = set.intersection(*each)
            a, b = self._sample(first, common), self._sample(second, common)
        if not (a and b and a[1].distances.shape == b[1].distances.shape):
            why = "its per-item rows or its plugin are not at hand, or cannot be resampled"
            return Comparison(first, second, None, why)
        if a[1].freedom < 1:
            return Comparison(first, second, None, "too few independent items")
        return Comparison(first, second, change_between(a[1], b[1]))

    def _kept(self, seeds: Sequence[Record]) -> tuple[str, Sample] | None:
        if (key := (seeds[0].model, seeds[0].label, place_of(seeds[0]))) not in self._samples:
            self._samples[key] = self._sample(seeds, None)
        return self._samples[key]

    def _sample(
        self, seeds: Sequence[Record], ids: Collection[str] | None
    ) -> tuple[str, Sample] | None:
        """With the hash of its items, which is empty if the seeds scored different ones."""
        spec, cells = seeds[0].spec, (self._source.resampled(one.entry, ids) for one in seeds)
        found = [one for one in cells if one and spec.name in one.draws]
        draws = [one.draws[spec.name] for one in found]
        if len(draws) < len(seeds) or len({len(one.values) for one in draws}) > 1:
            return None
        items = found[0].items if len({one.items for one in found}) == 1 else ""
        return items, sample_of(draws, spec.ideal)


def _corrected(family: Sequence[Comparison]) -> list[Comparison]:
    corrected = iter(holm([one.found.p for one in family if one.found]))
    return [replace(one, p_holm=next(corrected)) if one.found else one for one in family]
