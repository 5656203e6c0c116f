"""Sort each method's scores by what its significance tests show."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bias_bench.core.score import Role
from bias_bench.leaderboard.analysis.comparer import Comparer, Comparison
from bias_bench.leaderboard.analysis.marks import Mark
from bias_bench.leaderboard.analysis.records import number
from bias_bench.leaderboard.store.entries import BASE, CONTROL
from bias_bench.leaderboard.tables.headings import score_phrase
from bias_bench.leaderboard.tables.table import Column, TableCell, TableRow

BETTER, UNCLEAR, WORSE = -1, 0, 1


@dataclass(frozen=True)
class Finding:
    """One score of one row, with its tests against the untouched model and the row's control."""

    column: Column
    cell: TableCell
    against_base: Comparison
    against_control: Comparison | None

    @property
    def name(self) -> str:
        return self.column.phrase

    @property
    def before(self) -> str:
        values = (record.score.value or 0 for record in self.against_base.first)
        return number(statistics.fmean(values), self.column.spec.decimals)

    @property
    def after(self) -> str:
        return number(self.cell.value or 0, self.column.spec.decimals)

    @property
    def ideal(self) -> str:
        """Return the words that name the ideal, unless it is only high, low or zero."""
        ideal = self.column.spec.ideal
        is_signed = "-" in self.before + self.after
        return "" if isinstance(ideal, str) or not (ideal or is_signed) else f", ideal {ideal:g}"

    @property
    def is_guess(self) -> bool:
        """Tell whether the score may look good only because the model guesses."""
        return not self.cell.ranked and _verdict(self.against_base) != WORSE

    @property
    def beats_control(self) -> bool | None:
        """Tell whether it is significantly better than its control, or None without that test."""
        test = self.against_control
        return _verdict(test) == BETTER if test and test.outcome else None

    @property
    def seeds(self) -> int:
        """Return the number of seeds behind the score, or 0 if it involves nothing random."""
        return sum(record.entry.row.seed is not None for record in self.cell.records)

    def __str__(self) -> str:
        return f"{self.name} ({self.before} to {self.after}{self.ideal})"


@dataclass(frozen=True)
class RowFindings:
    """A method's row, with each of its scores that was tested against the untouched model."""

    row: TableRow
    findings: Sequence[Finding]

    @property
    def label(self) -> str:
        return self.row.label

    def moved(self, role: Role, verdict: int) -> list[Finding]:
        """Return the scores of a role with that verdict. A guess has none."""
        return [
            finding
            for finding in self.findings
            if finding.column.spec.role == role
            and _verdict(finding.against_base) == verdict
            and not finding.is_guess
        ]

    @property
    def guesses(self) -> list[Finding]:
        return [f for f in self.findings if f.column.spec.role == "bias" and f.is_guess]

    @property
    def damage(self) -> str:
        """Say how the row is damaged, with the score under the name that the sentences use."""
        marks = (mark for record in self.row.records for mark in record.marks)
        mark = next((mark for mark in marks if mark.name == "damaged"), None)
        return cause_of(mark) if mark else ""


def cause_of(mark: Mark) -> str:
    """Return a mark's cause, with any score that shows damage under the name of its column."""
    if damage := mark.damage:
        return f"{score_phrase(damage.metric, damage.spec)} {damage.change}"
    return mark.cause


def row_findings(row: TableRow, columns: Sequence[Column], comparer: Comparer) -> RowFindings:
    """Gather a row's findings. The untouched model, controls and reference rows have none."""
    methods = {record.entry.row.method for record in row.records}
    is_method = not row.is_reference and methods.isdisjoint((BASE, CONTROL))
    return RowFindings(row, list(_findings(row, columns, comparer)) if is_method else [])


def _findings(row: TableRow, columns: Sequence[Column], comparer: Comparer) -> Iterator[Finding]:
    for column, cell in zip(columns, row.figures, strict=True):
        tests = comparer.of_cell(cell.records[0]) if cell.records and column.spec.role else {}
        if BASE in tests and tests[BASE].outcome:
            yield Finding(column, cell, tests[BASE], tests.get(CONTROL))


def _verdict(test: Comparison) -> int:
    if not (test.outcome and test.significant):
        return UNCLEAR
    return WORSE if test.outcome.change > 0 else BETTER
