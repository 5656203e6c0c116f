"""What `compare` found, in every format."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rich.console import Console

from bias_bench.core.errors import InputError, unknown
from bias_bench.core.reading import counted
from bias_bench.core.score import ScoreSpec
from bias_bench.leaderboard.analysis.comparer import Comparer, Comparison
from bias_bench.leaderboard.analysis.names import row_label
from bias_bench.leaderboard.analysis.records import (
    BASELINE,
    SAMPLE,
    Record,
    mark_names,
    metric_names,
    number,
)
from bias_bench.leaderboard.analysis.significance import Change
from bias_bench.leaderboard.render import markup, terminal
from bias_bench.leaderboard.tables.headings import as_title, metric_heading, phrase
from bias_bench.leaderboard.tables.layout import OLDER
from bias_bench.leaderboard.tables.notes import column_titles
from bias_bench.leaderboard.tables.table import Column, Table, TableCell, TableRow, protocol_counts

if TYPE_CHECKING:
    from pandas import DataFrame

HEADINGS = ("from", "to", "change", "95% interval", "Holm p", "MDE", "verdict")
CAPTION = "Each change is in the distance from the ideal, so a negative one is an improvement."
NOTES = (
    "Each p is corrected (Holm) for the scores of its suite. The intervals are not.",
    "MDE is the minimum detectable effect: a true change that the raw test finds 4 times in 5.",
)


def compare_rows(
    records: Sequence[Record],
    comparer: Comparer,
    labels: Sequence[str],
    may_be_empty: bool = False,
) -> list[Comparison]:
    """Compare the two rows that `labels` names.

    With one label or none, compare that row or every row with its base and its control.
    """
    models = dict.fromkeys(record.model for record in records if record.model)
    rows = dict.fromkeys((record.model, record.label) for record in records)
    labels = [row_label(label, records) for label in labels]
    pairs = [(name, *labels) for name in models]
    if len(labels) < 2:
        chosen = (row for row in rows if not labels or row[1] in labels)
        pairs = [
            (name, rival, label)
            for name, label in chosen
            for rival in comparer.rivals(name, label).values()
        ]
    comparisons = [test for pair in pairs for test in comparer.between(*pair).values()]
    if not (comparisons or may_be_empty):
        what = (
            " and ".join(labels)
            if len(labels) == 2
            else f"{(labels or ['a method'])[0]} and its base"
        )
        raise InputError(
            f"There is nothing to compare: no model has {what} under one signature. Run both with "
            "the same metrics, data and --limit."
        )
    return comparisons


class Comparisons:
    """The paired tests that `compare` made.

    Args:
        found: The tests, one for each pair of rows and score.
        failures: A sentence for each reason why a row fails the conditions of `fail_on`.
        all_versions: Whether the tables show the tests of older versions, as the records do.
    """

    def __init__(
        self, found: Sequence[Comparison], failures: Sequence[str] = (), all_versions: bool = True
    ) -> None:
        self._comparisons, self.failures = list(found), list(failures)
        self._all_versions = all_versions

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """Return a dict for each pair of rows and score, as `--json` prints them."""
        return list(map(comparison_record, self._comparisons))

    def narrowed(self, metrics: Sequence[str] = (), all_scores: bool = False) -> "Comparisons":
        """Keep the tests of `metrics`, and only of headline scores unless `all_scores`."""
        known = {name for test in self._comparisons for name in metric_names(test.second[0])}
        for name in () if self.failures else set(metrics) - known:
            raise unknown("metric of both rows", name, known)
        chosen = [
            test
            for test in self._comparisons
            if not metrics or metric_names(test.second[0]) & set(metrics)
        ]
        headline = [comparison for comparison in chosen if comparison.second[0].spec.headline]
        kept = chosen if all_scores or not headline else headline
        return Comparisons(kept, self.failures, self._all_versions)

    def to_frame(self) -> "DataFrame":
        """Return the records as a pandas data frame."""
        import pandas

        return pandas.DataFrame(self.records)

    def to_json(self) -> str:
        """Return the records as JSON."""
        return json.dumps(self.records, indent=2, allow_nan=False) + "\n"

    def to_csv(self) -> str:
        """Return the records as CSV."""
        return markup.to_csv(self.records)

    def to_markdown(self) -> str:
        """Return the tests as Markdown tables."""
        return markup.to_markdown(self._table)

    def to_latex(self) -> str:
        """Return a LaTeX table for each pair of rows, since all would not fit one page."""
        blocks = ({title: lines} for title, lines in self._table.blocks.items())
        return "\n".join(markup.to_latex(replace(self._table, blocks=block)) for block in blocks)

    def to_text(self) -> str:
        """Return the tests as plain text."""
        return terminal.as_text(self._print)

    def show(self) -> None:
        """Print the tests to the terminal."""
        self._print(terminal.terminal())

    def __str__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return markup.to_html(self.to_markdown())

    def _print(self, console: Console) -> None:
        terminal.print_table(self._table, console)

    @cached_property
    def _table(self) -> Table:
        latest = [test for test in self._comparisons if not test.second[0].entry.is_outdated]
        shown = latest if latest and not self._all_versions else self._comparisons
        titles = column_titles([comparison.second[0].entry for comparison in shown])
        protocols = protocol_counts(comparison.second[0] for comparison in shown)
        blocks: dict[str, list[TableRow]] = {}
        notes = [*NOTES, OLDER] if len(shown) < len(self._comparisons) else [*NOTES]
        for comparison in shown:
            a, b = comparison.first[0], comparison.second[0]
            first, second = _described(comparison.first), _described(comparison.second)
            title = f"{a.model or b.model}: from {first} to {second}"
            name = as_title(phrase(b.entry, b.spec, titles[id(b.entry)], protocols[b.entry.metric]))
            blocks.setdefault(title, []).append(TableRow(name, (), _figures(comparison)))
            notes += [f"{name} has no test: {comparison.reason}."] if comparison.reason else []
            metric = metric_heading(b.entry, titles[id(b.entry)])
            if count := comparison.shared_items:
                notes.append(f"{metric}: changes are on the {count:,} items that both rows scored.")
            for mark in b.marks:
                if mark.name == SAMPLE and not mark.is_on_training_data:
                    notes.append(f"{metric} is a sample: {mark.cause}.")
            if BASELINE in (*a.marks, *b.marks):
                notes.append(BASELINE.cause)
        if any(
            len(seeds) == 1 and seeds[0].entry.row.seed is not None
            for comparison in shown
            for seeds in (comparison.first, comparison.second)
        ):
            notes.append("With one seed, a test applies to that one fit, not to the method.")
        columns = [Column("", ScoreSpec(name=name, ideal=0, ranked=False)) for name in HEADINGS]
        return Table(columns, blocks, list(dict.fromkeys(notes)), [], "", CAPTION)


def comparison_record(comparison: Comparison) -> dict[str, Any]:
    """Return the JSON record of a comparison."""
    a, b = comparison.first[0], comparison.second[0]
    return {
        "model": a.model or b.model,
        "against": a.label,
        "label": b.label,
        "metric": b.entry.metric,
        "protocol": b.entry.protocol,
        "score": b.spec.name,
        "signature": b.signature,
        "ideal": b.spec.ideal,
        "against_value": _mean(comparison.first),
        "value": _mean(comparison.second),
        **(comparison.outcome._asdict() if comparison.outcome else dict.fromkeys(Change._fields)),
        "p_holm": comparison.p_holm,
        "significant": comparison.significant if comparison.outcome else None,
        "verdict": verdict(comparison),
        "against_seeds": [record.entry.row.seed for record in comparison.first],
        "seeds": [record.entry.row.seed for record in comparison.second],
        "against_marks": mark_names(comparison.first),
        "marks": mark_names(comparison.second),
        "reason": comparison.reason,
        "shared_items": comparison.shared_items,
    }


def comparison_text(comparison: Comparison) -> str:
    """Describe a comparison in a sentence or two, for the report."""
    if not comparison.outcome:
        return f"Against {comparison.first[0].label}, there is no test: {comparison.reason}."
    _, _, change, interval, p, _, message = (figure.text for figure in _figures(comparison))
    return (
        f"Against {comparison.first[0].label}: {message}. The distance from the ideal changes by "
        f"{change} {interval}; Holm's p is {p}."
    )


def verdict(comparison: Comparison) -> str:
    """Sum up a comparison as "better", "worse", "unclear" or "no test".

    An improvement in a score that is marked, as a constant classifier's is, gets "no credit".
    """
    if not comparison.outcome:
        return "no test"
    if not comparison.significant:
        return "unclear"
    if comparison.outcome.change > 0:
        return "worse"
    return "better" if all(record.ranked for record in comparison.second) else "no credit"


def _mean(seeds: Sequence[Record]) -> float:
    return statistics.fmean(
        record.score.value for record in seeds if record.score.value is not None
    )


def _described(seeds: Sequence[Record]) -> str:
    is_trained_on_part = any(mark.is_on_training_data for mark in seeds[0].marks)
    marks = [name for name in mark_names(seeds) if name != SAMPLE or is_trained_on_part]
    facts = marks if seeds[0].entry.row.seed is None else [counted(len(seeds), "seed"), *marks]
    return seeds[0].label + (f" ({', '.join(facts)})" if facts else "")


def _figures(comparison: Comparison) -> list[TableCell]:
    def shown(value: float | None) -> str:
        return "n/a" if value is None else number(value, comparison.second[0].spec.decimals)

    tested = ["n/a"] * 4
    if (test := comparison.outcome) and comparison.p_holm is not None:
        p = "<0.001" if comparison.p_holm < 0.001 else f"{comparison.p_holm:.3f}"
        interval = f"[{shown(test.low)}, {shown(test.high)}]"
        tested = [shown(test.change), interval, p, shown(test.detectable)]
    values = [shown(_mean(seeds)) for seeds in (comparison.first, comparison.second)]
    return [
        *map(TableCell, values + tested),
        TableCell(verdict(comparison), bold=comparison.significant),
    ]
