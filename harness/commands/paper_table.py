"""`table --paper`: a paper's rows and columns, filled from the store."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from bias_bench.commands.bootstrap_cache import BootstrapCache
from bias_bench.commands.paper_selection import PaperSelection, paper_selection
from bias_bench.core.component import BUDGETS
from bias_bench.core.errors import InputError, unknown
from bias_bench.leaderboard.analysis.audit_findings import AuditFinding
from bias_bench.leaderboard.analysis.marks import DamageLimits
from bias_bench.leaderboard.analysis.names import row_label, split_names
from bias_bench.leaderboard.analysis.records import Record, grouped
from bias_bench.leaderboard.papers.paper import Block, Paper, PaperColumn
from bias_bench.leaderboard.render.results import Results
from bias_bench.leaderboard.store.entries import BASE, Entry
from bias_bench.leaderboard.store.folders import Folders
from bias_bench.leaderboard.tables.notes import table_notes
from bias_bench.leaderboard.tables.table import (
    NOT_RUN,
    Column,
    Table,
    TableCell,
    TableRow,
    detectable_notes,
    judge,
    legend,
    line_of,
)

NONE = "n/a"
TREATMENTS = {
    "adversarial": "adversarial debiasing",
    "control": "continued pre-training",
    BASE: "none",
    "wikipedia": "the prompts' own endings",
}
#: The hidden layers of `adversarial`'s discriminator.
ADVERSARY_LAYERS = 2


@dataclass(frozen=True)
class FilledRow:
    """One row of a paper's table, with all its stored records and those of each of its cells."""

    block: Block
    name: str
    stored: Sequence[Record]
    cells: Sequence[list[Record]]

    @property
    def shown(self) -> list[Record]:
        return [record for cell in self.cells for record in cell]

    @property
    def itself(self) -> list[Record]:
        """Return an unmarked record that stands for the row where no score is shown."""
        return [record for record in self.stored if not record.score.marks][:1]


class PaperResults(Results):
    """Results that are laid out as a paper's table.

    Without a `budget`, it shows the one with more stored results. `models` replace the paper's,
    and the stored `rows` are added to its own.
    """

    def __init__(
        self,
        paper: Paper,
        folders: Folders,
        limits: DamageLimits,
        budget: str | None = None,
        models: Sequence[str] = (),
        published: bool = False,
        failed: Sequence[Entry] = (),
        rows: Sequence[str] = (),
    ) -> None:
        if budget not in (None, *BUDGETS):
            raise unknown("budget", str(budget), BUDGETS)
        latest = [entry for entry in folders.entries if not entry.is_outdated]
        source = BootstrapCache(folders)
        super().__init__([*latest, *failed], folders, limits, (), source, folders.context)
        self._paper, self._published, self._out = paper, published, folders.stores[0].folder
        stored = list(dict.fromkeys(record.model for record in self._records if record.model))
        # A store with none of the paper's models fills the table with its own.
        if not (models or any(self._of_model(block.model) for block in paper.blocks)):
            models = stored
        self._models = list(models)
        names = split_names(rows, {record.label for record in self._records})
        self._further = [row_label(name, self._records) for name in names]
        selections = (paper_selection(paper, name) for name in ([budget] if budget else BUDGETS))
        layouts = [(wanted, self._fill(wanted)) for wanted in selections]
        self._wanted, self._rows = max(layouts, key=lambda layout: _progress(*layout))

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        row_records = (
            row.shown if self._paper.columns[0].metric else row.stored for row in self._rows
        )
        measured = {id(record): record.to_dict() for records in row_records for record in records}
        return [*measured.values(), *(self._paper.published_records() if self._published else ())]

    def _findings(self) -> list[AuditFinding]:
        """Return none, since no paper's table has an audit, whatever else the store holds."""
        return []

    def _tables(self, all_scores: bool, sort: str | None, changes: dict[str, Any]) -> list[Table]:
        if all_scores or sort or changes:
            flags = f"--{next(iter(changes))}" if changes else "--all-scores and --sort"
            raise InputError(f"A paper's table has its own layout. Leave out {flags}.")
        return [self._measured(), *([self._paper.published()] if self._published else ())]

    def _of_model(self, name: str) -> list[Record]:
        """Return a model's records.

        The Hub knows some models both with and without their owner's name.
        """
        exact = [
            record for record in self._records if name in (record.model, record.entry.row.model)
        ]
        return exact or [
            record for record in self._records if record.model == name.rpartition("/")[2]
        ]

    def _fill(self, wanted: PaperSelection) -> list[FilledRow]:
        paper_blocks = {block.model: block for block in self._paper.blocks}
        other = self._paper.blocks[0].model_copy(update={"impossible": {}})
        blocks = [
            paper_blocks.get(model) or other.model_copy(update={"name": model, "model": model})
            for model in self._models
        ]
        references = [record for record in self._records if not record.model]
        places, rows = list[tuple[Block, str]](), list[list[Record]]()
        for block in blocks or self._paper.blocks:
            records = self._of_model(block.model)
            by_name = {name: wanted.row(name, records + references) for name in block.rows}
            shown = {record.label for row in by_name.values() for record in row}
            by_label = grouped(records, lambda record: record.label)
            addable = by_label.keys() - shown
            by_name |= {label: by_label[label] for label in self._further if label in addable}
            places += [(block, name) for name in by_name]
            rows += by_name.values()
        columns: list[list[list[Record]]] = [
            wanted.column(column, rows) if column.metric else [[]] * len(rows)
            for column in self._paper.columns
        ]
        cells = zip(places, rows, zip(*columns, strict=True), strict=True)
        return [FilledRow(*place, stored, row_cells) for place, stored, row_cells in cells]

    def _measured(self) -> Table:
        paper, budget = self._paper, self._wanted.budget
        columns = [self._column(index) for index in range(len(paper.columns))]
        blocks: dict[str, list[TableRow]] = {}
        for row in self._rows:
            blocks.setdefault(row.block.model, []).append(self._line(row))
        for lines in blocks.values():
            judge(lines, columns, self._comparer)
        shown = [record for row in self._rows for record in row.shown]
        table = Table(
            columns,
            blocks,
            list(dict.fromkeys(self._notes())),
            list(dict.fromkeys(record.signature for record in shown if record.signature)),
            legend(blocks.values(), self._comparer) if shown else "",
            f"{paper.title}, measured at budget {budget}. {paper.captions[budget]}",
        )
        texts = {
            figure.text for lines in blocks.values() for line in lines for figure in line.figures
        }
        notes = [*table.notes, *detectable_notes(table, self._comparer)]
        return replace(table, notes=notes, command=self._command() if NOT_RUN in texts else "")

    def _column(self, index: int) -> Column:
        column = self._paper.columns[index]
        if column.setting:
            return column.plain
        spec = next(
            score for score in self._wanted.metric(column).scores if score.name == column.score
        )
        cells = (record.entry for row in self._rows for record in row.cells[index])
        stands_in = column.stand_in in {
            entry.cell.scores[column.score].details.get("stand_in") for entry in cells
        }
        title, name = (
            (column.stand_in, f"for {column.name}") if stands_in else (column.group, column.name)
        )
        return Column(title, spec.model_copy(update={"name": name}))

    def _label(self, row: FilledRow) -> str:
        """Return a row's label, with any options in which it differs from the paper's."""
        if row.name not in row.block.rows:
            return row.stored[0].entry.row.label
        changed = self._wanted.changed(row.name, row.stored[0].entry.row) if row.stored else {}
        return self._paper.row_name(row.block, row.name) + (
            f" [{_listed(changed)}]" if changed else ""
        )

    def _line(self, row: FilledRow) -> TableRow:
        line = line_of(self._label(row), row.cells)
        for index, column in enumerate(self._paper.columns):
            if column.setting:
                line.figures[index] = TableCell(self._setting(row, column.setting))
                line = replace(line, marks=line_of("", [row.itself]).marks)
            elif not row.cells[index] and self._why_not(row, column):
                line.figures[index] = TableCell(NONE)
        return line

    def _why_not(self, row: FilledRow, column: PaperColumn) -> str | None:
        method, needs = self._wanted.methods.get(row.name), self._wanted.metric(column).needs
        if column.name in row.block.impossible or not method:
            return row.block.impossible.get(column.name)
        if method.is_reference:
            return f"{method.name} has no model" if column.needs_model else None
        return None if method.provides(needs) else f"{method.name} offers no {needs}"

    def _setting(self, row: FilledRow, setting: str) -> str:
        method = self._wanted.methods.get(row.name)
        if not method:
            return TREATMENTS.get(row.name, NONE) if setting == "treatment" else NONE
        values = method.options.to_dict() | {"treatment": TREATMENTS[method.name]}
        values |= {"model": row.block.model} | (
            {"layers": ADVERSARY_LAYERS} if "lambda" in values else {}
        )
        if setting not in values:
            return NONE
        if not any(record.entry.key for record in row.stored):
            return NOT_RUN
        value = (values | self._wanted.changed(row.name, row.stored[0].entry.row))[setting]
        return f"{value:g}" if isinstance(value, float) else str(value)

    def _notes(self) -> Iterator[str]:
        named, titles = [], {}
        has_blocks = len({row.block.model for row in self._rows if row.shown}) > 1
        for row in self._rows:
            label = self._label(row)
            model = row.block.name if label != row.block.name else ""
            for column, cell in zip(self._paper.columns, row.cells, strict=True):
                for record in cell or (row.itself if column.setting else ()):
                    named.append(replace(record, label=label, model=model))
                    titles[id(record.entry)] = title = (
                        f"{record.entry.metric}:{record.entry.protocol}"
                    )
                    if cell and (departures := self._wanted.departures(column, record)):
                        where = f" on {row.block.name}" if has_blocks else ""
                        settings = _listed(departures)
                        yield f"{title} was measured with other settings{where}: {settings}."
                if column.metric and not cell and (reason := self._why_not(row, column)):
                    yield f"{NONE}: {reason}."
            if (
                row.shown
                and row.name in row.block.rows
                and not row.stored[0].entry.row.options
                and "[" in row.stored[0].entry.row.label
            ):
                yield f"{label} is the stored row {row.stored[0].entry.row.label}."
        if named:
            of_fits = bool(self._paper.columns[0].setting)
            yield from table_notes(named, titles, self._wanted.budget, of_fits, not of_fits)

    def _command(self) -> str:
        words = ["bias-bench", "run", "--paper", self._paper.name]
        if self._wanted.budget == "paper":
            words += ["--budget", "paper"]
            for name, path in self._paper.paper_data.items():
                words += ["--data", f"{name}={path}"]
        words += ["--model", ",".join(self._models)] if self._models else []
        return shlex.join(
            words + (["--out", str(self._out)] if str(self._out) != "results" else [])
        )


def _progress(wanted: PaperSelection, rows: Sequence[FilledRow]) -> int:
    """Count the records that were run at this selection's budget."""
    row_records = (row.shown if wanted.paper.columns[0].metric else row.stored for row in rows)
    return sum(
        record.entry.row.budget == wanted.budget for records in row_records for record in records
    )


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
