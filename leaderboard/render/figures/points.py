"""A view's cells as points to draw."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from bias_bench.core.score import distance
from bias_bench.leaderboard.analysis.records import Record, mark_names
from bias_bench.leaderboard.render.figures.canvas import BLACK, BLUE, GREY, RED, short
from bias_bench.leaderboard.store.entries import BASE
from bias_bench.leaderboard.tables.table import Column
from bias_bench.leaderboard.tables.views import View

MARKERS: dict[str, dict[str, Any]] = {
    "untouched": {"marker": "s", "color": BLACK},
    "method": {"marker": "o", "color": BLUE},
    "control or reference": {"marker": "D", "color": GREY, "markerfacecolor": "white"},
    "damaged or failed to learn": {"marker": "X", "color": RED, "markeredgewidth": 0},
}
UNTOUCHED, METHOD, CONTROL, DAMAGED = MARKERS


@dataclass(frozen=True)
class Point:
    """One row's mean over seeds in one column.

    `low` and `high` are the means of the intervals' ends.
    """

    label: str
    kind: str
    value: float
    low: float
    high: float
    records: Sequence[Record]

    @property
    def error(self) -> list[list[float]]:
        return [[max(self.value - self.low, 0)], [max(self.high - self.value, 0)]]

    @property
    def seeds(self) -> list[float]:
        return [record.score.value for record in self.records if record.score.value is not None]


@dataclass(frozen=True)
class Series:
    """One column, with its points by the row's label."""

    column: Column
    points: dict[str, Point]

    @property
    def names(self) -> tuple[str, ...]:
        """Return the ways in which a user may ask for it."""
        entry, score = next(iter(self.points.values())).records[0].entry, self.column.spec.name
        return score, f"{entry.metric}:{score}", f"{entry.metric}:{entry.protocol}:{score}"

    def far(self, label: str) -> float:
        return distance(self.points[label].value, self.column.spec.ideal)

    def only(self, labels: Iterable[str]) -> "Series":
        return Series(
            self.column, {label: self.points[label] for label in labels if label in self.points}
        )


def all_series(view: View) -> list[Series]:
    (lines,), series = view.table.blocks.values(), []
    for index, column in enumerate(view.table.columns):
        points = {}
        for line in lines:
            if (figure := line.figures[index]).value is None:
                continue
            scores, method = (
                [record.score for record in figure.records],
                figure.records[0].entry.row.method,
            )
            kind = CONTROL if method == "control" or line.is_reference else METHOD
            kind = (
                DAMAGED
                if line.damaged or not figure.ranked
                else UNTOUCHED
                if method == BASE
                else kind
            )
            ends = [
                (score.low, score.high)
                for score in scores
                if score.low is not None and score.high is not None
            ]
            low, high = map(statistics.fmean, zip(*(ends or [(figure.value,) * 2]), strict=True))
            points[line.label] = Point(
                short(line.label), kind, figure.value, low, high, figure.records
            )
        series += [Series(column, points)] if points and column.spec.ranked else []
    return series


def fullest(series: Iterable[Series], name: str) -> Series | None:
    """Return the column with the most rows among those that have this name."""
    named = [column for column in series if column.points and name in column.names]
    return max(named, key=lambda column: len(column.points), default=None)


def conditions(series: Iterable[Series]) -> str:
    """Return the sentences that a caption needs about the budget, samples and unchecked rows."""
    columns = [
        (column.column, [record for point in column.points.values() for record in point.records])
        for column in series
        if column.points
    ]
    records = [record for _, cells in columns for record in cells]
    budgets = " and ".join(dict.fromkeys(record.entry.row.budget for record in records))
    message = [f"Budget {budgets}."]
    for mark, words in {"sample": "From a sample", "unchecked": "Not checked for damage"}.items():
        # Where a whole column has the mark, its data is the cause, and no row is to be named.
        whole = [
            column
            for column, cells in columns
            if all(mark in mark_names([record]) for record in cells)
        ]
        rest = [record for column, cells in columns if column not in whole for record in cells]
        marked = list(
            dict.fromkeys(record.label for record in rest if mark in mark_names([record]))
        )
        methods = {record.label for record in records if record.entry.row.method != BASE}
        if (whole and not rest) or (marked and methods <= set(marked)):
            message.append(f"{words}.")
        elif names := [
            *(column.full_name for column in whole),
            *map(short, marked),
        ]:
            message.append(f"{words}: {'; '.join(names)}.")
    if any(record.entry.cell.is_baseline for record in records):
        rows = (record.label for record in records if not record.entry.cell.is_baseline)
        others = "; ".join(map(short, dict.fromkeys(rows)))
        message.append(f"Measured by the bias-bench project{others and f', except {others}'}.")
    return " ".join(message)
