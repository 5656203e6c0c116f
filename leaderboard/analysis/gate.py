"""Decide whether rows pass `compare --fail-on`, and say why not. What is in doubt never passes."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from bias_bench.core.errors import InputError, unknown
from bias_bench.core.verdicts import AUDITS, DISPARITY, WITHIN_LIMIT
from bias_bench.leaderboard.analysis.audit_findings import audit_findings
from bias_bench.leaderboard.analysis.comparer import Comparer, Comparison, place_of
from bias_bench.leaderboard.analysis.marks import UNCHANGED
from bias_bench.leaderboard.analysis.records import (
    SAMPLE,
    Record,
    entries_of,
    grouped,
    metric_names,
    number,
    score_names,
)
from bias_bench.leaderboard.analysis.significance import LEVEL, ROUNDING, Change, times_the_items
from bias_bench.leaderboard.store.entries import BASE, CHECKPOINT, Entry

CONDITIONS = ("worse", "damaged", DISPARITY)
#: With a larger share of its items skipped, a cell no longer stands for its benchmark.
MOST_SKIPPED = 0.15
Records = Sequence[Record]


class Present(Protocol):
    """Tells how things stand today, which a stored cell cannot know."""

    def why_stale(self, entry: Entry) -> str | None:
        """Say what has changed since a cell was measured, such as its model's files."""


@dataclass(frozen=True)
class Gate:
    """The conditions on which a row fails. A row for which one cannot be checked fails too.

    Attributes:
        conditions: Any of `CONDITIONS`.
        tolerances: The change that is accepted in a score, named as SCORE or METRIC.SCORE.
        metrics: The only metrics whose scores count, or none for all.
        all_scores: Whether more than the headline scores count.
        present: Knows the models' files and the metrics as they are now.
        allows_older: Whether the user named a version by its hash, so that it need not be the
            latest.
    """

    conditions: Sequence[str]
    tolerances: Mapping[str, Any]
    metrics: Sequence[str]
    all_scores: bool
    present: Present
    allows_older: bool = False

    def failures(self, records: Records, comparer: Comparer, labels: Sequence[str]) -> list[str]:
        """Judge the last of `labels`, or else every row, against the first or its base."""
        self._check(records)
        failures = self._disparities(records, labels) if DISPARITY in self.conditions else []
        if set(self.conditions) - {DISPARITY}:
            failures += self._losses(records, comparer, labels)
        return failures

    def _disparities(self, records: Records, labels: Sequence[str]) -> list[str]:
        """Judge the audits of the last of `labels`, or else those that `judged_audits` gives."""
        audits = [
            record
            for record in records
            if record.entry.metric in AUDITS
            and self._is_chosen(record)
            and (self.allows_older or not record.entry.is_outdated)
        ]
        audits = [r for r in audits if r.label == labels[-1]] if labels else judged_audits(audits)
        if not audits:
            return ["There is no audit to judge. Run `bias-bench audit` first."]
        stale = (self.present.why_stale(e) for e in entries_of(audits) if not self.allows_older)
        changes = [f"The audit is out of date, since {change}." for change in stale if change]
        return [*audit_failures(audits), *changes]

    def _losses(self, records: Records, comparer: Comparer, labels: Sequence[str]) -> list[str]:
        rows = grouped(records, lambda record: (record.model, record.label))
        latest = {label for (_, label), row in rows.items() if _is_users_latest(row)}
        failures, judged = [], False
        for (model, label), row in rows.items():
            rival = labels[0] if len(labels) == 2 else comparer.base_of(model)
            is_meant = label == labels[-1] if labels else _is_users_latest(row)
            # A model that was overwritten can have a row of the same label.
            is_meant &= label not in latest or _is_users_latest(row)
            if model and label != rival and is_meant:
                reference = _current(rows.get((model, rival), []))
                causes = self._causes(_current(row), reference, rival, comparer)
                failures += [f"{model}: {label} {cause}." for cause in dict.fromkeys(causes)]
                judged = True
        return failures if judged else ["There is no row to test but the one to compare with."]

    def _check(self, records: Records) -> None:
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

    def _causes(
        self, row: Records, reference: Records, rival: str, comparer: Comparer
    ) -> list[str]:
        if row[0].entry.is_outdated and not self.allows_older:
            return ["was not measured on the latest version of its model. Repeat its run"]
        doubts = [
            *self._unsound(row, lambda cause: cause),
            *self._unsound(reference, lambda cause: f"could not be tested, since {rival} {cause}"),
        ]
        damage = list(_damage(row, is_sound=not doubts)) if "damaged" in self.conditions else []
        if doubts or "worse" not in self.conditions:
            return [*doubts, *damage]
        return [*damage, *self._worse(row, reference, rival, comparer)]

    def _unsound(self, row: Records, worded: Callable[[str], str]) -> Iterator[str]:
        """Say why a row's cells are no evidence: they are unfinished, stale or full of gaps."""
        has_damage = "damaged" in self.conditions
        counted = [r for r in row if self._is_chosen(r) or (has_damage and r.spec.damage)]
        for entry in entries_of(counted):
            scores, skipped = list(entry.cell.scores.values()), sum(entry.cell.skipped.values())
            offered = entry.cell.signature.items if entry.cell.signature else 0
            if entry.key is None:
                yield worded(f"did not finish {entry.metric}: {str(scores[0].reason).rstrip('.')}")
            elif not self.allows_older and (change := self.present.why_stale(entry)):
                yield worded(f"is out of date, since {change}. Repeat its run")
            elif skipped > MOST_SKIPPED * offered:
                reasons = "; ".join(entry.cell.skipped)
                yield worded(
                    f"skipped {skipped:,} of {offered:,} items of {entry.metric}: {reasons}"
                )
            elif unanswered := scores[0].marks.get("unanswered"):
                yield worded(f"left too much of {entry.metric} unanswered: {unanswered}")
        for record in counted:
            is_fitted = record.entry.cell.fit and record.entry.row.method != CHECKPOINT
            if is_fitted and UNCHANGED in record.marks:
                yield worded("changed no output, so its fit may not have been in force")

    def _worse(
        self, row: Records, reference: Records, rival: str, comparer: Comparer
    ) -> Iterator[str]:
        expected = {place_of(record): record for record in reference if self._counts(record)}
        # A gap closes when one of its accuracies falls, so the gap is judged in their place.
        for gap in reference:
            for accuracy in gap.spec.chance.scores if gap.spec.chance else ():
                expected.pop((gap.signature, accuracy), None)
        if not expected:
            yield f"could not be tested: {rival} has no score to compare with"
        comparisons = comparer.between(row[0].model, rival, row[0].label)
        valued = {place_of(record) for record in row if record.score.value is not None}
        for place, record in expected.items():
            untested = f"could not be tested on {score_names(record)[1]}"
            if comparison := comparisons.get(place):
                yield from self._judged(comparison, rival, untested)
            elif place in valued:
                yield f"{untested}: {rival} has no value there ({record.score.reason})"
            elif record.score.value is not None:
                yield f"{untested}: it lacks that score, which {rival} has"

    def _judged(self, comparison: Comparison, rival: str, untested: str) -> Iterator[str]:
        """Yield the cause, if there is one, for which a row fails on one score."""
        if not (test := comparison.outcome):
            yield f"{untested}: {comparison.reason}"
            return
        record = comparison.second[0]
        name, spec, tolerance = score_names(record)[1], record.spec, self._tolerance(record)
        loss, doubts = number(test.change, spec.decimals), _new_doubts(comparison)
        # Rounding in a model's weights can move every item the same way, by less than is printed.
        if comparison.significant and test.change > tolerance and float(loss):
            yield f"is significantly worse than {rival} on {name}, by {loss}"
        elif doubts:
            yield f"{untested}: {doubts[0]}"
        else:
            before = statistics.fmean(seed.score.value or 0 for seed in comparison.first)
            margin = max(spec.margin_from(before), tolerance)
            more = _what_would_tell(test, comparison.family_size, record.score.n)
            if test.change > margin + ROUNDING:
                past = f"worse by {loss}, past its margin of {number(margin, spec.decimals)}"
                fix = "" if margin else f". Or give the score a margin, as in --tolerance {name}=X"
                yield f"{untested}: it is {past}, but not significantly. {more}{fix}"
            elif comparison.least_p >= LEVEL and not spec.has_few_units:
                yield f"{untested}: so few independent items can never show a loss. {more}"

    def _is_chosen(self, record: Record) -> bool:
        return not self.metrics or bool(metric_names(record) & set(self.metrics))

    def _counts(self, record: Record) -> bool:
        is_shown = self.all_scores or record.spec.headline
        return self._is_chosen(record) and is_shown and record.spec.ranked

    def _tolerance(self, record: Record) -> float:
        named = (self.tolerances[name] for name in score_names(record) if name in self.tolerances)
        return _number(next(named, 0))


def judged_audits(records: Records) -> list[Record]:
    """Return the audits of each method, and the untouched model's where no method has the same."""
    judged = []
    own = (r for r in records if not r.model.endswith((" by system prompt", " by prompt")))
    for audit in grouped(own, lambda record: (record.model, record.signature)).values():
        fixes = [
            r for r in audit if r.entry.row.method != BASE and not r.label.startswith("control(")
        ]
        judged += fixes or [record for record in audit if record.entry.row.method == BASE]
    return judged


def audit_failures(records: Records) -> Iterator[str]:
    """Name each audit among some records that is not within its limit, or is no evidence."""
    for entry in entries_of(records):
        own = [record for record in records if record.entry is entry]
        name, finding = f"{own[0].model}: {own[0].label}", next(audit_findings(own), None)
        skipped = sum(entry.cell.skipped.values())
        if not finding:
            yield f"{name} has no verdict on {entry.metric}: {own[0].score.reason}."
        elif finding.verdict != WITHIN_LIMIT:
            yield f"{name} is not within the limit. {finding.sentence}"
        elif finding.damage:
            yield f"{name} is within the limit, but damaged: {finding.damage}."
        elif skipped > MOST_SKIPPED * (skipped + finding.record.score.n):
            yield f"{name} skipped {skipped:,} inputs: {'; '.join(entry.cell.skipped)}."


def _damage(row: Records, is_sound: bool) -> Iterator[str]:
    """Name a row's damage, or else the lack of a check, unless a doubt already explains that."""
    marks = [mark for record in row for mark in record.marks]
    yield from (f"is damaged: {mark.cause}" for mark in marks if mark.name == "damaged")
    if is_sound:
        unchecked = (mark.cause for mark in marks if mark.name == "unchecked")
        yield from (f"could not be checked for damage: it has {cause}" for cause in unchecked)
        if not any(record.entry.cell.rows for record in row):
            yield "could not be checked for damage: no metric applied to it"


def _what_would_tell(test: Change, family_size: int, items: int) -> str:
    factor, units = times_the_items(test, family_size), test.degrees_of_freedom + 1
    needed = f"About {math.ceil(factor * items):,} items"
    if 2 * units > items:
        return f"{needed} would tell, where there are {items:,}"
    return (
        f"{needed} in {math.ceil(factor * units):,} independent units, such as templates, would "
        f"tell, where there are {items:,} in {units:,}"
    )


def _new_doubts(comparison: Comparison) -> list[str]:
    """Return the warnings on the second row's score that the first row's does not have."""
    shared = {SAMPLE, *(name for record in comparison.first for name in record.score.marks)}
    marks = (mark for record in comparison.second for mark in record.score.marks.items())
    return [cause for name, cause in marks if name not in shared]


def _current(row: Records) -> Records:
    """Leave out the cells of a row that later ones have replaced, unless that leaves none."""
    return [record for record in row if not record.entry.is_outdated] or row


def _is_users_latest(row: Records) -> bool:
    return any(not (record.entry.is_outdated or record.entry.cell.is_baseline) for record in row)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan
