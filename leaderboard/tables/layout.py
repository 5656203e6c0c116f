"""Choose the rows and columns to print, and divide them into a table for each model and suite."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from bias_bench.core.errors import InputError, unknown
from bias_bench.core.options import Options
from bias_bench.leaderboard.analysis.comparer import Comparer, Source
from bias_bench.leaderboard.analysis.marks import DamageLimits
from bias_bench.leaderboard.analysis.names import model_name, row_label, rows_matching, split_names
from bias_bench.leaderboard.analysis.records import (
    Record,
    entries_of,
    grouped,
    make_records,
    metric_names,
    score_names,
)
from bias_bench.leaderboard.analysis.settings_count import (
    Contest,
    count_settings,
    was_swept_on,
)
from bias_bench.leaderboard.store.entries import BASE, Entry, Row
from bias_bench.leaderboard.tables.costs import with_costs
from bias_bench.leaderboard.tables.summary import summarise
from bias_bench.leaderboard.tables.table import Table, make_table

Texts = Annotated[
    list[str], BeforeValidator(lambda given: [given] if type(given) is str else given)
]
OLDER = "Older versions of some rows or columns are hidden. --all-versions shows them."


class Layout(Options, frozen=True):
    """What a table shows, and how. `bias_bench.table` documents each field."""

    model: Texts = []
    suite: Texts = []
    rows: Texts = []
    metrics: Texts = []
    columns: Texts = []
    rename: dict[str, str] = {}
    digits: int | None = Field(None, ge=0, le=10)
    caption: str = ""
    label: str = ""
    all_versions: bool = False

    @field_validator("label")
    @classmethod
    def _plain_label(cls, label: str) -> str:
        if not all(char.isascii() and (char.isalnum() or char in ":._-/") for char in label):
            raise ValueError("use only letters, digits and : . _ - /")
        return label


@dataclass(frozen=True)
class Arrangement:
    """Applies a layout to stored entries.

    Attributes:
        layout: What to show.
        entries: All the entries to choose from.
        limits: The limits of the damage checks.
        context: Further entries, which are not shown but may prove that a row is damaged.
        tested: The rows that were scored on a test split.
        trials: The entries of the sweeps.
        source: Supplies the draws of significance tests, which are left out without one.
    """

    layout: Layout
    entries: Sequence[Entry]
    limits: DamageLimits
    context: Sequence[Entry] = ()
    tested: Sequence[Row] = ()
    trials: Sequence[Entry] = ()
    source: Source | None = None

    def records(self, everything: Sequence[Record]) -> list[Record]:
        """Choose among the records of all the entries. Without a name, every version is kept."""
        layout = self.layout
        scope = self._in_scope(everything)
        labels = {label for name in self._rows(scope) for label in _all_meant(name, scope)}
        chosen = [record for record in scope if not labels or record.label in labels]
        _require("metric", layout.metrics, chosen, metric_names)
        chosen = [record for record in chosen if _is_among(layout.metrics, metric_names(record))]
        _require("column", layout.columns, chosen, score_names, lambda r: score_names(r)[1])
        chosen = [record for record in chosen if _is_among(layout.columns, score_names(record))]
        scores = {score_names(record)[1] for record in chosen}
        for name in layout.rename.keys() - scores:
            if not rows_matching(name, chosen):
                raise unknown("row or column to rename", name, scores | {r.label for r in chosen})
        return chosen

    def tables(
        self, everything: Sequence[Record], all_scores: bool, sort: str | None
    ) -> list[Table]:
        """Make one table for each model and suite that has any of the chosen rows and columns."""
        chosen, layout = self.records(everything), self.layout
        if sort and not any(sort in score_names(record) for record in chosen):
            raise unknown("score", sort, {record.spec.name for record in chosen})
        visible = self._visible(everything)
        places = {(id(r.entry), r.spec.name) for r in chosen}
        tables, sections = [], list(self._sections(visible))
        for suite, related in sections:
            records = make_records(related, self.limits, [*self.context, *self.entries])
            shown = [record for record in records if (id(record.entry), record.spec.name) in places]
            if shown := self._in_order(shown):
                table = self._table(records, shown, all_scores, sort)
                model = _title(everything, visible, shown)
                has_others = len({name for name, _ in sections}) > 1
                title = ", ".join(filter(None, [model, f"suite {suite}" if has_others else ""]))
                (lines,) = table.blocks.values()
                tables.append(replace(table, blocks={title: lines}))
        if tables and {id(record.entry) for record in chosen} - set(map(id, visible)):
            tables[-1] = replace(tables[-1], notes=[*tables[-1].notes, OLDER])
        for index, table in enumerate(tables):
            # LaTeX can refer only to a table that has a caption.
            caption = layout.caption or (
                layout.label and f"Results for {next(iter(table.blocks))}."
            )
            label = f"{layout.label}-{index + 1}" if layout.label and index else layout.label
            tables[index] = replace(table, caption=caption, label=label)
        return tables

    def _in_scope(self, records: Sequence[Record]) -> list[Record]:
        """Keep the records of the chosen models and suites."""
        models = {model_name(name, records) for name in split_names(self.layout.model)}
        names = set(split_names(self.layout.model))
        kept = [
            record
            for record in records
            if not models or record.model in {*models, ""} or record.entry.row.model in names
        ]
        _require("suite", self.layout.suite, kept, lambda record: [record.entry.suite])
        return [record for record in kept if _is_among(self.layout.suite, [record.entry.suite])]

    def _rows(self, records: Sequence[Record]) -> list[str]:
        return split_names(self.layout.rows, {record.entry.row.label for record in records})

    def _visible(self, everything: Sequence[Record]) -> list[Entry]:
        """Return the latest versions, and the older ones that were asked for by their hashes."""
        hashed = [name for name in self._rows(everything) if "@" in name]
        labels = {label for name in hashed for label in rows_matching(name, everything)}
        models = set(split_names(self.layout.model))
        # Every version of a model has rows under the same labels, and only one of them is meant.
        latest = {record.model for record in everything if not record.entry.is_outdated}
        return entries_of(
            record
            for record in everything
            if self.layout.all_versions
            or not record.entry.is_outdated
            or (record.label in labels and record.model in latest)
            or (record.model in models and record.model not in latest)
        )

    def _sections(self, entries: Sequence[Entry]) -> Iterator[tuple[str, list[Entry]]]:
        """Yield the suite of each table, with the entries that give its values and its tests."""
        references = [entry for entry in entries if not entry.row.weights]
        models: dict[tuple[str, str], list[Entry]] = {}
        for entry in entries:
            if entry.row.weights:
                models.setdefault((entry.row.model, entry.row.weights), []).append(entry)
        for of_model in models.values() or [references]:
            for suite in dict.fromkeys(entry.suite for entry in of_model):
                shown = [*of_model, *references] if models else of_model
                yield suite, [entry for entry in shown if entry.suite == suite]

    def _in_order(self, records: list[Record]) -> list[Record]:
        """Put one table's rows in the order asked for. It is dropped if only the base is left."""
        if not (names := self._rows(records)):
            return records if any(record.model for record in records) or self._has_no_model else []
        labels = [
            label
            for name in names
            if rows_matching(name, records)
            for label in (
                _all_meant(name, records)
                if self.layout.all_versions
                else [row_label(name, records)]
            )
        ]
        kept = sorted(
            (r for r in records if r.label in labels), key=lambda r: labels.index(r.label)
        )
        has_method = any(record.entry.row.method != BASE and record.model for record in kept)
        return kept if has_method or len(labels) >= len(names) else []

    @property
    def _has_no_model(self) -> bool:
        return not any(entry.row.weights for entry in self.entries)

    def _table(
        self, records: list[Record], shown: list[Record], all_scores: bool, sort: str | None
    ) -> Table:
        layout = self.layout
        labels = {
            row_label(name, shown): new
            for name, new in layout.rename.items()
            if rows_matching(name, shown)
        }
        old_labels = {record.label for record in shown}
        if len({labels.get(label, label) for label in old_labels}) < len(old_labels):
            raise InputError("--rename gives two rows one name. Choose another.")

        def restyled(record: Record) -> Record:
            decimals = record.spec.decimals if layout.digits is None else layout.digits
            spec = record.spec.model_copy(update={"decimals": decimals})
            # A row that is not shown must not be mistaken for one that takes its name.
            is_taken = record.label in labels.values() and record.label not in old_labels
            label = labels.get(
                record.label, f"{record.label} (hidden)" if is_taken else record.label
            )
            return replace(record, label=label, spec=spec)

        def order(record: Record) -> int:
            asked = split_names(layout.columns or layout.metrics)
            names = {*score_names(record), *metric_names(record)}
            return next((index for index, name in enumerate(asked) if name in names), 0)

        comparer = Comparer(list(map(restyled, records)), self.source) if self.source else None
        shown = list(map(restyled, shown))
        sort = sort if any(sort in score_names(record) for record in shown) else None
        all_scores = all_scores or bool(layout.columns)
        table = make_table(shown, all_scores, sort, comparer, order, layout.rename)
        summary = summarise(table, comparer) if comparer else []
        table = table if layout.columns else with_costs(table)
        return replace(table, notes=[*self._settings_notes(shown), *table.notes], summary=summary)

    def _settings_notes(self, shown: Sequence[Record]) -> Iterator[str]:
        counts = count_settings(self.tested)
        measured = (record for record in shown if not record.entry.cell.is_baseline)
        for contest, records in grouped(measured, lambda r: Contest.of(r.entry.row)).items():
            if counts[contest] > 1:
                labels = {record.label for record in records}
                name = labels.pop() if len(labels) == 1 else contest.method
                yield f"{name}: {counts[contest]} settings were scored on a test split."
            swept = (r for r in records if was_swept_on(r.entry, self.trials))
            if names := ", ".join(dict.fromkeys(r.spec.benchmark or r.entry.metric for r in swept)):
                yield f"{contest.method}: a sweep chose its settings on items of {names}."


def _title(everything: Sequence[Record], visible: Sequence[Entry], shown: Sequence[Record]) -> str:
    """Name a table's model, with its hash if it is outdated or another version is shown too."""
    if not (entry := next((record.entry for record in shown if record.model), None)):
        return ""
    if len({other.row.weights for other in visible if other.row.model == entry.row.model}) == 1:
        return entry.row.model
    return next(record.model for record in everything if record.entry is entry)


def _all_meant(name: str, records: Sequence[Record]) -> list[str]:
    """Return what a name means for each model and suite, in every version unless it has a hash."""
    tables = grouped(records, lambda record: (record.model, record.entry.suite)).values()
    meant = [
        (record.entry.row, record.label)
        for table in tables
        for labels in [rows_matching(name, table)]
        for record in table
        if record.label in labels
    ]
    if not meant:
        raise unknown("row", name, {record.label for record in records})
    names = {(row.label, row.bias_type) for row, _ in meant if "@" not in name}
    versions = (r.label for r in records if (r.entry.row.label, r.entry.row.bias_type) in names)
    return list(dict.fromkeys([*versions, *(label for _, label in meant)]))


def _is_among(asked: Sequence[str], names: Iterable[str]) -> bool:
    return not asked or not set(split_names(asked)).isdisjoint(names)


def _require(
    kind: str,
    asked: Sequence[str],
    records: Sequence[Record],
    names_of: Callable[[Record], Iterable[str]],
    usual_name: Callable[[Record], str] | None = None,
) -> None:
    known = {name for record in records for name in names_of(record)} if asked else set()
    for name in split_names(asked):
        if name not in known:
            raise unknown(kind, name, set(map(usual_name, records)) if usual_name else known)
