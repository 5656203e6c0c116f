"""A view's cells as points to draw."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from bias_bench.core.score import distance
from bias_bench.leaderboard.figures.canvas import BLACK, BLUE, GREY, RED, short
from bias_bench.leaderboard.marks import BASE
from bias_bench.leaderboard.records import Record, mark_names
from bias_bench.leaderboard.table import Column
from bias_bench.leaderboard.views import View

MARKERS: dict[str, dict[str, Any]] = {
    "untouched": {"marker": "s", "color": BLACK},
    "method": {"marker": "o", "color": BLUE},
    "control or reference": {"marker": "D", "color": GREY, "markerfacecolor": "white"},
    "damaged or failed to learn": {"marker": "X", "color": RED, "markeredgewidth": 0},
}
UNTOUCHED, METHOD, CONTROL, DAMAGED = MARKERS


@dataclass(frozen=True)
class Point:
    """A mean over seeds. `low` and `high` are the means of their intervals' ends."""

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
        return [one.score.value for one in self.records if one.score.value is not None]


@dataclass(frozen=True)
class Series:
    """One column, with its points by the row's label."""

    column: Column
    points: dict[str, Point]

    @property
    def names(self) -> tuple[str, ...]:
        """The ways in which a user may ask for it."""
        entry, score = next(iter(self.points.values())).records[0].entry, self.column.spec.name
        return score, f"{entry.metric}:{score}", f"{entry.metric}:{entry.protocol}:{score}"

    def far(self, label: str) -> float:
        return distance(self.points[label].value, self.column.spec.ideal)

    def only(self, labels: Iterable[str]) -> "Series":
        return Series(self.column, {x: self.points[x] for x in labels if x in self.points})


def all_series(view: View) -> list[Series]:
    (lines,), found = view.table.blocks.values(), []
    for index, column in enumerate(view.table.columns):
        points = {}
        for line in lines:
            if (figure := line.figures[index]).value is None:
                continue
            scores, method = [x.score for x in figure.records], figure.records[0].entry.row.method
            kind = CONTROL if method == "control" or line.is_reference else METHOD
            kind = (
                DAMAGED
                if line.damaged or not figure.ranked
                else UNTOUCHED
                if method == BASE
                else kind
            )
            ends = [(x.low, x.high) for x in scores if x.low is not None and x.high is not None]
            low, high = map(statistics.fmean, zip(*(ends or [(figure.value,) * 2]), strict=True))
            points[line.label] = Point(
                short(line.label), kind, figure.value, low, high, figure.records
            )
        found += [Series(column, points)] if points and column.spec.ranked else []
    return found


def fullest(series: Iterable[Series], name: str) -> Series | None:
    """Of the columns that have this name, the one with the most rows."""
    named = [one for one in series if one.points and name in one.names]
    return max(named, key=lambda one: len(one.points), default=None)


def conditions(series: Iterable[Series]) -> str:
    """What a caption must say of how the points were measured."""
    columns = [
        (one.column, [x for point in one.points.values() for x in point.records])
        for one in series
        if one.points
    ]
    records = [x for _, own in columns for x in own]
    budgets = " and ".join(dict.fromkeys(one.entry.row.budget for one in records))
    said = [f"Budget {budgets}."]
    for mark, words in {"sample": "From a sample", "unchecked": "Not checked for damage"}.items():
        # Where a whole column has the mark, its data is the cause, and no row is to be named.
        whole = [column for column, own in columns if all(mark in mark_names([x]) for x in own)]
        rest = [x for column, own in columns if column not in whole for x in own]
        marked = list(dict.fromkeys(x.label for x in rest if mark in mark_names([x])))
        methods = {one.label for one in records if one.entry.row.method != BASE}
        if (whole and not rest) or (marked and methods <= set(marked)):
            said.append(f"{words}.")
        elif names := [*(f"{x.title} {x.spec.name}" for x in whole), *map(short, marked)]:
            said.append(f"{words}: {'; '.join(names)}.")
    return " ".join(said)
