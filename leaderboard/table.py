"""Lay records out as a table, whatever its format: one signature a column, seeds averaged."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from bias_bench.core.errors import unknown
from bias_bench.core.score import ScoreSpec, distance
from bias_bench.leaderboard.notes import column_titles, table_notes
from bias_bench.leaderboard.records import Record, by_seed, mark_names

if TYPE_CHECKING:
    from bias_bench.leaderboard.comparer import Comparer

Key = TypeVar("Key", bound=Hashable)
NOT_RUN = "–"
MARKS = {"base": "†", "control": "‡"}
UNTESTED = "Bold is nearest the ideal among undamaged rows."
TESTED = (
    "Bold cannot be told from the undamaged row nearest the ideal. † differs from the untouched "
    "model, and ‡ from its control, for better or worse (p < 0.05 after Holm's correction)."
)


@dataclass(frozen=True)
class Column:
    """`title` names the metric and protocol, and what tells it from a like column, if any."""

    title: str
    spec: ScoreSpec

    @property
    def name(self) -> str:
        return f"{self.title} {self.spec.name}".strip()

    @property
    def ideal(self) -> str:
        if not self.spec.ranked:
            return NOT_RUN
        return self.spec.ideal if isinstance(self.spec.ideal, str) else f"{self.spec.ideal:g}"


@dataclass
class TableCell:
    """A mean over seeds, or what stands for a missing one. One seed has an interval instead."""

    text: str
    value: float | None = None
    interval: str = ""
    bold: bool = False
    ranked: bool = True
    #: Of `MARKS`, the rivals from which it differs.
    marks: str = ""
    #: One for each seed that has a value.
    records: Sequence[Record] = ()


@dataclass(frozen=True)
class TableRow:
    label: str
    marks: tuple[str, ...]
    figures: list[TableCell]
    is_reference: bool = False

    @property
    def damaged(self) -> bool:
        return "damaged" in self.marks

    @property
    def title(self) -> str:
        return f"{self.label} ({', '.join(self.marks)})" if self.marks else self.label


@dataclass(frozen=True)
class Table:
    """`blocks` holds each model's lines. Bold type and ranks never reach across models.

    A table with a `caption` is laid out as a paper's, and keeps its empty columns.
    """

    columns: list[Column]
    blocks: dict[str, list[TableRow]]
    notes: list[str]
    signatures: list[str]
    legend: str = UNTESTED
    caption: str = ""
    #: A command that fills what is not run.
    command: str = ""

    @property
    def has_ideals(self) -> bool:
        return any(column.spec.ranked for column in self.columns)

    @property
    def footnotes(self) -> list[str]:
        return list(filter(None, [self.legend, *self.notes, *self.signatures]))

    def by_model(self) -> Iterator[tuple[str, list[Column], list[TableRow]]]:
        """Each model's lines, without the columns in which it has nothing."""
        for model, lines in self.blocks.items():
            figures = zip(*(line.figures for line in lines), strict=True)
            used = [
                i
                for i, own in enumerate(figures)
                if self.caption or any(f.text != NOT_RUN for f in own)
            ]
            narrowed = [replace(line, figures=[line.figures[i] for i in used]) for line in lines]
            yield model, [self.columns[i] for i in used], narrowed


def make_table(
    records: Sequence[Record],
    all_scores: bool = False,
    sort: str | None = None,
    comparer: "Comparer | None" = None,
) -> Table:
    shown = [one for one in records if all_scores or one.spec.headline or one.spec.name == sort]
    titles = column_titles([record.entry for record in shown])

    specs = {(titles[id(record.entry)], record.spec.name): record.spec for record in shown}

    def column_of(record: Record) -> Column:
        """Give one column to cells of one signature, even if releases declared them differently."""
        return Column(title := titles[id(record.entry)], specs[title, record.spec.name])

    by_title = grouped(shown, lambda record: column_of(record).title)
    columns = list(dict.fromkeys(column_of(one) for own in by_title.values() for one in own))
    blocks = {}
    by_model = grouped(shown, lambda record: record.model)
    references = by_model.pop("", [])
    for model, block in (by_model or {"": references}).items():
        filled = set(map(column_of, block))
        block = block + [one for one in references if column_of(one) in filled]
        lines = []
        for label, own in grouped(block, lambda record: record.label).items():
            cells = grouped(own, column_of)
            lines.append(line_of(label, [cells.get(column, []) for column in columns]))
        judge(lines, columns, comparer)
        blocks[model] = _ranked(lines, columns, sort) if sort else lines
    signatures = list(dict.fromkeys(one.signature for one in shown if one.signature))
    notes = table_notes(shown, titles)
    table = Table(columns, blocks, notes, signatures, legend(blocks.values(), comparer))
    return replace(table, notes=[*notes, *detectable_notes(table, comparer)])


def line_of(label: str, cells: Sequence[list[Record]]) -> TableRow:
    own = [record for cell in cells for record in cell]
    seeds = len({one.entry.row.seed for one in own} - {None})
    marks = tuple(mark_names(own))
    figures = [figure_of(cell, seeds) for cell in cells]
    return TableRow(label, marks, figures, is_reference=any(not one.model for one in own))


def grouped(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def figure_of(records: list[Record], seeds: int) -> TableCell:
    if not records:
        return TableCell(NOT_RUN)
    scores = [record.score for record in by_seed(records)]
    values = [score.value for score in scores if score.value is not None]
    if not values:
        return TableCell("failed" if any(record.entry.key is None for record in records) else "n/a")

    decimals, mean = records[0].spec.decimals, statistics.fmean(values)
    figure = TableCell(number(mean, decimals), mean, ranked=all(one.ranked for one in records))
    figure.records = by_seed(records)
    ends = [end for score in scores for end in (score.low, score.high) if end is not None]
    if len(values) > 1:
        figure.text += f" ± {number(statistics.stdev(values), decimals)}"
    elif ends:
        coarse = max(decimals - 1, 0) if max(map(abs, ends)) >= 10 else decimals
        figure.interval = f"[{', '.join(number(end, coarse) for end in ends)}]"
    if len(values) < seeds and records[0].entry.row.seed is not None:
        figure.text += f" ({len(values)} of {seeds} seeds)"
    return figure


def number(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}{'f' if abs(value) < 1e6 else 'e'}}"


def judge(lines: list[TableRow], columns: list[Column], comparer: "Comparer | None") -> None:
    """Set the marks and the bold type of one model's lines."""
    for index, column in enumerate(columns):
        cells = [(line, line.figures[index]) for line in lines if not line.is_reference]
        far = {id(x): distance(x.value, column.spec.ideal) for _, x in cells if x.value is not None}
        for figure in (one for _, one in cells if comparer and one.records):
            found = comparer.of_cell(figure.records[0]) if comparer else {}
            figure.marks = "".join(MARKS[role] for role, one in found.items() if one.significant)
        sound = [one for line, one in cells if id(one) in far and one.ranked and not line.damaged]
        if len(far) > 1 and sound:
            best, *others = sorted(sound, key=lambda one: far[id(one)])
            rest = [one.records for one in others]
            ties = comparer.ties(best.records, rest) if comparer else [False] * len(rest)
            for figure, is_tied in zip([best, *others], [True, *ties], strict=True):
                figure.bold = is_tied or far[id(figure)] <= far[id(best)] + 1e-9


def legend(blocks: Iterable[list[TableRow]], comparer: "Comparer | None") -> str:
    cells = (x.records[0] for lines in blocks for line in lines for x in line.figures if x.records)
    is_tested = comparer and any(x.found for one in cells for x in comparer.of_cell(one).values())
    return TESTED if is_tested else UNTESTED


def detectable_notes(table: Table, comparer: "Comparer | None") -> Iterator[str]:
    for model, columns, lines in table.by_model() if comparer else ():
        sizes = []
        for index, column in enumerate(columns):
            cells = [
                line.figures[index].records[0] for line in lines if line.figures[index].records
            ]
            if comparer and (size := comparer.detectable(cells)):
                sizes.append(f"{column.name} {number(size, column.spec.decimals)}")
        if sizes:
            where = f" on {model}" if len(table.blocks) > 1 else ""
            yield f"Smallest change that a column can detect{where}: {'; '.join(sizes)}."


def _ranked(lines: list[TableRow], columns: list[Column], score: str) -> list[TableRow]:
    """Nearest the ideal first; then damaged rows and unranked values; then rows with no value."""
    names = [column.spec.name for column in columns]
    if score not in names:
        raise unknown("score", score, set(names))
    index = names.index(score)

    def rank(line: TableRow) -> tuple[bool, bool, float]:
        value = line.figures[index].value
        far = 0 if value is None else distance(value, columns[index].spec.ideal)
        return value is None, line.damaged or not line.figures[index].ranked, far

    return sorted(lines, key=rank)


# These were released under another name.
Figure = TableCell
Line = TableRow
