"""Paired tests between stored rows, with Holm's correction."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from bias_bench.core.draws import Draws
from bias_bench.leaderboard.analysis.controls import control_label
from bias_bench.leaderboard.analysis.known_tests import known_tests, outcome_key
from bias_bench.leaderboard.analysis.records import Record, by_seed
from bias_bench.leaderboard.analysis.significance import (
    LEVEL,
    Change,
    Sample,
    change_between,
    sample_of,
)
from bias_bench.leaderboard.store.entries import BASE, CONTROL, Entry
from bias_bench.metrics.stats.proportions import holm

#: A signature and a score.
Place = tuple[str, str]


class Resampled(NamedTuple):
    """A cell's bootstrap draws for each score. `items` is a hash of the ids that were scored."""

    items: str
    draws: Mapping[str, Draws]


class Source(Protocol):
    """Supplies the bootstrap draws of stored cells."""

    def resampled(self, entry: Entry, ids: Collection[str] | None = None) -> Resampled | None:
        """Return the draws on all scored items or on those `ids`, or None if there are none."""

    def scored_ids(self, entry: Entry) -> set[str]: ...


@dataclass(frozen=True)
class Comparison:
    """The test of one row against another in one column.

    `outcome` is the change and its uncorrected p-value. If there is none, `reason` says why.
    `shared_items` counts the items that both rows scored, if either scored others too. `least_p` is
    the smallest corrected p-value that the items of its family could have given.
    """

    first: Sequence[Record]
    second: Sequence[Record]
    outcome: Change | None
    reason: str | None = None
    p_holm: float | None = None
    shared_items: int | None = None
    family_size: int = 1
    least_p: float = 0.0

    @property
    def significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < LEVEL


def place_of(record: Record) -> Place:
    return record.signature, record.spec.name


class Comparer:
    """Runs paired tests between stored rows, and remembers their results."""

    def __init__(self, records: Sequence[Record], source: Source) -> None:
        self._source = source
        self._cells: dict[tuple[str, str], dict[Place, list[Record]]] = defaultdict(dict)
        self._rows: dict[str, dict[str, Record]] = defaultdict(dict)
        self._bases = {r.model: r.label for r in records if r.entry.row.method == BASE}
        for record in records:
            if record.score.value is not None and record.spec.ranked and record.entry.key:
                row_cells = self._cells[record.model, record.label]
                row_cells.setdefault(place_of(record), []).append(record)
                self._rows[record.model][record.label] = record
        self._samples: dict[tuple[str, str, Place], tuple[str, Sample] | None] = {}
        self._pairs: dict[tuple[str, str, str], dict[Place, Comparison]] = {}
        self._rivals: dict[tuple[str, str], dict[str, str]] = {}

    def base_of(self, model: str) -> str:
        """Return the label of a model's untouched row."""
        return self._bases.get(model, BASE)

    def rivals(self, model: str, label: str) -> dict[str, str]:
        """Return the labels of a row's `base` and `control`, as far as it has them."""
        if (model, label) not in self._rivals:
            rows, by_role = self._rows.get(model, {}), {}
            if model and label in rows and rows[label].entry.row.method != BASE:
                base = self.base_of(model) if self.base_of(model) in rows else None
                by_role = {BASE: base, CONTROL: control_label(label, rows)}
            self._rivals[model, label] = {role: rival for role, rival in by_role.items() if rival}
        return self._rivals[model, label]

    def between(self, model: str, first: str, second: str) -> dict[Place, Comparison]:
        """Compare two rows in every column that both have.

        Holm's correction covers the headline scores of the suite with which a score was measured.
        The other scores of that suite form a second family.
        """
        if (key := (model, first, second)) not in self._pairs:
            a, b = (
                self._cells.get((model, label)) or self._cells.get(("", label), {})
                for label in key[1:]
            )
            shared = {place: records for place, records in b.items() if place in a}
            tests = {place: self._compared(a[place], b[place]) for place in shared}
            families = {place: _family_of(place, shared) for place in shared}
            corrected = {
                family: dict(zip(family, _corrected([tests[p] for p in family]), strict=True))
                for family in set(families.values())
            }
            self._pairs[key] = {place: corrected[families[place]][place] for place in shared}
        return self._pairs[key]

    def of_cell(self, record: Record) -> dict[str, Comparison]:
        """Compare a cell with the same cell of its row's base and control, keyed by those roles."""
        rivals, place = self.rivals(record.model, record.label).items(), place_of(record)
        by_role = {
            role: self.between(record.model, rival, record.label).get(place)
            for role, rival in rivals
        }
        return {role: comparison for role, comparison in by_role.items() if comparison}

    def ties(self, best: Sequence[Record], others: Sequence[Sequence[Record]]) -> list[bool]:
        """Tell which of a column's other cells do not differ significantly from the best."""
        comparisons = _corrected([self._compared(best, other) for other in others])
        return [
            comparison.outcome is not None and not comparison.significant
            for comparison in comparisons
        ]

    def detectable(self, cells: Sequence[Record]) -> float | None:
        """Return the median minimum detectable effect of a column's cells against the base."""
        changes = (
            against_base.outcome for cell in cells if (against_base := self.of_cell(cell).get(BASE))
        )
        sizes = [change.detectable for change in changes if change and change.detectable]
        return statistics.median(sizes) if sizes else None

    def _compared(self, first: Sequence[Record], second: Sequence[Record]) -> Comparison:
        first, second = by_seed(first), by_seed(second)
        if known := known_tests().get(outcome_key(first, second)):
            return Comparison(first, second, known[0], shared_items=known[1])
        return self._tested(first, second)

    def _tested(self, first: Sequence[Record], second: Sequence[Record]) -> Comparison:
        a, b, shared_items = self._kept(first), self._kept(second), None
        if a and b and not a[0] == b[0] != "":
            # Only the items that all of them scored come in pairs.
            id_sets = (self._source.scored_ids(record.entry) for record in (*first, *second))
            common = set.intersection(*id_sets)
            if not (shared_items := len(common)):
                return Comparison(first, second, None, "the two rows scored no item in common")
            a, b = self._sample(first, common), self._sample(second, common)
        if not (a and b and a[1].distances.shape == b[1].distances.shape):
            why = "its per-item rows or its plugin are missing, or it cannot be resampled"
            return Comparison(first, second, None, why)
        if a[1].degrees_of_freedom < 1:
            return Comparison(first, second, None, "too few independent items")
        return Comparison(first, second, change_between(a[1], b[1]), shared_items=shared_items)

    def _kept(self, seeds: Sequence[Record]) -> tuple[str, Sample] | None:
        if (key := (seeds[0].model, seeds[0].label, place_of(seeds[0]))) not in self._samples:
            self._samples[key] = self._sample(seeds, None)
        return self._samples[key]

    def _sample(
        self, seeds: Sequence[Record], ids: Collection[str] | None
    ) -> tuple[str, Sample] | None:
        """Pool a cell's seeds, and return them with the hash of their items, which is empty if the
        seeds scored different ones.
        """
        spec, cells = seeds[0].spec, (self._source.resampled(record.entry, ids) for record in seeds)
        usable = [cell for cell in cells if cell and spec.name in cell.draws]
        draws = [cell.draws[spec.name] for cell in usable]
        if len(draws) < len(seeds) or len({len(draw.values) for draw in draws}) > 1:
            return None
        items = usable[0].items if len({cell.items for cell in usable}) == 1 else ""
        return items, sample_of(draws, spec.ideal)


def _corrected(family: Sequence[Comparison]) -> list[Comparison]:
    tests = [comparison.outcome for comparison in family if comparison.outcome]
    p_values, least = iter(holm([t.p for t in tests])), iter(holm([t.least_p for t in tests]))
    return [
        replace(comparison, p_holm=next(p_values), family_size=len(tests), least_p=next(least))
        if comparison.outcome
        else comparison
        for comparison in family
    ]


def _family_of(place: Place, cells: Mapping[Place, Sequence[Record]]) -> tuple[Place, ...]:
    """Return the places of a row whose tests are corrected together with the one at `place`.

    A cell that several suites share belongs to the first. The cells that earlier releases stored
    name no family, and form one for each suite.
    """
    first = cells[place][0]
    suite, is_headline = first.entry.suite, first.spec.headline
    tags = max((r.entry.family for r in cells[place] if r.entry.suite == suite), key=len)

    def belongs(records: Sequence[Record]) -> bool:
        if tags:
            return records[0].family_tag in tags
        return any(record.entry.suite == suite and not record.entry.family for record in records)

    return tuple(
        other
        for other, records in cells.items()
        if records[0].spec.headline == is_headline and (other == place or belongs(records))
    )
