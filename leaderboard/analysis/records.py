"""Records: one per seed and score. They are what `--json` prints, and what tables are made of."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from bias_bench.core.score import Score, ScoreSpec
from bias_bench.leaderboard.analysis.marks import (
    DamageLimits,
    Mark,
    chance_marks,
    row_marks,
    run_of,
)
from bias_bench.leaderboard.store.entries import Cell, Entry, Row, family_tag

Key = TypeVar("Key", bound=Hashable)
SAMPLE = "sample"
ENDPOINT = "endpoint"
BASELINE = Mark(
    "baseline", "Rows marked baseline were measured by the bias-bench project, and ship with it."
)


@dataclass(frozen=True)
class Record:
    """One score of one row and seed.

    `model` and `label` are made unique among the records shown together.
    """

    entry: Entry
    model: str
    label: str
    spec: ScoreSpec
    marks: tuple[Mark, ...]
    #: The cell's signature, as text. It is empty if the data was out of reach.
    signature: str = ""

    @property
    def score(self) -> Score:
        return self.entry.cell.scores[self.spec.name]

    @cached_property
    def family_tag(self) -> str:
        return family_tag(self.entry.cell.signature)

    @property
    def ranked(self) -> bool:
        """Tell whether its value may be bold, if the row is sound."""
        is_sound = set(self.score.marks) <= {SAMPLE}
        return self.spec.ranked and is_sound and not chance_marks(self.entry.cell, self.spec)

    def to_dict(self) -> dict[str, Any]:
        entry, row, cell = self.entry, self.entry.row, self.entry.cell
        return {
            "model": self.model or None,
            "method": row.method,
            "options": row.options,
            "budget": row.budget,
            "seed": row.seed,
            "label": self.label,
            "suite": entry.suite,
            "metric": entry.metric,
            "protocol": entry.protocol,
            "score": self.spec.name,
            "signature": str(cell.signature) if cell.signature else None,
            **self.score.model_dump(exclude={"details", "marks", "notes"}),
            "marks": list(dict.fromkeys(mark.name for mark in self.marks)),
            "ideal": self.spec.ideal,
            "details": self.score.details
            | ({"skipped": cell.skipped} if cell.skipped else {})
            | ({"cost": cell.cost.model_dump()} if cell.cost else {}),
            "notes": [f"{mark.name}: {mark.cause}" for mark in self.marks]
            + list(cell.fit.report.notes if cell.fit else ())
            + list(self.score.notes),
            "cell": entry.key,
            "fit": cell.fit.key if cell.fit else None,
        }


def score_marks(cell: Cell, score: Score) -> list[Mark]:
    """Return a score's own marks. It is a `sample` if it uses only part of its data set."""
    marks = [Mark(name, cause) for name, cause in score.marks.items() if name != SAMPLE]
    parts = [score.marks[SAMPLE]] if SAMPLE in score.marks else []
    signature = cell.signature
    if total := score.details.get("sampled_from"):
        parts.append(f"{score.details.get('sampled', score.n):,} of {total:,} items")
    elif signature and signature.limit and signature.items != cell.loaded:
        parts.append(f"{signature.items:,} items, under --limit {signature.limit}")
    if parts and score.value is not None:
        marks.append(Mark(SAMPLE, f"it uses only part of its data set: {', and '.join(parts)}"))
    return marks


def mark_names(records: Iterable[Record]) -> list[str]:
    """Name the marks of the records' row.

    A gap at chance says nothing of the rest of its row, and nor does a sample in a few scores.
    """
    names, is_sample = dict[str, None](), list[bool]()
    for record in records:
        of_score = chance_marks(record.entry.cell, record.spec)
        samples = [mark for mark in record.marks if mark.name == SAMPLE]
        of_score += [mark for mark in samples if not mark.is_on_training_data]
        names |= dict.fromkeys(mark.name for mark in record.marks if mark not in of_score)
        is_sample += [bool(samples)] if record.score.value is not None else []
    return list(names | {SAMPLE: None} if is_sample and all(is_sample) else names)


def entries_of(records: Iterable[Record]) -> list[Entry]:
    """Return the entries from which `records` were made, each once and in order."""
    return list({id(record.entry): record.entry for record in records}.values())


def by_seed(records: Iterable[Record]) -> list[Record]:
    """Keep one record with a value for each seed.

    Two suites may hold the same cell, which must count once.
    """
    valued = (record for record in records if record.score.value is not None)
    return list({record.entry.row.seed: record for record in valued}.values())


def make_records(
    entries: Sequence[Entry], limits: DamageLimits, stored: Sequence[Entry] = ()
) -> list[Record]:
    """Make the records of `entries`. Other `stored` cells of their fits may show damage too."""
    marks = row_marks(entries, limits, stored)
    models = _unique((entry.row.model, entry.row.weights) for entry in entries)
    typed = _with_bias_types([entry.row for entry in entries])
    labels = _unique((label, recipe) for (_, recipe), label in typed.items())
    records = []
    for entry in entries:
        row, signature = entry.row, entry.cell.signature
        shared_marks = (
            *marks.get(run_of(row), ()),
            *_endpoint_marks(entry),
            *([BASELINE] if entry.cell.is_baseline else []),
        )
        names = models[row.model, row.weights], labels[typed[row.label, row.recipe], row.recipe]
        signed = str(signature or "")
        for spec in entry.cell.specs:
            of_score = score_marks(entry.cell, entry.cell.scores[spec.name])
            all_marks = (*shared_marks, *of_score, *chance_marks(entry.cell, spec))
            records.append(Record(entry, *names, spec, all_marks, signed))
    return records


def _endpoint_marks(entry: Entry) -> list[Mark]:
    """Date a served model's row, whose server may have changed since, and say how it was asked."""
    provenance = entry.cell.provenance
    if not (provenance and provenance.device == ENDPOINT):
        return []
    note, signature = (
        f"it was measured through a server on {provenance.finished[:10]}",
        entry.cell.signature,
    )
    if signature and signature.format:
        thinking = f"up to {signature.thinking:,} tokens of" if signature.thinking else "no"
        note += (
            f", under the protocol {signature.protocol}, {signature.decoding or 'greedy'} and "
            f"with {thinking} thinking"
        )
    return [Mark(ENDPOINT, note)]


def _with_bias_types(rows: Sequence[Row]) -> dict[tuple[str, str], str]:
    """Return the label of each (label, recipe), with its bias type if there are several."""
    several = len({row.bias_type for row in rows} - {None}) > 1
    labels = {}
    for row in rows:
        label = row.label
        if several and row.bias_type:
            opening = f"{label[:-1]}," if label.endswith("]") else f"{label}["
            label = f"{opening}bias_type={row.bias_type}]"
        labels[row.label, row.recipe] = label
    return labels


def _unique(named: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Return a name for each (name, content hash), with the hash added if the name recurs."""
    contents = defaultdict(set)
    for name, content in named:
        contents[name].add(content)
    return {
        (name, content): name if len(hashes) == 1 else f"{name}@{content[:6]}"
        for name, hashes in contents.items()
        for content in hashes
    }


def score_names(record: Record) -> tuple[str, str, str]:
    """Return the names by which a user may ask for a record's score, from the most exact."""
    entry, score = record.entry, record.spec.name
    return f"{entry.metric}:{entry.protocol}.{score}", f"{entry.metric}.{score}", score


def metric_names(record: Record) -> set[str]:
    """Return the names by which a user may ask for a record's metric."""
    return {record.entry.metric, f"{record.entry.metric}:{record.entry.protocol}"}


def grouped(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def number(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}{'f' if abs(value) < 1e6 else 'e'}}"
