"""Lay records out as a table, whatever its format: one signature a column, seeds averaged."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from bias_bench.core.errors import unknown
from bias_bench.core.score import Role, ScoreSpec, distance
from bias_bench.leaderboard.analysis.records import (
    Record,
    by_seed,
    grouped,
    mark_names,
    number,
    score_names,
)
from bias_bench.leaderboard.store import entries
from bias_bench.leaderboard.tables.headings import (
    METRICS,
    as_title,
    metric_heading,
    phrase,
    score_heading,
)
from bias_bench.leaderboard.tables.notes import DetailNote, column_titles, table_notes

if TYPE_CHECKING:
    from bias_bench.leaderboard.analysis.comparer import Comparer

NOT_RUN = "–"
#: The heading over the scores of each role, in the order of the terminal and the report.
ROLES: dict[Role | None, str] = {"bias": "Bias", "capability": "Capability", None: "Other"}
#: The signs of a score that is significantly better, and of one that is worse, than in each rival.
MARKS = {"base": "†↓", "control": "‡⇓"}
NEVER_BOLD = "A row that is damaged, or unchecked for damage, is never bold."
UNTESTED = f"Bold marks the best score. {NEVER_BOLD}"
TESTED = (
    f"Bold marks the best score, and the next ones that are not significantly worse. {NEVER_BOLD} "
    "† marks a score that is significantly better than the untouched model's, and ↓ one that is "
    "worse. ‡ and ⇓ say the same against the method's control (p < 0.05 after Holm's correction)."
)


class Verdict(NamedTuple):
    """What a table's tests show of one method: a line that opens with its outcome, and details."""

    outcome: str
    claim: str
    details: str

    @property
    def line(self) -> str:
        return f"{self.outcome}: {self.claim}."


@dataclass(frozen=True)
class Column:
    """A table's column.

    `title` names its metric and protocol, and any field that sets it apart from a similar one.
    `headings` holds the names that papers give to that metric and to the score, if it has any.
    `phrase` is the score's name in a sentence. `meaning` explains a column that no metric has.
    """

    title: str
    spec: ScoreSpec
    headings: tuple[str, str] | None = None
    phrase: str = ""
    meaning: str = ""

    @property
    def full_name(self) -> str:
        return as_title(self.phrase) if self.phrase else self.heading

    @property
    def metric_heading(self) -> str:
        return self.headings[0] if self.headings else self.title

    @property
    def score_heading(self) -> str:
        return self.headings[1] if self.headings else self.spec.name

    @property
    def heading(self) -> str:
        return f"{self.metric_heading} {self.score_heading}".strip()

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
    """What a table shows in one place: a mean over seeds, or a text for a missing value.

    With one seed it has an interval.
    """

    text: str
    value: float | None = None
    interval: str = ""
    bold: bool = False
    ranked: bool = True
    #: The `MARKS` of the rows from which it differs significantly.
    marks: str = ""
    #: One for each seed that has a value.
    records: Sequence[Record] = ()
    #: Why there is no value, or what a value without records means.
    reason: str = ""


@dataclass(frozen=True)
class TableRow:
    """One row of a table, with its marks and a cell for each column."""

    label: str
    marks: tuple[str, ...]
    figures: list[TableCell]
    is_reference: bool = False

    @property
    def damaged(self) -> bool:
        return "damaged" in self.marks

    @property
    def records(self) -> list[Record]:
        return [record for cell in self.figures for record in cell.records]

    @property
    def title(self) -> str:
        return f"{self.label} ({', '.join(self.marks)})" if self.marks else self.label


@dataclass(frozen=True)
class Table:
    """A table, ready for any format.

    `blocks` holds each model's rows, and bold type and ranks never reach across models.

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
    #: The key by which LaTeX refers to the table.
    label: str = ""
    #: What its tests show of each method.
    summary: Sequence[Verdict] = ()

    @property
    def has_ideals(self) -> bool:
        return any(column.spec.ranked for column in self.columns)

    @property
    def footnotes(self) -> list[str]:
        return list(filter(None, [self.legend, *self.notes, *self.signatures]))

    def by_model(self) -> Iterator[tuple[str, list[Column], list[TableRow]]]:
        """Yield each model's lines, without the columns in which it has nothing."""
        for model, lines in self.blocks.items():
            figures = zip(*(line.figures for line in lines), strict=True)
            used = [
                i
                for i, column_cells in enumerate(figures)
                if self.caption or any(f.text != NOT_RUN for f in column_cells)
            ]
            narrowed = [replace(line, figures=[line.figures[i] for i in used]) for line in lines]
            yield model, [self.columns[i] for i in used], narrowed


def by_role(table: Table, fullness: Sequence[int] = ()) -> Table:
    """Return a table with its scores of bias first, then those of capability, then the others.

    Given the `fullness` of each column, those under half as full as the fullest end their role.
    """
    # A paper's table has no phrases, and keeps its order.
    ranks = [list(ROLES).index(c.spec.role) if c.phrase else 0 for c in table.columns]
    sparse = {i: count for i, count in enumerate(fullness) if 2 * count < max(fullness)}
    order = sorted(range(len(ranks)), key=lambda i: (ranks[i], i in sparse, -sparse.get(i, 0)))
    blocks = {
        model: [replace(row, figures=[row.figures[index] for index in order]) for row in rows]
        for model, rows in table.blocks.items()
    }
    return replace(table, columns=[table.columns[index] for index in order], blocks=blocks)


def make_table(
    records: Sequence[Record],
    all_scores: bool = False,
    sort: str | None = None,
    comparer: "Comparer | None" = None,
    order: Callable[[Record], int] = lambda record: 0,
    headings: Mapping[str, str] | None = None,
) -> Table:
    """Lay out `records`. Columns are sorted by `order`, and `headings` renames METRIC.SCORE."""
    shown = [
        record
        for record in records
        if all_scores or record.spec.headline or sort in score_names(record)
    ]
    titles = column_titles([record.entry for record in shown])

    groups = {id(r.entry): metric_heading(r.entry, titles[id(r.entry)]) for r in shown}
    # Cells of one signature share a column, even if releases declared them differently.
    by_place = {}
    protocols = protocol_counts(shown)
    for record in shown:
        entry, spec, title = record.entry, record.spec, titles[id(record.entry)]
        names = groups[id(entry)], spec.title or score_heading(entry, spec.name)
        words = phrase(entry, spec, title, protocols[entry.metric])
        if headings and (renamed := headings.get(f"{entry.metric}.{spec.name}")):
            is_usual = names[0] == (spec.benchmark or METRICS.get(entry.metric, entry.metric))
            names = "" if is_usual else names[0], renamed
            words = " ".join(names).strip()
        by_place[title, spec.name] = Column(title, spec, names, words)

    def column_of(record: Record) -> Column:
        return by_place[titles[id(record.entry)], record.spec.name]

    by_title = grouped(shown, lambda record: column_of(record).title)
    in_order = sorted((record for group in by_title.values() for record in group), key=order)
    columns = list(dict.fromkeys(map(column_of, in_order)))
    sorting = next((column_of(record) for record in in_order if sort in score_names(record)), None)
    if sort and not sorting:
        raise unknown("score", sort, {record.spec.name for record in records})
    blocks = {}
    by_model = grouped(shown, lambda record: record.model)
    references = by_model.pop("", [])
    for model, block in (by_model or {"": references}).items():
        filled = set(map(column_of, block))
        block = block + [reference for reference in references if column_of(reference) in filled]
        lines = []
        for label, row_records in grouped(block, lambda record: record.label).items():
            cells = grouped(row_records, column_of)
            lines.append(line_of(label, [cells.get(column, []) for column in columns]))
        judge(lines, columns, comparer)
        blocks[model] = _ranked(lines, columns, sorting) if sorting else lines
    signatures = list(dict.fromkeys(record.signature for record in shown if record.signature))
    notes = table_notes(shown, groups)
    table = Table(columns, blocks, notes, signatures, legend(blocks.values(), comparer))
    return replace(table, notes=[*notes, *detectable_notes(table, comparer)])


def protocol_counts(records: Iterable[Record]) -> dict[str, int]:
    """Count the protocols under which the records hold each metric."""
    by_metric = grouped(records, lambda record: record.entry.metric)
    return {name: len({r.entry.protocol for r in group}) for name, group in by_metric.items()}


def line_of(label: str, cells: Sequence[list[Record]]) -> TableRow:
    records = [record for cell in cells for record in cell]
    seeds = len({record.entry.row.seed for record in records} - {None})
    marks = tuple(mark_names(records))
    figures = [figure_of(cell, seeds) for cell in cells]
    return TableRow(label, marks, figures, is_reference=any(not record.model for record in records))


def figure_of(records: list[Record], seeds: int) -> TableCell:
    if not records:
        return TableCell(NOT_RUN, reason="not run")
    scores = [record.score for record in by_seed(records)]
    values = [score.value for score in scores if score.value is not None]
    reason = records[0].score.reason or ""
    if all(record.score.reason in (entries.NOT_RUN, entries.UNFINISHED) for record in records):
        return TableCell("not run", reason=reason)
    if not values:
        has_failed = any(record.entry.key is None for record in records)
        return TableCell("failed" if has_failed else "n/a", reason=reason)

    decimals, mean = records[0].spec.decimals, statistics.fmean(values)
    figure = TableCell(
        number(mean, decimals), mean, ranked=all(record.ranked for record in records)
    )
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


def judge(lines: list[TableRow], columns: list[Column], comparer: "Comparer | None") -> None:
    """Set the marks and the bold type of one model's lines."""
    for index, column in enumerate(columns):
        cells = [(line, line.figures[index]) for line in lines if not line.is_reference]
        far = {
            id(cell): distance(cell.value, column.spec.ideal)
            for _, cell in cells
            if cell.value is not None
        }
        for figure in (cell for _, cell in cells if comparer and cell.records):
            comparisons = comparer.of_cell(figure.records[0]) if comparer else {}
            figure.marks = "".join(
                MARKS[role][comparison.outcome.change > 0]
                for role, comparison in comparisons.items()
                if comparison.outcome and comparison.significant
            )
        sound = [
            cell for line, cell in cells if id(cell) in far and cell.ranked and not line.damaged
        ]
        unchecked = {id(cell) for line, cell in cells if "unchecked" in line.marks}
        if len(far) > 1 and sound:
            best, *others = sorted(sound, key=lambda cell: far[id(cell)])
            rest = [other.records for other in others]
            ties = comparer.ties(best.records, rest) if comparer else [False] * len(rest)
            # No value is bold while a better one is not.
            bound = math.inf
            for figure, is_tied in zip([best, *others], [True, *ties], strict=True):
                is_level = is_tied or far[id(figure)] <= far[id(best)] + 1e-9
                figure.bold = is_level and id(figure) not in unchecked and far[id(figure)] <= bound
                if not figure.bold:
                    bound = min(bound, far[id(figure)] + 1e-9)


def legend(blocks: Iterable[list[TableRow]], comparer: "Comparer | None") -> str:
    figures = (figure for lines in blocks for line in lines for figure in line.figures)
    cells = (figure.records[0] for figure in figures if figure.records)
    is_tested = comparer and any(
        comparison.outcome for cell in cells for comparison in comparer.of_cell(cell).values()
    )
    return TESTED if is_tested else UNTESTED


def detectable_notes(table: Table, comparer: "Comparer | None") -> Iterator[str]:
    for model, columns, lines in table.by_model() if comparer else ():
        sizes = []
        for index, column in enumerate(columns):
            cells = [
                line.figures[index].records[0] for line in lines if line.figures[index].records
            ]
            if comparer and (size := comparer.detectable(cells)):
                sizes.append(f"{column.heading} {number(size, column.spec.decimals)}")
        if sizes:
            where = f" on {model}" if len(table.blocks) > 1 else ""
            yield DetailNote(f"Minimum detectable effect{where} (80% power): {'; '.join(sizes)}.")


def _ranked(lines: list[TableRow], columns: list[Column], sorting: Column) -> list[TableRow]:
    """Sort rows by distance from the ideal, then damaged or unranked ones, then empty ones."""
    index = columns.index(sorting)

    def rank(line: TableRow) -> tuple[bool, bool, float]:
        value = line.figures[index].value
        far = 0 if value is None else distance(value, columns[index].spec.ideal)
        return value is None, line.damaged or not line.figures[index].ranked, far

    return sorted(lines, key=rank)
