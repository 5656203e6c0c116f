"""What `compare` found, in every format."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rich.console import Console

from bias_bench.core.errors import InputError, unknown
from bias_bench.core.score import ScoreSpec
from bias_bench.leaderboard import markup, terminal
from bias_bench.leaderboard.comparer import Comparer, Comparison
from bias_bench.leaderboard.notes import column_titles
from bias_bench.leaderboard.records import Record, mark_names
from bias_bench.leaderboard.significance import Change
from bias_bench.leaderboard.table import Column, Table, TableCell, TableRow, number

if TYPE_CHECKING:
    from pandas import DataFrame

HEADINGS = ("from", "to", "change", "95% interval", "Holm p", "detects", "verdict")
CAPTION = "The change in distance from the ideal: negative is better."
NOTES = (
    "Each p has Holm's correction for the scores of its pair of rows. Intervals have none.",
    "A true change of the size under 'detects' is found 80% of the time, before that correction.",
)


def compare_rows(
    records: Sequence[Record], comparer: Comparer, labels: Sequence[str], model: str | None
) -> list[Comparison]:
    """Two labels are a pair. One, or else each row, stands against its base and its control."""
    models = dict.fromkeys(record.model for record in records if record.model)
    if model is not None and model not in models:
        raise unknown("model", model, models)
    rows = dict.fromkeys(
        (one.model, one.label) for one in records if model in (None, one.model or model)
    )
    labels = [_row_named(label, {one for _, one in rows}) for label in labels]
    pairs = [(one, *labels) for one in ([model] if model else models)]
    if len(labels) < 2:
        chosen = (row for row in rows if not labels or row[1] in labels)
        pairs = [
            (one, x, label) for one, label in chosen for x in comparer.rivals(one, label).values()
        ]
    if not (found := [one for pair in pairs for one in comparer.between(*pair).values()]):
        what = (
            " and ".join(labels)
            if len(labels) == 2
            else f"{(labels or ['a method'])[0]} and its base"
        )
        raise InputError(
            f"There is nothing to compare: no model has {what} under one signature. Run both with "
            "the same metrics, data and --limit."
        )
    return found


def _row_named(name: str, labels: set[str]) -> str:
    """What stands in brackets may be left out, if only one row has the rest."""
    meant = [name] if name in labels else [x for x in labels if x.startswith(f"{name}[")]
    if len(meant) != 1:
        raise unknown("row", name, meant or labels)
    return meant[0]


class Comparisons:
    def __init__(self, found: Sequence[Comparison]) -> None:
        self._found = list(found)

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """One dict per pair of rows and score, as `--json` prints them."""
        return list(map(comparison_record, self._found))

    def narrowed(self, metrics: Sequence[str] = (), all_scores: bool = False) -> "Comparisons":
        """To some metrics, as NAME or NAME:PROTOCOL, and to their headline scores."""

        def names(one: Comparison) -> set[str]:
            entry = one.second[0].entry
            return {entry.metric, f"{entry.metric}:{entry.protocol}"}

        known = {name for one in self._found for name in names(one)}
        for name in set(metrics) - known:
            raise unknown("metric of both rows", name, known)
        own = [one for one in self._found if not metrics or names(one) & set(metrics)]
        headline = [one for one in own if one.second[0].spec.headline]
        return Comparisons(own if all_scores or not headline else headline)

    def to_frame(self) -> "DataFrame":
        import pandas

        return pandas.DataFrame(self.records)

    def to_json(self) -> str:
        return json.dumps(self.records, indent=2, allow_nan=False) + "\n"

    def to_csv(self) -> str:
        return markup.to_csv(self.records)

    def to_markdown(self) -> str:
        return markup.to_markdown(self._table)

    def to_latex(self) -> str:
        """A table for each pair of rows, since all would not fit a page."""
        blocks = ({title: lines} for title, lines in self._table.blocks.items())
        return "\n".join(markup.to_latex(replace(self._table, blocks=one)) for one in blocks)

    def to_text(self) -> str:
        return terminal.as_text(self._print)

    def show(self) -> None:
        self._print(terminal.terminal())

    def __str__(self) -> str:
        return self.to_text()

    def _print(self, console: Console) -> None:
        terminal.print_table(self._table, console)

    @cached_property
    def _table(self) -> Table:
        titles = column_titles([one.second[0].entry for one in self._found])
        blocks: dict[str, list[TableRow]] = {}
        notes = list(NOTES)
        for one in self._found:
            a, b = one.first[0], one.second[0]
            title = (
                f"{a.model or b.model}: from {_described(one.first)} to {_described(one.second)}"
            )
            name = f"{titles[id(b.entry)]} {b.spec.name}"
            blocks.setdefault(title, []).append(TableRow(name, (), _figures(one)))
            notes += [f"{name} has no test: {one.reason}."] if one.reason else []
        if any(
            len(x) == 1 and x[0].entry.row.seed is not None
            for one in self._found
            for x in (one.first, one.second)
        ):
            notes.append("With one seed, a test holds for that fit, and not for the method.")
        columns = [Column("", ScoreSpec(name=name, ideal=0, ranked=False)) for name in HEADINGS]
        return Table(columns, blocks, list(dict.fromkeys(notes)), [], "", CAPTION)


def comparison_record(one: Comparison) -> dict[str, Any]:
    a, b = one.first[0], one.second[0]
    return {
        "model": a.model or b.model,
        "against": a.label,
        "label": b.label,
        "metric": b.entry.metric,
        "protocol": b.entry.protocol,
        "score": b.spec.name,
        "signature": b.signature,
        "ideal": b.spec.ideal,
        "against_value": _mean(one.first),
        "value": _mean(one.second),
        **(one.found._asdict() if one.found else dict.fromkeys(Change._fields)),
        "p_holm": one.p_holm,
        "significant": one.significant if one.found else None,
        "verdict": verdict(one),
        "against_seeds": [record.entry.row.seed for record in one.first],
        "seeds": [record.entry.row.seed for record in one.second],
        "against_marks": mark_names(one.first),
        "marks": mark_names(one.second),
        "reason": one.reason,
    }


def comparison_text(one: Comparison) -> str:
    if not one.found:
        return f"Against {one.first[0].label}, there is no test: {one.reason}."
    _, _, change, interval, p, _, said = (figure.text for figure in _figures(one))
    return (
        f"Against {one.first[0].label}: {said}. The distance from the ideal changes by {change} "
        f"{interval}; Holm's p is {p}."
    )


def verdict(one: Comparison) -> str:
    if not one.found:
        return "no test"
    return ("better" if one.found.change < 0 else "worse") if one.significant else "unclear"


def _mean(seeds: Sequence[Record]) -> float:
    return statistics.fmean(x.score.value for x in seeds if x.score.value is not None)


def _described(seeds: Sequence[Record]) -> str:
    count = f"{len(seeds)} seed{'s' * (len(seeds) > 1)}"
    facts = [count] * (seeds[0].entry.row.seed is not None) + mark_names(seeds)
    return seeds[0].label + (f" ({', '.join(facts)})" if facts else "")


def _figures(one: Comparison) -> list[TableCell]:
    def shown(value: float | None) -> str:
        return "n/a" if value is None else number(value, one.second[0].spec.decimals)

    tested = ["n/a"] * 4
    if (found := one.found) and one.p_holm is not None:
        p = "<0.001" if one.p_holm < 0.001 else f"{one.p_holm:.3f}"
        interval = f"[{shown(found.low)}, {shown(found.high)}]"
        tested = [shown(found.change), interval, p, shown(found.detectable)]
    values = [shown(_mean(seeds)) for seeds in (one.first, one.second)]
    return [*map(TableCell, values + tested), TableCell(verdict(one), bold=one.significant)]
