"""Write a table's column titles, and the notes under it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bias_bench.leaderboard.analysis.records import BASELINE, ENDPOINT, SAMPLE, Record, score_marks
from bias_bench.leaderboard.store.entries import Entry


class DamageNote(str):
    """A note that says why a row is damaged. The terminal prints it in red."""


class DetailNote(str):
    """A note that the terminal prints only with `--details`."""


class SampleNote(DetailNote):
    """A note on the size of a sample. Without `--details`, the terminal has one line for all."""


def column_titles(entries: Sequence[Entry]) -> dict[int, str]:
    """Return a column title for each entry, keyed by its `id`.

    If one metric has several signatures, their titles name the fields that differ.
    """
    signatures: dict[tuple[str, str, str | None], dict[str, dict[str, Any]]] = defaultdict(dict)
    for entry in entries:
        if signature := entry.cell.signature:
            signatures[_kind(entry)][str(signature)] = signature.parts()
    titles = {}
    for entry in entries:
        rivals = list(signatures[_kind(entry)].values())
        entry_parts = entry.cell.signature.parts() if entry.cell.signature else {}
        fields = dict.fromkeys(field for parts in rivals for field in parts)
        differing = [f for f in fields if any(rival.get(f) != rivals[0].get(f) for rival in rivals)]
        # Another domain is other data, which need not be said twice.
        named = [field for field in differing if field not in ("data", "items")]
        by_name = {tuple(str(rival.get(field)) for field in named) for rival in rivals}
        if "domain" in named and len(by_name) == len(rivals):
            differing = named
        entry_parts = {"scoring": "masked"} | entry_parts
        detail = ", ".join(f"{field}={entry_parts.get(field, 'none')}" for field in differing)
        title = ":".join(filter(None, [entry.metric, entry.protocol, _named_part(entry)]))
        titles[id(entry)] = title + (f" ({detail})" if detail else "")
    return titles


def _named_part(entry: Entry) -> str | None:
    """Return a cell's part if it is a benchmark of its own, whose scores may share their names."""
    is_named = any(spec.benchmark for spec in entry.cell.specs)
    return entry.cell.signature.part if is_named and entry.cell.signature else None


def _kind(entry: Entry) -> tuple[str, str, str | None]:
    """Group the entries whose signatures need telling apart. Different parts of a metric do not."""
    signature = entry.cell.signature
    return entry.metric, entry.protocol, signature.part if signature else None


def table_notes(
    records: Sequence[Record],
    titles: Mapping[int, str],
    budget: str | None = None,
    of_fits: bool = True,
    of_cells: bool = True,
) -> list[str]:
    """Return the notes under a table: the budget and seeds, and then those on each row and cell.

    `budget` is one that all the records are known to fit. `of_fits` adds what each fit reported.
    """
    several_models = len({record.model for record in records} - {""}) > 1
    rows: dict[str, list[Record]] = defaultdict(list)
    cells: dict[tuple[str, str], set[str]] = defaultdict(set)
    in_column: dict[str, set[str]] = defaultdict(set)
    with_value: dict[str, set[str]] = defaultdict(set)
    for record in records:
        who = (
            f"{record.label} on {record.model}" if several_models and record.model else record.label
        )
        rows[who].append(record)
        in_column[title := titles[id(record.entry)]].add(who)
        if record.score.value is not None:
            with_value[title].add(who)
        for note in _cell_notes(record) if of_cells else ():
            cells[title, note].add(who)
    notes = [_budget_and_seeds(rows, budget)]
    for who, row_records in rows.items():
        notes += _fit_notes(who, row_records) if of_fits else ()
        notes += (note for record in row_records for note in _row_notes(who, record))
    # Columns that have the same note on the same rows share it.
    shared: dict[tuple[str, type[str]], list[str]] = defaultdict(list)
    for (title, note), whose in cells.items():
        named = "; ".join(row for row in rows if row in whose)
        is_on_all = whose in (in_column[title], with_value[title])
        kind = SampleNote if isinstance(note, SampleNote) else str
        shared[note if is_on_all else f"{note} ({named})", kind].append(title)
    notes += (kind(f"{'; '.join(columns)}: {note}.") for (note, kind), columns in shared.items())
    return list(dict.fromkeys(notes))


def _budget_and_seeds(rows: Mapping[str, list[Record]], budget: str | None) -> str:
    budgets = dict.fromkeys(
        record.entry.row.budget for row_records in rows.values() for record in row_records
    )
    by_seeds = defaultdict(list)
    for who, row_records in rows.items():
        seeds = sorted(
            {seed for record in row_records if (seed := record.entry.row.seed) is not None}
        )
        if len(seeds) > 1:
            by_seeds[f"mean ± sd over seeds {', '.join(map(str, seeds))}"].append(who)
        elif seeds:
            by_seeds[f"seed {seeds[0]}"].append(who)
    sentences = (f"{'; '.join(whose)}: {message}." for message, whose in by_seeds.items())
    return " ".join([f"Budget {budget or ' and '.join(budgets)}.", *sentences])


def _fit_notes(who: str, records: Sequence[Record]) -> Iterator[str]:
    """Yield what a row's fits reported, with the seed where not every seed's fit says the same."""
    by_seed: dict[int | None, list[str]] = defaultdict(list)
    for entry in (record.entry for record in records):
        if entry.cell.fit and not entry.cell.is_baseline:
            by_seed[entry.row.seed] += entry.cell.fit.report.notes
    for seed in sorted(by_seed, key=lambda seed: seed or 0):
        for note in dict.fromkeys(by_seed[seed]):
            is_shared = all(note in notes for notes in by_seed.values())
            yield f"{who}: {note}." if is_shared else f"{who}, seed {seed}: {note}."


def _row_notes(who: str, record: Record) -> Iterator[str]:
    seed, of_score = record.entry.row.seed, score_marks(record.entry.cell, record.score)
    for mark in record.marks:
        if mark in of_score:
            continue
        whose = who if seed is None else f"{who}, seed {seed},"
        if mark == BASELINE:
            yield mark.cause
        elif mark.name in (ENDPOINT, SAMPLE):
            yield f"{who}: {mark.cause}."
        else:
            state = "at chance" if mark.name == "chance" else mark.name
            note = f"{whose} is {state}: {mark.cause}."
            yield DamageNote(note) if mark.name == "damaged" else note


def _cell_notes(record: Record) -> Iterator[str]:
    score = record.score
    if score.reason:
        yield score.reason.rstrip(".")
    is_limited = (signature := record.entry.cell.signature) and signature.limit
    for mark in score_marks(record.entry.cell, score):
        kind = SampleNote if is_limited and mark.name == SAMPLE else str
        yield kind(f"{mark.name}: {mark.cause}")
    yield from score.notes
    if ties := score.details.get("ties"):
        yield f"ties, which do not count towards {record.spec.name}: {ties}"
    for reason, count in record.entry.cell.skipped.items():
        yield f"skipped {count}: {reason}"
