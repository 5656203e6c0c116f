"""Decide whether rows pass `compare --fail-on`, and say why not."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bias_bench.core.errors import InputError, unknown
from bias_bench.leaderboard.comparer import Comparer, place_of
from bias_bench.leaderboard.marks import BASE
from bias_bench.leaderboard.records import Record
from bias_bench.leaderboard.table import metric_names, number, score_names

CONDITIONS = ("worse", "damaged")


@dataclass(frozen=True)
class Gate:
    """The conditions on which a row fails. A row for which one cannot be checked fails too.

    Attributes:
        conditions: Any of `CONDITIONS`.
        tolerances: The change that is accepted in a score, named as SCORE or METRIC.SCORE.
        metrics: The only metrics whose scores count, or none for all.
        all_scores: Whether more than the headline scores count.
    """

    conditions: Sequence[str]
    tolerances: Mapping[str, Any]
    metrics: Sequence[str]
    all_scores: bool

    def failures(
        self, records: Sequence[Record], comparer: Comparer, labels: Sequence[str]
    ) -> list[str]:
        """Judge the last of `labels`, or else every row, against the first or its base."""
        self._check(records)
        rows: dict[tuple[str, str], list[Record]] = {}
        for record in records:
            rows.setdefault((record.model, record.label), []).append(record)
        bases = {r.model: r.label for r in records if r.entry.row.method == BASE}
        latest = {label for (_, label), row in rows.items() if _is_users_latest(row)}
        failures, judged = [], False
        for (model, label), row in rows.items():
            rival = labels[0] if len(labels) == 2 else bases.get(model, BASE)
            is_meant = label == labels[-1] if labels else _is_users_latest(row)
            # A model that was overwritten can have a row of the same label.
            is_meant &= label not in latest or _is_users_latest(row)
            if model and label != rival and is_meant:
                causes = list(self._damage(row)) if "damaged" in self.conditions else []
                if "worse" in self.conditions:
                    causes += self._worse(row, rows.get((model, rival), []), rival, comparer)
                failures += [f"{model}: {label} {cause}." for cause in dict.fromkeys(causes)]
                judged = True
        return failures if judged else ["There is no row to test but the one to compare with."]

    def _check(self, records: Sequence[Record]) -> None:
        for condition in set(self.conditions) - set(CONDITIONS):
            raise unknown("condition of --fail-on", condition, CONDITIONS)
        if self.tolerances and "worse" not in self.conditions:
            raise InputError("--tolerance applies to --fail-on worse. Add that.")
        metrics = {name for record in records for name in metric_names(record)}
        for name in set(self.metrics) - metrics:
            raise unknown("metric", name, metrics)
        scores = {name for record in records for name in score_names(record)}
        for name, value in self.tolerances.items():
            if name not in scores:
                raise unknown("score of --tolerance", name, scores)
            if not 0 <= _number(value) < math.inf:
                raise InputError(f"Bad value {value!r} for --tolerance {name}: give 0 or more.")

    def _damage(self, row: Sequence[Record]) -> Iterator[str]:
        for mark in (mark for record in row for mark in record.marks):
            if mark.name == "damaged":
                yield f"is damaged: {mark.cause}"
            elif mark.name == "unchecked":
                yield f"could not be checked for damage: it has {mark.cause}"

    def _worse(
        self, row: Sequence[Record], reference: Sequence[Record], rival: str, comparer: Comparer
    ) -> Iterator[str]:
        if not all(record.entry.is_outdated for record in row):
            reference = [r for r in reference if not r.entry.is_outdated] or reference
        # A cell that failed is not stored, so only the other row shows that it is missing.
        expected = {place_of(record): record for record in reference if self._counts(record)}
        # A gap closes when one of its accuracies falls, so the gap is judged in their place.
        for gap in reference:
            for accuracy in gap.spec.chance.scores if gap.spec.chance else ():
                expected.pop((gap.signature, accuracy), None)
        if not expected:
            yield f"could not be tested: {rival} has no score to compare with"
        comparisons = comparer.between(row[0].model, rival, row[0].label)
        for place, record in expected.items():
            name, comparison = score_names(record)[1], comparisons.get(place)
            if not comparison:
                yield f"could not be tested on {name}: it lacks that score, which {rival} has"
            elif not comparison.found:
                yield f"could not be tested on {name}: {comparison.reason}"
            elif comparison.significant and comparison.found.change > self._tolerance(record):
                change = number(comparison.found.change, record.spec.decimals)
                yield f"is significantly worse than {rival} on {name}, by {change}"

    def _counts(self, record: Record) -> bool:
        is_chosen = not self.metrics or bool(metric_names(record) & set(self.metrics))
        is_shown = self.all_scores or record.spec.headline
        return is_chosen and is_shown and record.spec.ranked and record.score.value is not None

    def _tolerance(self, record: Record) -> float:
        named = (self.tolerances[name] for name in score_names(record) if name in self.tolerances)
        return _number(next(named, 0))


def _is_users_latest(row: Sequence[Record]) -> bool:
    return any(not (record.entry.is_outdated or record.entry.cell.is_baseline) for record in row)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan
