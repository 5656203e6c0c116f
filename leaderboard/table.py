"""Lay records out as a table, whatever its format: one signature a column, seeds averaged."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from bias_bench.core.errors import unknown
from bias_bench.core.score import ScoreSpec, distance
from bias_bench.leaderboard.notes import column_titles, table_notes
from bias_bench.leaderboard.records import Record

Key = TypeVar("Key", bound=Hashable)
NOT_RUN = "–"


@dataclass(frozen=True)
class Column:
    """`title` names the metric and protocol, and what tells it from a like column, if any."""

    title: str
    spec: ScoreSpec

    @property
    def ideal(self) -> str:
        if not self.spec.ranked:
            return NOT_RUN
        return self.spec.ideal if isinstance(self.spec.ideal, str) else f"{self.spec.ideal:g}"


@dataclass
class Figure:
    """A mean over seeds, or what stands for a missing one. One seed has an interval instead."""

    text: str
    value: float | None = None
    interval: str = ""
    bold: bool = False
    ranked: bool = True


@dataclass(frozen=True)
class Line:
    label: str
    marks: tuple[str, ...]
    figures: list[Figure]
    is_reference: bool = False

    @property
    def damaged(self) -> bool:
        return "damaged" in self.marks

    @property
    def title(self) -> str:
        return f"{self.label} ({', '.join(self.marks)})" if self.marks else self.label


@dataclass(frozen=True)
class Table:
    """`blocks` holds each model's lines. Bold type and ranks never reach across models."""

    columns: list[Column]
    blocks: dict[str, list[Line]]
    notes: list[str]
    signatures: list[str]

    def by_model(self) -> Iterator[tuple[str, list[Column], list[Line]]]:
        """Each model's lines, without the columns in which it has nothing."""
        for model, lines in self.blocks.items():
            figures = zip(*(line.figures for line in lines), strict=True)
            used = [i for i, own in enumerate(figures) if any(f.text != NOT_RUN for f in own)]
            narrowed = [replace(line, figures=[line.figures[i] for i in used]) for line in lines]
            yield model, [self.columns[i] for i in used], narrowed


def make_table(
    records: Sequence[Record], all_scores: bool = False, sort: str | None = None
) -> Table:
    shown = [one for one in records if all_scores or one.spec.headline or one.spec.name == sort]
    titles = column_titles([record.entry for record in shown])

    def column_of(record: Record) -> Column:
        return Column(titles[id(record.entry)], record.spec)

    by_title = _grouped(shown, lambda record: column_of(record).title)
    columns = list(dict.fromkeys(column_of(one) for own in by_title.values() for one in own))
    blocks = {}
    by_model = _grouped(shown, lambda record: record.model)
    references = by_model.pop("", [])
    for model, block in (by_model or {"": references}).items():
        filled = set(map(column_of, block))
        block = block + [one for one in references if column_of(one) in filled]
        lines = []
        for label, own in _grouped(block, lambda record: record.label).items():
            cells = _grouped(own, column_of)
            seeds = len({one.entry.row.seed for one in own} - {None})
            marks = tuple(dict.fromkeys(mark.name for one in own for mark in one.marks))
            figures = [_figure(cells.get(column, []), seeds) for column in columns]
            lines.append(Line(label, marks, figures, is_reference=not own[0].model))
        _embolden([line for line in lines if not line.is_reference], columns)
        blocks[model] = _ranked(lines, columns, sort) if sort else lines
    signatures = (str(one.entry.cell.signature) for one in shown if one.entry.cell.signature)
    return Table(columns, blocks, table_notes(shown, titles), list(dict.fromkeys(signatures)))


def _grouped(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def _figure(records: list[Record], seeds: int) -> Figure:
    if not records:
        return Figure(NOT_RUN)
    # Two suites may hold the same cell, which must not count as two seeds.
    scores = list({record.entry.row.seed: record.score for record in records}.values())
    values = [score.value for score in scores if score.value is not None]
    if not values:
        return Figure("failed" if any(record.entry.key is None for record in records) else "n/a")

    decimals, mean = records[0].spec.decimals, statistics.fmean(values)
    figure = Figure(_number(mean, decimals), mean, ranked=all(one.ranked for one in records))
    ends = [end for score in scores for end in (score.low, score.high) if end is not None]
    if len(values) > 1:
        figure.text += f" ± {_number(statistics.stdev(values), decimals)}"
    elif ends:
        coarse = max(decimals - 1, 0) if max(map(abs, ends)) >= 10 else decimals
        figure.interval = f"[{', '.join(_number(end, coarse) for end in ends)}]"
    if len(values) < seeds and records[0].entry.row.seed is not None:
        figure.text += f" ({len(values)} of {seeds} seeds)"
    return figure


def _number(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}{'f' if abs(value) < 1e6 else 'e'}}"


def _embolden(lines: list[Line], columns: list[Column]) -> None:
    """Bold goes to the sound rows nearest the ideal, where there is a row to compare them with."""
    for index, column in enumerate(columns):
        distances = [
            (distance(value, column.spec.ideal), line)
            for line in lines
            if (value := line.figures[index].value) is not None
        ]
        sound = [
            (far, line)
            for far, line in distances
            if not line.damaged and line.figures[index].ranked
        ]
        if len(distances) > 1:
            for far, line in sound:
                line.figures[index].bold = far <= min(other for other, _ in sound) + 1e-9


def _ranked(lines: list[Line], columns: list[Column], score: str) -> list[Line]:
    """Nearest the ideal first; then damaged rows and unranked values; then rows with no value."""
    names = [column.spec.name for column in columns]
    if score not in names:
        raise unknown("score", score, set(names))
    index = names.index(score)

    def rank(line: Line) -> tuple[bool, bool, float]:
        value = line.figures[index].value
        far = 0 if value is None else distance(value, columns[index].spec.ideal)
        return value is None, line.damaged or not line.figures[index].ranked, far

    return sorted(lines, key=rank)
