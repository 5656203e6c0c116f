"""Count the settings of each method that were scored on a test split.

The best of several such settings looks better than it is, so tables give the number.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from bias_bench.leaderboard.controls import CONTROL
from bias_bench.leaderboard.entries import Entry, Row
from bias_bench.leaderboard.marks import BASE, CHECKPOINT

#: Rows of these methods are not settings among which an author chooses.
UNCOUNTED = (BASE, CONTROL, CHECKPOINT)


class Contest(NamedTuple):
    """A method on one model and one bias type, whose settings compete for one row of a table."""

    weights: str
    method: str
    bias_type: str | None

    @classmethod
    def of(cls, row: Row) -> "Contest":
        return cls(row.weights, row.method, row.bias_type)


def is_test(entry: Entry) -> bool:
    """Tell whether an entry has scores, and from other data than a development split."""
    if not (signature := entry.cell.signature) or not entry.cell.rows or entry.is_trial:
        return False
    is_dev = "dev" in (signature.protocol, signature.options.get("split"))
    return not (is_dev or signature.options.get("text") == "validation")


def count_settings(rows: Iterable[Row]) -> Counter[Contest]:
    """Count the distinct recipes in each contest. Seeds do not count, but edits to a plugin do."""
    settings = {(Contest.of(row), row.recipe) for row in rows if row.method not in UNCOUNTED}
    return Counter(contest for contest, _ in settings)
