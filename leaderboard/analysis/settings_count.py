"""Count the settings of each method that were scored on a test split.

The best of several such settings looks better than it is, so tables give the number.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from bias_bench.leaderboard.store.entries import BASE, CHECKPOINT, CONTROL, Row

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


def count_settings(rows: Iterable[Row]) -> Counter[Contest]:
    """Count the distinct recipes in each contest. Seeds do not count, but edits to a plugin do."""
    settings = {(Contest.of(row), row.recipe) for row in rows if row.method not in UNCOUNTED}
    return Counter(contest for contest, _ in settings)
