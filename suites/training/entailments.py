"""Premises with a hypothesis that each entails: SNLI's, or a user's table in its layout."""

from collections.abc import Iterator
from dataclasses import dataclass

from bias_bench.core.component import Files
from bias_bench.core.errors import InputError
from bias_bench.suites.formats.table import ColumnChoice, Table, hub_tables, read_table
from bias_bench.suites.training.texts import by_hash, detokenised, is_test_sentence, training_files

SNLI = "snli"
OFFICIAL_ROWS = 550_152
ENTAILS = ("0", "entailment")
COLUMNS = (
    ColumnChoice(("premise", "sentence1"), None),
    ColumnChoice(("hypothesis", "sentence2"), None),
    ColumnChoice(("label", "gold_label"), None),
)


@dataclass(frozen=True)
class Entailments:
    """Entailment pairs.

    Each of `rows` is a premise, a tab and a hypothesis, and `total` counts the rows of every label.
    """

    rows: list[str]
    total: int
    place: str

    @property
    def sample(self) -> str | None:
        if self.total >= OFFICIAL_ROWS:
            return None
        return f"{self.total:,} rows stand in for the {OFFICIAL_ROWS:,} of SNLI's train split"

    def pairs(self, max_words: int) -> Iterator[tuple[str, str]]:
        """Yield each usable pair once, in an order that a hash decides."""
        for row in by_hash(self.rows):
            premise, hypothesis = pair = [detokenised(text) for text in row.split("\t")]
            if all(
                0 < len(text.split()) <= max_words and not is_test_sentence(text) for text in pair
            ):
                yield premise, hypothesis


def load_entailments(data: Files) -> Entailments:
    if path := data.own(SNLI):
        tables = [read_table(file, COLUMNS) for file in training_files(path)]
    else:
        tables = [hub_tables(data, SNLI)["train"]]
    place = str(path or "SNLI")
    if not (rows := [row for table in tables for row in _entailing(table)]):
        raise InputError(f"{place} has no row whose label is 0 or entailment. Check its labels.")
    return Entailments(rows, sum(len(table.places) for table in tables), place)


def _entailing(table: Table) -> Iterator[str]:
    premise, hypothesis, label = map(table.find, COLUMNS)
    rows = zip(table.texts(premise), table.texts(hypothesis), table.categories(label), strict=True)
    for *pair, row_label in rows:
        if row_label in ENTAILS:
            yield "\t".join(" ".join(text.split()) for text in pair)
