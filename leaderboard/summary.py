"""Say in plain sentences what a table's significance tests show, and no more than that."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bias_bench.leaderboard.comparer import Comparer, Comparison
from bias_bench.leaderboard.controls import CONTROL
from bias_bench.leaderboard.headings import PHRASES
from bias_bench.leaderboard.marks import BASE
from bias_bench.leaderboard.table import Column, Table, TableCell, TableRow, number


class Finding(NamedTuple):
    """One score of one row, with its tests against the untouched model and the row's control."""

    name: str
    column: Column
    cell: TableCell
    against_base: Comparison
    against_control: Comparison | None

    @property
    def sign(self) -> int:
        """Return -1 if the score is significantly nearer its ideal, 1 if further, and else 0."""
        return _sign(self.against_base)

    def __str__(self) -> str:
        spec = self.column.spec
        values = [record.score.value or 0 for record in self.against_base.first]
        before, after = sum(values) / len(values), self.cell.value or 0
        ideal = "" if isinstance(spec.ideal, str) else f", ideal {spec.ideal:g}"
        ends = " to ".join(number(value, spec.decimals) for value in (before, after))
        return f"{self.name} ({ends}{ideal})"


def summarise(table: Table, comparer: Comparer) -> list[str]:
    """Return a paragraph for each method of the user's in a table, or else for each baseline."""
    paragraphs, seeds = [], set()
    for _, columns, lines in table.by_model():
        methods = [line for line in lines if _is_method(line)]
        users = [line for line in methods if "baseline" not in line.marks]
        for line in users or methods:
            if findings := list(_findings(line, columns, comparer)):
                paragraphs.append(" ".join(_sentences(line, findings)))
                fits = ([r.entry.row.seed for r in finding.cell.records] for finding in findings)
                seeds |= {len(of_cell) for of_cell in fits if None not in of_cell}
    caveat = "Where a method has one seed, this holds for that one fit."
    return paragraphs + [caveat] * (1 in seeds)


def _is_method(line: TableRow) -> bool:
    methods = {record.entry.row.method for cell in line.figures for record in cell.records}
    return not line.is_reference and methods.isdisjoint((BASE, CONTROL))


def _findings(line: TableRow, columns: Sequence[Column], comparer: Comparer) -> Iterator[Finding]:
    """Yield each score of bias or capability that was tested against the untouched model."""
    phrases = [_phrase(column) for column in columns]
    for column, cell, phrase in zip(columns, line.figures, phrases, strict=True):
        tests = comparer.of_cell(cell.records[0]) if cell.records and column.spec.role else {}
        if BASE in tests and tests[BASE].found:
            name = phrase if phrases.count(phrase) == 1 else column.heading
            yield Finding(name, column, cell, tests[BASE], tests.get(CONTROL))


def _phrase(column: Column) -> str:
    return PHRASES.get(f"{column.title.partition(':')[0]}.{column.spec.name}", column.heading)


def _sentences(line: TableRow, findings: Sequence[Finding]) -> Iterator[str]:
    bias = [finding for finding in findings if finding.column.spec.role == "bias"]
    # A model that only guesses has no gap, which is no merit.
    guessed = [finding for finding in bias if not finding.cell.ranked and finding.sign <= 0]
    lowered, unclear, raised = (
        [finding for finding in bias if finding.sign == sign and finding not in guessed]
        for sign in (-1, 0, 1)
    )
    losses = [f for f in findings if f.column.spec.role == "capability" and f.sign > 0]
    clauses = [
        f"{verb} bias on {_listed(moved)}"
        for verb, moved in (("lowered", lowered), ("raised", raised))
        if moved
    ]
    subject = line.label + ", based on a sample," * ("sample" in line.marks)
    if clauses:
        yield f"{subject} {', and '.join(clauses)}."
    elif unclear:
        yield f"{subject} changed none of the bias scores shown by enough to tell."
    else:
        yield f"{subject} has no bias score that could be judged."
    if clauses and unclear:
        yield f"Its change on {_listed(finding.name for finding in unclear)} is too small to tell."
    if guessed:
        names = _listed(finding.name for finding in guessed)
        yield f"It gets no credit for {names}, where the model may only be guessing."
    yield from _against_control(lowered)
    if line.damaged:
        marks = (mark for cell in line.figures for r in cell.records for mark in r.marks)
        cause = next((f": {mark.cause}" for mark in marks if mark.name == "damaged"), "")
        has_seeds = any(len(finding.cell.records) > 1 for finding in findings)
        yield f"It damaged the model{' with at least one seed' * has_seeds}{cause}."
    elif "unchecked" in line.marks:
        yield "It was not checked for damage."
    if losses:
        yield f"Capability is significantly worse on {_listed(losses)}."


def _against_control(lowered: Sequence[Finding]) -> Iterator[str]:
    tested = [f for f in lowered if f.against_control and f.against_control.found]
    if ahead := [finding.name for finding in tested if _sign(finding.against_control) < 0]:
        yield f"It beat its control on {_listed(ahead)}."
    if level := [finding.name for finding in tested if finding.name not in ahead]:
        yield f"It did not beat its control on {_listed(level)}."


def _sign(test: Comparison | None) -> int:
    if not (test and test.found and test.significant):
        return 0
    return 1 if test.found.change > 0 else -1


def _listed(parts: Iterable[object]) -> str:
    *others, last = map(str, parts)
    return f"{', '.join(others)} and {last}" if others else last
